"""A folder for detectron2's `DefaultPredictor`."""

from pathlib import Path

from detectron2.modeling import GeneralizedRCNN

from ..engine import weights
from ..engine.detector import load_detector
from ..engine.run_folder import RunFolder
from ..errors import InputError
from ..files import write_json, write_text

MARKER = "classes.json"


def export_folder(run: RunFolder, out: Path) -> None:
    """Write ``config.yaml``, ``model_final.pth`` and ``classes.json``."""
    if out.exists() and not (out.is_dir() and ((out / MARKER).exists() or not any(out.iterdir()))):
        raise InputError(f"{out} is in use. Choose a new folder for --out.")
    detector = load_detector(run.path)
    if not isinstance(detector.model, GeneralizedRCNN) or detector.proposals:
        raise InputError(
            f"{run.path} holds fused models or needs precomputed proposals, which DefaultPredictor "
            "cannot supply. Use `lowshot predict` or `lowshot_d2.load`."
        )
    cfg = detector.cfg
    for key in ("TRAIN", "TEST", "TAGS", "UNLABELED"):  # paths on this machine
        cfg.DATASETS[key] = ()
    cfg.DATASETS.IMAGES = cfg.OUTPUT_DIR = cfg.FEATURE_CACHE.DIR = ""
    cfg.OVERRIDES = []
    cfg.ANALYSIS.clear()
    cfg.MODEL.WEIGHTS = str(out.resolve() / run.model.name)
    cfg.MODEL.ROI_HEADS.SCORE_THRESH_TEST = run.read_threshold()
    write_json(out / MARKER, run.read_manifest()["classes"], indent=1)
    weights.save(out / run.model.name, detector.model.state_dict())
    write_text(out / run.config.name, cfg.dump())
