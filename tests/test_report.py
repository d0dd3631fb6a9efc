import shutil
import threading
from functools import partial
from http.server import SimpleHTTPRequestHandler, ThreadingHTTPServer

import numpy as np
import pytest
from pycocotools.coco import COCO

from lowshot_d2.data import load_boxes, load_tags
from lowshot_d2.evaluation.curves import best_threshold, precision_curves
from lowshot_d2.report import pool
from lowshot_d2.report.mistakes import mistakes
from lowshot_d2.structures import Detections

from .support import boxed, dump, found, load, lowshot, train

A, NEAR_A, B, FAR = [0, 0, 10, 10], [6, 0, 16, 10], [20, 20, 40, 40], [70, 70, 90, 90]
MARKUP = '<img src=x onerror="document.title=1">&amp;'


def test_each_kind_of_mistake():
    (record,) = boxed("ab", [(A, 0), (B, 1), (FAR, 1, False, True)]).records
    rows = (A, 0.9, 0), (A, 0.8, 0), (B, 0.7, 0), (NEAR_A, 0.6, 0), ([50, 0, 60, 9], 0.5, 1)
    assert [(m.kind, m.detection, m.annotation) for m in mistakes(record, found(*rows))] == [
        ("found twice", 1, 0),
        ("wrong class", 2, 1),
        ("box is off", 3, 0),
        ("nothing there", 4, None),
        ("missed", None, 1),
    ]


def test_the_curve_and_the_threshold_on_a_worked_example():
    truth = boxed(["cat"], [(A, 0), (B, 0)])
    detections = [found((A, 0.9, 0), (FAR, 0.7, 0), (B, 0.605, 0), (NEAR_A, 0.395, 0))]
    assert precision_curves(truth, detections) == {"cat": [1] * 26 + [0.667] * 25}
    assert best_threshold(truth, detections) == 0.5  # F1 is 0.8 from 0.40 to 0.60


def test_a_tagged_image_keeps_each_tags_best_box_and_no_other_class():
    detections = found((A, 0.9, 0), (B, 0.8, 1), (A, 0.2, 1), (B, 0.125, 2), (A, 0.1, 2))
    record = {"pos_category_ids": [1, 2]}
    assert pool.inferred(record, detections, 0.5).scores.tolist() == pytest.approx([0.8, 0.125])
    assert pool.inferred({**record, "not_exhaustive": True}, detections, 0.5).classes[0] == 0
    assert pool.inferred({}, detections, 0.5).classes.tolist() == [0, 1]


def test_images_near_the_threshold_are_worth_boxing_and_classes_take_turns():
    scores = [(0.99, 0), (0.5, 0), (0.6, 0), (0.8, 1)]
    doubt = [pool.doubts({}, found((A, *row)), 0.5) for row in scores]
    assert pool.worth_boxing(doubt, [1, 0], 3) == [(3, 1), (1, 0), (2, 0)]


def test_the_inferred_boxes_are_coco_for_the_whole_pool(tiny_run, drawn):
    path = tiny_run / "inferred_boxes.json"
    inferred = load_boxes(path)
    tags = load_tags(drawn / "tags.csv", inferred.classes)
    assert len(COCO(path).imgs) == 19
    for ours, tagged in zip(inferred.records, tags.records, strict=True):
        assert ours["file_name"] == tagged["file_name"]
        assert {a["category_id"] for a in ours["annotations"]} == set(tagged["pos_category_ids"])


def test_the_logs_are_detectron2s(tiny_run):
    rows = (tiny_run / "metrics.json").read_text().splitlines()
    assert '"stage": "dlwl"' in rows[-1]
    assert '"loss_weak"' in rows[-1]
    logged = {path.parent.name for path in tiny_run.glob("stages/*/events.out.tfevents.*")}
    assert logged == {"boxes_only", "round_1", "round_2", "dlwl"}


def test_a_moved_run_makes_its_report_again(tiny_run, tmp_path):
    run = shutil.copytree(
        tiny_run, tmp_path / "run", ignore=shutil.ignore_patterns("stages", "*ml")
    )
    lowshot("report", run)
    assert (run / "report.html").read_text() == (tiny_run / "report.html").read_text()


def test_a_run_without_validation_or_pool_has_a_report(drawn, tmp_path):
    assert "no validation data" in (train(drawn, tmp_path) / "report.html").read_text()


def test_a_weak_model_still_says_what_it_doubts():
    faint = Detections(np.array([[0.0, 0, 9, 9]] * 2), np.array([0.04, 0.002]), np.array([1, 0]))
    doubt = pool.doubts({}, pool.notable({}, faint), 0.05)
    assert doubt == pytest.approx({1: np.exp(-(np.log(19 / 24) ** 2))})


def test_in_a_browser_names_stay_text_and_nothing_else_loads(drawn, tmp_path, browser):
    for name in ("boxes.json", "val.json"):
        document = load(drawn / name)
        document["categories"][0]["name"] = MARKUP
        dump(tmp_path / name, document)
    images = tmp_path / "pool"
    images.mkdir()
    for n, line in enumerate((drawn / "unlabeled.txt").read_text().splitlines()[:4]):
        shutil.copy(line, images / f"{MARKUP}{n}.jpg")
    run = train(tmp_path, tmp_path / "run", unlabeled=images, val=tmp_path / "val.json")

    handler = partial(SimpleHTTPRequestHandler, directory=run)
    with ThreadingHTTPServer(("127.0.0.1", 0), handler) as server:
        threading.Thread(target=server.serve_forever, daemon=True).start()
        page, asked = browser.new_page(), []
        page.on("request", lambda request: asked.append(request.url))
        page.goto(f"http://127.0.0.1:{server.server_port}/report.html")
        server.shutdown()
    assert [url for url in asked if not url.startswith("data:")] == [page.url]
    assert page.title() == "Report: run"
    assert len(page.locator("h2").all()) == 7
    cells = page.locator("#scores tbody tr").first.locator("td").all_inner_texts()
    results = load(run / "results.json").values()
    assert cells[:-1] == [MARKUP, *(f"{s['per_class'][MARKUP]['AP50']:.1f}" for s in results)]
    assert f"{MARKUP}0.jpg" in page.inner_text("body")
    assert np.min(page.evaluate("[...document.images].map(image => image.naturalWidth)")) == 400
