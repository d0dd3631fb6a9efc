"""How `train_net.py --num-gpus 2` starts and ends its processes on a CPU."""

import ipaddress
import os
import signal
import subprocess
import sys
import time
from pathlib import Path

import psutil
import pytest
import torch
import torch.distributed as dist

from lowshot_d2.engine.launch import launch

from .support import TINY


def fail_in_the_second():
    if dist.get_rank():
        sys.exit("error: a.jpg is damaged")
    dist.barrier()


def test_a_failure_is_reported_in_place_of_the_others_broken_connection(capfd, monkeypatch):
    monkeypatch.setattr(torch.cuda, "is_available", lambda: False)
    with pytest.raises(SystemExit, match=r"^error: a.jpg is damaged$"):
        launch(fail_in_the_second, 2, 1, 0, "auto")
    assert capfd.readouterr().err == ""


@pytest.fixture
def training(drawn, tmp_path):
    """The command, once it has started on a run that would take hours."""
    script = Path(__file__).parents[1] / "tools" / "train_net.py"
    settings = [*TINY, "SOLVER.MAX_ITER", "1000000", "INPUT.ENLARGE_UP_TO", "0"]
    settings += ["DATASETS.TRAIN", repr((str(drawn / "boxes.json"),)), "OUTPUT_DIR", tmp_path]
    # Where the host's own address is loopback, only this shows that the interface is being set.
    environment = os.environ | {"GLOO_SOCKET_IFNAME": "none-such"}
    with psutil.Popen(
        [sys.executable, script, "--config-file", "boxes", "--num-gpus", "2", *settings],
        env=environment | {"CUDA_VISIBLE_DEVICES": "", "LOWSHOT_CACHE": str(tmp_path / "cache")},
        stderr=subprocess.PIPE,
        text=True,
        process_group=0,
        # A shell's background jobs ignore Ctrl-C, and so would their children.
        preexec_fn=lambda: signal.signal(signal.SIGINT, signal.SIG_DFL),
    ) as process:
        while not (tmp_path / "stages/boxes_only/checkpoint.pth").exists():
            assert process.poll() is None, process.communicate()
            time.sleep(0.05)
        started = [process, *process.children()]
        yield process
        for survivor in filter(psutil.Process.is_running, started):
            survivor.kill()


def test_they_stay_on_loopback_and_end_when_the_command_is_killed(training):
    sockets = [own for child in training.children() if (own := child.net_connections())]
    assert len(sockets) == 2
    assert all(ipaddress.ip_address(s.laddr.ip).is_loopback for own in sockets for s in own)
    training.kill()
    said = training.communicate(timeout=20)[1]  # the pipe closes only when all have ended
    assert "| 5/5 " in said  # the features' bar counts both processes' images


def test_ctrl_c_ends_them_with_one_line(training):
    os.killpg(training.pid, signal.SIGINT)
    said = training.communicate(timeout=20)[1]
    assert (training.returncode, said.count("Interrupted.")) == (130, 1)
    assert "Traceback" not in said
    assert "Warning" not in said
