import doctest
import itertools

import numpy as np
import pytest
from hypothesis import given, settings
from hypothesis import strategies as st

from benchmarks.assignment import scene
from benchmarks.solvers import highs_optimum, highs_problem
from dlwl_d2 import assign_labels, assignment
from dlwl_d2.clustering import cluster_boxes


def total(scores, labels):
    return scores[np.arange(len(scores)), labels].sum()


def spread_out(labels, clusters, classes):
    chosen = [(c, h) for c, h in zip(labels, clusters, strict=True) if c < classes]
    return len(set(chosen)) == len(chosen)


@st.composite
def problems(draw, most_proposals, most_classes):
    """Few score levels make ties; a shared term makes classes want the same proposals."""
    rng = np.random.default_rng(draw(st.integers(0, 2**32)))
    proposals, classes = draw(st.integers(1, most_proposals)), draw(st.integers(1, most_classes))
    levels = draw(st.sampled_from([2, 4, 10**6]))
    scores = rng.integers(levels, size=(proposals, classes + 1)) / levels
    scores[:, :-1] += draw(st.sampled_from([0, 1, 5])) * rng.integers(3, size=(proposals, 1))
    names = rng.integers(-(10**6), 10**6, draw(st.integers(1, 2 * proposals)))
    clusters = rng.choice(names % 100 if draw(st.booleans()) else names, proposals)
    return scores, clusters, rng.integers(0, 4, classes)


@settings(max_examples=600)
@given(problems(40, 6))
def test_equals_highs(problem):
    scores, clusters, counts = problem
    labels = assign_labels(*problem)
    found = np.bincount(labels, minlength=len(counts) + 1)[:-1]
    assert spread_out(labels, clusters, len(counts))
    if highs_optimum(highs_problem(*problem)) is None:
        assert (found <= counts).all()
    else:
        assert (found == counts).all()
    optimum = highs_optimum(highs_problem(scores, clusters, found))
    assert total(scores, labels) == pytest.approx(optimum, abs=1e-7)


@pytest.mark.parametrize("tags", [1, 3, 8])
def test_equals_highs_at_full_size(tags):
    problem = scene(np.random.default_rng(tags), 1000, tags)
    optimum = highs_optimum(highs_problem(*problem))
    assert total(problem[0], assign_labels(*problem)) == pytest.approx(optimum, abs=1e-6)


@settings(max_examples=200)
@given(problems(5, 3))
def test_lowered_counts_keep_tags_then_instances_then_score(problem):
    scores, clusters, counts = problem

    def merit(labels):
        found = np.bincount(labels, minlength=len(counts) + 1)[:-1]
        if (found > counts).any() or not spread_out(labels, clusters, len(counts)):
            return (-1, 0, 0)
        return (found > 0).sum(), found.sum(), round(total(scores, list(labels)), 8)

    everything = itertools.product(range(len(counts) + 1), repeat=len(scores))
    assert merit(assign_labels(*problem)) == max(map(merit, everything))


def test_worked_example_in_the_docstring():
    assert doctest.testmod(assignment) == (0, 2)


def test_no_proposals_or_no_tags():
    assert assign_labels(np.zeros((0, 3)), np.zeros(0, int), np.array([1, 2])).shape == (0,)
    assert assign_labels(np.ones((2, 1)), np.arange(2), np.zeros(0, int)).tolist() == [0, 0]


@pytest.mark.parametrize("bad", [np.nan, np.inf, -np.inf])
def test_a_broken_score_is_the_last_choice(bad):
    scores = np.array([[bad, 0.0], [0.0, 1.0], [0.9, bad]])
    assert assign_labels(scores, np.arange(3), np.array([1])).tolist() == [1, 0, 1]
    assert assign_labels(scores, np.arange(3), np.array([3])).tolist() == [0, 0, 0]
    labels = assign_labels(np.full((3, 3), bad), np.zeros(3, int), np.array([1, 1]))
    assert sorted(labels) == [0, 1, 2]


@pytest.mark.parametrize("counts", [[-1], [1.5], [np.nan], [1, 1]])
def test_bad_counts_are_refused(counts):
    with pytest.raises(ValueError, match="counts"):
        assign_labels(np.ones((2, 2)), np.arange(2), np.array(counts))


def test_clusters_follow_the_linkage():
    # Neighbours overlap by 1/3 and the outer two not at all: 1/6 on average.
    chain = np.array([[0, 0, 10, 10], [4.9, 0, 14.9, 10], [10, 0, 20, 10], [50, 50, 50, 50]])
    for method, groups in [("average", 3), ("single", 2), ("complete", 3)]:
        clusters = cluster_boxes(chain, 0.2, method)
        assert len(set(clusters)) == groups
        assert clusters[0] == clusters[1] != clusters[3]
    assert len(set(cluster_boxes(chain, 0.15))) == 2
    assert cluster_boxes(chain[:1]).tolist() == [0]
    assert cluster_boxes(chain[:0]).tolist() == []
