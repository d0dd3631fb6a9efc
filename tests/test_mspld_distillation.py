import math

import numpy as np
import pytest
import torch

from lowshot_d2.config import load_config
from lowshot_d2.data import Mapper, check_images, load_boxes
from lowshot_d2.data.mapper import as_proposals
from lowshot_d2.engine.detector import load_detector
from lowshot_d2.modeling.scoring import score_image
from lowshot_d2.structures import Detections, Scored
from mspld_d2.committee import Shared, score_proposals, shared_proposals
from mspld_d2.distillation import (
    SCORE_WEIGHT,
    Distilling,
    TaughtMapper,
    distillation_losses,
    within_tags,
)
from mspld_d2.pool_store import PoolStore
from mspld_d2.teaching import Teacher


def scored(boxes, scores):
    return Scored(torch.tensor(boxes).float(), torch.tensor(scores).float())


@pytest.fixture(scope="module")
def record(drawn):
    return {
        **check_images(load_boxes(drawn / "val.json")).without_labels().records[0],
        "position": 3,
    }


def test_the_losses_of_a_worked_example():
    own = scored([[0, 0, 2, 2], [0, 0, 1, 1]], [[0.5, 0.5], [0.5, 0.5]])
    taught = scored([[0, 0, 2, 4], [5, 5, 9, 9]], [[1, 0], [0, 1]])
    losses = distillation_losses(own, taught)
    assert losses["loss_taught_scores"] == pytest.approx(SCORE_WEIGHT * math.log(2))
    assert losses["loss_taught_boxes"] == pytest.approx(0.5)  # the background's box does not count
    assert all(
        loss == pytest.approx(0, abs=1e-6) for loss in distillation_losses(own, own).values()
    )


def test_complete_tags_rule_the_other_classes_out():
    fused, tagged = scored([[0, 0, 1, 1]], [[0.25, 0.5, 0.25]]), {"pos_category_ids": [0]}
    assert within_tags(fused, tagged).scores.tolist() == [[0.25, 0, 0.75]]
    for record in ({}, {**tagged, "not_exhaustive": True}):
        assert within_tags(fused, record).scores.tolist() == [[0.25, 0.5, 0.25]]


@pytest.mark.parametrize(("not_exhaustive", "classes"), [(False, [0]), (True, [1, 0])])
def test_only_complete_tags_remove_pseudo_boxes(record, not_exhaustive, classes):
    fused = scored([[0, 0, 40, 40], [50, 50, 90, 90]], [[0.6, 0, 0.4], [0, 0.9, 0.1]])
    tagged = {**record, "pos_category_ids": [0], "not_exhaustive": not_exhaustive}
    found = Teacher(load_config("mspld").MSPLD, [], 2).candidates(
        tagged, fused, np.ones(2, np.float32)
    )
    assert found.classes.tolist() == classes


def test_support_decides_between_boxes_but_not_whether_there_is_one(record):
    part, whole, other = [10, 10, 20, 20], [0, 0, 40, 40], [50, 50, 90, 90]
    fused = scored([part, whole, other], [[0.9, 0, 0.1], [0.5, 0, 0.5], [0, 0.25, 0.75]])
    teacher = Teacher(load_config("mspld").MSPLD, [], 2)
    assert teacher.candidates(record, fused, np.ones(3, "f")).boxes.tolist() == [part, other]
    found = teacher.candidates(record, fused, np.float32([0.25, 0.5, 0.5]))
    assert (found.boxes.tolist(), found.scores.tolist()) == ([whole, other], [0.25, 0.125])


def test_the_best_shared_proposal_is_the_one_that_its_model_ranks_first(tiny_run, record):
    last_step = ["MODEL.FACTORISED.EVERY_STEP", "False", "MODEL.FROZEN.PRECISION", "float32"]
    detector = load_detector(tiny_run, last_step)
    scores = score_image(detector.model, detector.mapper.for_test(record))[0].scores[:, :-1]
    support = shared_proposals([detector], record, 8, ranked=True).support
    assert 0 < support.min() < support.max() < 1
    assert np.isclose(support[0] * scores.numpy(), detector.detect(record).scores[0], 1e-5, 0).any()
    assert shared_proposals([detector], record, 8).support.tolist() == [1] * 8


@pytest.mark.parametrize(("most", "seeming", "pace"), [(None, 10, 7), (5, 5, 4), (20, 10, 7)])
def test_the_pace_follows_the_images_that_seem_to_show_a_class(record, most, seeming, pace):
    box, settings = [[0, 0, 40, 40]], load_config("mspld", ["MSPLD.FINAL", "fused"]).MSPLD
    shared = Shared(np.float32(box), np.ones(1, "f"))
    scores = [(shared, [scored(box, [[p, 1 - p]])]) for p in [0.1, *np.linspace(0.9, 0.3, 10)]]
    limit = most and np.array([most])
    lesson = Teacher(settings, [], 1).lesson([record] * 11, scores, 0, [], 2, limit)
    assert (lesson.seeming.tolist(), lesson.counts.tolist()) == ([seeming], [pace])
    assert np.flatnonzero(lesson.selection == 0).tolist() == list(range(1, pace + 1))
    settings.PACE = "all"
    unpaced = Teacher(settings, [], 1).lesson([record] * 11, scores, 0, [], 2, limit)
    assert (unpaced.selection == 0).sum() == 10


def test_a_sure_box_passes_however_many_are_surer():
    teacher = Teacher(load_config("mspld").MSPLD, [], 2)
    pool = [
        Detections(np.zeros((2, 4)), np.float32([p, p / 4]), np.arange(2)) for p in (1, 0.75, 0.25)
    ]
    assert teacher.thresholds(pool, np.array([1, 1])).tolist() == [0.5, 0.1875]


def test_a_mirrored_view_shares_its_maps_and_scores_as_one_made_alone(tiny_run, record):
    detector = load_detector(tiny_run, ["MODEL.FROZEN.PRECISION", "float32"])
    model, proposals, alone = detector.model, shared_proposals([detector], record, 8).boxes, []
    for flip in (False, True):
        images, features = model.extract([detector.mapper.for_test(record, flip)])
        moved = as_proposals(proposals, record, images.image_sizes[0], flip)
        alone.append(model.roi_heads.score(features, [moved])[0].scores)
    calls = []
    model.patch_net.register_forward_hook(lambda *_: calls.append(1))
    (both,) = score_proposals(detector, [record], [proposals], mirror=True)
    assert len(calls) == 1
    assert not torch.equal(*alone)
    torch.testing.assert_close(both.scores, sum(alone) / 2)


def test_the_teachers_boxes_follow_the_flip_and_the_resize(record):
    fused = {
        3: (Shared(np.array([[0, 0, 112, 84]]), np.ones(1)), [scored([[0, 0, 224, 168]], [[1, 0]])])
    }
    mapper, flips = TaughtMapper(Mapper(load_config("mspld"), 14), fused, True), set()
    for seed in range(6):
        item = mapper.for_training(record, np.random.default_rng(seed))
        flips.add(item["flip"])
        for boxes, part in [
            (item["proposals"].proposal_boxes.tensor, 0.25),
            (item["taught"].boxes, 0.5),
        ]:
            shares = [1 - part, 0, 1, part] if item["flip"] else [0, 0, part, part]
            np.testing.assert_allclose(boxes[0], np.multiply(shares, item["size"][::-1] * 2), 1e-5)
    assert flips == {False, True}


def test_a_student_comes_to_give_its_teachers_scores(tiny_run, record):
    plain = ["MODEL.FROZEN.SCALE_RANGE", "(1.0, 1.0)", "MODEL.FROZEN.STRETCH", "1"]
    student = load_detector(tiny_run, [*plain, "INPUT.RANDOM_FLIP", "none"])
    proposals = shared_proposals([student], record, 8)
    taught = scored(proposals.boxes, [[0, 0.7, 0, 0, 0, 0.3]] * len(proposals.boxes))
    mapper = TaughtMapper(student.mapper, {3: (proposals, [taught])}, True)
    item, model = mapper.for_training(record, np.random.default_rng(0)), Distilling(student.model)
    optimizer = torch.optim.Adam(student.model.roi_heads.parameters(), 3e-3)
    for _ in range(100):
        optimizer.zero_grad()
        sum(model([item]).values()).backward()
        optimizer.step()
    (own,) = score_proposals(student, [record], [proposals.boxes], mirror=False)
    torch.testing.assert_close(own.scores, taught.scores, atol=0.1, rtol=0)


def test_a_store_finds_an_image_in_any_chunk(tmp_path):
    store = PoolStore(tmp_path, 7, 3)
    store.fill(lambda chunk: [np.full((i, 2), i) for i in chunk], "Filling")
    assert [store[i].tolist() for i in range(7)] == [[[i, i]] * i for i in range(7)]
