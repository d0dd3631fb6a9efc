import itertools
import math

import numpy as np
import pytest
import torch
from PIL import Image

from lowshot_d2.config import load_config
from lowshot_d2.data import Mapper, build_train_loader
from lowshot_d2.data.dataset import new_annotation, new_record, set_tags
from lowshot_d2.data.loader import repeat_factors
from lowshot_d2.data.mapper import from_view, to_view
from lowshot_d2.engine.derived_settings import fit_input_size, fit_proposals
from lowshot_d2.structures import Tags

from .support import boxed

BOX = [10, 5, 30, 25]


@pytest.fixture
def record(tmp_path):
    pixels = np.zeros((40, 100, 3), np.uint8)
    pixels[5:25, 10:30, 0] = 255
    Image.fromarray(pixels).save(tmp_path / "a.png")
    return new_record(tmp_path / "a.png", 1, 40, 100)


def with_tags(record, *classes):
    record = dict(record)
    set_tags(record, dict.fromkeys(classes, 0))
    return record


def test_boxes_priors_and_proposals_follow_the_flip_and_resize(record):
    cfg = load_config("dlwl_R_50_FPN", ["INPUT.MIN_SIZE_TRAIN", "(80, 120)"])
    mapper = Mapper(cfg, proposals=lambda _: np.float32([BOX]))
    with_box = {**record, "annotations": [new_annotation(BOX, 0), new_annotation(BOX, 0, True)]}
    tagged = {**with_tags(record, 0), "prior_boxes": [BOX]}
    views = set()
    for seed in range(12):
        first, second, third = (
            mapper.for_training(r, np.random.default_rng(seed)) for r in (with_box, tagged, record)
        )
        red = list(Image.fromarray((first["image"][2] > 127).numpy()).getbbox())  # BGR
        assert first["instances"].gt_boxes.tensor.tolist() == [red]
        assert second["instances"].prior_boxes.tolist() == [red]
        assert third["proposals"].proposal_boxes.tensor.tolist() == [red]
        assert "instances" not in third
        views.add((first["size"], first["flip"]))
    assert len(views) == 4


@pytest.mark.parametrize("flip", [False, True])
def test_a_view_is_undone_exactly(record, flip):
    moved = to_view([BOX, BOX], record, (70, 33), flip).view(1, 8)
    torch.testing.assert_close(from_view(moved, record, (70, 33), flip), torch.Tensor([BOX * 2]))


def test_repeat_factors_count_tags_like_boxes(record):
    with_box = {**record, "annotations": [new_annotation(BOX, 1)] * 3}
    records = [with_box, with_tags(record, 0, 1), with_tags(record, 2), *[with_tags(record, 0)] * 7]
    expected = [math.sqrt(0.5 / 0.2)] * 2 + [math.sqrt(0.5 / 0.1)] + [1] * 7
    assert repeat_factors(records, 0.5).tolist() == pytest.approx(expected)


def test_batches_keep_the_pools_share_and_resume_at_any_step(record):
    cfg = load_config("dlwl", ["INPUT.MAX_SIZE_TEST", "56"])
    few = [{**record, "image_id": n, "annotations": []} for n in range(3)]
    pool = [{**with_tags(record, 0), "image_id": n} for n in range(3, 20)]

    def batches(start, count):
        loader = build_train_loader(cfg, Mapper(cfg, 14), few, pool, start)
        return [
            [(x["image_id"], x["size"], x["flip"], isinstance(x["instances"], Tags)) for x in batch]
            for batch in itertools.islice(loader, count)
        ]

    whole = batches(0, 9)
    assert {tuple(item[3] for item in batch) for batch in whole} == {(False, False, True, True)}
    assert {item[0] for batch in whole for item in batch} == set(range(20))
    assert batches(4, 5) == whole[4:]


@pytest.mark.parametrize(
    ("image", "side", "settings", "expected"),
    [
        (100, 6, [], 448),  # 27 pixels at 448, and enlarging more would show nothing new
        (100, 4, [], 768),  # to 28 pixels at 700
        (500, 50, [], 448),
        (500, 40, [], 640),  # to 48 pixels at 600
        (500, 38, [], 640),  # at 632: the same features serve
        (2000, 24, [], 3072),  # to 36 pixels at 3000
        (8000, 30, [], 4480),
        (100, 1, ["INPUT.MAX_SIZE_TEST", "300"], 300),
    ],
)
def test_the_input_grows_for_small_objects(image, side, settings, expected):
    cfg = load_config("boxes", settings)
    records = boxed("a", [([0, 0, side, side], 0)] * 2, [([0, 0, 90, 90], 0)]).records
    fit_input_size(cfg, [{**record, "width": image} for record in records])
    assert expected == cfg.INPUT.MAX_SIZE_TEST


@pytest.mark.parametrize(
    ("objects", "settings", "expected"),
    [
        (3, [], (64, 100)),
        (20, [], (320, 160)),
        (900, [], (1000, 500)),
        (20, ["MODEL.RPN.POST_NMS_TOPK_TEST", "50"], (50, 100)),
        (20, ["TEST.DETECTIONS_PER_IMAGE", "10"], (320, 10)),
    ],
)
def test_crowded_scenes_get_more_proposals_and_detections(objects, settings, expected):
    cfg = load_config("boxes", settings)
    fit_proposals(cfg, boxed("a", [([0, 0, 9, 9], 0)] * objects, []).records)
    assert expected == (cfg.MODEL.RPN.POST_NMS_TOPK_TEST, cfg.TEST.DETECTIONS_PER_IMAGE)
