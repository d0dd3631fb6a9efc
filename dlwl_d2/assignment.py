"""The label assignment of DLWL's Eqs. 1-3, solved exactly.

Shapes: P proposals, C tagged classes.

Once each proposal's background score is subtracted from its class scores, the program is a flow:
class (supply N_c) -> (class, cluster) (capacity 1) -> proposal (capacity 1). Its relaxation is
therefore integral, and one rectangular assignment problem solves it with no rounding.
"""

import numpy as np
from scipy.optimize import linear_sum_assignment


def assign_labels(scores: np.ndarray, clusters: np.ndarray, counts: np.ndarray) -> np.ndarray:
    """Give each proposal one label so that the summed scores are largest (Eq. 1).

    Class c gets exactly ``counts[c]`` proposals (Eq. 2), at most one in any cluster (Eq. 3).
    Among equally good assignments, the same input always gives the same one.

    Counts that cannot be met are lowered: as many classes as possible get one proposal, then as
    many more instances as possible are placed, and among those assignments the best is returned.
    A NaN or infinite score counts as worse than any finite one, so a class takes such a proposal
    only when its count cannot be met otherwise.

    Args:
        scores: (P, C+1), background last.
        clusters: (P,) integers; equal values are one cluster.
        counts: (C,) non-negative integers.

    Returns:
        (P,) int64 labels, C for background.

    Example:
        Both classes like proposal 0 best. Class 1 has the better second choice, so it gives way.

        >>> scores = np.array([[0.5, 0.5, 0.0], [0.1, 0.4, 0.5], [0.0, 0.0, 1.0]])
        >>> assign_labels(scores, np.array([0, 0, 1]), np.array([1, 1]))
        array([0, 1, 2])
    """
    scores, clusters, counts = np.asarray(scores), np.asarray(clusters), np.asarray(counts)
    if counts.ndim != 1 or clusters.ndim != 1 or scores.shape != (len(clusters), len(counts) + 1):
        raise ValueError(
            "expected scores (P, C+1), clusters (P,) and counts (C,), "
            f"got {scores.shape}, {clusters.shape} and {counts.shape}"
        )
    wanted = counts.tolist()
    if not all(n >= 0 and n % 1 == 0 for n in wanted):
        raise ValueError(f"counts must be whole numbers, 0 or more, got {wanted}")
    labels = np.full(len(scores), len(counts), dtype=np.int64)
    classes = [c for c, n in enumerate(wanted) if n]
    if not classes or not len(scores):
        return labels

    # Proposals sorted by cluster, so that each cluster is one run of columns.
    order = _sorted_by_cluster(clusters)
    runs = clusters[order]
    bounds = np.concatenate(([0], (runs[1:] != runs[:-1]).nonzero()[0] + 1, [len(runs)]))
    gains = _gains(scores.take(order, axis=0), classes)
    supply = [min(int(wanted[c]), len(bounds) - 1) for c in classes]

    # A class's rivals can block no more of its clusters than there are instances in all.
    best = np.maximum.reduceat(gains, bounds[:-1], axis=1)
    ranked = (-best).argsort(axis=1, kind="stable")[:, : sum(supply)].tolist()
    edges = bounds.tolist()

    # If no two classes want the same proposal, each one's own optimum is the joint optimum.
    picks = {
        edges[h] + int(gains[k, edges[h] : edges[h + 1]].argmax()): k
        for k, n in enumerate(supply)
        for h in ranked[k][:n]
    }
    if len(picks) < sum(supply):
        picks = _contested(gains, edges, ranked, supply)
    labels[order[list(picks)]] = [classes[k] for k in picks.values()]
    return labels


def _sorted_by_cluster(clusters: np.ndarray) -> np.ndarray:
    narrow = clusters.astype(np.int16)  # NumPy sorts 16-bit keys by radix, several times faster
    return (narrow if (narrow == clusters).all() else clusters).argsort(kind="stable")


def _gains(scores: np.ndarray, classes: list[int]) -> np.ndarray:
    """(len(classes), P) float64: what a proposal adds as each class instead of as background."""
    with np.errstate(invalid="ignore"):
        gains = np.subtract(scores.T[classes], scores[:, -1], dtype=np.float64, order="C")
    finite = np.isfinite(gains)
    if not finite.all():
        low, high = gains[finite].min(initial=0), gains[finite].max(initial=0)
        gains[~finite] = low - (high - low + 1) * gains.shape[1]
    return gains


def _contested(
    gains: np.ndarray, edges: list[int], ranked: list[list[int]], supply: list[int]
) -> dict[int, int]:
    """Solve the general case, and return the class of each chosen column of `gains`.

    Most of a class's clusters cannot matter, so each class starts with only the best that it
    needs, plus one. The result is optimal as soon as each class leaves a whole cluster's best
    proposal unclaimed: no cluster ranked below that one could offer it more.
    """
    most = len(ranked[0])
    depth = [min(n + 1, most) for n in supply]
    while True:
        pairs = [(k, h) for k, clusters in enumerate(ranked) for h in clusters[: depth[k]]]
        picks, settled = _match(gains, edges, pairs, supply)
        deeper = [k for k in range(len(supply)) if k not in settled and depth[k] < most]
        if not deeper:
            return picks
        for k in deeper:
            depth[k] = min(2 * depth[k], most)


def _match(
    gains: np.ndarray, edges: list[int], pairs: list[tuple[int, int]], supply: list[int]
) -> tuple[dict[int, int], set[int]]:
    """The best assignment that uses only the given (class, cluster) `pairs`, sorted by class.

    Rows are the pairs. Columns are the proposals of the pairs' clusters, then for each class one
    way out for each of its rows: surplus rows must take theirs, and any other costs an instance.

    Returns:
        The class of each chosen proposal, and the classes with an unused pair whose best
        proposal is free.
    """
    starts: dict[int, int] = {}
    proposals: list[int] = []
    for _, h in pairs:
        if h not in starts:
            starts[h] = len(proposals)
            proposals += range(edges[h], edges[h + 1])
    real = len(proposals)
    value = np.full((len(pairs), real + len(pairs)), -np.inf)
    for row, (k, h) in enumerate(pairs):
        value[row, starts[h] : starts[h] + edges[h + 1] - edges[h]] = gains[
            k, edges[h] : edges[h + 1]
        ]
    favourite = value.argmax(axis=1).tolist()

    # Dropping an instance must cost more than any reshuffle could gain, and a class's last
    # instance more than that again.
    low, high = min(gains.min(), 0.0), max(gains.max(), 0.0)
    step = (high - low or 1.0) * (len(pairs) + 1)
    first = 0
    for k, n in enumerate(supply):
        last = first + sum(c == k for c, _ in pairs[first:])
        exits = value[first:last, real + first : real + last]
        exits[:] = step
        exits[:, -n:] = -step
        exits[:, -1] = -2 * step
        first = last

    taken = linear_sum_assignment(value, maximize=True)[1].tolist()
    picks = {proposals[j]: k for j, (k, _) in zip(taken, pairs, strict=True) if j < real}
    settled = {
        k
        for j, best, (k, _) in zip(taken, favourite, pairs, strict=True)
        if j >= real and proposals[best] not in picks
    }
    return picks, settled
