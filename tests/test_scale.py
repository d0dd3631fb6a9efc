"""Several processes, and several passes for one batch."""

import os
import shutil
import subprocess
import sys
from pathlib import Path

import pytest
import torch

from lowshot_d2.config import load_config
from lowshot_d2.engine import pipeline, weights
from lowshot_d2.engine.trainer import Trainer

from .support import TINY, load, same_weights, train
from .test_mspld_training import FAINT

RECIPES = {"dlwl": ("1", "tags"), "mspld": ("1", "nothing"), "tags": ("0", "tags")}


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


def settings_of(method):
    """With one image for each rank, many steps give a rank only a tagged image."""
    shots, pool = RECIPES[method]
    settings = [*TINY, *FAINT, "SOLVER.IMS_PER_BATCH", "2", "SOLVER.MAX_ITER", "12"]
    return [*settings, "DATASETS.SPLIT.SHOTS", shots, "DATASETS.SPLIT.POOL", pool]


def on_each_rank(drawn, root):
    """What `tools/train_net.py` does, keeping each rank's data, weights and one checkpoint."""
    save, finish = weights.save, pipeline.write_results

    def keeping(path, *arguments, **options):
        save(path, *arguments, **options)
        if path.name == "checkpoint.pth" and path.parent.name != "boxes_only":
            run = root / path.relative_to(root).parts[0] / "run"
            shutil.copytree(run, run.with_name("midway"), dirs_exist_ok=True)

    def recording(job, final):
        state = {"data": job.data.digests(), "weights": final.model.state_dict()}
        torch.save(state, job.run.path.with_name(f"rank{torch.distributed.get_rank()}.pth"))
        finish(job, final)

    weights.save, pipeline.write_results = keeping, recording
    sources = ["DATASETS.TRAIN", repr((str(drawn / "val.json"),))]
    sources += ["DATASETS.TEST", repr((str(drawn / "boxes.json"),))]
    for method in RECIPES:
        out = ["OUTPUT_DIR", str(root / method / "run")]
        pipeline.train(load_config(method, [*settings_of(method), *sources, *out]))


@pytest.fixture(scope="module")
def runs_of_two(drawn, tmp_path_factory):
    root = tmp_path_factory.mktemp("two")
    code = (
        "import sys, pathlib; from lowshot_d2.engine.launch import launch;"
        "from tests.test_scale import on_each_rank;"
        "launch(on_each_rank, 2, 1, 0, 'auto', *map(pathlib.Path, sys.argv[1:]))"
    )
    subprocess.run(
        [sys.executable, "-c", code, drawn, root],
        env=os.environ | {"CUDA_VISIBLE_DEVICES": ""},
        cwd=Path(__file__).parents[1],
        check=True,
        timeout=300,
    )
    return root


@pytest.mark.parametrize("method", RECIPES)
def test_two_processes_agree_and_one_resumes_their_run(drawn, runs_of_two, method):
    folder, settings = runs_of_two / method, settings_of(method)
    first, second = (torch.load(folder / f"rank{rank}.pth") for rank in (0, 1))
    assert first["data"] == second["data"]
    torch.testing.assert_close(first["weights"], second["weights"], atol=0, rtol=0)

    def alone(name):
        swapped = {"boxes": drawn / "val.json", "val": drawn / "boxes.json", "config": method}
        return train(drawn, folder / name, *settings, **swapped)

    assert list((folder / "midway").rglob("checkpoint.pth"))
    assert load(alone("midway") / "results.json").keys() == load(folder / "run/results.json").keys()
    shutil.copytree(folder / "run", folder / "finished")
    assert same_weights(alone("finished"), folder / "run")
