import re
import shutil
import threading
from concurrent.futures import ThreadPoolExecutor
from pathlib import Path

import pytest
import torch
from detectron2.modeling import build_model

from lowshot_d2.config import load_config
from lowshot_d2.data import check_images, feature_cache, load_images
from lowshot_d2.data.feature_cache import FeatureCache

from .support import TINY, photo, same_weights, train


class Counting:
    """A cache in `folder`, which counts the backbone's runs."""

    def __init__(self, folder, *settings, seed=0):
        own = ["MODEL.TIMM.EARLIER_LAYER", "0", "FEATURE_CACHE.DIR", str(folder / "cache")]
        cfg = load_config("boxes", [*TINY, *own, *settings])
        torch.manual_seed(seed)
        self.model, self.images = build_model(cfg), folder / "images"
        self.cache = FeatureCache(cfg, self.model)

    def fill(self):
        runs = []
        self.records = check_images(load_images(self.images)).records
        self.cache.fill(self.records, lambda image: runs.append(1) or self.model.encode(image))
        return len(runs)


@pytest.fixture
def folder(tmp_path):
    for n in range(4):
        photo(tmp_path / "images" / f"{n}.png", seed=n)
    return tmp_path


def entries(folder):
    return sorted((folder / "cache").rglob("*.safetensors"))


def test_entries_are_keyed_by_content_weights_and_preprocessing(folder):
    assert Counting(folder).fill() == 4
    (folder / "images" / "0.png").rename(folder / "images" / "renamed.png")
    assert Counting(folder, "SOLVER.BASE_LR", "1").fill() == 0
    photo(folder / "images" / "1.png", seed=9)
    assert Counting(folder).fill() == 1
    assert Counting(folder, seed=1).fill() == 4
    assert Counting(folder, "INPUT.MAX_SIZE_TEST", "96").fill() == 4
    assert Counting(folder, "MODEL.PIXEL_MEAN", "[0.0, 0.0, 0.0]").fill() == 4
    assert Counting(folder, "MODEL.TIMM.OUT_INDICES", "(-2,)").fill() == 4
    assert Counting(folder, "MODEL.TIMM.OUT_INDICES", "(-2, -1)").fill() == 4


def test_two_runs_fill_one_cache_at_once(folder):
    runs, together = [Counting(folder), Counting(folder)], threading.Barrier(2, timeout=60)
    records = check_images(load_images(folder / "images")).records[:1]

    def fill(run):
        run.cache.fill(records, lambda image: (together.wait(), run.model.encode(image))[1])
        return run.cache.read_checked(records[0])["out0"]

    with ThreadPoolExecutor(2) as pool:
        assert torch.equal(*pool.map(fill, runs))
    assert [path for path in (folder / "cache").rglob("*") if path.is_file()] == entries(folder)
    assert len(entries(folder)) == 1


def test_configs_share_the_outputs_that_they_have_in_common(folder):
    both, last = Counting(folder, "MODEL.TIMM.OUT_INDICES", "(-2, -1)"), Counting(folder)
    assert (both.fill(), last.fill()) == (4, 0)
    record = last.records[0]
    computed = last.model.encode(last.cache.mapper.pixels(record, (80, 128)))["out0"]
    assert torch.equal(last.cache.read(record)["out0"], computed)


def test_a_damaged_entry_is_computed_again(folder):
    counting = Counting(folder)
    counting.fill()
    cut, empty, garbled, zeroed = entries(folder)
    whole = [path.read_bytes() for path in entries(folder)]
    cut.write_bytes(whole[0][:-50])
    empty.write_bytes(b"")
    garbled.write_bytes(b"?" * len(whole[2]))
    zeroed.write_bytes(whole[3][:-50] + bytes(50))
    assert counting.fill() == 4
    assert [path.read_bytes() for path in entries(folder)] == whole


@pytest.mark.skipif(not Path("/proc/self/maps").exists(), reason="reads Linux's list of mappings")
def test_entries_are_read_by_memory_map(folder):
    counting = Counting(folder)
    counting.fill()
    features = counting.cache.read(counting.records[0])
    assert counting.records[0]["digest"] in Path("/proc/self/maps").read_text()
    assert features["out0"].shape == (5, 8, 64)


def test_the_cap_evicts_other_runs_entries_and_is_never_passed(folder, capsys):
    Counting(folder, seed=1).fill()
    cap = 2.5 * entries(folder)[0].stat().st_size
    counting = Counting(folder, "FEATURE_CACHE.MAX_GB", str(cap / 1e9))
    assert counting.fill() == 2
    assert [path.parent for path in entries(folder)] == [counting.cache.folders["out0"]] * 2
    assert re.search(
        r"features of 2 images: .* GB.*\n.*no room for the other 2", capsys.readouterr().err
    )


def test_the_cache_on_off_or_out_of_room_trains_the_same_model(
    drawn, tiny_run, tmp_path, monkeypatch
):
    sources = {"tags": drawn / "tags.csv", "val": drawn / "val.json"}
    off = train(drawn, tmp_path / "off", "FEATURE_CACHE.ENABLED", "False", **sources)
    monkeypatch.setattr(feature_cache, "KEEP_FREE", shutil.disk_usage(tmp_path).total)
    full = train(drawn, tmp_path / "full", "FEATURE_CACHE.DIR", tmp_path / "cache", **sources)
    assert entries(tmp_path) == []
    for run in (off, full):
        assert same_weights(run, tiny_run)
        assert (run / "results.json").read_text() == (tiny_run / "results.json").read_text()
