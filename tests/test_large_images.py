"""Windows, neighbourhoods and crops give what the whole image would."""

import numpy as np
import pytest
import torch
import torch.nn.functional as F
from detectron2.modeling import build_model
from hypothesis import given, settings
from hypothesis import strategies as st

from lowshot_d2.config import load_config
from lowshot_d2.data import Mapper
from lowshot_d2.data.crops import random_crop
from lowshot_d2.data.dataset import new_annotation, new_record
from lowshot_d2.data.mapper import as_proposals
from lowshot_d2.modeling import windows

from .support import TINY, load, train


def tiny_model(*settings):
    torch.manual_seed(0)
    cfg = load_config("boxes", [*TINY, "MODEL.FROZEN.PRECISION", "float32", *settings])
    return cfg, build_model(cfg).eval()


@given(st.integers(1, 40), st.integers(1, 40), st.integers(2, 20))
@settings(max_examples=40)
def test_a_network_without_context_gives_the_same_in_windows(height, width, window):
    seen = []

    def network(image):
        seen.append(image.shape[2:])
        return {"fine": F.avg_pool2d(image, 2), "coarse": F.avg_pool2d(image, 4)}

    image = torch.rand(1, 3, 4 * height, 4 * width)
    maps = windows.stitched(network, {"fine": 2, "coarse": 4}, image, 4 * window)
    assert np.max(seen) <= 4 * window
    torch.testing.assert_close(maps, network(image))


def test_windows_cover_an_image_with_little_to_spare():
    areas = []

    def network(image):
        areas.append(image[0, 0].numel())
        return {"map": image[..., ::14, ::14]}

    windows.stitched(network, {"map": 14}, torch.zeros(1, 3, 1512, 2016), 448)
    assert 1.15 < sum(areas) / (1512 * 2016) < 1.3


def test_windows_have_their_own_cache_entries():
    large = ["INPUT.MAX_SIZE_TEST", "640"]
    digests = [tiny_model(*large, "INPUT.WINDOW", n)[1].encoding_digests() for n in (0, 600, 448)]
    assert digests[0] == digests[1] != digests[2]


@torch.no_grad()
def test_the_heads_give_the_same_by_neighbourhood_as_on_the_whole_map(monkeypatch):
    _, model = tiny_model()
    size, record = (16 * 70, 16 * 101), {"height": 16 * 70, "width": 16 * 101}
    model.patch_net.output.weight.normal_(0, 0.1)
    maps = {name: torch.randn(70, 101, 64) for name in model.strides}
    _, features = model.extract([{"features": maps, "size": size}])
    rng = np.random.default_rng(0)
    low = rng.uniform(0, [1600, 1100], (80, 2))
    high = np.minimum(low + np.exp(rng.uniform(1, 7.5, (80, 2))), size[::-1])
    proposals = [as_proposals(np.hstack([low, high]), record, size, False)]
    proposer = model.proposal_generator

    def outputs():
        every = proposer.every_box(proposer.maps_of(features, 0, size), size)
        return [*every, *model.roi_heads.predict(features, proposals)]

    in_parts = outputs()
    monkeypatch.setattr(windows, "SMALL_MAP", 10**9)
    torch.testing.assert_close(in_parts, outputs(), rtol=1e-4, atol=1e-3)


def scene(*boxes):
    objects = [new_annotation(box, n) for n, box in enumerate(boxes)]
    return {**new_record("a.jpg", 1, 1600, 3200), "annotations": objects}


@pytest.mark.parametrize("seed", range(8))
def test_a_crops_box_lies_on_its_objects_patches(seed):
    sizes = ["INPUT.MIN_SIZE_TEST", "1600", "INPUT.MAX_SIZE_TEST", "1600"]
    cfg, model = tiny_model(*sizes, "MODEL.FROZEN.CROP_ON_OBJECT", "1")
    painted = torch.zeros(50, 100, 64)
    painted[20:26, 81:91, 0] = 1
    mapper = Mapper(cfg, 16, lambda record: dict.fromkeys(model.strides, painted))
    record = scene([81 * 32, 20 * 32, 91 * 32, 26 * 32])
    item = mapper.for_training(record, np.random.default_rng(seed))
    rows, columns = model.extract([item])[1]["out0"][0, 0].nonzero().T
    found = torch.stack([columns.min(), rows.min(), columns.max() + 1, rows.max() + 1]) * 16.0
    assert max(item["size"]) < 640
    torch.testing.assert_close(item["instances"].gt_boxes.tensor[0], found, rtol=0, atol=8.01)


def test_a_crop_holds_a_large_object_whole_and_doubts_what_it_cuts():
    record = scene(
        [0, 0, 1000, 800], [1400, 0, 1700, 100], [1420, 200, 1520, 300], [1600, 0, 1700, 9]
    )
    for other in record["annotations"][1:]:
        other["iscrowd"] = 1  # so that it is placed on the first
    crop = random_crop(record, (1600, 3200), 10, 400, 1.0, np.random.default_rng(0))
    assert crop["crop"] == [0, 0, 1500, 1200]
    assert [(a["bbox"], a["unsure"]) for a in crop["annotations"]] == [
        ([0, 0, 1000, 800], False),
        ([1400, 0, 1500, 100], True),
        ([1420, 200, 1500, 300], False),
    ]


@pytest.mark.parametrize(("flag", "pool"), [("tags", "tags.csv"), ("unlabeled", "unlabeled.txt")])
def test_both_methods_train_on_windows_and_crops(drawn, tmp_path, monkeypatch, flag, pool):
    monkeypatch.setattr(windows, "SMALL_MAP", 0)
    small = ["INPUT.WINDOW", "80", "MODEL.FROZEN.CROP", "64"]
    run = train(drawn, tmp_path / "run", *small, val=drawn / "val.json", **{flag: drawn / pool})
    assert "AP50" in load(run / "results.json")["final"]
