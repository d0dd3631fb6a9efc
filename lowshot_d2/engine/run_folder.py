"""A run's folder. docs/run-folder.md describes what is in it."""

from __future__ import annotations

from pathlib import Path
from typing import TYPE_CHECKING, Any

from ..errors import InputError, listing
from ..files import (
    FORMAT_VERSION,
    check_version,
    read_json,
    remove_partial_files,
    write_json,
    write_text,
)

if TYPE_CHECKING:
    from detectron2.config import CfgNode

    from .training_data import TrainingData

DEFAULT_THRESHOLD = 0.3  # for a run without validation data

# What may differ when a run resumes. Data is compared by content, not by path.
_FREE_KEYS = (
    *(f"DATASETS.{key}" for key in ("TRAIN", "TEST", "TAGS", "UNLABELED", "IMAGES")),
    "ANALYSIS.",
    "FEATURE_CACHE.",
    "OVERRIDES",
    "DATALOADER.NUM_WORKERS",
    "MODEL.DEVICE",
    "OUTPUT_DIR",
    "SOLVER.CHECKPOINT_PERIOD",
    "TEST.METRIC",
)


class RunFolder:
    def __init__(self, path: str | Path) -> None:
        self.path = Path(path).expanduser()
        self.manifest = self.path / "run.json"
        self.config = self.path / "config.yaml"
        self.model = self.path / "model_final.pth"
        self.results = self.path / "results.json"
        self.metrics = self.path / "metrics.json"
        self.inferred = self.path / "inferred_boxes.json"
        self.findings = self.path / "findings.json"
        self.report = self.path / "report.html"
        self.stages = self.path / "stages"
        self.scratch = self.stages / "scratch"

    def read_manifest(self) -> dict[str, Any]:
        if not self.manifest.is_file():
            raise InputError(f"{self.path} is not a run. Give the --out folder of `lowshot train`.")
        manifest = read_json(self.manifest)
        check_version(self.manifest, isinstance(manifest, dict) and manifest.get("format_version"))
        return manifest

    def read_config(self, overrides: list[str] | None = None) -> CfgNode:
        from ..config import load_config  # it loads PyTorch, which the other files do not need

        return load_config(self.config, overrides or [])

    def read_threshold(self) -> float:
        """The least score of a detection worth showing."""
        return self.read_manifest()["threshold"]

    def write_threshold(self, threshold: float) -> None:
        write_json(self.manifest, {**self.read_manifest(), "threshold": threshold}, indent=1)

    def require_finished(self) -> None:
        if not self.model.exists():
            raise InputError(f"{self.path} has not finished. Repeat its command to resume it.")

    def has_weights(self) -> bool:
        return self.model.exists() or any(self.stages.rglob("*.pth"))

    def begin(self, cfg: CfgNode, data: TrainingData, method: str) -> None:
        """Start a run here, or make sure that the one already here is the same.

        A run that stopped before it stored any weights is simply replaced, so that a command that
        failed early can be repeated with a setting put right.
        """
        if self.manifest.exists():
            stored = self.read_manifest()
            if self.has_weights():
                self._require_same(cfg, data, stored["data"])
                remove_partial_files(self.stages)
                return
        results = self.results, self.metrics, self.inferred, self.findings, self.report
        for path in (self.config, self.model, self.stages, *results):
            if path.exists() and not self.manifest.exists():
                raise InputError(f"{path} would be overwritten. Train into another folder.")
        manifest = {
            "format_version": FORMAT_VERSION,
            "method": method,
            "classes": data.classes,
            "category_ids": data.category_ids,
            "lowshot_classes": data.lowshot,
            "threshold": DEFAULT_THRESHOLD,
            "data": data.digests(),
        }
        write_json(self.manifest, manifest, indent=1)
        write_text(self.config, cfg.dump())

    def _require_same(self, cfg: CfgNode, data: TrainingData, digests: dict[str, str]) -> None:
        from ..config import flatten

        changes = [
            f"the {part}" for part, digest in data.digests().items() if digests[part] != digest
        ]
        old, new = flatten(self.read_config()), flatten(cfg)
        changes += [
            f"{key}: was {old[key]!r}, now {value!r}"
            for key, value in new.items()
            if old[key] != value and not key.startswith(_FREE_KEYS)
        ]
        if changes:
            raise InputError(
                f"{self.path} holds a run that differs in:{listing(changes)}\n"
                "Repeat that run's command to resume it, or train into another folder."
            )
