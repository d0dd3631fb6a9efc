"""What the final model makes of the tagged and unlabelled images."""

from collections.abc import Iterable, Sequence
from itertools import chain, zip_longest

import numpy as np

from ..data import Record
from ..data.dataset import has_all_tags
from ..structures import Detections

FAINT = 0.01  # lower scores add no doubt to speak of, even at the lowest threshold of a run


def notable(record: Record, found: Detections) -> Detections:
    """The detections that `inferred` and `doubts` can use."""
    return inferred(record, found, FAINT)


def inferred(record: Record, found: Detections, threshold: float) -> Detections:
    """The detections that reach `threshold`. A tagged image also keeps each tag's best box, and
    no box of another class unless its tags are known to be incomplete."""
    keep = found.scores >= threshold
    if "pos_category_ids" in record:
        tagged = np.isin(found.classes, record["pos_category_ids"])
        keep &= tagged | (not has_all_tags(record))
        best = np.unique(found.classes, return_index=True)[1]  # detections come best first
        keep[best] |= tagged[best]
    return found.take(keep)


def doubts(record: Record, found: Detections, threshold: float) -> dict[int, float]:
    """For each class, how unsure the model is about it in this image.

    A detection adds 1 at the threshold, and less the further its score is from it. A tag without
    any detection above the threshold adds 1 more.
    """
    scores = found.scores.clip(1e-6, 1 - 1e-6)
    margin = np.log(scores / (1 - scores)) - np.log(threshold / (1 - threshold))
    totals = np.bincount(found.classes, np.exp(-(margin**2)))
    doubt = {c: float(totals[c]) for c in set(found.classes.tolist())}
    for c in set(record.get("pos_category_ids", ())) - set(found.classes[margin >= 0].tolist()):
        doubt[c] = doubt.get(c, 0) + 1
    return doubt


def in_turns[Item](groups: Iterable[Sequence[Item]]) -> Iterable[Item]:
    """The first of each group, then the second of each, and so on."""
    return (item for item in chain.from_iterable(zip_longest(*groups)) if item is not None)


def worth_boxing(
    doubt: Sequence[dict[int, float]], neediest: Sequence[int], most: int
) -> list[tuple[int, int]]:
    """Images, each with the class that it would help. Classes take turns, in the order given."""
    ranked: dict[int, list[tuple[float, int]]] = {c: [] for c in neediest}
    for i, by_class in enumerate(doubt):
        for c, amount in by_class.items():
            ranked[c].append((-amount, i))
    chosen: dict[int, int] = {}
    for i, c in in_turns([(i, c) for _, i in sorted(own)[:most]] for c, own in ranked.items()):
        chosen.setdefault(i, c)
    return list(chosen.items())[:most]
