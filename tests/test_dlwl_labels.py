import numpy as np
import pytest
import torch
from detectron2.utils.events import EventStorage
from hypothesis import given
from hypothesis import strategies as st
from torchvision.ops import box_iou

from dlwl_d2 import LPMatcher
from dlwl_d2.bootstrap import annealed_weight, initial_scores
from dlwl_d2.clustering import cluster_boxes
from dlwl_d2.counts import average_counts
from dlwl_d2.matcher import IGNORED, UNPICKED
from dlwl_d2.roi_heads import weak_loss
from lowshot_d2.structures import Tags

from .support import boxed

# Two overlapping boxes, and two that stand alone. The model has three classes.
BOXES = np.float32([[0, 0, 10, 10], [1, 0, 11, 10], [30, 0, 40, 10], [60, 0, 70, 10]])
SCORES = [[0, 0.1, 0.8, 0.1], [0, 0.1, 0.7, 0.2], [0, 0.4, 0.3, 0.3], [0.9, 0, 0.01, 0.09]]
BACKGROUND = 3


def match(tags, step=0, **settings):
    matcher = LPMatcher(num_classes=3, steps=101, **{"counts": "image", **settings})
    with EventStorage(step):
        log_probs = torch.tensor(SCORES).log()
        return matcher([torch.from_numpy(BOXES)], [tags], lambda: log_probs)[1].tolist()


@pytest.mark.parametrize(
    ("settings", "expected"),
    [
        ({}, [2, BACKGROUND, 2, BACKGROUND]),
        ({"cluster_iou": 0.9}, [2, 2, BACKGROUND, BACKGROUND]),
        ({"spread_iou": 0.6}, [2, 2, 2, BACKGROUND]),
        ({"min_relative_score": 0.5}, [2, BACKGROUND, BACKGROUND, BACKGROUND]),
        ({"unpicked": "background_or_tagged"}, [2, UNPICKED, 2, UNPICKED]),
        ({"unpicked": "ignored"}, [2, IGNORED, 2, IGNORED]),
        ({"counts": "fixed", "fixed_count": 3.0}, [2, BACKGROUND, 2, 2]),
    ],
)
def test_labels_for_two_instances_of_one_tag(settings, expected):
    assert match(Tags(np.array([2]), np.array([2])), **settings) == expected


def test_with_incomplete_tags_what_looks_like_another_class_is_not_made_background():
    tags = Tags(np.array([2]), np.array([1]), exhaustive=False)
    assert match(tags)[::3] == [2, IGNORED]


def test_the_lowshot_model_decides_at_first_and_the_new_one_in_the_end():
    tags = Tags(np.array([2]), np.array([1]), BOXES[3:], np.float32([[1, 0]]))
    assert match(tags, step=0).index(2) == 3
    assert match(tags, step=100).index(2) == 0


def test_the_weight_of_s_init_falls_exponentially():
    weights = [annealed_weight(done, 0.5, 0.005) for done in (0, 0.5, 1)]
    assert weights == pytest.approx([0.5, 0.05, 0.005])


def test_s_init_copies_whole_score_vectors_above_an_iou_of_0_7():
    detections = np.float32([[0, 0, 10, 10], [32, 0, 42, 10]])  # IoU 1 and 0.82; 0.67
    vectors = np.float32([[0.5, 0.25, 0.25], [0.75, 0, 0.25]])
    expected = [[0.5, 0.25, 0.25]] * 2 + [[0, 0, 1]] * 2
    assert initial_scores(BOXES, detections, vectors).tolist() == expected


def test_counts_average_over_the_images_that_show_the_class():
    box = [0, 0, 1, 1]
    data = boxed("abc", [(box, 0)] * 4, [(box, 0), (box, 1), (box, 1, True)], [])
    assert average_counts(data.records, 3, default=3).tolist() == [2.5, 1, 3]


def test_an_average_count_is_rounded_stochastically():
    torch.manual_seed(0)
    matcher = LPMatcher(num_classes=2, steps=1)
    matcher.average_counts = np.array([1.25, 2.0])
    tags = Tags(np.array([0, 1]), np.array([7, 7]))
    draws = np.array([matcher.instance_counts(tags) for _ in range(2000)])
    assert {tuple(draw) for draw in draws} == {(1, 2), (2, 2)}
    assert draws[:, 0].mean() == pytest.approx(1.25, abs=0.03)


@given(st.integers(0, 2**31), st.integers(0, 12))
def test_clustering_equals_merging_the_closest_groups_one_by_one(seed, count):
    corners = np.random.default_rng(seed).uniform(0, 10, (2, count, 2))
    boxes = np.concatenate([corners[0], corners[0] + corners[1] + 3], 1)
    iou = box_iou(*[torch.from_numpy(boxes)] * 2).numpy()
    groups = [[i] for i in range(count)]
    while pairs := [(iou[a][:, b].mean(), a, b) for a in groups for b in groups if a < b]:
        overlap, a, b = max(pairs)
        if overlap < 0.2:
            break
        groups = [group for group in groups if group not in (a, b)] + [sorted(a + b)]
    clusters = cluster_boxes(boxes)
    assert sorted(np.flatnonzero(clusters == h).tolist() for h in set(clusters)) == sorted(groups)


def test_the_weak_loss_on_a_worked_example():
    log_probs = torch.tensor([[0.5, 0.3, 0.2]] * 4).log()
    may_be = torch.tensor([[True, False, True]] * 4)
    loss = weak_loss(log_probs, torch.tensor([0, 2, UNPICKED, IGNORED]), may_be)
    assert loss.item() == pytest.approx(-np.log([0.5, 0.2, 0.7]).sum() / 4)
