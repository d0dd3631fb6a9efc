import os
import subprocess
import sys

import pytest
from hypothesis import given
from hypothesis import strategies as st

from lowshot_d2.data import load_boxes, load_images, load_tags
from lowshot_d2.data.dataset import classes_of
from lowshot_d2.data.split import as_tags, lowshot_classes, sample, split_shots

from .support import boxed, lowshot

BOX = [0, 0, 9, 9]


def names(dataset):
    return sorted(record["file_name"] for record in dataset.records)


@given(st.lists(st.sets(st.integers(0, 3)), max_size=30), st.integers(1, 4), st.integers(0, 99))
def test_each_class_gets_its_shots_whatever_the_order(shown, shots, seed):
    dataset = boxed("abcd", *([(BOX, c) for c in classes] for classes in shown))
    few, pool = split_shots(dataset, shots, seed)
    assert sorted(names(few) + names(pool)) == names(dataset)
    assert len(few.records) <= 4 * shots
    for c in range(4):
        have = sum(c in classes_of(record) for record in few.records)
        assert have >= min(shots, sum(c in classes for classes in shown))
    backwards = dataset.with_records(dataset.records[::-1])
    assert names(split_shots(backwards, shots, seed)[0]) == names(few)


def test_a_difficult_object_is_no_tag_and_a_crowd_has_no_count():
    dataset = boxed("abc", [(BOX, 0), (BOX, 0), (BOX, 1, False, True), (BOX, 2, True), (BOX, 2)])
    (record,) = as_tags(dataset).records
    assert (record["pos_category_ids"], record["pos_counts"]) == ([0, 2], [2, 0])
    assert "annotations" not in record


def test_the_files_are_the_same_in_every_process(voc, tmp_path):
    def split(seed, hash_seed):
        out = tmp_path / f"{seed}-{hash_seed}"
        command = ["split", voc / "train.txt", "--shots", "3", "--seed", seed, "--out", out]
        env = {**os.environ, "PYTHONHASHSEED": hash_seed}
        subprocess.run([sys.executable, "-m", "lowshot_d2", *command], env=env, check=True)
        return {path.name: path.read_bytes() for path in out.iterdir()}

    assert split("0", "1") == split("0", "2") != split("1", "1")
    out = tmp_path / "0-1"
    few, pool = load_boxes(out / "boxes.json"), load_images(out / "unlabeled.txt")
    assert (len(few.records), len(pool.records)) == (60, 540)
    assert names(load_tags(out / "tags.csv", few.classes)) == names(pool)
    assert not set(names(few)) & set(names(pool))


@pytest.mark.parametrize("shots", [0, 1, 2])
def test_lowshot_classes_keep_n_images_and_the_others_all_that_show_none_of_them(shots):
    dataset = boxed("ab", *[[(BOX, 0), (BOX, 1)]] * 4, *[[(BOX, 1)]] * 3, [(BOX, 0, False, True)])
    strong, weak = split_shots(dataset, shots, 0, ["a"])
    assert sorted(map(len, map(classes_of, strong.records))) == [1] * 3 + [2] * shots
    assert all(0 in classes_of(record) for record in weak.records)


def test_drawn_classes_and_samples_do_not_depend_on_order():
    assert len(drawn := lowshot_classes("abcdef", [], 3, 0)) == 3
    assert drawn == lowshot_classes("fedcba", [], 3, 0) != lowshot_classes("abcdef", [], 3, 1)
    records = boxed("a", *[[]] * 20).records
    assert sample(records, 5, 0) == sample(records[::-1], 5, 0)[::-1]
    assert all(record in sample(records, 9, 0) for record in sample(records, 5, 0))


def test_a_split_replaces_an_earlier_split_but_not_the_users_files(drawn, tmp_path):
    command = ["split", drawn / "val.json", "--shots", 1, "--out"]
    for seed in (0, 1):
        lowshot(*command, tmp_path / "split", "--seed", seed)
    (tmp_path / "tags.csv").write_text("mine")
    with pytest.raises(SystemExit, match=r"tags\.csv would be overwritten"):
        lowshot(*command, tmp_path)
    assert (tmp_path / "tags.csv").read_text() == "mine"
