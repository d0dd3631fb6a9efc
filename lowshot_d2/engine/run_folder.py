"""A run's folder. docs/run-folder.md describes what is in it."""

from pathlib import Path
from typing import Any

from detectron2.config import CfgNode

from ..config import flatten, load_config
from ..errors import InputError, listing
from ..files import read_json, write_json, write_text
from .training_data import TrainingData
from .weights import FORMAT_VERSION, check_version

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
        self.stages = self.path / "stages"
        self.scratch = self.stages / "scratch"

    def read_manifest(self) -> dict[str, Any]:
        if not self.manifest.is_file():
            raise InputError(f"{self.path} is not a run. Give the --out folder of `lowshot train`.")
        manifest = read_json(self.manifest)
        check_version(self.manifest, isinstance(manifest, dict) and manifest.get("format_version"))
        return manifest

    def read_config(self, overrides: list[str] | None = None) -> CfgNode:
        return load_config(self.config, overrides or [])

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
                return
        for path in (self.config, self.model, self.results, self.stages):
            if path.exists() and not self.manifest.exists():
                raise InputError(f"{path} would be overwritten. Train into another folder.")
        manifest = {
            "format_version": FORMAT_VERSION,
            "method": method,
            "classes": data.classes,
            "category_ids": data.category_ids,
            "data": data.digests(),
        }
        write_json(self.manifest, manifest, indent=1)
        write_text(self.config, cfg.dump())

    def _require_same(self, cfg: CfgNode, data: TrainingData, digests: dict[str, str]) -> None:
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
