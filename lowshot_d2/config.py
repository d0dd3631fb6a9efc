"""The core's config keys, and loading a config without running code."""

import json
import os
from collections.abc import Iterator, Sequence
from contextlib import contextmanager
from functools import reduce
from operator import getitem
from pathlib import Path
from typing import Any

import platformdirs
import torch
import yaml
from detectron2.config import CfgNode, get_cfg

from .compat import NEWER_KEYS
from .errors import InputError, listing
from .methods import installed_methods


def add_lowshot_config(cfg: CfgNode) -> None:
    """Add the keys that both methods share. Calling it again changes nothing."""
    if "FEATURE_CACHE" in cfg:
        return
    # Like DATASETS.TRAIN (boxes) and DATASETS.TEST, these hold paths or names in the catalog.
    cfg.DATASETS.TAGS = ()
    cfg.DATASETS.UNLABELED = ()
    # The folder of the images, for files in no standard layout.
    cfg.DATASETS.IMAGES = ""

    # The papers' protocols. With SHOTS 0 or more, DATASETS.TRAIN is split as by `lowshot split`.
    cfg.DATASETS.SPLIT = CfgNode()
    cfg.DATASETS.SPLIT.SHOTS = -1  # boxed images for each lowshot class
    # The lowshot classes: these names, or else this many drawn by CLASS_SEED, or else all.
    cfg.DATASETS.SPLIT.CLASSES = ()
    cfg.DATASETS.SPLIT.NUM_CLASSES = 0
    cfg.DATASETS.SPLIT.CLASS_SEED = 0  # the images are drawn by SEED
    cfg.DATASETS.SPLIT.POOL = "tags"  # what the rest keep: "tags", "counts" or "nothing"
    cfg.DATASETS.SPLIT.MAX_POOL = -1  # images; below 0, no limit
    cfg.DATASETS.SPLIT.MAX_NOISE = -1  # of the images in DATASETS.UNLABELED
    # "DLWL" or "MSPLD". Empty: MSPLD if there are unlabelled images, else DLWL if there are tags.
    cfg.METHOD = ""

    # The share of each batch that comes from the pool. Below 0: all images are drawn alike.
    cfg.DATALOADER.POOL_SHARE = -1.0

    # INPUT.MAX_SIZE_TEST may grow to this for small objects, unless the command line sets it.
    cfg.INPUT.ENLARGE_UP_TO = 0
    # A frozen backbone sees images in overlapping windows with sides of at most this, if
    # INPUT.MAX_SIZE_TEST is over a quarter more. 0: it always sees them whole.
    cfg.INPUT.WINDOW = 0
    # MODEL.RPN.POST_NMS_TOPK_TEST grows to this many for each object of the average boxed
    # image, and TEST.DETECTIONS_PER_IMAGE to half as many.
    cfg.MODEL.RPN.PROPOSALS_PER_OBJECT = 0

    cfg.SOLVER.OPTIMIZER = "SGD"  # or "AdamW"
    # Each process takes its share of SOLVER.IMS_PER_BATCH in this many passes, to save memory.
    cfg.SOLVER.ACCUMULATE = 1
    # With SOLVER.MAX_ITER 0, a stage on n images sees SCALE * n ** POWER of them. With POWER 1,
    # SCALE is the number of epochs. SOLVER.STEPS may then hold fractions of the stage.
    cfg.SOLVER.AUTO_ITER = CfgNode({"SCALE": 400.0, "POWER": 0.5})

    # Whether a backbone from timm or torchvision starts from its published weights.
    cfg.MODEL.BACKBONE.PRETRAINED = True

    # For MODEL.BACKBONE.NAME "build_timm_backbone". Its outputs are "out0", "out1", ...
    cfg.MODEL.TIMM = CfgNode()
    cfg.MODEL.TIMM.NAME = "vit_small_patch14_dinov2.lvd142m"
    # timm's feature indices, earliest first. Empty: the deepest one with a stride of at most 16.
    cfg.MODEL.TIMM.OUT_INDICES = ()
    # With no OUT_INDICES, "out1" is the layer this many before "out0", or if that one has another
    # stride, "out0" again. 0: there is no "out1".
    cfg.MODEL.TIMM.EARLIER_LAYER = 0
    cfg.MODEL.TIMM.OUTPUT_STRIDE = 0  # dilate the last stages to keep this stride; 0: do not

    # For MODEL.META_ARCHITECTURE "FrozenRCNN".
    cfg.MODEL.FROZEN = CfgNode()
    # For the backbone, and the products of the default proposer and heads. "float32", "bfloat16",
    # or "auto": bfloat16 on a CPU or GPU that has instructions for it.
    cfg.MODEL.FROZEN.PRECISION = "auto"
    # In training, feature maps are rescaled by a factor in this range, and stretched by up to this.
    cfg.MODEL.FROZEN.SCALE_RANGE = (0.55, 1.15)
    cfg.MODEL.FROZEN.STRETCH = 1.2
    # The share of boxed training images that get copies of one of their objects pasted in.
    cfg.MODEL.FROZEN.PASTE = 0.4
    # Of a larger boxed image, a step sees a square with this side, in pixels at the test size; 0:
    # all of it. This share of the squares are placed on an object, and the rest anywhere.
    cfg.MODEL.FROZEN.CROP = 0
    cfg.MODEL.FROZEN.CROP_ON_OBJECT = 0.8

    # A FrozenRCNN's patch network, on all the backbone's outputs that have the heads' stride.
    cfg.MODEL.PATCHES = CfgNode()
    cfg.MODEL.PATCHES.ENABLED = False
    cfg.MODEL.PATCHES.CHANNELS = 64  # of the vectors by which patches are compared
    cfg.MODEL.PATCHES.HIDDEN = 128
    cfg.MODEL.PATCHES.MIN_IMAGES = 100  # with fewer images to learn from, it is not taught
    cfg.MODEL.PATCHES.MIN_BOXED_IMAGES = 400  # with fewer, it learns from the pool alone
    cfg.MODEL.PATCHES.ITER_FACTOR = 0.2  # its stage's length, as a multiple of the solver's
    cfg.MODEL.PATCHES.WEIGHT_DECAY = 0.05

    # For MODEL.ROI_HEADS.NAME "FactorisedROIHeads".
    cfg.MODEL.FACTORISED = CfgNode()
    cfg.MODEL.FACTORISED.LOCALISER = "grid"  # or "sides"; see modeling/localisers.py
    cfg.MODEL.FACTORISED.REFINEMENTS = 1  # times that a proposal is moved before it is scored
    # These three rank the detections. No loss uses them.
    cfg.MODEL.FACTORISED.CONSENSUS = False  # a score falls if few proposals were moved to its box
    cfg.MODEL.FACTORISED.EVERY_STEP = False  # the boxes of every move compete, not only the last's
    cfg.MODEL.FACTORISED.OBJECTNESS_POWER = 0.0  # of AffinityProposer's estimated IoU, in a score
    cfg.MODEL.FACTORISED.GRID = 10  # the localiser sees GRID x GRID cells ...
    cfg.MODEL.FACTORISED.CONTEXT = 1.5  # ... over the box enlarged by this factor
    cfg.MODEL.FACTORISED.LEARNED_CHANNELS = 4
    cfg.MODEL.FACTORISED.HIDDEN = 256
    cfg.MODEL.FACTORISED.DROPOUT = 0.5  # on the classifier's input
    cfg.MODEL.FACTORISED.NOISE = 0.3  # on the localiser's input
    cfg.MODEL.FACTORISED.JITTERED_BOXES = 32  # perturbed true boxes added to each image's proposals

    # For MODEL.PROPOSAL_GENERATOR.NAME "PrecomputedProposals", unless DATASETS.PROPOSAL_FILES_TRAIN
    # or _TEST name files. METHODS holds "selective_search", "edge_boxes", or both for their union.
    cfg.PROPOSALS = CfgNode()
    cfg.PROPOSALS.METHODS = ("selective_search",)
    cfg.PROPOSALS.EDGE_MODEL = ""  # OpenCV's structured edge model; empty: image gradients

    cfg.FEATURE_CACHE = CfgNode()
    cfg.FEATURE_CACHE.ENABLED = True
    cfg.FEATURE_CACHE.DIR = ""  # empty: $LOWSHOT_CACHE, or else the user's cache folder
    cfg.FEATURE_CACHE.MAX_GB = 50.0

    cfg.TEST.METRIC = ""  # empty: the usual metric of the validation data's format

    cfg.ANALYSIS = CfgNode()  # for keys that change what is reported, never what is trained
    cfg.ANALYSIS.REPORT = True  # end with report.html, and inferred_boxes.json for the pool
    cfg.OVERRIDES = []  # set by load_config: the KEY VALUE pairs that it was given


def default_config() -> CfgNode:
    """detectron2's defaults, with the keys of the core and of every installed method."""
    cfg = get_cfg()
    add_lowshot_config(cfg)
    for method in installed_methods():
        method.add_config(cfg)
    return cfg


def shipped_configs() -> dict[str, Path]:
    folders = [Path(__file__).parent / "configs", *(m.configs for m in installed_methods())]
    return {path.stem: path for folder in folders for path in sorted(folder.glob("*.yaml"))}


def load_config(name: str | Path, overrides: Sequence[str] = ()) -> CfgNode:
    """Read a YAML file, or a shipped config by name, then apply ``KEY VALUE`` pairs.

    The device falls back to the CPU where there is no GPU, unless the pairs ask for one.
    """
    path = Path(name) if Path(name).is_file() else shipped_configs().get(str(name))
    if path is None:
        names = listing(list(shipped_configs()), most=100)
        raise InputError(f"There is no config {str(name)!r}. Give a YAML file or one of:{names}")
    cfg = default_config()
    defaults = flatten(cfg)
    try:
        with _newer_keys_allowed(cfg):
            cfg.merge_from_file(os.fspath(path), allow_unsafe=False)
    except (yaml.YAMLError, KeyError, ValueError, TypeError, AssertionError) as error:
        raise InputError(f"{path}: {error}\nA config is plain YAML with known keys.") from None
    if empty := [
        k for k, v in flatten(cfg).items() if v is None and defaults.get(k, 0) is not None
    ]:
        raise InputError(f"{path}: {empty[0]} has no value. Give it one, or leave it out.")
    if not torch.cuda.is_available():
        cfg.MODEL.DEVICE = "cpu"
    cfg = with_overrides(cfg, overrides)
    cfg.OVERRIDES = [str(word) for word in overrides]
    if cfg.MODEL.DEVICE.startswith("cuda") and not torch.cuda.is_available():
        raise InputError("MODEL.DEVICE asks for a GPU, but PyTorch finds none. Leave it out.")
    return cfg


@contextmanager
def _newer_keys_allowed(cfg: CfgNode) -> Iterator[None]:
    """Let a file hold keys that this detectron2 lacks, where their values make no difference."""
    absent = []
    for key, value in NEWER_KEYS.items():
        *parents, name = key.split(".")
        if name not in (node := reduce(getitem, parents, cfg)):
            node[name] = value
            absent.append((key, node, name))
    yield
    for key, node, name in absent:
        if node.pop(name) != NEWER_KEYS[key]:
            raise ValueError(f"{key} needs a newer detectron2")


def with_overrides(cfg: CfgNode, overrides: Sequence[object]) -> CfgNode:
    """A copy of `cfg` with ``KEY VALUE`` pairs applied. A whole number may stand for a float."""
    cfg = cfg.clone()
    cfg.defrost()
    if len(overrides) % 2:
        raise InputError(f"Settings come as KEY VALUE pairs, but got: {list(overrides)}")
    for key, value in zip(overrides[::2], overrides[1::2], strict=True):
        try:
            old = cfg
            for part in str(key).split("."):
                old = old[part]
            cfg.merge_from_list([key, float(str(value)) if isinstance(old, float) else value])
        except (KeyError, TypeError):
            raise InputError(f"{key} is not a config key. See docs/configuration.md.") from None
        except (ValueError, AssertionError):
            raise InputError(f"{key} cannot be {value!r}. Give a value like {old!r}.") from None
    return cfg


def flatten(cfg: CfgNode) -> dict[str, Any]:
    """Every setting by its dotted key, with lists in place of tuples, as YAML stores them."""

    def walk(node: dict[str, Any], prefix: str) -> Iterator[tuple[str, Any]]:
        for key, value in node.items():
            if isinstance(value, dict):
                yield from walk(value, f"{prefix}{key}.")
            else:
                yield prefix + key, json.loads(json.dumps(value))

    return dict(walk(cfg, ""))


def cache_root(cfg: CfgNode) -> Path:
    chosen = cfg.FEATURE_CACHE.DIR or os.environ.get("LOWSHOT_CACHE")
    return Path(chosen).expanduser() if chosen else platformdirs.user_cache_path("lowshot")
