"""A model together with the way that its inputs are made."""

from collections.abc import Sequence
from pathlib import Path

import torch
from detectron2.config import CfgNode
from detectron2.modeling import GeneralizedRCNN, build_model

from ..config import with_overrides
from ..data import Record
from ..data.feature_cache import FeatureCache
from ..data.mapper import FeatureReader, Mapper
from ..data.proposals import ProposalStore
from ..errors import InputError, listing
from ..modeling import FrozenRCNN
from ..modeling.frozen_rcnn import size_step
from ..structures import Detections
from .run_folder import RunFolder
from .weights import load_weights


class Detector:
    def __init__(
        self, cfg: CfgNode, model: GeneralizedRCNN, features: FeatureReader | None = None
    ) -> None:
        self.cfg, self.model = cfg, model
        step = size_step(model.backbone) if isinstance(model, FrozenRCNN) else 0
        is_given = cfg.MODEL.PROPOSAL_GENERATOR.NAME == "PrecomputedProposals"
        self.proposals = ProposalStore(cfg) if is_given else None
        self.mapper = Mapper(cfg, step, features, self.proposals)

    @torch.no_grad()
    def detect(self, record: Record) -> Detections:
        return Detections.of(self.model([self.mapper.for_test(record)])[0]["instances"])


def trained_detector(cfg: CfgNode, classes: int, source: str) -> Detector:
    """A detector that takes every one of its weights from the file or URL `source`.

    It uses features that training has cached, and adds none.
    """
    settings = ["MODEL.BACKBONE.PRETRAINED", False, "MODEL.ROI_HEADS.NUM_CLASSES", classes]
    cfg = with_overrides(cfg, settings)
    model = build_model(cfg).eval()
    if absent := load_weights(model, source):
        raise InputError(
            f"{source} lacks these weights, or has them in another shape:{listing(absent)}\n"
            "Use the config that it was trained with."
        )
    is_cached = isinstance(model, FrozenRCNN) and cfg.FEATURE_CACHE.ENABLED
    return Detector(cfg, model, FeatureCache(cfg, model).read_checked if is_cached else None)


def load_detector(path: str | Path, settings: Sequence[str] = ()) -> Detector:
    """A finished run's final model. It needs nothing outside the run's folder."""
    run = RunFolder(path)
    classes = run.read_manifest()["classes"]
    run.require_finished()
    device = "cuda" if torch.cuda.is_available() else "cpu"
    cfg = run.read_config(["MODEL.DEVICE", device, *settings])
    # Proposal files are matched by name, and the same name may now be another image.
    cfg.DATASETS.PROPOSAL_FILES_TRAIN = cfg.DATASETS.PROPOSAL_FILES_TEST = ()
    return trained_detector(cfg, len(classes), str(run.model))
