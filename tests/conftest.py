import os
import shutil
from pathlib import Path

import pytest
from hypothesis import settings

from lowshot_d2.data.synthetic import write_demo_data

from .support import lowshot, train

settings.register_profile("project", derandomize=True, deadline=None, database=None)
settings.load_profile("project")


@pytest.fixture(scope="session")
def real_data():
    if not os.environ.get("LOWSHOT_TEST_DATA"):
        pytest.skip("LOWSHOT_TEST_DATA does not name a folder of real data")
    return Path(os.environ["LOWSHOT_TEST_DATA"]).resolve()


@pytest.fixture(scope="session", autouse=True)
def private_cache(tmp_path_factory):
    with pytest.MonkeyPatch.context() as patch:
        patch.setenv("LOWSHOT_CACHE", str(tmp_path_factory.mktemp("cache")))
        yield


@pytest.fixture(scope="session")
def drawn(tmp_path_factory):
    """Five boxed scenes, a pool of 19 and 6 for validation."""
    folder = tmp_path_factory.mktemp("drawn")
    write_demo_data(folder, train=24, val=6, shots=1)
    return folder


@pytest.fixture(scope="session")
def tiny_run(drawn, tmp_path_factory):
    """A finished DLWL run. Do not change it."""
    out = tmp_path_factory.mktemp("tiny") / "run"
    return train(drawn, out, tags=drawn / "tags.csv", val=drawn / "val.json")


@pytest.fixture(scope="session")
def real_run(drawn, tmp_path_factory):
    """A short DLWL run with the real backbone, which is downloaded on first use."""
    out = tmp_path_factory.mktemp("real") / "run"
    data = ["--boxes", drawn / "boxes.json", "--tags", drawn / "tags.csv"]
    short = ["INPUT.MAX_SIZE_TEST", "336", "SOLVER.MAX_ITER", "200"]
    exact = ["MODEL.FROZEN.PRECISION", "float32"]
    lowshot("train", *data, "--val", drawn / "val.json", "--out", out, *short, *exact)
    return out


@pytest.fixture(scope="session")
def voc(real_data):
    return real_data / "voc07-mini" / "VOC2007" / "ImageSets" / "Main"


@pytest.fixture
def browser():
    program = shutil.which("chromium") or shutil.which("google-chrome")
    if not program:
        pytest.skip("there is no chromium or google-chrome on the PATH")
    with pytest.importorskip("playwright.sync_api").sync_playwright() as playwright:
        yield playwright.chromium.launch(executable_path=program, args=["--no-proxy-server"])
