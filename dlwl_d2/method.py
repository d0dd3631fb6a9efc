"""A DLWL run: the lowshot model, its detections on the tagged images, then joint training."""

import numpy as np
from detectron2.config import CfgNode
from detectron2.modeling import PROPOSAL_GENERATOR_REGISTRY, ROI_HEADS_REGISTRY

from lowshot_d2.config import with_overrides
from lowshot_d2.data import Record
from lowshot_d2.data.coco import with_detections
from lowshot_d2.engine.detector import Detector
from lowshot_d2.engine.job import Job, compute_once
from lowshot_d2.errors import InputError, require_choice
from lowshot_d2.methods import Method, project_configs
from lowshot_d2.modeling import FactorisedROIHeads
from lowshot_d2.structures import Detections, without_nested

from .baselines import omni_weak_boxes
from .bootstrap import detect_priors, detect_tags, with_priors
from .config import add_dlwl_config
from .counts import average_counts
from .proposal_generator import NoLossFromTags
from .roi_heads import LearnsFromTags

NESTED = 0.7  # the share of a box within a better one at which it is taken for a part of it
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
    latest = _patch_rounds(job, lowshot)
    pool = _with_pseudo_boxes(job, lowshot, latest, counts) if is_omni else None
    pool = _with_priors(job, lowshot, latest) if pool is None else pool
    detector = lowshot if settings.WARM_START else job.new_detector(cfg)
    stage = "omni_weak" if is_omni else "dlwl"
    job.score("final", _fit(job, stage, detector, pool, counts), stage)
    return detector


def _patch_rounds(job: Job, detector: Detector) -> str:
    """Teach the lowshot model's patch network. Returns the stage that its weights now come from."""
    settings, latest = job.cfg.DLWL, "boxes_only"
    patches = job.cfg.MODEL.PATCHES
    if not patches.ENABLED or len(job.data.tagged) < patches.MIN_IMAGES:
        return latest
    for k in range(1, settings.PATCH_ROUNDS + 1):
        found = [without_nested(own, NESTED) for own in _detect_tags(job, detector, latest)]
        pool = _with_best(job.data.tagged, found, np.ones(len(job.data.classes)))
        if not job.teach_patches(f"round_{k}", detector, pool):
            break
        latest = f"round_{k}"
        job.fit(latest, detector, factor=settings.PATCH_ROUND_ITER_FACTOR)
        if job.cfg.ANALYSIS.REPORT:
            job.score(f"round-{k}", detector, latest)
    return latest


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
    final = job.new_detector(job.cfg)
    job.teach_patches("retrained", final, boxed)
    job.fit("retrained", final, boxed, settings.FINAL_ITER_FACTOR)
    job.score("final", final, "retrained")
    return final


def _detect_tags(job: Job, teacher: Detector, stage: str) -> list[Detections]:
    def detect(record: Record) -> Detections:
        return detect_tags(teacher, record, job.cfg.DLWL.BOOTSTRAP.DETECTIONS)

    path = job.folder(stage) / "tagged.npz"
    return job.detect_once(path, detect, job.data.tagged, "Pseudo boxes")


def _with_best(records: list[Record], found: list[Detections], counts: np.ndarray) -> list[Record]:
    kept = omni_weak_boxes(found, [record["pos_category_ids"] for record in records], counts)
    return list(map(with_detections, records, kept))


def _with_pseudo_boxes(job: Job, teacher: Detector, stage: str, counts: np.ndarray) -> list[Record]:
    return _with_best(job.data.tagged, _detect_tags(job, teacher, stage), counts)


def _with_priors(job: Job, lowshot: Detector, stage: str) -> list[Record]:
    """The tagged records with the lowshot model's detections, which are computed once a run."""

    def detect(record: Record) -> dict[str, np.ndarray]:
        boxes, scores = detect_priors(lowshot, record, job.cfg.DLWL.BOOTSTRAP.DETECTIONS)
        return {"boxes": boxes, "scores": scores.ravel()}

    records, path = job.data.tagged, job.folder(stage) / "priors.npz"
    if not job.cfg.DLWL.BOOTSTRAP.ENABLED:
        return records
    compute_once(path, detect, records, "S_init")
    return with_priors(records, path)


DLWL = Method("dlwl", "TAGS", project_configs("dlwl_d2"), add_dlwl_config, prepare, train)
