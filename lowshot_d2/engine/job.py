"""What a method trains with: the run's data, its stages, and models that share their features."""

import json
from collections.abc import Callable, Sequence
from contextlib import suppress
from pathlib import Path
from typing import Any

import numpy as np
import torch
from detectron2.config import CfgNode
from detectron2.modeling import build_backbone, build_model
from detectron2.utils import comm
from torch import nn

from ..data import Record
from ..data.feature_cache import FeatureCache
from ..data.mapper import Mapper
from ..errors import InputError
from ..evaluation import evaluate
from ..evaluation.tables import Scores
from ..files import read_json, read_ragged, write_json, write_ragged
from ..modeling import FrozenRCNN
from ..parallel import map_images_on_all_ranks
from ..progress import say
from ..structures import Detections
from .detector import Detector
from .patch_stage import PatchTraining, patch_config, patch_records
from .run_folder import RunFolder
from .stage import FINAL_WEIGHTS, train_stage, with_schedule
from .training_data import TrainingData, digest_of
from .weights import load_weights

CALIBRATION_IMAGES = 200


class Job:
    def __init__(
        self, cfg: CfgNode, data: TrainingData, run: RunFolder, notes: Sequence[str] = ()
    ) -> None:
        self.cfg, self.data, self.run, self.notes = cfg, data, run, notes
        self.scores: dict[str, Scores] = {}
        self.stages: list[dict[str, Any]] = []
        """What each stage trained on, in order, for the report."""
        self._backbones: dict[str, nn.Module] = {}
        self._caches: dict[str, FeatureCache] = {}

    def folder(self, stage: str) -> Path:
        return self.run.stages / stage

    def has_ended(self, stage: str) -> bool:
        return (self.folder(stage) / FINAL_WEIGHTS).exists()

    def scratch(self, name: str) -> Path:
        """A folder for what is needed only until the run has finished."""
        return self.run.scratch / name

    def new_detector(self, cfg: CfgNode) -> Detector:
        """An untrained detector, with its features and proposals ready for all the run's images."""
        torch.manual_seed(cfg.SEED)
        if FrozenRCNN.__name__ == cfg.MODEL.META_ARCHITECTURE:
            detector = self._frozen_detector(cfg)
        else:
            detector = Detector(cfg, build_model(cfg))
            _load_initial_weights(detector.model, cfg.MODEL.WEIGHTS)
        if detector.proposals:
            detector.proposals.fill(self.data.all_records)
        return detector

    def _frozen_detector(self, cfg: CfgNode) -> Detector:
        """Detectors with the same backbone share it, and its features."""
        model_keys = ("BACKBONE", "TIMM", "RESNETS", "FPN", "WEIGHTS", "PIXEL_MEAN", "PIXEL_STD")
        key = repr([cfg.INPUT, cfg.MODEL.FROZEN.PRECISION, *(cfg.MODEL[k] for k in model_keys)])
        if key not in self._backbones:
            self._backbones[key] = build_backbone(cfg)
            torch.manual_seed(cfg.SEED)  # the heads start alike whether or not this ran
        model = FrozenRCNN(cfg, self._backbones[key]).to(cfg.MODEL.DEVICE)
        _load_initial_weights(model, cfg.MODEL.WEIGHTS)
        if cfg.FEATURE_CACHE.ENABLED and key not in self._caches:
            self._caches[key] = FeatureCache(cfg, model)
            self._caches[key].fill(self.data.all_records, model.encode)
        detector = Detector(cfg, model, self._caches[key].read if key in self._caches else None)
        if not model.is_calibrated():
            images = self.data.boxed or self.data.tagged
            sample = images[:: -(-len(images) // CALIBRATION_IMAGES)]
            mapper = Mapper(cfg, detector.mapper.frozen_step, detector.mapper.features)
            model.calibrate(map(mapper.for_test, sample))
        return detector

    def fit(
        self, stage: str, detector: Detector, pool: Sequence[Record] = (), factor: float = 1.0
    ) -> Detector:
        """Train on the boxed images and `pool`, or load the result if this stage has ended.

        Args:
            factor: the stage's length, as a multiple of the config's.
        """
        cfg = self.schedule(detector.cfg, pool, factor)
        self.train(stage, cfg, detector.model, detector.mapper, self.data.boxed, pool)
        return detector

    def teach_patches(self, stage: str, detector: Detector, pool: Sequence[Record] = ()) -> bool:
        """Train the detector's patch network on the boxes of `pool`. Its heads must then be `fit`.

        Returns:
            Whether it has such a network, and there were enough images for it.
        """
        model, records = detector.model, patch_records(detector.cfg, self.data.boxed, pool)
        if not (isinstance(model, FrozenRCNN) and model.patch_net and records):
            return False
        factor = detector.cfg.MODEL.PATCHES.ITER_FACTOR
        cfg = with_schedule(patch_config(detector.cfg), len(records), factor)
        mapper = Mapper(cfg, detector.mapper.frozen_step, detector.mapper.features)
        self.train(f"{stage}/patches", cfg, PatchTraining(model), mapper, [], records)
        return True

    def train(
        self,
        stage: str,
        cfg: CfgNode,
        model: nn.Module,
        mapper: Mapper,
        boxed: Sequence[Record],
        pool: Sequence[Record],
    ) -> None:
        """A stage of any module that returns losses. `cfg` must hold a whole-number schedule."""
        train_stage(cfg, model, mapper, boxed, pool, self.folder(stage), f"Training {stage}")
        model.eval()
        known = {record["digest"] for record in self.data.boxed}
        pool = [record for record in pool if record["digest"] not in known]
        pseudo = sum(not a.get("unsure") for r in pool for a in r.get("annotations", ()))
        sizes = {"pool_images": len(pool), "pseudo_boxes": pseudo, "steps": cfg.SOLVER.MAX_ITER}
        self.stages.append({"name": stage, **sizes})

    def schedule(self, cfg: CfgNode, pool: Sequence[Record] = (), factor: float = 1.0) -> CfgNode:
        return with_schedule(cfg, len(self.data.boxed) + len(pool), factor)

    def boxes_only(self) -> Detector:
        """The config's model, trained on the boxed images alone, and scored."""
        detector = self.new_detector(self.cfg)
        self.teach_patches("boxes_only", detector)
        self.fit("boxes_only", detector)
        self.score("boxes-only", detector, "boxes_only")
        return detector

    def logged(self, stage: str) -> list[dict[str, Any]]:
        """The rows of a stage's ``metrics.json``, without those that a resumed run wrote again."""
        path, rows = self.folder(stage) / "metrics.json", {}
        for line in path.read_text().splitlines() if path.exists() else []:
            with suppress(ValueError):  # a kill can cut a line short
                row = json.loads(line)
                rows[row["iteration"]] = row
        return [rows[step] for step in sorted(rows)]

    def score(self, name: str, detector: Detector, stage: str = "") -> None:
        """Add a column to the run's results, if there is validation data.

        Args:
            stage: the stage that the detector comes from, if it is a single one.
        """
        val = self.data.val
        if val is None:
            return
        stored = self._detections_file(name)
        found = self.detect_once(stored, detector.detect, val.records, f"Validating {name}")
        if comm.is_main_process():
            metric = self.cfg.TEST.METRIC or val.metric
            path = stored.with_suffix(f".{metric}.json")
            if not path.exists():
                write_json(path, evaluate(val, found, self.data.classes, metric, self.data.lowshot))
            self.scores[name] = read_json(path)
        for entry in self.stages:
            if entry["name"] == stage:
                entry["scored_as"] = name

    def detections(self, name: str) -> list[Detections]:
        """What a model that has been scored found in each validation image."""
        return _read_detections(self._detections_file(name))

    def _detections_file(self, name: str) -> Path:
        assert self.data.val is not None
        digest = digest_of(self.data.val.records, self.data.val.classes)
        return self.folder("scores") / f"{name}-{digest}.npz"

    @staticmethod
    def detect_once(
        path: Path, detect: Callable[[Record], Detections], records: Sequence[Record], title: str
    ) -> list[Detections]:
        compute_once(path, lambda record: detect(record)._asdict(), records, title)
        return _read_detections(path)


def compute_once(
    path: Path,
    compute: Callable[[Record], dict[str, np.ndarray]],
    records: Sequence[Record],
    title: str,
) -> None:
    """Store named arrays for each record, for `read_ragged`, unless the file is there."""
    if not comm.all_gather(path.exists())[0]:
        rows = map_images_on_all_ranks(compute, records, title)
        if comm.is_main_process():
            write_ragged(path, **{name: [row[name] for row in rows] for name in rows[0]})
        comm.synchronize()


def _read_detections(path: Path) -> list[Detections]:
    return list(map(Detections, *read_ragged(path, *Detections._fields)))


def _load_initial_weights(model: nn.Module, source: str) -> None:
    if source:
        absent, total = len(load_weights(model, source)), len(model.state_dict())
        if absent >= total:
            raise InputError(
                f"MODEL.WEIGHTS {source!r} has no weight of this model. Check the file."
            )
        say(f"{total - absent} of the model's {total} tensors start from {source}")
