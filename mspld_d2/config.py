from detectron2.config import CfgNode

from lowshot_d2.config import add_lowshot_config


def add_mspld_config(cfg: CfgNode) -> None:
    """Add MSPLD's keys, and the core's. The defaults are the paper's."""
    add_lowshot_config(cfg)
    # Online hard example mining, for FastRCNNROIHeads and RFCNROIHeads.
    cfg.MODEL.ROI_HEADS.OHEM = False

    cfg.MSPLD = CfgNode()
    # The m detectors, each as "[CONFIG] [KEY VALUE ...]". With no CONFIG, it is this config.
    cfg.MSPLD.MODELS = [""]
    cfg.MSPLD.ROUNDS = 4
    # False: each model learns from its own detections alone, and they are fused only at test time.
    cfg.MSPLD.COMMUNICATION = True
    cfg.MSPLD.GAMMA = 0.2  # gamma of Eq. 10 is GAMMA / (m - 1)
    cfg.MSPLD.MIRROR = True  # F* also averages over the mirror image
    # B(I) takes at most this many boxes from the models that make their own proposals.
    # 0: half of MODEL.RPN.POST_NMS_TOPK_TEST.
    cfg.MSPLD.LEARNED_PROPOSALS = 48
    # Whether B(I), the pseudo boxes and a fused model's detections are ranked as those models rank
    # their own; see MODEL.FACTORISED.
    cfg.MSPLD.RANKED = False
    cfg.MSPLD.FRESH_PROPOSALS = False  # whether B(I) is made anew for each round
    cfg.MSPLD.SCORING_BATCH = 1  # images

    # R_k, the images of a class in round k. "labelled": k times its boxed images. "pool": a share
    # of the pool images that seem to show it, growing over POOL_SHARES. "all": no self-pacing.
    cfg.MSPLD.PACE = "labelled"
    cfg.MSPLD.POOL_SHARES = (0.25, 0.5)
    # False: no more images seem to show a class than before any model had learned from the pool.
    cfg.MSPLD.RECOUNT = True

    # Pseudo boxes are F* after NMS and a threshold.
    cfg.MSPLD.NMS_IOU = 0.3
    cfg.MSPLD.MIN_SCORE = 0.2
    cfg.MSPLD.USE_TAGS = True  # on an image with complete tags, keep only boxes of those
    # The priors Psi_y and Psi_v.
    cfg.MSPLD.PRIOR = CfgNode()
    cfg.MSPLD.PRIOR.ENABLED = True
    cfg.MSPLD.PRIOR.MIN_SIDE = 15.0  # pixels
    cfg.MSPLD.PRIOR.NESTED = 0.3  # intersection over the smaller area
    # An image with this many boxes of one class, or this many classes, is too crowded.
    # 0: twice as many as any boxed image has, and at least 4.
    cfg.MSPLD.PRIOR.CROWDED_BOXES = 4
    cfg.MSPLD.PRIOR.CROWDED_CLASSES = 4
    # A class's threshold lets through ALLOWANCE times as many "boxes" as R_k images of the class
    # are expected to hold, or that many times R_k "images".
    cfg.MSPLD.PRIOR.ALLOWANCE = 2.0
    cfg.MSPLD.PRIOR.ALLOWANCE_OF = "boxes"
    cfg.MSPLD.PRIOR.MAX_THRESHOLD = 1.0  # a box that scores this much passes in any case
    # Boxes below their class's threshold are neither object nor background, instead of background.
    cfg.MSPLD.PRIOR.KEEP_UNSURE = False

    # The length of each model's training on the boxes alone, as a multiple of the solver's.
    cfg.MSPLD.FIRST_ITER_FACTOR = 1.0
    # Retrain from the model's current weights instead of the pretrained ones.
    cfg.MSPLD.WARM_START = False
    cfg.MSPLD.ROUND_ITER_FACTOR = 1.0  # the length of a retraining, as a multiple of the solver's
    # The run's model. "fused": all m. "student": the first, trained once more on what all m find.
    # "distilled": the first, trained to give the scores and boxes that all m give.
    cfg.MSPLD.FINAL = "fused"
    cfg.MSPLD.STUDENT_ITER_FACTOR = 1.0

    cfg.ANALYSIS.POOL_TRUTH = ""  # the pool's true boxes, to log how good the pseudo boxes are
    cfg.ANALYSIS.EVERY_MODEL = False  # also validate each model, and their fusion
    cfg.ANALYSIS.FUSE_ONLY = []  # at test time, use only these models of a fused detector, from 0
