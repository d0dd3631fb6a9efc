"""Scoring detections against boxed data."""

from .metrics import METRICS, evaluate

__all__ = ["METRICS", "evaluate"]
