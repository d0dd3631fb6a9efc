import io
import itertools
import json
import tarfile
import time
import zipfile

import pyarrow.parquet as pq
import pytest
from hypothesis import given
from hypothesis import strategies as st

from benchmarks.yfcc import key_of, path_of, row, url_of
from dlwl_d2.mining import download, pool
from dlwl_d2.mining.workspace import batched_by_key

from .loopback import serve
from .support import dump, load, lowshot, photo


@pytest.fixture(autouse=True)
def direct_and_impatient(monkeypatch):
    monkeypatch.setenv("no_proxy", "127.0.0.1")
    monkeypatch.setattr(download, "RETRY", download.RETRY.new(total=2, backoff_factor=0))


@pytest.fixture
def jpegs(tmp_path):
    return [photo(tmp_path / "source.jpg", seed=n).read_bytes() for n in range(14)]


def fetch(folder, rows, *more):
    (folder / "rows").write_text("".join(rows))
    categories = dump(folder / "c.json", [{"id": 1, "name": "sea_lion"}])
    sources = ["--categories", categories, *["--metadata", folder / "rows"] * bool(rows)]
    lowshot("mine", "fetch", *sources, "--out", folder / "out", *more)
    return pq.read_table(folder / "out" / "fetch.parquet").to_pylist()


def skipped(folder):
    lines = (folder / "out" / "skipped" / "fetch.jsonl").read_text().splitlines()
    return {entry["name"]: entry["reason"] for entry in map(json.loads, lines)}


def write_tar(path, members):
    path.parent.mkdir(exist_ok=True)
    with tarfile.open(path, "w") as tar:
        for name, data in members.items():
            member = tarfile.TarInfo(name)
            member.size = len(data)
            tar.addfile(member, io.BytesIO(data))


@pytest.mark.parametrize("layout", ["tree", "zips", "WebDataset", "img2dataset"])
def test_every_local_layout_gives_the_same_images(tmp_path, jpegs, layout):
    root = tmp_path / "pool"
    root.mkdir()
    for n, data in enumerate(jpegs[:3]):
        if layout == "tree":
            photo(root / path_of(n)).write_bytes(data)
        elif layout == "zips":
            with zipfile.ZipFile(root / f"{n}.zip", "w") as archive:
                archive.writestr(path_of(n), data)
        elif layout == "WebDataset":
            write_tar(root / f"{n}.tar", {f"{key_of(n)}.jpg": data})
        else:
            beside = json.dumps({"url": url_of(n)}).encode()
            write_tar(root / f"{n}.tar", {"000.jpg": data, "000.json": beside})
    rows = fetch(
        tmp_path, [row(0, "sealion"), row(2, "sea+lion"), row(9, "sealion")], "--pool", root
    )
    assert {r["key"]: pool.read_bytes(r) for r in rows} == {key_of(n): jpegs[n] for n in (0, 2)}
    counts = load(tmp_path / "out" / "mining.json")["stages"]["fetch"]["counts"]
    assert counts == {"pool images": 3, "tagged candidates": 2, "matches not fetched": 1}


def test_any_pool_brings_its_own_tags_and_is_listed_again(tmp_path, jpegs):
    root, tags = tmp_path / "pool", tmp_path / "tags.csv"
    members = {f"{name}.jpg": data for name, data in zip("abc", jpegs, strict=False)}
    write_tar(
        root / "0.tar", {**members, "a.json": b'{"tags": ["Sea Lion"]}', "b.txt": b"x, sea-lion"}
    )
    (root / "1.zip").write_bytes(b"cut short")
    photo(root / "deep" / "er" / "d.png")
    tags.write_text(
        "image,tag\npool/deep/er/d.png,SEALION\npool/deep/er/d.png,other\ne.png,sea lion"
    )

    def names():
        rows = fetch(tmp_path, [], "--pool", root, "--tags", tags)
        return {pool.place_of(r).rsplit("/")[-1] for r in rows}

    assert names() == {"a.jpg", "b.jpg", "d.png"}
    assert sorted(skipped(tmp_path).values()) == ["damaged archive", "not found"]
    (root / "deep" / "er" / "d.png").unlink()
    assert names() == {"a.jpg", "b.jpg"}


def test_downloads_survive_a_bad_server_and_take_only_what_is_needed(tmp_path, jpegs):
    times = []

    def dripping():
        while True:
            time.sleep(0.05)
            yield b"x"

    def answer(path, nth):
        n = next((n for n in range(14) if path == path_of(n)), None)
        if n == 1:
            times.append(time.monotonic())
        return {
            1: (429, {"Retry-After": "1"}, b"") if nth == 1 else None,
            2: (503, {}, b"") if nth <= 3 else None,
            3: (404, {}, b""),
            4: (302, {"Location": "/photo_unavailable.png"}, b""),
            5: (200, {}, b"<html>Sorry</html>"),
            6: (200, {}, itertools.repeat(bytes(10_000))),
            7: (200, {}, dripping()),
            8: (200, {}, jpegs[8][:-300]),
            **dict.fromkeys([9, 10, 11, None], (200, {}, jpegs[9])),
        }.get(n) or (200, {}, jpegs[n])

    photo(tmp_path / "pool" / path_of(12))
    rows = [*(row(n, "sealion") for n in range(13)), row(13, "other")]
    with serve(answer) as (address, requests):
        options = [
            "--base-url",
            address,
            "--pool",
            tmp_path / "pool",
            "--max-mb",
            1,
            "--timeout",
            0.5,
        ]
        assert {r["key"] for r in fetch(tmp_path, rows, *options)} == {
            key_of(n) for n in (0, 1, 12)
        }
        assert times[1] - times[0] >= 1
        assert [skipped(tmp_path)[key_of(n)] for n in range(2, 12)] == [
            *("HTTP 503", "HTTP 404", "placeholder", "not an image", "larger than --max-mb"),
            *("no answer in time", "not an image", "placeholder", "placeholder", "placeholder"),
        ]
        assert key_of(2) in {r["key"] for r in fetch(tmp_path, rows)}
    assert [requests[path_of(n)] for n in (0, 3, 4, 12, 13)] == [1, 1, 1, 0, 0]


def test_downloads_keep_to_their_limits(tmp_path, jpegs):
    active, most = [], []

    def answer(path, _):
        active.append(path)
        most.append(len(active))
        time.sleep(0.05)
        active.remove(path)
        return 200, {}, next(jpegs[n] for n in range(14) if path == path_of(n))

    with serve(answer) as (address, requests):
        options = ["--base-url", address, "--connections", 2, "--workers", 1, "--max-tagged", 9]
        assert len(fetch(tmp_path, [row(n, "sealion") for n in range(14)], *options)) == 9
    assert requests.total() == 9
    assert max(most) <= 2


def test_a_server_that_is_down_is_one_message(tmp_path):
    with serve(None) as (address, _):
        pass
    with pytest.raises(SystemExit, match="does not answer"):
        fetch(tmp_path, [row(1, "sealion")], "--base-url", address)


@given(st.integers(1, 20), st.integers(0, 300))
def test_batches_lose_nothing_and_are_bounded(size, count):
    keys = list(map(str, range(count)))
    batches = list(batched_by_key(keys, str, size))
    assert list(itertools.chain(*batches)) == keys
    assert all(0 < len(batch) <= 2 * size for batch in batches)
