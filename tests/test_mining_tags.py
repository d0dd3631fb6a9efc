import bz2
import gzip
import re
import sqlite3
import subprocess
import sys
from contextlib import closing
from urllib.parse import quote_plus, unquote_plus

import pyarrow as pa
import pyarrow.parquet as pq
import pytest
from hypothesis import given
from hypothesis import strategies as st

from benchmarks.yfcc import key_of, row
from dlwl_d2.mining import metadata
from dlwl_d2.mining.settings import Settings
from dlwl_d2.mining.tag_scan import TagMatcher
from dlwl_d2.mining.vocabulary import load_vocabulary, normalised

from .support import dump, load, lowshot

CATEGORIES = [
    {"id": 5, "name": "alarm_clock", "synonyms": ["alarm_clock"], "frequency": "r"},
    {"id": 6, "name": "bow_(weapon)", "synonyms": ["bow_(weapon)"], "frequency": "r"},
    {"id": 7, "name": "bow_(ribbon)", "synonyms": ["bow_(ribbon)"], "frequency": "f"},
    {"id": 8, "name": "crepe", "synonyms": ["crepe", "French_pancake"], "frequency": "r"},
    {"id": 9, "name": "yak", "synonyms": ["yak"], "frequency": "r"},
]
ROWS = [
    row(1, "old,alarm+clock"),
    row(2, "Alarm_Clock,alarmclock,bow"),
    row(3, "alarm%2Cclocks,alarm,clock,kayak", title='a "quote'),
    row(4, "cr%C3%AApe,french-pancake"),
    row(5, "yak", marker="1"),
    row(6, ""),
]
EXPECTED = [(1, 5), (2, 5), (2, 6), (4, 8)]


def scan(folder, *files, classes="rare", categories=None):
    categories = categories or dump(folder / "lvis.json", {"categories": CATEGORIES})
    out = ["--classes", classes, "--out", folder / "out"]
    lowshot("mine", "tags", "--metadata", *files, "--categories", categories, *out)
    return pq.read_table(folder / "out" / "tags.parquet").to_pylist()


def pairs(rows):
    return [(r["photo_id"], r["category_id"]) for r in rows]


def saved(folder, data, name="rows"):
    (folder / name).write_bytes(data)
    return folder / name


@pytest.mark.parametrize("form", ["plain", "25 columns", "bz2", "gz", "sqlite", "Windows", "parts"])
def test_every_form_gives_the_same_matches(tmp_path, monkeypatch, form):
    data = "".join(ROWS).encode()
    if form == "25 columns":
        data = re.sub(rb"(?m)^(\d+)\t", rb"0\t\1\thash\t", data)
    elif form == "Windows":
        data = b"\xef\xbb\xbf" + data.replace(b"\n", b"\r\n\r\n").rstrip()
    elif form == "parts":
        monkeypatch.setattr(metadata, "PART_BYTES", 97)
    half = len(data) // 2  # two streams, as parallel compressors write
    pack = {"bz2": bz2.compress, "gz": gzip.compress}.get(form, bytes)
    path = saved(tmp_path, b"" if form == "sqlite" else pack(data[:half]) + pack(data[half:]))
    if form == "sqlite":
        with closing(sqlite3.connect(path)) as database, database:
            names = ", ".join(metadata.COLUMNS[23]).replace(
                "photoid", "photoid INTEGER PRIMARY KEY"
            )
            database.execute(f"CREATE TABLE yfcc100m_dataset ({names}) ")
            cells = [[cell or None for cell in line[:-1].split("\t")] for line in ROWS]
            database.executemany(f"INSERT INTO yfcc100m_dataset VALUES ({'?,' * 22}?)", cells)
    rows = scan(tmp_path, path)
    assert pairs(rows) == EXPECTED
    assert (rows[0]["key"], rows[0]["author"]) == (key_of(1), "user 1")
    assert rows[0]["license_name"] == "Attribution License"
    assert (tmp_path / "out" / "unmatched_classes.txt").read_text() == "yak\n"
    assert load(tmp_path / "out" / "mining.json")["stages"]["tags"]["skipped"] == {"video": 1}


def test_a_tag_scan_needs_neither_torch_nor_detectron2():
    code = (
        "import sys; sys.modules.update(torch=None, detectron2=None);"
        "import dlwl_d2.mining.cli as c; c.load_stages('tags'); print('pyarrow' in sys.modules)"
    )
    assert subprocess.check_output([sys.executable, "-c", code], text=True) == "True\n"


@given(
    st.lists(st.lists(st.text('a\x00"é ', max_size=2), min_size=22, max_size=24), max_size=4),
    st.booleans(),
)
def test_cells_equal_splitting_each_line(rows, ends_with_newline):
    rows, skipped = [["1", *cells[1:]] for cells in rows], []
    text = "\n".join(map("\t".join, rows)) + "\n" * ends_with_newline
    lines = metadata._parse(text.encode(), metadata.COLUMNS[23], "", skipped)
    whole = [cells for cells in rows if len(cells) == 23]
    assert len(skipped) == len(rows) - len(whole)
    for name, column in [("photoid", 0), ("pageurl", 13), ("marker", 22)]:
        assert lines[name].to_pylist() == [cells[column] for cells in whole]


def test_a_colliding_synonym_is_a_candidate_for_each_chosen_class(tmp_path):
    path = saved(tmp_path, "".join(ROWS).encode())
    assert pairs(scan(tmp_path, path, classes="all")) == sorted([*EXPECTED, (2, 7)])
    assert pairs(scan(tmp_path, path, classes="Crepe, bow_(ribbon)")) == [(2, 7), (4, 8)]
    with pytest.raises(SystemExit, match="The nearest is 'yak'"):
        scan(tmp_path, path, classes="yack")


def test_bad_rows_are_counted_and_named_and_spoil_no_other(tmp_path):
    bad = b"77\tcut sho\xffrt\n" + row("x", "yak").encode()
    latin = row(8, "\xe9t\xe9,yak", unickname="Ren\xe9").encode("latin1")
    rows = scan(tmp_path, saved(tmp_path, bad + "".join(ROWS).encode() + latin))
    assert pairs(rows) == [*EXPECTED, (8, 9)]
    skipped = (tmp_path / "out" / "skipped" / "tags.jsonl").read_text()
    assert re.search(r'not 23 columns.*77\\tcut.*\n.*no photo id", "name": "x"', skipped)


@pytest.mark.parametrize(
    ("data", "message"),
    [
        (b"", "is empty"),
        (b"a,b,c\n", "rows of 1 tab-separated columns"),
        (bz2.compress("".join(ROWS).encode())[:-40], "damaged or cut short"),
        (gzip.compress("".join(ROWS).encode())[:-40], "damaged or cut short"),
    ],
    ids=["empty", "CSV", "bz2", "gz"],
)
def test_a_file_that_is_not_whole_metadata_is_refused(tmp_path, data, message):
    with pytest.raises(SystemExit, match=message):
        scan(tmp_path, saved(tmp_path, data))


@given(st.lists(st.lists(st.text("abA _-,é+%", max_size=4), max_size=4), max_size=6))
def test_matching_equals_decoding_each_tag(photos):
    wanted = ["a", "ab", "e", "ba"]
    cells = pa.array([",".join(map(quote_plus, tags)) + "\t" for tags in photos], pa.string())
    assert list(zip(*TagMatcher(wanted)(cells), strict=True)) == [
        (i, wanted.index(normalised(tag)))
        for i, tags in enumerate(photos)
        for tag in tags
        if normalised(tag) in wanted
    ]


def test_keys_equal_the_withheld_hash_column_on_all_real_rows(real_data, tmp_path):
    lines = (real_data / "yfcc" / "rows_25_columns.tsv").read_text().splitlines()
    rows = [line.split("\t") for line in lines]
    tagged = ["\t".join([c[1], *c[3:10], "yak", *c[11:-1], "0"]) for c in rows]
    found = scan(tmp_path, saved(tmp_path, "\n".join(tagged).encode()))
    assert len(rows) == 1000
    assert [(r["photo_id"], r["key"]) for r in found] == [(int(c[1]), c[2]) for c in rows]


def test_real_rows_and_lvis_match_as_a_plain_scan_does(real_data, tmp_path):
    lvis, path = (
        real_data / "lvis/lvis_v1_train_cat_info.json",
        real_data / "yfcc/rows_25_columns.tsv",
    )

    def plain(text):
        return re.sub(r"[\W_]", "", text.lower())

    names = [(c["id"], {plain(s.split("(")[0]) for s in c["synonyms"]}) for c in load(lvis)]
    expected = [
        (int(cells[1]), category)
        for cells in (line.split("\t") for line in path.read_text().splitlines())
        if cells[-1] == "0" and (tags := {plain(unquote_plus(t)) for t in cells[10].split(",")})
        for category, synonyms in names
        if (tags - {""}) & synonyms
    ]
    assert len(expected) > 50
    assert pairs(scan(tmp_path, path, classes="all", categories=lvis)) == expected
    assert len(load_vocabulary(Settings(categories=str(lvis))).chosen) == 337
