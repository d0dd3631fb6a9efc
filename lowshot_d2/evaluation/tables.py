"""Scores as text."""

import statistics
from collections.abc import Sequence
from typing import Any

from tabulate import tabulate

Scores = dict[str, Any]

MOST_CLASS_ROWS = 100


def side_by_side(columns: dict[str, Scores]) -> str:
    """A column for each model: its main score for each class, then every mean."""
    first = next(iter(columns.values()))
    means = [key for key in first if key not in ("metric", "per_class")]
    classes = list(first["per_class"]) if len(first["per_class"]) <= MOST_CLASS_ROWS else []
    rows = [
        [f"{means[0]} {name}", *(s["per_class"][name][means[0]] for s in columns.values())]
        for name in classes
    ]
    rows += [[key, *(scores[key] for scores in columns.values())] for key in means]
    lines = tabulate(rows, [f"({first['metric']})", *columns], floatfmt=".1f").splitlines()
    return "\n".join([*lines[: -len(means)], *lines[1:2] * bool(classes), *lines[-len(means) :]])


def spread(values: Sequence[float]) -> str:
    """The mean, and of several values the standard deviation."""
    deviation = f" ± {statistics.stdev(values):.1f}" if len(values) > 1 else ""
    return f"{statistics.mean(values):.1f}{deviation}"
