"""The mathematics of Algorithm 1."""

import itertools
import math

import numpy as np
import pytest
import torch
from hypothesis import given, settings
from hypothesis import strategies as st

from lowshot_d2.structures import Scored, class_thresholds, without_nested
from mspld_d2 import curriculum
from mspld_d2.fusion import best_class_boxes, fuse
from mspld_d2.selection import class_costs, image_loss, pace_thresholds, select

from .support import found

A, NEAR_A, B = [0, 0, 40, 40], [2, 0, 42, 40], [50, 50, 90, 90]


def equation_4(matrices, losses, appears, lambdas, gamma):
    """The terms that hold V, for m (U, K) matrices of 0 and 1, written as the paper does."""
    energy = 0.0
    for v, loss, pace in zip(matrices, losses, lambdas, strict=True):
        for i, c in zip(*v.nonzero(), strict=True):
            energy += (loss[i] if appears[i, c] else math.inf) - pace[c]
    return energy - sum(gamma * (a * b).sum() for a, b in itertools.combinations(matrices, 2))


@settings(max_examples=150)
@given(st.integers(0, 2**31), st.integers(1, 4), st.integers(1, 3), st.integers(1, 3))
def test_selection_equals_a_brute_force_minimiser_of_equation_4(seed, images, classes, models):
    rng = np.random.default_rng(seed)
    losses = rng.integers(6, size=(models, images)) / 10  # coarse, so that there are ties
    lambdas = rng.integers(6, size=(models, classes)) / 10
    appears = rng.random((images, classes)) < 0.7
    others = [
        np.array([rng.choice([-1, *np.flatnonzero(row)]) for row in appears])
        for _ in range(models - 1)
    ]
    gamma = 0.2 / max(models - 1, 1)

    def energy(selection):
        matrices = [np.array(s)[:, None] == np.arange(classes) for s in [selection, *others]]
        return equation_4(matrices, losses, appears, lambdas, gamma)

    shown = np.argwhere(appears)
    ours = select(class_costs(losses[0], shown, others, gamma), shown, lambdas[0], images)
    best = min(map(energy, itertools.product(range(-1, classes), repeat=images)))
    assert energy(ours) == pytest.approx(best)


def test_another_models_vote_lets_a_harder_image_in():
    losses, shown = np.array([0.3, 0.4]), np.array([[0, 0], [1, 0]])

    def chosen(*others):
        costs = class_costs(losses, shown, others, gamma=0.2)
        return select(costs, shown, pace_thresholds(costs, shown, np.array([1])), 2).tolist()

    assert chosen() == [0, -1]
    assert chosen(np.array([-1, 0])) == [-1, 0]


@given(st.integers(0, 2**31))
def test_lambda_admits_the_easiest_r_k_images_of_each_class(seed):
    rng = np.random.default_rng(seed)
    classes, costs, counts = rng.integers(3, size=12), rng.random(12), rng.integers(7, size=3)
    shown = np.c_[np.arange(12), classes]
    selection = select(costs, shown, pace_thresholds(costs, shown, counts), 12)
    for c in range(3):
        assert sorted(costs[selection == c]) == sorted(costs[classes == c])[: counts[c]]


def test_the_image_loss_on_a_worked_example():
    proposals, boxes = np.float32([A, B]), np.float32([NEAR_A, B])
    scores = np.float32([[0.1, 0.5, 0.4], [0.1, 0.1, 0.8]])
    shift = 10 * 2 / 40  # the one box delta that is wrong
    expected = 0.25 * (-math.log(0.5) + shift**2 / 2) + 0.75 * -math.log(0.8)
    assert image_loss(found((A, 1, 1)), proposals, boxes, scores) == pytest.approx(expected)
    assert image_loss(found(), proposals, boxes, scores) == math.inf


def test_fusion_averages_scores_and_boxes_of_either_kind():
    agnostic = Scored(torch.Tensor([A]), torch.Tensor([[0.5, 0.25, 0.25]]))
    for_each_class = Scored(torch.Tensor([B + NEAR_A]), torch.Tensor([[0, 0.75, 0.25]]))
    fused = fuse([agnostic, for_each_class])
    assert fused.scores.tolist() == [[0.25, 0.5, 0.25]]
    assert fused.boxes.tolist() == [[25, 25, 65, 65, 1, 0, 41, 40]]
    assert best_class_boxes(fused).tolist() == [[1, 0, 41, 40]]


def test_pseudo_boxes_are_thresholded_and_suppressed_class_by_class():
    scores = np.float32([[0.5, 0.25, 0], [0.75, 0, 0], [0.19, 0, 0.8]])
    kept = curriculum.pseudo_boxes(
        np.float32([A, NEAR_A, B]), scores, 0.2, 0.3, np.ones(3, np.float32)
    )
    assert [values.tolist() for values in kept] == [[NEAR_A, A], [0.75, 0.25], [0, 1]]


def test_a_nested_box_goes_only_if_it_has_the_same_class():
    inner = [5, 5, 15, 15]
    boxes = found((A, 0.9, 0), (inner, 0.8, 0), (inner, 0.7, 1), (B, 0.6, 0))
    assert without_nested(boxes, 0.3).scores.tolist() == pytest.approx([0.9, 0.7, 0.6])


@pytest.mark.parametrize(
    ("classes", "crowded"),
    [([], False), ([0, 0, 0, 1, 1, 2], False), ([0, 0, 0, 0], True), ([0, 1, 2, 3], True)],
)
def test_four_boxes_of_a_class_or_four_classes_are_a_crowd(classes, crowded):
    assert curriculum.is_crowded(found(*((A, 1, c) for c in classes)), 4, 4) == crowded


def test_a_class_threshold_is_its_kth_best_score():
    pool = [found((A, 0.5, 0), (B, 0.25, 0), (A, 0.5, 1)), found((A, 0.75, 0), (A, 0.5, 2))]
    assert class_thresholds(pool, np.array([2, 2, 0])).tolist() == [0.5, 0, math.inf]
