"""A run's folder: resuming it, refusing to mix it up, and opening it safely."""

import errno
import math
import pickle
import shutil
import signal
import subprocess
import sys
import time

import pytest
import torch
from filelock import FileLock

from lowshot_d2.engine import stage, weights
from lowshot_d2.modeling import FactorisedROIHeads

from .support import TINY, Payload, dump, load, lowshot, same_weights, train


@pytest.fixture
def sources(drawn):
    return {"tags": drawn / "tags.csv", "val": drawn / "val.json"}


@pytest.fixture
def run(tiny_run, tmp_path):
    return shutil.copytree(tiny_run, tmp_path / "run")


@pytest.mark.parametrize("fault", [KeyboardInterrupt(), OSError(errno.ENOSPC, "No space left")])
def test_a_run_stopped_at_every_save_reaches_the_same_weights(
    drawn, sources, tiny_run, tmp_path, monkeypatch, fault
):
    save, after_step, calls, steps = weights.save, stage._EachStep.after_step, [], []

    def every_other_time(*arguments, **options):
        calls.append(1)
        if len(calls) % 2:
            raise fault
        save(*arguments, **options)

    monkeypatch.setattr(weights, "save", every_other_time)
    monkeypatch.setattr(stage._EachStep, "after_step", lambda s: steps.append(1) or after_step(s))
    lengths = [10, 2, 5, 2, 5, 2]  # boxes only; twice the patch network and the heads; DLWL
    # A stage saves at every second step and at its end. The final model is one more.
    for _ in range(sum(math.ceil(length / 2) for length in lengths) + 1):
        with pytest.raises(SystemExit):
            train(drawn, tmp_path, **sources)
    assert same_weights(train(drawn, tmp_path, **sources), tiny_run)
    assert len(steps) == 2 * sum(lengths)  # only steps since the last checkpoint were lost


def test_a_killed_process_resumes_to_the_same_weights(drawn, tmp_path):
    data = ["--boxes", drawn / "boxes.json", "--tags", drawn / "tags.csv"]
    settings = ["SOLVER.MAX_ITER", "60"]
    command = [sys.executable, "-m", "lowshot_d2", "train", *data, "--out", tmp_path / "a"]
    with subprocess.Popen([*command, *TINY, *settings]) as process:
        while process.poll() is None and not list(tmp_path.glob("a/stages/*/checkpoint.pth")):
            time.sleep(0.01)
        process.kill()
    assert process.returncode == -signal.SIGKILL
    runs = [train(drawn, tmp_path / name, *settings, tags=drawn / "tags.csv") for name in "ab"]
    assert same_weights(*runs)


def test_other_settings_or_data_are_refused_and_change_nothing(drawn, sources, run, tiny_run):
    with pytest.raises(SystemExit, match=r"SOLVER.BASE_LR: was 0.003, now 0.1"):
        train(drawn, run, "SOLVER.BASE_LR", "0.1", **sources)
    fewer = run.parent / "tags.csv"
    fewer.write_text("\n".join(sources["tags"].read_text().splitlines()[:-1]))
    with pytest.raises(SystemExit, match=r"differs in:\n  the tags\n"):
        train(drawn, run, tags=fewer)
    assert same_weights(run, tiny_run)
    assert (run / "config.yaml").read_text() == (tiny_run / "config.yaml").read_text()


def test_someone_elses_files_are_not_overwritten(drawn, tmp_path):
    (tmp_path / "config.yaml").write_text("mine")
    with pytest.raises(SystemExit, match=r"config.yaml would be overwritten"):
        train(drawn, tmp_path)
    assert (tmp_path / "config.yaml").read_text() == "mine"


def test_two_commands_cannot_share_a_run(drawn, sources, run):
    with FileLock(run / ".lock"), pytest.raises(SystemExit, match="Another process is training"):
        train(drawn, run, **sources)


def test_a_newer_format_is_refused(drawn, run):
    assert load(run / "run.json")["format_version"] == 1
    dump(run / "run.json", {**load(run / "run.json"), "format_version": 2})
    with pytest.raises(SystemExit, match="format version 2"):
        lowshot("eval", drawn / "val.json", run)


def test_a_loss_that_is_not_finite_names_the_images(drawn, tmp_path, monkeypatch):
    def broken(self, prediction, *_):
        return {"loss_cls": prediction.fit_logits.sum() * torch.nan}

    monkeypatch.setattr(FactorisedROIHeads, "losses", broken)
    with pytest.raises(SystemExit, match=r"not finite at step 0, on these images:\n  .*\d{4}.jpg"):
        train(drawn, tmp_path)


@pytest.mark.parametrize("where", ["config", "base config", "model", "initial weights"])
def test_a_file_crafted_to_run_code_is_refused(drawn, run, tmp_path, where):
    proof = tmp_path / "proof"
    crafted = f"SEED: !!python/object/apply:open ['{proof}', 'w']\n"
    command = ["eval", drawn / "val.json", run]
    if where == "config":
        (run / "config.yaml").write_text(crafted)
    elif where == "base config":
        (run / "base.yaml").write_text(crafted)
        (run / "config.yaml").write_text("_BASE_: base.yaml\n")
    elif where == "model":
        torch.save({"model": Payload(proof)}, run / "model_final.pth")
    else:
        (tmp_path / "w.pkl").write_bytes(pickle.dumps(Payload(proof)))
        command = ["train", "--boxes", drawn / "boxes.json", "--out", tmp_path / "new", *TINY]
        command += ["MODEL.WEIGHTS", tmp_path / "w.pkl"]
    with pytest.raises(SystemExit, match=r"plain YAML|could run code"):
        lowshot(*command)
    assert not proof.exists()
