"""A DLWL run: the lowshot model, its detections on the tagged images, then joint training."""

import numpy as np
from detectron2.config import CfgNode
from detectron2.modeling import PROPOSAL_GENERATOR_REGISTRY, ROI_HEADS_REGISTRY

from lowshot_d2.config import require_choice, with_overrides
from lowshot_d2.data import Record
from lowshot_d2.data.coco import with_detections
from lowshot_d2.engine.detector import Detector
from lowshot_d2.engine.job import Job, compute_once
from lowshot_d2.errors import InputError
from lowshot_d2.files import read_ragged
from lowshot_d2.methods import Method, project_configs
from lowshot_d2.modeling import FactorisedROIHeads
from lowshot_d2.structures import Detections

from .baselines import omni_weak_boxes
from .bootstrap import detect_priors, detect_tags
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
    require_choice("DLWL.METHOD", cfg.DLWL.METHOD, ["joint", "omni-weak", "lowshot-only"])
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
    if not job.data.boxed:
        return _from_tags_alone(job)
    lowshot = job.boxes_only()
    if settings.METHOD == "lowshot-only":
        return lowshot
    counts = average_counts(job.data.boxed, len(job.data.classes), settings.FIXED_COUNT)
    is_omni = settings.METHOD == "omni-weak"
    pool = _with_pseudo_boxes(job, lowshot, "boxes_only", counts) if is_omni else None
    pool = _with_priors(job, lowshot, "boxes_only") if pool is None else pool
    detector = lowshot if settings.WARM_START else job.new_detector(cfg)
    stage = "omni_weak" if is_omni else "dlwl"
    job.score("final", _fit(job, stage, detector, pool, counts), stage)
    return detector


def _fit(
    job: Job, stage: str, detector: Detector, pool: list[Record], counts: np.ndarray
) -> Detector:
    matcher, factor = detector.model.roi_heads.weak_matcher, job.cfg.DLWL.ITER_FACTOR
    matcher.steps = job.schedule(detector.cfg, pool, factor).SOLVER.MAX_ITER
    matcher.average_counts = counts
    return job.fit(stage, detector, pool, factor)


def _from_tags_alone(job: Job) -> Detector:
    """Section 4.4."""
    settings, classes = job.cfg.DLWL.TAGS_ALONE, len(job.data.classes)
    unsupervised = with_overrides(job.cfg, ["MODEL.PROPOSAL_GENERATOR.NAME", settings.PROPOSALS])
    wsddn = job.new_detector(with_overrides(unsupervised, ["MODEL.ROI_HEADS.NAME", settings.WSDDN]))
    job.score(
        "wsddn", job.fit("wsddn", wsddn, job.data.tagged, settings.WSDDN_ITER_FACTOR), "wsddn"
    )

    tagged = _with_priors(job, wsddn, "wsddn")
    dlwl = job.new_detector(unsupervised)
    if isinstance(dlwl.model.roi_heads, FactorisedROIHeads):
        dlwl.model.roi_heads.keep_boxes()
    counts = np.full(classes, job.cfg.DLWL.FIXED_COUNT)
    job.score("dlwl", _fit(job, "dlwl", dlwl, tagged, counts), "dlwl")

    boxed = _with_pseudo_boxes(job, dlwl, "dlwl", np.full(classes, settings.FINAL_COUNT))
    final = job.fit("retrained", job.new_detector(job.cfg), boxed, settings.FINAL_ITER_FACTOR)
    job.score("final", final, "retrained")
    return final


def _with_pseudo_boxes(job: Job, teacher: Detector, stage: str, counts: np.ndarray) -> list[Record]:
    def detect(record: Record) -> Detections:
        return detect_tags(teacher, record, job.cfg.DLWL.BOOTSTRAP.DETECTIONS)

    records = job.data.tagged
    found = job.detect_once(job.folder(stage) / "tagged.npz", detect, records, "Pseudo boxes")
    kept = omni_weak_boxes(found, [record["pos_category_ids"] for record in records], counts)
    return list(map(with_detections, records, kept))


def _with_priors(job: Job, lowshot: Detector, stage: str) -> list[Record]:
    """The tagged records with the lowshot model's detections, which are computed once a run."""

    def detect(record: Record) -> dict[str, np.ndarray]:
        boxes, scores = detect_priors(lowshot, record, job.cfg.DLWL.BOOTSTRAP.DETECTIONS)
        return {"boxes": boxes, "scores": scores.ravel()}

    records, path = job.data.tagged, job.folder(stage) / "priors.npz"
    if not job.cfg.DLWL.BOOTSTRAP.ENABLED:
        return records
    compute_once(path, detect, records, "S_init")
    return [
        {**r, "prior_boxes": b, "prior_scores": s.reshape(-1, len(r["pos_category_ids"]) + 1)}
        for r, b, s in zip(records, *read_ragged(path, "boxes", "scores"), strict=True)
    ]


DLWL = Method("dlwl", "TAGS", project_configs("dlwl_d2"), add_dlwl_config, prepare, train)
