"""The Python API, and exported models."""

import json
import shutil
import subprocess
import sys

import numpy as np
import onnxruntime
import pytest
from detectron2.engine import DefaultPredictor
from PIL import Image

import lowshot_d2
from lowshot_d2.boxes import pairwise_iou
from lowshot_d2.config import load_config

from .support import load, lowshot, train


@pytest.fixture(scope="module")
def scene(drawn):
    return load(drawn / "val.json")["images"][0]["file_name"]


def test_a_path_an_array_and_the_command_give_the_same_detections(tiny_run, scene, tmp_path):
    lowshot("predict", tiny_run, scene, "--out", tmp_path / "d.json")
    rows, detector = load(tmp_path / "d.json"), lowshot_d2.load(tiny_run, threshold=0)
    for image in (scene, np.array(Image.open(scene)), Image.open(scene)):
        instances = detector(image)
        assert instances.image_size == (336, 448)
        assert instances.scores.tolist() == pytest.approx([r["score"] for r in rows], abs=1e-6)
        assert detector.classes[instances.pred_classes[0]] == rows[0]["category_name"]
    with pytest.raises(ValueError, match="uint8 RGB"):
        detector(np.zeros((3, 40, 50), np.uint8))


def test_the_threshold_is_the_runs_own_unless_one_is_given(tiny_run, scene, tmp_path):
    assert lowshot_d2.load(tiny_run).threshold == load(tiny_run / "run.json")["threshold"]
    scores = lowshot_d2.load(tiny_run, 0)(scene).scores
    middle = float(scores[4:6].mean())
    assert len(lowshot_d2.load(tiny_run, middle)(scene)) == 5
    lowshot("predict", tiny_run, scene, "--out", tmp_path / "d.json", "--threshold", middle)
    assert len(load(tmp_path / "d.json")) == 5


def agree(boxes, scores, classes, instances, tolerance):
    assert len(instances) > 0
    overlap = pairwise_iou(instances.pred_boxes.tensor.numpy(), boxes)
    overlap *= instances.pred_classes.numpy()[:, None] == classes
    assert overlap.max(1).min() > 1 - 2 * tolerance
    assert scores[overlap.argmax(1)] == pytest.approx(instances.scores.numpy(), abs=tolerance)


def test_default_predictor_runs_the_exported_folder(real_run, scene, tmp_path):
    lowshot("export", real_run, "--format", "detectron2", "--out", tmp_path / "out")
    assert str(real_run) not in (tmp_path / "out" / "config.yaml").read_text()
    predictor = DefaultPredictor(load_config(tmp_path / "out" / "config.yaml"))
    image = np.array(Image.open(scene).resize((336, 252)))
    theirs = predictor(image[..., ::-1])["instances"].to("cpu")
    fields = theirs.pred_boxes.tensor, theirs.scores, theirs.pred_classes
    agree(*(f.numpy() for f in fields), lowshot_d2.load(real_run)(image), 1e-3)


def with_input(run, out, **settings):
    shutil.copytree(run, out)
    cfg = load_config(out / "config.yaml")
    cfg.INPUT.update(settings)
    (out / "config.yaml").write_text(cfg.dump())
    return out


def test_onnx_runtime_matches_pytorch_window_by_window(real_run, scene, tmp_path):
    run, path = with_input(real_run, tmp_path / "run", WINDOW=196), tmp_path / "model.onnx"
    lowshot("export", run, "--format", "onnx", "--out", path)
    session, detector = onnxruntime.InferenceSession(path), lowshot_d2.load(run, 0.05)
    for size in [(336, 252), (336, 182), (168, 336)]:  # two windows along a side, or one
        image = np.array(Image.open(scene).resize(size))
        agree(*session.run(None, {"image": image}), detector(image), 1e-3)


def test_onnx_refuses_a_model_for_very_large_images(tiny_run, tmp_path):
    run = with_input(tiny_run, tmp_path / "run", MAX_SIZE_TEST=3000)
    with pytest.raises(SystemExit, match="too much memory"):
        lowshot("export", run, "--format", "onnx", "--out", tmp_path / "model.onnx")


def test_onnx_runtime_matches_pytorch_at_several_sizes(real_run, scene, tmp_path):
    path = tmp_path / "model.onnx"
    lowshot("export", real_run, "--format", "onnx", "--out", path)
    session, detector = onnxruntime.InferenceSession(path), lowshot_d2.load(real_run, 0.5)
    assert json.loads(session.get_modelmeta().custom_metadata_map["classes"]) == detector.classes
    for size in [(336, 252), (448, 336), (201, 333), (1000, 700), (300, 300)]:
        image = np.array(Image.open(scene).resize(size))
        agree(*session.run(None, {"image": image}), detector(image), 0.02)
    # Resizing rounds a little differently, which can move a faint box. Without it, all must agree.
    image = np.array(Image.open(scene).resize((336, 252)))
    agree(*session.run(None, {"image": image}), lowshot_d2.load(real_run, 0.05)(image), 1e-3)
    strip = session.run(None, {"image": np.zeros((3, 900, 3), np.uint8)})
    assert np.isfinite(strip[0]).all()
    assert sys.prefix.encode() not in path.read_bytes()
    alone = (
        "import sys; sys.modules.update(torch=None, detectron2=None); import numpy, onnxruntime;"
        f"model = onnxruntime.InferenceSession({str(path)!r});"
        "model.run(None, dict(image=numpy.ones((9,9,3),'B')))"
    )
    subprocess.run([sys.executable, "-c", alone], check=True)


def test_an_export_overwrites_nothing_of_the_users(tiny_run, tmp_path):
    run = shutil.copytree(tiny_run, tmp_path / "run")
    for kind, out in [("detectron2", run), ("onnx", run / "model_final.pth")]:
        with pytest.raises(SystemExit, match="is in use"):
            lowshot("export", run, "--format", kind, "--out", out)


def test_fused_models_are_refused_with_a_remedy(drawn, tmp_path):
    settings = ["MSPLD.FINAL", "fused", "MSPLD.ROUNDS", "0", "ANALYSIS.REPORT", "False"]
    run = train(drawn, tmp_path / "run", *settings, unlabeled=drawn / "unlabeled.txt")
    with pytest.raises(SystemExit, match="Use `lowshot predict`"):
        lowshot("export", run, "--format", "detectron2", "--out", tmp_path / "out")
