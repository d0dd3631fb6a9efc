import itertools
import shutil
from collections import Counter

import pytest
from pycocotools.coco import COCO

import lowshot_d2
from lowshot_d2.config import load_config
from lowshot_d2.data import load_boxes, load_tags
from lowshot_d2.data.tags import write_tag_csv
from lowshot_d2.engine import stage, weights
from lowshot_d2.engine.detector import load_detector
from mspld_d2 import pool_store, trainer
from mspld_d2.members import member_configs

from .support import dump, load, same_weights, train

# An untrained backbone gives only faint boxes.
FAINT = ["MSPLD.MIN_SCORE", "0.001", "MSPLD.PRIOR.CROWDED_BOXES", "99"]
FAINT += ["MSPLD.PRIOR.CROWDED_CLASSES", "99", "MSPLD.ROUNDS", "1"]
TWO = ["MSPLD.MODELS", "['', 'MODEL.FACTORISED.GRID 6']"]


def mspld(drawn, out, *settings, **sources):
    sources = {"unlabeled": drawn / "unlabeled.txt", "val": drawn / "val.json", **sources}
    return train(drawn, out, *FAINT, *TWO, *settings, **sources)


def chosen(run, stage="round_1/model_0"):
    classes = load(run / "stages" / stage / "selection.json")["classes"]
    return {name: entry["image_ids"] for name, entry in classes.items()}


def pseudo(run, stage="round_1/model_0"):
    return load(run / "stages" / stage / "pseudo_boxes.json")["annotations"]


@pytest.fixture(scope="module")
def run(drawn, tmp_path_factory):
    return mspld(drawn, tmp_path_factory.mktemp("mspld"))


def test_each_round_stores_its_selection_and_its_boxes(run):
    for stage_name in ("round_1/model_0", "round_1/model_1"):
        ids = list(itertools.chain(*chosen(run, stage_name).values()))
        assert 0 < len(ids) == len(set(ids))  # at most one class an image
        assert set(COCO(run / "stages" / stage_name / "pseudo_boxes.json").imgToAnns) == set(ids)
    assert list(load(run / "results.json")) == ["boxes-only", "round-1", "final"]
    assert load_detector(run).cfg.MODEL.META_ARCHITECTURE == "FrozenRCNN"
    assert not (run / "stages" / "scratch").exists()
    assert not any("backbone" in k for k in weights.load(run / "stages/student/model.pth")["model"])


def test_a_finished_run_is_repeated_without_scoring_the_pool(drawn, run, tmp_path, monkeypatch):
    monkeypatch.delattr(trainer, "score_proposals")
    assert same_weights(mspld(drawn, shutil.copytree(run, tmp_path / "run")), run)


def test_the_pools_truth_is_reported_on_but_cannot_change_training(drawn, run, tmp_path):
    right = load(run / "stages" / "round_1" / "model_0" / "pseudo_boxes.json")
    right["annotations"] = [a for a in right["annotations"] if not a.get("unsure")]
    wrong = {**right, "annotations": [{**a, "bbox": [0, 0, 2, 2]} for a in right["annotations"]]}
    for name, truth, precision in [("right", right, 100), ("wrong", wrong, 0)]:
        source = dump(tmp_path / f"{name}.json", truth)
        other = mspld(drawn, tmp_path / name, "ANALYSIS.POOL_TRUTH", source)
        assert same_weights(other, run)
        analysis = load(other / "stages" / "round_1" / "model_0" / "selection.json")["analysis"]
        assert analysis["instance_precision"] == analysis["instance_recall"] == precision
        assert analysis["image_precision"] == 100


def test_the_boxes_of_a_pool_given_as_boxed_data_are_never_read(drawn, run, tmp_path):
    document = load(run / "inferred_boxes.json")
    document["annotations"] = "not even a list"
    pool = dump(tmp_path / "pool.json", document)
    assert same_weights(mspld(drawn, tmp_path / "run", unlabeled=pool), run)


def test_a_run_stopped_at_every_write_resumes_at_the_same_step(drawn, run, tmp_path, monkeypatch):
    calls, steps, after_step = itertools.count(), [], stage._EachStep.after_step

    def stopping(write):
        def every_third_time(*arguments, **options):
            write(*arguments, **options)
            if next(calls) % 3 == 0:
                raise KeyboardInterrupt

        return every_third_time

    monkeypatch.setattr(weights, "save", stopping(weights.save))
    monkeypatch.setattr(trainer, "write_lesson", stopping(trainer.write_lesson))
    monkeypatch.setattr(pool_store, "write_ragged", stopping(pool_store.write_ragged))
    monkeypatch.setattr(stage._EachStep, "after_step", lambda s: steps.append(1) or after_step(s))
    stops = 0
    while not (tmp_path / "report.html").exists():
        try:
            mspld(drawn, tmp_path)
        except SystemExit as stop:
            assert stop.code == 130
            stops += 1
    assert stops > 5
    assert same_weights(tmp_path, run)
    assert len(steps) == sum(entry["steps"] for entry in load(run / "findings.json")["stages"])


@pytest.mark.parametrize(("fresh", "passes"), [(False, [3, 3]), (True, [4, 3])])
def test_the_pool_is_scored_once_for_each_change_of_a_model_or_the_proposals(
    drawn, tmp_path, monkeypatch, fresh, passes
):
    scored, score = Counter(), trainer.score_proposals

    def counting(detector, records, *more):
        scored[detector.cfg.MODEL.FACTORISED.GRID] += len(records)
        return score(detector, records, *more)

    monkeypatch.setattr(trainer, "score_proposals", counting)
    mspld(drawn, tmp_path, "MSPLD.ROUNDS", "2", "MSPLD.FRESH_PROPOSALS", fresh)
    assert list(scored.values()) == [19 * n for n in passes]


@pytest.mark.parametrize(("recount", "seeming"), [(False, 1), (True, 19)])
def test_later_lessons_keep_to_the_first_count(drawn, run, tmp_path, recount, seeming):
    out = shutil.copytree(run, tmp_path / "run")
    cfg = load_config(out / "config.yaml", ["MSPLD.RECOUNT", recount])
    (out / "config.yaml").write_text(cfg.dump())
    first, second = (out / f"stages/round_1/model_{j}/selection.json" for j in range(2))
    summary = load(first)
    for own in summary["classes"].values():
        own["seeming"] = 1
    dump(first, summary)
    second.unlink()
    (out / "model_final.pth").unlink()
    mspld(drawn, out, "MSPLD.RECOUNT", recount)
    assert max(own["seeming"] for own in load(second)["classes"].values()) == seeming


def test_without_communication_a_model_learns_as_it_would_alone(drawn, run, tmp_path):
    fused = ["MSPLD.FINAL", "fused", "ANALYSIS.EVERY_MODEL", "True"]
    alone = mspld(drawn, tmp_path / "alone", *fused, "MSPLD.MODELS", "['']")
    ensemble = mspld(drawn, tmp_path / "ensemble", *fused, "MSPLD.COMMUNICATION", "False")
    assert pseudo(alone) == pseudo(ensemble) != pseudo(run)

    scene = load(drawn / "val.json")["images"][0]["file_name"]
    first = load_detector(ensemble, ["ANALYSIS.FUSE_ONLY", "[0]"])
    record = {"file_name": scene, "image_id": 1, "height": 336, "width": 448, "digest": ""}
    assert (
        first.detect(record).scores.tolist() == load_detector(alone).detect(record).scores.tolist()
    )
    assert (
        lowshot_d2.load(ensemble, 0)(scene).scores.tolist() != first.detect(record).scores.tolist()
    )
    assert {"model-0", "model-1", "final"} < set(load(ensemble / "results.json"))


def test_the_pace_and_the_priors_are_config_keys(drawn, run, tmp_path):
    def images(folder, stage="round_1/model_0"):
        return sum(map(len, chosen(folder, stage).values()))

    slow = mspld(drawn, tmp_path / "slow", "MSPLD.PACE", "labelled", "MSPLD.FINAL", "student")
    boxed = Counter(
        c
        for r in load_boxes(drawn / "boxes.json").records
        for c in {a["category_id"] for a in r["annotations"]}
    )
    for k, name in [(1, "round_1/model_0"), (2, "student")]:
        classes = load(slow / "stages" / name / "selection.json")["classes"].values()
        assert [entry["pace"] for entry in classes] == [k * boxed[c] for c in range(5)]
    strict = ["MSPLD.PACE", "all", "MSPLD.PRIOR.NESTED", "0.05"]
    everything = mspld(drawn, tmp_path / "all", *strict)
    assert images(everything) == 19
    no_prior = mspld(drawn, tmp_path / "free", *strict, "MSPLD.PRIOR.ENABLED", "False")
    assert len(pseudo(no_prior)) > len(pseudo(everything))


def test_with_tags_and_unlabelled_images_tags_filter_their_images_boxes(drawn, tmp_path):
    tags = load_tags(drawn / "tags.csv", load_boxes(drawn / "boxes.json").classes)
    some = tags.with_records(tags.records[:9])
    write_tag_csv(tmp_path / "tags.csv", some, with_counts=False)
    run = mspld(drawn, tmp_path / "run", "MSPLD.PACE", "all", tags=tmp_path / "tags.csv")
    assert "9 tagged and 10 unlabelled" in load(run / "findings.json")["summary"]
    ids = {box["image_id"] for box in pseudo(run)}
    assert min(ids) <= 9 < max(ids)
    for box in pseudo(run):
        if box["image_id"] <= 9:
            assert box["category_id"] - 1 in some.records[box["image_id"] - 1]["pos_category_ids"]


def test_the_trio_is_the_papers():
    members = member_configs(load_config("mspld_trio"))
    assert [
        (m.MODEL.TIMM.NAME, m.MODEL.ROI_HEADS.NAME, m.MODEL.ROI_HEADS.OHEM) for m in members
    ] == [
        ("vgg16.tv_in1k", "FastRCNNROIHeads", False),
        ("resnet50.tv_in1k", "RFCNROIHeads", True),
        ("resnet101.tv_in1k", "RFCNROIHeads", False),
    ]
