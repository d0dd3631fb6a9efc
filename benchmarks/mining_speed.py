"""Each mining stage beside its yardstick. It needs 15 GB of disk in DIR, and 18 GB of memory.

python -m benchmarks.mining_speed (tags | bz2 | embed | search) DIR [--lvis FILE] [--photos FOLDER]
"""

import argparse
import bz2
import json
import os
import shutil
from concurrent.futures import ThreadPoolExecutor
from pathlib import Path
from urllib.parse import quote_plus, unquote_plus

import faiss
import indexed_bzip2
import numpy as np
import pyarrow.parquet as pq
import torch

from dlwl_d2.mining import embed, neighbors, stages
from dlwl_d2.mining.embedding import SIDE, load_embedder, read_vectors, write_vectors
from dlwl_d2.mining.metadata import image_key
from dlwl_d2.mining.settings import Settings
from dlwl_d2.mining.vocabulary import load_vocabulary, normalised
from dlwl_d2.mining.workers import cores, open_workers
from dlwl_d2.mining.workspace import Workspace

from .measuring import lowshot, monitored, show, timed
from .yfcc import row

SIZES = (1_000_000, 10_000_000)
DISTINCT_ROWS = 100_000
SHARD, WIDTH, QUERIES, K = 10_000, 384, 500, 1000


def generated_rows(categories, rng):
    """As in the real rows, 41% have no tags. Words follow Zipf's law; one in 25 has an accent."""
    letters = np.array(list("etaoinshrdlcumwfgypb") * 8 + [" "] * 6 + ["é"])
    words = ["".join(rng.choice(letters, rng.integers(3, 13))) for _ in range(100_000)]
    for n, name in enumerate(s for c in categories.values() for s in c["synonyms"]):
        words[200 + 20 * n] = name.replace("_", " ")
    words = [quote_plus(word) for word in words]
    drawn = iter((len(words) ** rng.random(40 * DISTINCT_ROWS)).astype(int).tolist())

    def some(count):
        return [words[next(drawn)] for _ in range(count)]

    for photo in rng.integers(10**9, 10**10, DISTINCT_ROWS).tolist():
        tags = ",".join(some(rng.geometric(1 / 7) * (rng.random() > 0.41)))
        user, server, time = rng.integers([10**8, 9000, 10**9]).tolist()
        secret, original = rng.bytes(5).hex(), rng.bytes(5).hex()
        yield row(
            photo,
            tags,
            uid=f"{user}@N00",
            unickname="+".join(some(2)),
            datetaken=f"{np.datetime64(time + 4 * 10**8, 's')}.0".replace("T", " "),
            dateuploaded=str(time + 5 * 10**8),
            capturedevice="+".join(some(2)),
            title="+".join(some(3)),
            description="+".join(some(rng.geometric(1 / 12))),
            longitude=f"{rng.uniform(-180, 180):.6f}" * (user % 2),
            latitude=f"{rng.uniform(-90, 90):.6f}" * (user % 2),
            pageurl=f"http://www.flickr.com/photos/{user}@N00/{photo}/",
            downloadurl=f"http://farm4.staticflickr.com/{server}/{photo}_{secret}.jpg",
            serverid=str(server),
            secret=secret,
            secretoriginal=original,
            ext="jpg",
        )


def plain_scan(path, meanings):
    matches = []
    with path.open() as file:
        for line in file:
            cells = line.rstrip("\n").split("\t")
            if cells[8] and cells[22] == "0":
                tags = (normalised(unquote_plus(tag)) for tag in cells[8].split(","))
                for category in {c for tag in tags for c in meanings.get(tag, ())}:
                    matches.append((int(cells[0]), image_key(cells[14].encode()), category))
    return matches


def decompress(path):
    with indexed_bzip2.open(str(path), parallelization=cores()) as file:
        while file.read(8 << 20):
            pass


def with_libbz2(packed, copies):
    """The file is `copies` bz2 streams, so both cores can share it."""
    with ThreadPoolExecutor(cores()) as pool:
        list(pool.map(lambda data: len(bz2.decompress(data)), [packed] * copies))


def time_tags(args):
    vocabulary = load_vocabulary(Settings(categories=args.lvis))
    meanings, path, out = vocabulary.chosen_meanings(), args.folder / "rows", args.folder / "tags"
    data = "".join(generated_rows(vocabulary.categories, np.random.default_rng(0))).encode()
    path.write_bytes(data)
    matches = len(plain_scan(path, meanings))
    data = bz2.compress(data) if args.part == "bz2" else data
    print(f"A row has {len(data) // DISTINCT_ROWS} bytes.")
    for size in SIZES:
        copies = size // DISTINCT_ROWS
        with path.open("wb") as file:
            file.writelines([data] * copies)
        seconds, peak, _ = lowshot(
            "mine", "tags", "--metadata", path, "--categories", args.lvis, "--out", out
        )
        assert pq.read_metadata(out / "tags.parquet").num_rows == copies * matches
        yardsticks = {
            "tags": [("plain Python", plain_scan, path, meanings)],
            "bz2": [("indexed_bzip2", decompress, path), ("libbz2", with_libbz2, data, copies)],
        }
        for name, *call in yardsticks[args.part]:
            yield f"`mine tags`, {size:,} rows", seconds, name, timed(*call)[1], peak
        shutil.rmtree(out)
        path.unlink()


def bare_model(images):
    embedder = load_embedder(Settings.embedder)
    batch = torch.rand(embedder.batch, 3, SIDE, SIDE).to(embedder.device, embedder.dtype)
    with torch.inference_mode():
        return timed(
            lambda: [embedder.model(batch).sum().item() for _ in range(images // len(batch))]
        )[1]


def time_embed(args):
    (args.folder / "classes.json").write_text(json.dumps([{"id": 1, "name": "any"}]))
    changes = {
        "categories": str(args.folder / "classes.json"),
        "pool": [args.photos],
        "shard_size": 16,
    }
    with open_workers(None, None) as (executor, slots):
        work = Workspace(args.folder / "embed", changes, executor, slots)
        stages.mine(work, "fetch")
        shards = json.loads((work.path / "pool.json").read_text())
        each = max(executor.map(bare_model, [96] * slots)) / (96 * slots)
        tasks = [{"shard": shard, "embedder": Settings.embedder} for shard in shards]
        made = work.shards(
            "vectors", embed.embed_shard, tasks, ".npy", folder=work.path / "shards/pool"
        )
        count = sum(shards.values())
        yield f"Embedding, {count} photos", timed(list, made)[1], "bare model", each * count, None
    shutil.rmtree(work.path)


def search_on_disk(args):
    """In a process of its own, so that its memory can be measured."""
    with open_workers(None, None) as opened:
        work = Workspace(args.folder / "search", {}, *opened)
        shards = [(f"{n}.npy", SHARD) for n in range(args.size // SHARD)]
        (_, ids), seconds = timed(neighbors.nearest, work, shards, ["q.npy"], K)
    np.savez(work.path / "found.npz", ids=ids, seconds=seconds)
    return []


def time_search(args):
    out = args.folder / "search"
    Workspace(out, {}, None, 0).save()
    paths = [out / "shards" / "vectors" / f"{n}.npy" for n in range(max(SIZES) // SHARD)]
    queries = out / "shards" / "queries" / "q.npy"
    for path, count in [(queries, QUERIES), *((path, SHARD) for path in paths)]:
        write_vectors(path, torch.rand(count, WIDTH).sub_(0.5).half().numpy())
    os.sync()  # or the search would share the machine with writing them
    for size in SIZES:
        for path in paths:  # so that they really come from the disk
            with path.open() as file:
                os.posix_fadvise(file.fileno(), 0, 0, os.POSIX_FADV_DONTNEED)
        peak = monitored(__spec__.name, "search-on-disk", args.folder, "--size", size)[1]
        found, flat = np.load(out / "found.npz"), faiss.IndexFlatIP(WIDTH)
        flat.codes.resize(4 * size * WIDTH)  # reserved at once; growing would need twice the memory
        flat.codes.resize(0)
        for path in paths[: size // SHARD]:
            flat.add(read_vectors([path]))
        (_, ids), other = timed(flat.search, read_vectors([queries]), K)
        del flat
        same = np.mean([np.isin(a, b) for a, b in zip(ids, found["ids"], strict=True)])
        name = f"Search, {size:,} vectors ({same:.4%} the same neighbours)"
        yield name, float(found["seconds"]), "faiss flat, in memory", other, peak
    shutil.rmtree(out)


def main():
    parts = {"tags": time_tags, "bz2": time_tags, "embed": time_embed, "search": time_search}
    parts["search-on-disk"] = search_on_disk
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("part", choices=parts)
    parser.add_argument("folder", type=Path)
    parser.add_argument("--lvis", help="LVIS v1's categories, for tags and bz2")
    parser.add_argument("--photos", help="a folder of photos, for embed")
    parser.add_argument("--size", type=int, help=argparse.SUPPRESS)
    args = parser.parse_args()
    args.folder.mkdir(parents=True, exist_ok=True)
    table = [
        [
            name,
            f"{ours:.1f}",
            yardstick,
            f"{other:.1f}",
            f"{other / ours:.2f}×",
            peak and f"{peak:.1f}",
        ]
        for name, ours, yardstick, other, peak in parts[args.part](args)
    ]
    show(table, ["What", "Seconds", "Yardstick", "Its seconds", "Our speed", "Peak GB"])


if __name__ == "__main__":
    main()
