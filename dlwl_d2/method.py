"""A DLWL run: the lowshot model, its detections on the tagged images, then joint training."""

import numpy as np
from detectron2.config import CfgNode
from detectron2.modeling import PROPOSAL_GENERATOR_REGISTRY, ROI_HEADS_REGISTRY

from lowshot_d2.data import Record
from lowshot_d2.engine.detector import Detector
from lowshot_d2.engine.job import Job, compute_once
from lowshot_d2.errors import InputError
from lowshot_d2.files import read_ragged
from lowshot_d2.methods import Method, project_configs

from .bootstrap import detect_priors
from .config import add_dlwl_config
from .counts import average_counts
from .proposal_generator import NoLossFromTags
from .roi_heads import LearnsFromTags

_FOR_MIXED_BATCHES = {
    "RPN": "DLWLRPN",
    "AffinityProposer": "DLWLAffinityProposer",
    "StandardROIHeads": "DLWLROIHeads",
    "StandardScoringROIHeads": "DLWLROIHeads",
    "FactorisedROIHeads": "DLWLFactorisedROIHeads",
}


def prepare(cfg: CfgNode) -> None:
    """Swap a config's components for the ones that take tags, so that any such config works."""
    for key, registry, base in [
        ("PROPOSAL_GENERATOR", PROPOSAL_GENERATOR_REGISTRY, NoLossFromTags),
        ("ROI_HEADS", ROI_HEADS_REGISTRY, LearnsFromTags),
    ]:
        node = cfg.MODEL[key]
        node.NAME = _FOR_MIXED_BATCHES.get(node.NAME, node.NAME)
        if node.NAME in registry and not issubclass(registry.get(node.NAME), base):
            raise InputError(
                f"MODEL.{key}.NAME {node.NAME!r} cannot train on tags. Register a subclass with "
                f"{base.__module__}.{base.__name__} as its first base."
            )


def train(job: Job) -> Detector:
    cfg, settings = job.cfg, job.cfg.DLWL
    lowshot = job.boxes_only()
    tagged = _with_priors(job, lowshot) if settings.BOOTSTRAP.ENABLED else job.data.tagged
    detector = lowshot if settings.WARM_START else job.new_detector(cfg)
    matcher = detector.model.roi_heads.weak_matcher
    matcher.steps = job.schedule(cfg, tagged, settings.ITER_FACTOR).SOLVER.MAX_ITER
    classes = len(job.data.classes)
    matcher.average_counts = average_counts(job.data.boxed, classes, settings.FIXED_COUNT)
    job.fit("dlwl", detector, tagged, settings.ITER_FACTOR)
    job.score("final", detector, "dlwl")
    return detector


def _with_priors(job: Job, lowshot: Detector) -> list[Record]:
    """The tagged records with the lowshot model's detections, which are computed once a run."""

    def detect(record: Record) -> dict[str, np.ndarray]:
        boxes, scores = detect_priors(lowshot, record, job.cfg.DLWL.BOOTSTRAP.DETECTIONS)
        return {"boxes": boxes, "scores": scores.ravel()}

    records, path = job.data.tagged, job.folder("boxes_only") / "priors.npz"
    compute_once(path, detect, records, "S_init")
    return [
        {**r, "prior_boxes": b, "prior_scores": s.reshape(-1, len(r["pos_category_ids"]) + 1)}
        for r, b, s in zip(records, *read_ragged(path, "boxes", "scores"), strict=True)
    ]


DLWL = Method("dlwl", "TAGS", project_configs("dlwl_d2"), add_dlwl_config, prepare, train)
