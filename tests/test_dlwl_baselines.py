import numpy as np
import pytest
import torch

from dlwl_d2 import MaxSizeMatcher
from dlwl_d2.baselines import omni_weak_boxes
from dlwl_d2.matcher import IGNORED
from dlwl_d2.similarity_proposer import similar_regions
from dlwl_d2.wsddn import two_streams
from lowshot_d2.structures import Tags

from .support import found, load, lowshot

A = [0, 0, 9, 9]


def test_max_size_gives_the_largest_proposal_each_tag_in_turn():
    torch.manual_seed(0)
    boxes, tags = torch.Tensor([A, [0, 0, 20, 9], A]), Tags(np.array([3, 5]), np.zeros(2, int))
    drawn = {
        tuple(MaxSizeMatcher(None)([boxes], [tags], lambda: None)[1].tolist()) for _ in range(20)
    }
    assert drawn == {(IGNORED, 3, IGNORED), (IGNORED, 5, IGNORED)}


def test_omni_weak_matches_the_boxed_average_and_leaves_no_tag_without_a_box():
    images = [
        found((A, 0.95, 1), (A, 0.9, 0), (A, 0.8, 0), (A, 0.7, 0), (A, 0.6, 0)),
        found((A, 0.2, 0), (A, 0.1, 0)),
    ]
    kept = omni_weak_boxes(images, [[0], [0]], np.array([1.5, 1]))
    assert [k.scores.tolist() for k in kept] == [
        pytest.approx([0.9, 0.8, 0.7]),
        pytest.approx([0.2]),
    ]


def test_two_streams_on_a_worked_example():
    classes, places = torch.Tensor([[3, 1], [1, 1]]).log(), torch.Tensor([[1, 1], [1, 4]]).log()
    expected = [[3 / 4 * 1 / 2, 1 / 4 * 1 / 5], [1 / 2 * 1 / 2, 1 / 2 * 4 / 5]]
    torch.testing.assert_close(two_streams(classes, places), torch.Tensor(expected))


def test_similar_regions_keep_two_alike_objects_apart():
    patches = torch.eye(2)[0].repeat(12, 20, 1)
    patches[2:7, 3:8] = patches[3:9, 11:17] = torch.eye(2)[1]
    boxes = similar_regions(patches)[0].tolist()
    assert [3, 2, 8, 7] in boxes
    assert [11, 3, 17, 9] in boxes


def test_tags_alone_find_drawn_objects(drawn, tmp_path):
    """With the real backbone."""
    short = ["INPUT.MAX_SIZE_TEST", "336", "SOLVER.MAX_ITER", "300"]
    data = ["--tags", drawn / "tags.csv", "--val", drawn / "val.json"]
    lowshot("train", *data, "--out", tmp_path, *short, "MODEL.FROZEN.PRECISION", "float32")
    results = load(tmp_path / "results.json")
    assert list(results) == ["wsddn", "dlwl", "final"]
    assert results["final"]["AP50"] > 20
