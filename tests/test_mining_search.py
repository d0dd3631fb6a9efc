from concurrent.futures import ThreadPoolExecutor

import numpy as np
import pytest

from dlwl_d2.mining import neighbors, search
from dlwl_d2.mining.credits import flickr_id
from dlwl_d2.mining.embed import expanded
from dlwl_d2.mining.embedding import write_vectors
from dlwl_d2.mining.filtering import standing_classes
from dlwl_d2.mining.workspace import Workspace


@pytest.fixture
def nearest(tmp_path, monkeypatch):
    """Search 2,000 vectors in uneven shards, tiles and groups; and the brute-force order."""
    monkeypatch.setattr(search, "BLOCK", 100)
    monkeypatch.setattr(search, "TILE", 32)
    vectors = np.random.default_rng(0).normal(size=(2007, 16)).astype(np.float16)
    executor = ThreadPoolExecutor(1)
    Workspace(tmp_path, {}, executor, 1).save()
    parts = np.split(vectors[7:], [3, 60, 61, 170, 900, 990, 1100, 2000])
    for n, part in enumerate(parts):
        write_vectors(tmp_path / "shards" / "vectors" / f"{n}.npy", part)
    write_vectors(tmp_path / "shards" / "queries" / "q.npy", vectors[:7])

    def run(k, **settings):
        shards = [(f"{n}.npy", len(part)) for n, part in enumerate(parts)]
        work = Workspace(tmp_path, settings, executor, 1)
        return neighbors.nearest(work, shards, ["q.npy"], k)[1]

    with executor:
        yield run, np.argsort(-vectors[:7].astype(float) @ vectors[7:].T, axis=1)


@pytest.mark.parametrize("k", [1, 150])
def test_exact_search_equals_brute_force(nearest, k):
    assert nearest[0](k).tolist() == nearest[1][:, :k].tolist()


def test_a_compressed_index_finds_most_neighbours(nearest):
    found = nearest[0](20, index="IVF8,SQ4", nprobe=6)
    recall = np.mean(
        [np.isin(true[:20], ours) for ours, true in zip(found, nearest[1], strict=True)]
    )
    assert 0.7 < recall < 1


def test_a_crop_takes_in_context_but_stays_in_the_image():
    assert expanded([10, 20, 50, 40], 0.5, 60, 100) == [0, 10, 60, 50]


def test_a_tag_with_two_meanings_counts_for_the_one_that_the_model_sees():
    rows = [{"category_id": 6, "tag": "bow"}, {"category_id": 7, "tag": "bow"}]
    known = {"bow": [6, 7]}, {6: 0, 7: 1}, {0: 0.1, 1: 0.6}
    assert list(standing_classes(rows, *known)) == [7]
    assert list(standing_classes([*rows, {"category_id": 6, "tag": ""}], *known)) == [7, 6]


def test_flickr_ids_of_real_addresses(real_data):
    for line in (real_data / "yfcc" / "rows_25_columns.tsv").read_text().splitlines():
        cells = line.split("\t")
        assert flickr_id(cells[15]) == int(cells[1])
        assert cells[-1] == "1" or flickr_id(cells[16]) == int(cells[1])
    assert flickr_id("http://farm7.staticflickr.com/6116/6255196340_da26cf2c9e_z.jpg") == 6255196340
    assert flickr_id("http://images.cocodataset.org/val2017/000000397133.jpg") is None
