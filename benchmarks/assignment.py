"""Time `assign_labels` beside HiGHS and ADMM: python -m benchmarks.assignment"""

import time

import numpy as np
from scipy.special import softmax
from tabulate import tabulate

from dlwl_d2.assignment import assign_labels
from dlwl_d2.clustering import cluster_boxes

from .solvers import admm, highs_optimum, highs_problem, round_labels

CASES = 10


def scene(rng, proposals, tags):
    """Proposals scattered around a few objects, scored by a detector that confuses the classes."""
    counts = rng.integers(1, 4, tags)
    objects = counts.sum() + 4
    centres, sizes = rng.uniform(0, 800, (objects, 2)), rng.lognormal(4.8, 0.5, (objects, 2))
    near, noise = rng.integers(objects, size=proposals), rng.normal(0, 0.4, (proposals, 4))
    centre, size = centres[near] + noise[:, :2] * sizes[near], sizes[near] * np.exp(noise[:, 2:])
    logits = rng.normal(0, 1, (objects, tags))[near] + rng.normal(0, 0.3, (proposals, tags))
    logits += 3 - 3 * np.abs(noise).sum(1, keepdims=True)
    scores = softmax(np.c_[logits, np.zeros(proposals)], axis=1)
    return scores, cluster_boxes(np.c_[centre - size / 2, centre + size / 2]), counts


def timed(repeats, function, *arguments):
    times = []
    for _ in range(repeats):
        start = time.perf_counter()
        result = function(*arguments)
        times.append(time.perf_counter() - start)
    return result, np.median(times) * 1e3


def admm_labels(scores, clusters, counts):
    return round_labels(admm(scores, clusters, counts), clusters, counts)


def measure(case):
    scores, rows = case[0], np.arange(len(case[0]))
    labels, ours = timed(9, assign_labels, *case)
    optimum, highs = timed(1, highs_optimum, highs_problem(*case))  # building it is not timed
    rounded, iterative = timed(1, admm_labels, *case)
    if abs(scores[rows, labels].sum() - optimum) > 1e-6:
        raise AssertionError("assign_labels missed HiGHS's optimum")
    return ours, highs, iterative, optimum - scores[rows, rounded].sum()


def main():
    rng = np.random.default_rng(0)
    table = []
    for proposals in (512, 1000, 2000):
        for tags in (1, 2, 4, 8):
            results = np.array([measure(scene(rng, proposals, tags)) for _ in range(CASES)])
            ours, highs, iterative, gap = results.mean(0)
            times = [f"{ours:.3f}", f"{highs:.1f}", f"{iterative:.1f}"]
            ratios = [f"{highs / ours:.0f}×", f"{iterative / ours:.0f}×"]
            table.append([proposals, tags, *times, *ratios, f"{max(gap, 0):.4f}"])
    headers = ["Proposals", "Tags", "Ours, ms", "HiGHS, ms", "ADMM, ms"]
    headers += ["vs HiGHS", "vs ADMM", "ADMM's gap"]
    print(tabulate(table, headers, "github", disable_numparse=True))


if __name__ == "__main__":
    main()
