"""All the stages together, on a few real photos laid out as YFCC100M."""

import json
import os
import shutil
import signal
import subprocess
import sys
import time
from pathlib import Path
from unittest import mock

import psutil
import pytest
from distributed import LocalCluster
from lvis import LVIS
from PIL import Image

from benchmarks.edits import EDITS
from benchmarks.yfcc import key_of, path_of, row, url_of
from dlwl_d2.mining.likeness import same_photos, signatures
from dlwl_d2.mining.settings import Settings
from lowshot_d2.data import load_boxes, load_tags
from lowshot_d2.data.coco import coco_document
from lowshot_d2.data.dataset import classes_of
from lowshot_d2.data.images import read_image
from lowshot_d2.files import write_json

from .support import dump, load, lowshot, train

ROOT = Path(__file__).parents[1]
BY_ID, MIRRORED, SMALLER, BROKEN = 100, 101, 102, 103


@pytest.fixture(scope="module")
def sources(voc, tmp_path_factory):
    """16 photos, every other one tagged; then three copies and a broken file, all tagged."""
    folder, data = tmp_path_factory.mktemp("yfcc"), load_boxes(voc / "train.txt")
    boxed, val, pool = data.records[:4], data.records[4:6], data.records[6:23]
    write_json(folder / "boxes.json", coco_document(data.with_records(boxed)))
    document = coco_document(data.with_records(val))
    document["images"][0]["flickr_url"] = url_of(BY_ID).replace(".jpg", "_z.jpg")
    write_json(folder / "val.json", document)
    images = {n: Image.open(record["file_name"]) for n, record in enumerate(pool)}
    images[BY_ID] = images.pop(16)
    images[MIRRORED] = Image.open(val[1]["file_name"]).transpose(Image.Transpose.FLIP_LEFT_RIGHT)
    images[SMALLER], images[BROKEN] = images[0].reduce(2), images[1]
    rows = []
    for n, image in images.items():
        (folder / "pool" / path_of(n)).parent.mkdir(parents=True)
        image.save(folder / "pool" / path_of(n))
        tag = data.classes[min(classes_of(boxed[n % 4]))]
        rows.append(row(n, tag * (n % 2 == 0 or n > 99), unickname="%3Cb%3Eme"))
    (folder / "pool" / path_of(BROKEN)).write_bytes(b"broken")
    (folder / "rows").write_text("".join(rows))
    everything = ["MODEL.ROI_HEADS.SCORE_THRESH_TEST", "0.0", "TEST.DETECTIONS_PER_IMAGE", "2000"]
    model = train(folder, folder / "model", *everything)
    return [
        *(
            "--metadata",
            folder / "rows",
            "--pool",
            folder / "pool",
            "--boxes",
            folder / "boxes.json",
        ),
        *("--val", folder / "val.json", "--model", model, "--min-score", "0", "--shard-size", "2"),
        *("--embedder", "mobilenetv3_large_100.ra_in1k", "--neighbors", "2"),
    ]


@pytest.fixture(scope="module")
def mined(sources, tmp_path_factory):
    out = tmp_path_factory.mktemp("mined")
    lowshot("mine", "run", *sources, "--out", out)
    return out


def test_the_export_credits_every_photo_and_trains(mined, sources, tmp_path):
    images = LVIS(str(mined / "weak.json")).dataset["images"]
    assert {tag is None for image in images for tag in image["matched_tags"]} == {True, False}
    assert any(image["photo_id"] % 2 for image in images)  # untagged, so found as a neighbour
    for image in images:
        assert image["source_url"] == url_of(image["photo_id"])
        assert (image["author"], image["license"]) == ("<b>me", 1)
        pool = sources[sources.index("--pool") + 1]
        assert (mined / image["file_name"]).read_bytes() == (
            pool / path_of(image["photo_id"])
        ).read_bytes()
    assert all(record["not_exhaustive"] for record in load_tags(mined / "weak.json").records)
    run = train(sources[1].parent, tmp_path, tags=mined / "weak.json")
    assert f"{len(images)} tagged" in load(run / "findings.json")["summary"]
    page = (mined / "report.html").read_text()
    assert "&lt;b&gt;me · Attribution License" in page
    assert "<b>me" not in page


def test_copies_and_broken_files_are_left_out_and_named(mined):
    kept = {image["photo_id"] for image in load(mined / "weak.json")["images"]}
    assert kept >= set(range(0, 16, 2))
    assert max(kept) < 16

    def reasons(stage, photo):
        lines = (mined / "skipped" / f"{stage}.jsonl").read_text().splitlines()
        return [
            e["reason"]
            for e in map(json.loads, lines)
            if key_of(photo) in e["name"].split(" is ")[0]
        ]

    assert reasons("dedup", BY_ID) == ["validation photo, by Flickr id"]
    assert reasons("dedup", MIRRORED) == ["validation photo, by its look"]
    assert reasons("dedup", SMALLER) == ["copy within the set"]
    assert reasons("embed", BROKEN) == reasons("filter", BROKEN) == ["not an image"]


def test_each_edit_of_a_real_photo_is_a_copy_and_another_photo_is_not(voc):
    photos = [Image.fromarray(read_image(r)) for r in load_boxes(voc / "val.txt").records[:5]]
    edited = [edit(photo) for edit, photo in zip(EDITS.values(), photos, strict=True)]
    vectors = signatures([p.resize((224, 224)) for p in photos + edited], Settings.embedder)
    pairs = same_photos(vectors[5:], vectors[:5], Settings.same_above)
    assert list(pairs) == [(i, i) for i in range(5)]


def test_leaving_out_the_validation_set_takes_a_flag(sources, tmp_path):
    with pytest.raises(SystemExit, match="--no-val"):
        lowshot("mine", "run", *sources, "--val", "--out", tmp_path)
    assert not (tmp_path / "shards").exists()


def shards(folder):
    return {p.relative_to(folder): p.stat().st_mtime_ns for p in folder.glob("shards/*/*")}


def test_a_changed_setting_redoes_only_what_it_affects(mined, tmp_path):
    out = shutil.copytree(mined, tmp_path / "moved")
    before = shards(out)
    lowshot("mine", "export", "--per-class", 1, "--out", out)
    assert {path.parts[1] for path, _ in shards(out).items() - before.items()} <= {
        "likeness",
        "credits",
    }
    runs = {name: stage["runs"] for name, stage in load(out / "mining.json")["stages"].items()}
    assert list(runs.values()) == [1, 1, 1, 1, 2, 2, 2]
    images = load(out / "weak.json")["images"]
    tags = [c for image in images for c in image["pos_category_ids"]]
    assert 0 < len(tags) == len(set(tags))
    assert len(list(out.glob("images/*/*"))) == len(images)
    dump(out / "mining.json", {**load(out / "mining.json"), "format_version": 2})
    with pytest.raises(SystemExit, match="format version 2"):
        lowshot("mine", "export", "--out", out)


def start(sources, out, *more):
    """The tool in a process of its own, once it has embedded a shard."""
    command = [
        sys.executable,
        ROOT / "tools" / "mine_yfcc.py",
        "run",
        *sources,
        "--out",
        out,
        *more,
    ]
    process = subprocess.Popen(command)
    while process.poll() is None and not list(out.glob("shards/vectors/*.skipped")):
        time.sleep(0.005)
    return process


def test_a_killed_run_leaves_no_workers_and_resumes_to_the_same_export(sources, mined, tmp_path):
    with start(sources, tmp_path) as process:
        workers = psutil.Process(process.pid).children()
        process.kill()
    assert workers
    assert not (tmp_path / "weak.json").exists()
    alive = psutil.wait_procs(workers, timeout=10)[1]
    assert all(worker.status() == psutil.STATUS_ZOMBIE for worker in alive)
    lowshot("mine", "run", "--out", tmp_path)
    assert (tmp_path / "weak.json").read_text() == (mined / "weak.json").read_text()


def test_a_dask_cluster_that_loses_a_worker_gives_the_same_export(sources, mined, tmp_path):
    on_loopback = {"host": "127.0.0.1", "scheduler_port": 0, "dashboard_address": "127.0.0.1:0"}
    quiet = {"worker_dashboard_address": "127.0.0.1:0", "memory_limit": 0}
    with (
        mock.patch.dict(os.environ),  # Dask sets thread counts there, for later tests too
        LocalCluster(n_workers=2, threads_per_worker=1, **on_loopback, **quiet) as cluster,
        start(sources, tmp_path, "--scheduler", cluster.scheduler_address) as process,
    ):
        os.kill(cluster.workers[0].pid, signal.SIGKILL)
        assert not (tmp_path / "weak.json").exists()
        assert process.wait() == 0
    assert (tmp_path / "weak.json").read_text() == (mined / "weak.json").read_text()
