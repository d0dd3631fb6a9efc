"""Several processes, and several passes for one batch."""

import os
import shutil
import subprocess
import sys
from pathlib import Path

import pytest
import torch

from lowshot_d2.engine import pipeline, weights
from lowshot_d2.engine.trainer import Trainer

from .support import TINY, load, same_weights, train
from .test_mspld_training import FAINT


class Line(torch.nn.Linear):
    def forward(self, batch):
        return {
            "loss": super().forward(torch.Tensor([[item["x"]] for item in batch])).square().mean()
        }


@pytest.mark.parametrize("passes", [1, 2, 4])
def test_accumulated_gradients_are_the_whole_batchs(passes):
    model = Line(1, 1, bias=False)
    torch.nn.init.ones_(model.weight)
    batch = [{"x": x, "file_name": ""} for x in (1, 2, 3, 4)]
    Trainer(model, [batch], torch.optim.SGD(model.parameters(), 0.01), passes).train(0, 1)
    assert model.weight.item() == pytest.approx(1 - 0.01 * 2 * (1 + 4 + 9 + 16) / 4)


def on_each_rank(settings, folder):
    """What `tools/train_net.py` does, keeping each rank's data, weights and one checkpoint."""
    from lowshot_d2.config import load_config

    save, finish = weights.save, pipeline.write_results

    def keeping(path, *arguments, **options):
        save(path, *arguments, **options)
        if path.name == "checkpoint.pth" and path.parent.name != "boxes_only":
            shutil.copytree(folder / "run", folder / "midway", dirs_exist_ok=True)

    def recording(job, final):
        state = {"data": job.data.digests(), "weights": final.model.state_dict()}
        torch.save(state, folder / f"rank{torch.distributed.get_rank()}.pth")
        finish(job, final)

    weights.save, pipeline.write_results = keeping, recording
    pipeline.train(load_config(settings[0], [*settings[1:], "OUTPUT_DIR", str(folder / "run")]))


@pytest.mark.parametrize("method", ["dlwl", "mspld"])
def test_two_processes_agree_and_one_resumes_their_run(drawn, tmp_path, method):
    """With one image for each rank, many steps give a rank only a tagged image."""
    pool = "tags" if method == "dlwl" else "nothing"
    settings = [*TINY, *FAINT, "SOLVER.IMS_PER_BATCH", "2", "SOLVER.MAX_ITER", "12"]
    settings += ["DATASETS.SPLIT.SHOTS", "1", "DATASETS.SPLIT.POOL", pool]
    sources = ["DATASETS.TRAIN", repr((str(drawn / "val.json"),))]
    sources += ["DATASETS.TEST", repr((str(drawn / "boxes.json"),))]
    code = (
        "import sys, pathlib; from lowshot_d2.engine.launch import launch;"
        "from tests.test_scale import on_each_rank; folder = pathlib.Path(sys.argv[1]);"
        "launch(on_each_rank, 2, 1, 0, (folder / 'meeting').as_uri(), sys.argv[2:], folder)"
    )
    loopback = {"GLOO_SOCKET_IFNAME": "lo0" if sys.platform == "darwin" else "lo"}
    subprocess.run(
        [sys.executable, "-c", code, tmp_path, method, *settings, *sources],
        env=os.environ | loopback | {"CUDA_VISIBLE_DEVICES": ""},
        cwd=Path(__file__).parents[1],
        check=True,
        timeout=300,
    )
    first, second = (torch.load(tmp_path / f"rank{rank}.pth") for rank in (0, 1))
    assert first["data"] == second["data"]
    torch.testing.assert_close(first["weights"], second["weights"], atol=0, rtol=0)

    def alone(name):
        swapped = {"boxes": drawn / "val.json", "val": drawn / "boxes.json", "config": method}
        return train(drawn, tmp_path / name, *settings, **swapped)

    assert list((tmp_path / "midway").rglob("checkpoint.pth"))
    assert (
        load(alone("midway") / "results.json").keys() == load(tmp_path / "run/results.json").keys()
    )
    shutil.copytree(tmp_path / "run", tmp_path / "finished")
    assert same_weights(alone("finished"), tmp_path / "run")
