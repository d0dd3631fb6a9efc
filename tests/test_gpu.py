"""What a GPU gives, against the CPU. `test_configs` also steps through every config on one."""

import numpy as np
import pytest
import torch

from lowshot_d2.data import load_boxes
from lowshot_d2.engine import stage
from lowshot_d2.engine.detector import load_detector
from lowshot_d2.engine.training_data import checked

from .support import AMP, GPU, final_weights, load, lowshot, needs_gpu, train

pytestmark = needs_gpu


@pytest.mark.parametrize("device", [GPU, AMP], ids=["gpu", "amp"])
@pytest.mark.parametrize(
    ("flag", "pool"), [("--tags", "tags.csv"), ("--unlabeled", "unlabeled.txt")]
)
def test_both_methods_learn(drawn, tmp_path, device, flag, pool):
    data = ["--boxes", drawn / "boxes.json", flag, drawn / pool, "--val", drawn / "val.json"]
    lowshot("train", *data, "--out", tmp_path, "SOLVER.MAX_ITER", "200", *device)
    assert load(tmp_path / "results.json")["final"]["AP50"] > 60


def test_a_run_detects_alike_on_both(drawn, real_run):
    gpu, cpu = (load_detector(real_run, ["MODEL.DEVICE", name]) for name in ("cuda", "cpu"))
    assert gpu.model.device.type == "cuda"
    for record in checked(load_boxes(str(drawn / "val.json"))).records:
        found, expected = gpu.detect(record), cpu.detect(record)
        assert found.classes[0] == expected.classes[0]
        np.testing.assert_allclose(found.boxes[0], expected.boxes[0], atol=1)
        np.testing.assert_allclose(found.scores[0], expected.scores[0], atol=0.01)


@pytest.mark.parametrize("device", [GPU, AMP], ids=["gpu", "amp"])
def test_a_stopped_run_reaches_the_same_weights(drawn, tmp_path, monkeypatch, device):
    whole, after_step = train(drawn, tmp_path / "whole", *device), stage._EachStep.after_step

    def stop_midway(hook):
        after_step(hook)
        if hook.trainer.iter == 4:
            raise KeyboardInterrupt

    with monkeypatch.context() as patch, pytest.raises(SystemExit):
        patch.setattr(stage._EachStep, "after_step", stop_midway)
        train(drawn, tmp_path / "resumed", *device)
    resumed = train(drawn, tmp_path / "resumed", *device)
    torch.testing.assert_close(final_weights(resumed), final_weights(whole), atol=1e-4, rtol=0)
