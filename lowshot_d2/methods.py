"""How the core finds methods without importing them: the ``lowshot.methods`` entry points."""

from collections.abc import Callable
from dataclasses import dataclass
from functools import cache
from importlib import import_module
from importlib.metadata import entry_points
from pathlib import Path
from typing import TYPE_CHECKING

if TYPE_CHECKING:
    from detectron2.config import CfgNode

    from .engine.detector import Detector
    from .engine.job import Job


@dataclass(frozen=True)
class Method:
    name: str
    """Also the name of its default config, and in capitals that of its config section."""
    pool: str
    """The key in DATASETS that calls for this method: "TAGS" or "UNLABELED"."""
    configs: Path
    add_config: Callable[["CfgNode"], None]
    prepare: Callable[["CfgNode"], None]
    """Checks the settings, and completes them in place, before anything is written."""
    train: Callable[["Job"], "Detector"]
    """Trains the final model, and records each stage that it wants scored with `Job.score`."""


def project_configs(package: str) -> Path:
    """The folder that setup.py installs from ``projects/<name>/configs`` for a method's package."""
    return Path(next(iter(import_module(f"{package}.project").__path__)), "configs")


@cache
def installed_methods() -> list[Method]:
    points = sorted(entry_points(group="lowshot.methods"), key=lambda point: point.name)
    return [point.load() for point in points]


def method_for(has_tags: bool, has_unlabeled: bool) -> Method | None:
    """The method that the data calls for; None for boxes alone."""
    pool = "UNLABELED" if has_unlabeled else "TAGS" if has_tags else None
    return next((method for method in installed_methods() if method.pool == pool), None)
