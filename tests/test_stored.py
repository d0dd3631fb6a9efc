"""Runs that earlier releases wrote still give what they gave then.

Each folder of `stored` is a run without its weights: ``shapes.json`` lists them, and they are drawn
from their names. ``found.json`` holds that release's detections in one generated image.
"""

import shutil
import zlib
from pathlib import Path

import numpy as np
import pytest
import torch

import lowshot_d2
from lowshot_d2.compat import NEWER_KEYS
from lowshot_d2.config import load_config
from lowshot_d2.errors import InputError

from .support import load


def detections(stored, run):
    shutil.copytree(stored, run)
    weights = {
        name: torch.Tensor(np.random.RandomState(zlib.crc32(name.encode())).normal(0, 0.1, shape))
        for name, shape in load(run / "shapes.json").items()
    }
    torch.save({"model": weights, "format_version": 1}, run / "model_final.pth")
    image = np.random.RandomState(0).randint(256, size=(6, 8, 3)).repeat(16, 0).repeat(16, 1)
    found = lowshot_d2.load(run, 0)(image.astype(np.uint8))[:5]
    columns = found.pred_boxes.tensor, found.scores[:, None], found.pred_classes[:, None]
    return torch.cat(columns, 1).numpy()


@pytest.mark.parametrize("stored", sorted(Path(__file__).with_name("stored").iterdir()))
def test_a_stored_run_detects_as_it_did(stored, tmp_path):
    expected = load(stored / "found.json")
    assert len(expected) == 5
    np.testing.assert_allclose(detections(stored, tmp_path / "run"), expected, 2e-3, 1e-4)


def test_a_config_written_with_a_newer_detectron2_opens_unless_it_needs_that(tmp_path, monkeypatch):
    monkeypatch.setitem(NEWER_KEYS, "SOLVER.NOVELTY", 3)
    (tmp_path / "a.yaml").write_text("SOLVER: {NOVELTY: 3, NUM_DECAYS: 3, MAX_ITER: 7}")
    solver = load_config(tmp_path / "a.yaml").SOLVER
    assert (solver.MAX_ITER, "NOVELTY" in solver) == (7, False)
    (tmp_path / "a.yaml").write_text("SOLVER: {NOVELTY: 4}")
    with pytest.raises(InputError, match="NOVELTY needs a newer detectron2"):
        load_config(tmp_path / "a.yaml")
