"""A whole run, from a config to a final model. `lowshot train` and `train_net.py` both call it."""

import logging
import secrets
import shutil
from collections.abc import Iterator
from contextlib import contextmanager, nullcontext
from pathlib import Path

from detectron2.config import CfgNode
from detectron2.modeling import (
    BACKBONE_REGISTRY,
    META_ARCH_REGISTRY,
    PROPOSAL_GENERATOR_REGISTRY,
    ROI_HEADS_REGISTRY,
)
from detectron2.utils import comm

from ..classes import ClassIndex
from ..data import load_boxes
from ..errors import InputError, require_choice
from ..evaluation import METRICS, evaluate
from ..evaluation.tables import Scores
from ..files import exclusive
from ..memory import keep_freed_memory
from ..methods import installed_methods, method_for
from ..modeling.localisers import LOCALISERS
from ..parallel import map_images_on_all_ranks
from ..progress import say
from . import weights
from .derived_settings import fit_input_size, fit_proposals
from .detector import trained_detector
from .job import Job
from .results import write_results
from .run_folder import RunFolder
from .survey import Survey
from .training_data import checked


def train(cfg: CfgNode) -> dict[str, Scores]:
    """Train, or resume, the run in cfg.OUTPUT_DIR by the method that its data calls for.

    Returns:
        On the main process, the validation scores by model: "boxes-only" first and "final" last.
    """
    keep_freed_memory()
    cfg, run = cfg.clone(), RunFolder(cfg.OUTPUT_DIR)
    cfg.defrost()
    check_config(cfg)
    if cfg.SEED < 0:  # detectron2's "any seed"; once drawn, it belongs to the run
        seed = run.read_config().SEED if run.config.exists() else secrets.randbelow(2**31)
        cfg.SEED = comm.all_gather(seed)[0]
    survey = Survey.of(cfg)
    if survey.problems:
        raise InputError("\n".join(map(str, survey.problems)))
    data = survey.data
    say("\n".join([*survey.note_lines(most=3), data.summary()]))
    cfg.MODEL.ROI_HEADS.NUM_CLASSES = len(data.classes)
    fit_input_size(cfg, data.boxed)
    fit_proposals(cfg, data.boxed)
    sets = cfg.DATASETS
    method = method_for(bool(sets.TAGS or data.tagged), bool(sets.UNLABELED or data.unlabeled))
    method = next((m for m in installed_methods() if m.name.upper() == cfg.METHOD), method)
    if not data.boxed and (not method or method.pool != "TAGS"):
        raise InputError("Unlabelled images need boxed ones. Give --boxes, or train on tags alone.")
    if method:
        if not data.pool:
            raise InputError(
                "Every image of the pool is boxed or in the validation set. "
                "Give other images, or train without the pool."
            )
        method.prepare(cfg)
    cfg.freeze()

    job = Job(cfg, data, run, survey.note_lines(most=0))
    with exclusive(run.path, "training") if comm.is_main_process() else nullcontext():
        if comm.is_main_process():
            run.begin(cfg, data, method.name if method else "boxes")
        comm.synchronize()
        with _logging_to(run.path / "log.txt"):
            final = method.train(job) if method else job.boxes_only()
        if comm.is_main_process():
            weights.save(run.model, final.model.state_dict())
            shutil.rmtree(run.scratch, ignore_errors=True)
        write_results(job, final)
    return job.scores


def test(cfg: CfgNode, resume: bool) -> dict[str, Scores]:
    """Score MODEL.WEIGHTS on DATASETS.TEST, or with `resume` the finished run in OUTPUT_DIR.

    Weights that are not a run's final model must number their classes as DATASETS.TRAIN does or,
    without that, as the test data does.
    """
    keep_freed_memory()
    check_config(cfg)
    if not cfg.DATASETS.TEST or not (resume or cfg.MODEL.WEIGHTS):
        raise InputError("Evaluation needs DATASETS.TEST, and either MODEL.WEIGHTS or --resume.")
    images = Path(cfg.DATASETS.IMAGES) if cfg.DATASETS.IMAGES else None
    truths = {name: checked(load_boxes(name, images, "val")) for name in cfg.DATASETS.TEST}
    run = RunFolder(cfg.OUTPUT_DIR if resume else Path(cfg.MODEL.WEIGHTS).parent)
    is_run = resume or (run.manifest.exists() and Path(cfg.MODEL.WEIGHTS).name == run.model.name)
    if is_run:
        classes = run.read_manifest()["classes"]
    else:
        named_by = [load_boxes(name, images) for name in cfg.DATASETS.TRAIN] or truths.values()
        classes = ClassIndex(name for dataset in named_by for name in dataset.classes).names
    lowshot = run.read_manifest()["lowshot_classes"] if is_run else cfg.DATASETS.SPLIT.CLASSES
    source = str(run.model) if resume else cfg.MODEL.WEIGHTS
    detector = trained_detector(cfg, len(classes), source)
    scores = {}
    for name, truth in truths.items():
        found = map_images_on_all_ranks(detector.detect, truth.records, "Detecting")
        if comm.is_main_process():
            scores[Path(name).name] = evaluate(truth, found, classes, cfg.TEST.METRIC, lowshot)
    return scores


def check_config(cfg: CfgNode) -> None:
    """Refuse settings that would fail later, or be silently ignored."""
    model, solver = cfg.MODEL, cfg.SOLVER
    samplers = ["TrainingSampler", "RepeatFactorTrainingSampler"]
    generators = [*dict(PROPOSAL_GENERATOR_REGISTRY), "PrecomputedProposals"]
    require_choice("MODEL.META_ARCHITECTURE", model.META_ARCHITECTURE, [*dict(META_ARCH_REGISTRY)])
    require_choice("MODEL.BACKBONE.NAME", model.BACKBONE.NAME, [*dict(BACKBONE_REGISTRY)])
    require_choice("MODEL.PROPOSAL_GENERATOR.NAME", model.PROPOSAL_GENERATOR.NAME, generators)
    require_choice("MODEL.ROI_HEADS.NAME", model.ROI_HEADS.NAME, [*dict(ROI_HEADS_REGISTRY)])
    require_choice("MODEL.MASK_ON", model.MASK_ON, [False])
    require_choice("MODEL.KEYPOINT_ON", model.KEYPOINT_ON, [False])
    require_choice(
        "MODEL.FROZEN.PRECISION", model.FROZEN.PRECISION, ["auto", "float32", "bfloat16"]
    )
    require_choice("MODEL.FACTORISED.LOCALISER", model.FACTORISED.LOCALISER, [*LOCALISERS])
    require_choice("INPUT.CROP.ENABLED", cfg.INPUT.CROP.ENABLED, [False])
    require_choice("INPUT.FORMAT", cfg.INPUT.FORMAT, ["RGB", "BGR"])
    require_choice("INPUT.RANDOM_FLIP", cfg.INPUT.RANDOM_FLIP, ["horizontal", "none"])
    require_choice("DATALOADER.SAMPLER_TRAIN", cfg.DATALOADER.SAMPLER_TRAIN, samplers)
    require_choice("SOLVER.OPTIMIZER", solver.OPTIMIZER, ["SGD", "AdamW"])
    require_choice("TEST.METRIC", cfg.TEST.METRIC, ["", *METRICS])
    require_choice("METHOD", cfg.METHOD, ["", *(m.name.upper() for m in installed_methods())])
    require_choice("DATASETS.SPLIT.POOL", cfg.DATASETS.SPLIT.POOL, ["tags", "counts", "nothing"])
    parts = comm.get_world_size() * solver.ACCUMULATE
    if min(solver.IMS_PER_BATCH, parts) < 1 or solver.IMS_PER_BATCH % parts:
        raise InputError(
            "SOLVER.IMS_PER_BATCH must be a multiple of SOLVER.ACCUMULATE times the number of "
            "processes."
        )
    if solver.MAX_ITER < 0 or solver.CHECKPOINT_PERIOD < 1 or cfg.DATALOADER.POOL_SHARE > 1:
        raise InputError(
            "SOLVER.MAX_ITER must be 0 or more, SOLVER.CHECKPOINT_PERIOD 1 or more, "
            "and DATALOADER.POOL_SHARE at most 1."
        )


@contextmanager
def _logging_to(path: Path) -> Iterator[None]:
    """Add a file to wherever detectron2's log already goes."""
    handler = logging.FileHandler(path) if comm.is_main_process() else logging.NullHandler()
    handler.setFormatter(logging.Formatter("%(asctime)s %(name)s: %(message)s"))
    loggers = [logging.getLogger(name) for name in ("detectron2", "fvcore")]
    for logger in loggers:
        logger.setLevel(logger.level or logging.INFO)
        logger.addHandler(handler)
    try:
        yield
    finally:
        for logger in loggers:
            logger.removeHandler(handler)
        handler.close()
