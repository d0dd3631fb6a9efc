"""What a method trains with: the run's data, its stages, and models that share their features."""

from collections.abc import Callable, Sequence
from pathlib import Path

import torch
from detectron2.config import CfgNode
from detectron2.modeling import build_backbone, build_model
from detectron2.utils import comm
from torch import nn

from ..data import Mapper, Record
from ..data.feature_cache import FeatureCache
from ..errors import InputError
from ..evaluation import evaluate
from ..evaluation.tables import Scores
from ..files import read_json, write_json
from ..modeling import FrozenRCNN
from ..parallel import map_images_on_all_ranks
from ..progress import say
from ..structures import Detections
from .detector import Detector
from .run_folder import RunFolder
from .stage import train_stage, with_schedule
from .training_data import TrainingData, digest_of
from .weights import load_weights

CALIBRATION_IMAGES = 200


class Job:
    def __init__(self, cfg: CfgNode, data: TrainingData, run: RunFolder) -> None:
        self.cfg, self.data, self.run = cfg, data, run
        self.scores: dict[str, Scores] = {}
        self._backbones: dict[str, nn.Module] = {}
        self._caches: dict[str, FeatureCache] = {}

    def folder(self, stage: str) -> Path:
        return self.run.stages / stage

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
        detector = Detector(cfg, model, self._caches.get(key))
        if not model.is_calibrated():
            sample = self.data.boxed[:: -(-len(self.data.boxed) // CALIBRATION_IMAGES)]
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
        title = f"Training {stage}"
        model = detector.model
        train_stage(cfg, model, detector.mapper, self.data.boxed, pool, self.folder(stage), title)
        model.eval()
        return detector

    def schedule(self, cfg: CfgNode, pool: Sequence[Record] = (), factor: float = 1.0) -> CfgNode:
        return with_schedule(cfg, len(self.data.boxed) + len(pool), factor)

    def boxes_only(self) -> Detector:
        """The config's model, trained on the boxed images alone, and scored."""
        detector = self.fit("boxes_only", self.new_detector(self.cfg))
        self.score("boxes-only", detector.detect)
        return detector

    def score(self, name: str, detect: Callable[[Record], Detections]) -> None:
        """Add a column to the run's results, if there is validation data."""
        val = self.data.val
        if val is None:
            return
        metric = self.cfg.TEST.METRIC or val.metric
        path = self.folder("scores") / f"{name}-{metric}-{digest_of(val.records, val.classes)}.json"
        if not comm.all_gather(path.exists())[0]:
            found = map_images_on_all_ranks(detect, val.records, f"Validating {name}")
            if comm.is_main_process():
                write_json(path, evaluate(val, found, self.data.classes, metric))
        if comm.is_main_process():
            self.scores[name] = read_json(path)


def _load_initial_weights(model: nn.Module, source: str) -> None:
    if source:
        absent, total = len(load_weights(model, source)), len(model.state_dict())
        if absent >= total:
            raise InputError(
                f"MODEL.WEIGHTS {source!r} has no weight of this model. Check the file."
            )
        say(f"{total - absent} of the model's {total} tensors start from {source}")
