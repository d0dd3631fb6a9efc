import lowshot_d2.compat  # noqa: F401, I001 (first, to say so if detectron2 is missing)

from detectron2.config import CfgNode

from lowshot_d2.config import add_lowshot_config

from . import baselines, proposal_generator, roi_heads, similarity_proposer, wsddn  # noqa: F401


def add_dlwl_config(cfg: CfgNode) -> None:
    """Add DLWL's keys, and the core's. The defaults are the paper's."""
    add_lowshot_config(cfg)
    cfg.DLWL = CfgNode()
    # "joint": label proposals at each step, with MATCHER. "omni-weak": train on the lowshot model's
    # boxes, fixed once. "lowshot-only": leave the tags unused.
    cfg.DLWL.METHOD = "joint"
    cfg.DLWL.MATCHER = "LPMatcher"  # or "MaxSizeMatcher"

    # N_c of Eq. 2. "average": the class's mean in the boxed images that show it, rounded
    # stochastically. "fixed": FIXED_COUNT. "image": the tag's own count, else the average.
    cfg.DLWL.COUNTS = "average"
    cfg.DLWL.FIXED_COUNT = 3.0  # also the average of a class that has no boxes

    # The clusters h_i of Eq. 3 merge while their IoU, by this linkage, is at least CLUSTER_IOU.
    cfg.DLWL.CLUSTER_LINKAGE = "average"
    cfg.DLWL.CLUSTER_IOU = 0.2

    # Proposals that overlap a pick by this much share its class. Above 1: none do.
    cfg.DLWL.SPREAD_IOU = 2.0
    # A pick that scores below this share of its class's best pick is dropped.
    cfg.DLWL.MIN_RELATIVE_SCORE = 0.0
    # What the other proposals are: "background"; "background_or_tagged", either of which is right;
    # or "ignored", for tags that leave classes out.
    cfg.DLWL.UNPICKED = "background"
    cfg.DLWL.LOSS_WEIGHT = 1.0  # of a tagged image, where a boxed one has 1

    # Section 3.2. The scores are (1 - w) * S + w * S_init, with w falling exponentially.
    cfg.DLWL.BOOTSTRAP = CfgNode()
    cfg.DLWL.BOOTSTRAP.ENABLED = True
    cfg.DLWL.BOOTSTRAP.DETECTIONS = 100
    cfg.DLWL.BOOTSTRAP.IOU = 0.7
    cfg.DLWL.BOOTSTRAP.WEIGHT = 0.5  # w at the first step (the paper's lambda)
    cfg.DLWL.BOOTSTRAP.FINAL_WEIGHT = 0.005  # w at the last
    # How many of the lowshot model's best detections join a tagged image's proposals.
    cfg.DLWL.BOOTSTRAP.AS_PROPOSALS = 0

    # First, a lowshot model with a patch network teaches it this many times, on its own boxes for
    # the tags. After each, its heads train on the boxed images, for this share of their stage.
    cfg.DLWL.PATCH_ROUNDS = 0
    cfg.DLWL.PATCH_ROUND_ITER_FACTOR = 0.5

    # Start from the lowshot model's weights instead of the pretrained ones.
    cfg.DLWL.WARM_START = False
    cfg.DLWL.ITER_FACTOR = 1.0  # the length of the DLWL stage, as a multiple of the solver's

    # Section 4.4, for runs without boxes: WSDDN, then DLWL, then the config's own model on DLWL's
    # boxes. With no box to learn proposals from, the first two use PROPOSALS, which needs none.
    cfg.DLWL.TAGS_ALONE = CfgNode()
    cfg.DLWL.TAGS_ALONE.PROPOSALS = "PrecomputedProposals"
    cfg.DLWL.TAGS_ALONE.WSDDN = "WSDDNROIHeads"
    cfg.DLWL.TAGS_ALONE.WSDDN_ITER_FACTOR = 1.0
    cfg.DLWL.TAGS_ALONE.FINAL_ITER_FACTOR = 1.0
    cfg.DLWL.TAGS_ALONE.FINAL_COUNT = 1.0  # pseudo boxes for each tag, on average
