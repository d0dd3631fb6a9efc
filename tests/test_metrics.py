import json

import numpy as np
import pytest
from detectron2.evaluation.pascal_voc_evaluation import voc_eval
from hypothesis import given
from hypothesis import strategies as st
from lvis import LVISEval

from lowshot_d2.data import load_boxes
from lowshot_d2.errors import InputError
from lowshot_d2.evaluation import METRICS, evaluate

from .support import boxed, dump, found, load, lowshot

A, B, FAR = [0, 0, 10, 10], [20, 20, 40, 40], [70, 70, 90, 90]
NOT_LVIS = [name for name in METRICS if name != "lvis"]


def main_score(scores):
    return list(scores.values())[1]


def test_a_worked_example():
    """Right, wrong, a repeat, right: precision 1 at recall 1/3 and 1/2 at recall 2/3."""
    truth = boxed(["cat"], [(A, 0), (B, 0)], [(A, 0)])
    detections = [found((A, 0.9, 0), (FAR, 0.8, 0), (A, 0.7, 0), (B, 0.6, 0)), found()]
    scores = {name: main_score(evaluate(truth, detections, ["cat"], name)) for name in NOT_LVIS}
    assert scores["voc07"] == pytest.approx(100 * (4 * 1 + 3 * 0.5) / 11)
    assert scores["voc12"] == pytest.approx(100 * (1 / 3 + 0.5 / 3))
    assert scores["coco"] == pytest.approx(100 * (34 * 1 + 33 * 0.5) / 101)
    assert scores["corloc"] == scores["location"] == 50
    assert scores["ilsvrc"] == scores["voc12"]


def test_a_location_is_right_up_to_18_pixels_outside_a_box():
    truth = boxed(["cat"], [(A, 0)], [(A, 0)], [])
    near, off = [26, 0, 30, 10], [27, 0, 31, 10]
    detections = [found((near, 0.5, 0)), found((off, 0.9, 0), (A, 0.8, 0)), found((A, 0.1, 0))]
    assert evaluate(truth, detections, ["cat"], "location")["mAP"] == pytest.approx(100 * 0.5 / 2)


def test_ilsvrc_asks_less_of_small_boxes_and_goes_on_to_a_free_one():
    """A 10 x 10 box needs an IoU of 0.25; a 60 x 60 one, 0.5."""
    large, twin = [30, 30, 90, 90], [32, 30, 92, 90]
    truth = boxed("abc", [(A, 0), (large, 1), (large, 2), (twin, 2)])
    rows = ([0, 0, 10, 3], 1, 0), ([30, 30, 90, 59], 1, 1), (large, 1, 2), (large, 0.5, 2)
    scores = evaluate(truth, [found(*rows)], "abc", "ilsvrc", lowshot=["b", "c"])
    assert [own["mAP"] for own in scores["per_class"].values()] == [100, 0, 100]
    assert (scores["mAP lowshot"], scores["mAP highshot"]) == (50, 100)


def test_lvis_ap_equals_lvis(real_data, tmp_path, capsys):
    path, rng = real_data / "lvis" / "lvis_val_100.json", np.random.default_rng(0)
    truth = load(path)
    rows = [
        {**a, "bbox": (a["bbox"] * rng.uniform(0.9, 1.1, 4)).tolist(), "score": rng.random()}
        for a in truth["annotations"] * 2
    ]
    rows += [
        {"image_id": image["id"], "category_id": c, "bbox": [5, 5, 50, 50], "score": rng.random()}
        for image in truth["images"]
        for c in [*image["neg_category_ids"], rows[0]["category_id"]]
    ]
    rows = [{key: row[key] for key in ("image_id", "category_id", "bbox", "score")} for row in rows]
    lowshot("eval", path, dump(tmp_path / "d.json", rows), "--json")
    ours, reference = json.loads(capsys.readouterr().out), LVISEval(str(path), rows, "bbox")
    reference.run()
    expected = {
        name: 100 * v for name, v in reference.results.items() if name[:2] == "AP" and v >= 0
    }
    assert {name: ours[name] for name in expected} == pytest.approx(expected)
    assert "APf" in expected
    lowshot("eval", path, dump(tmp_path / "d.json", []), "--json")
    assert json.loads(capsys.readouterr().out)["AP"] == 0


@pytest.mark.parametrize("metric", NOT_LVIS)
def test_no_detections_score_0_and_the_truth_100(metric):
    truth = boxed(["cat", "dog", "absent"], [(A, 0), (B, 1)], [(B, 0, False, True)])
    assert main_score(evaluate(truth, [found(), found()], ["cat"], metric)) == 0
    perfect = [found((A, 0.5, 1), (B, 0.5, 0)), found((B, 0.9, 1))]
    assert main_score(evaluate(truth, perfect, ["Dog", "cat"], metric)) == pytest.approx(100)


@given(st.permutations(range(3)))
def test_classes_are_matched_by_name(order):
    truth = boxed("abc", [(A, 0), (B, 1), (FAR, 2)])
    detections = [found((A, 1, order.index(0)), (A, 1, order.index(1)), (FAR, 1, order.index(2)))]
    scores = evaluate(truth, detections, ["abc"[c] for c in order], "voc12")["per_class"]
    assert {name: s["AP50"] for name, s in scores.items()} == {"a": 100, "b": 0, "c": 100}


def test_a_detector_of_other_classes_is_refused():
    with pytest.raises(InputError, match="none of the detector's classes"):
        evaluate(boxed(["cat"], [(A, 0)]), [found()], ["car"])


@pytest.mark.parametrize("ids", ["as they are", "from 0", "text"])
def test_coco_ap_equals_pycocotools(real_data, tmp_path, capsys, ids):
    documents = [load(path) for path in (real_data / "coco-eval").glob("*.json")]
    truth, rows = sorted(documents, key=lambda document: isinstance(document, list))
    if ids != "as they are":
        truth["images"].sort(key=lambda image: image["id"])  # the order settles equal scores
        new = {x["id"]: n if ids == "from 0" else f"p{n}" for n, x in enumerate(truth["images"])}
        for image in truth["images"]:
            image["id"] = new[image["id"]]
        for row in [*truth["annotations"], *rows]:
            row.update(image_id=new[row["image_id"]], id=0)
    lowshot("eval", dump(tmp_path / "t.json", truth), dump(tmp_path / "d.json", rows), "--json")
    scores = json.loads(capsys.readouterr().out)
    expected = pytest.approx([50.3647, 69.6973, 57.1667], abs=1e-4)
    assert [scores[key] for key in ("AP", "AP50", "AP75")] == expected


@pytest.mark.parametrize("metric", ["voc07", "voc12"])
def test_voc_ap_equals_detectron2s(voc, tmp_path, metric):
    truth, rng, detections = load_boxes(voc / "val.txt"), np.random.default_rng(0), []
    for record in truth.records:
        rows = [
            (np.array(a["bbox"]) + rng.integers(-25, 25, 4), rng.random(), a["category_id"])
            for a in record["annotations"] * 2
        ]
        detections.append(found(*(row for row in rows if (row[0][2:] > row[0][:2]).all())))
    ours = evaluate(truth, detections, truth.classes, metric)["per_class"]
    for c, name in enumerate(truth.classes):
        (tmp_path / name).write_text(
            "".join(
                f"{record['image_id']} {score} {x0 + 1} {y0 + 1} {x1} {y1}\n"
                for record, image in zip(truth.records, detections, strict=True)
                for (x0, y0, x1, y1), score, _ in zip(*image.take(image.classes == c), strict=True)
            )
        )
        files = f"{tmp_path}/{{}}", f"{voc.parents[1]}/Annotations/{{}}.xml", str(voc / "val.txt")
        recall, _, ap = voc_eval(*files, name, 0.4999999, use_07_metric=metric == "voc07")
        # detectron2's recall levels are 0.30000000000000004 and so on, which 3 of 10 misses.
        if not (metric == "voc07" and np.isin(recall, [0.3, 0.6, 0.7]).any()):
            assert ours[name]["AP50"] == pytest.approx(100 * ap)
