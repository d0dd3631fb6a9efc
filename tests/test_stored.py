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
