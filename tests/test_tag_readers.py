import pytest
from hypothesis import given
from hypothesis import strategies as st

from lowshot_d2.data import Dataset, load_tags
from lowshot_d2.data.dataset import new_record, set_tags
from lowshot_d2.data.tags import write_tag_csv
from lowshot_d2.errors import InputError

from .support import dump, photo

CLASSES = ["cat", "sea lion"]
EXPECTED = {"pool/a.jpg": ["cat", "sea lion"], "pool/b.jpg": ["cat"]}


def tags_of(dataset, folder):
    return {
        r["file_name"].removeprefix(f"{folder}/"): [
            dataset.classes[c] for c in r["pos_category_ids"]
        ]
        for r in dataset.records
    }


def read(folder, text):
    (folder / "tags.csv").write_bytes(text.encode())
    return load_tags(folder / "tags.csv", CLASSES)


@pytest.mark.parametrize(
    "text",
    [
        "image,tag\npool/a.jpg,cat\npool/a.jpg,sea lion\npool/b.jpg,cat",
        "\ufeffImage;Tag\r\npool\\a.jpg;Cat\r\n\r\n;\r\npool\\b.jpg; CAT \r\npool\\a.jpg;Sea  Lion\r\n",  # noqa: E501
        'My tags,,\n\ntag,note,image\ncat,"a, b",pool/a.jpg\nsea lion,,pool/a.jpg\ncat,,pool/b.jpg',
        "image\ttag\npool/a.jpg\tcat\npool/a.jpg\tcat\npool/a.jpg\tsea\xa0lion\npool/b.jpg\tcat\n",
    ],
)
def test_a_csv_as_people_save_it(tmp_path, text):
    assert tags_of(read(tmp_path, text), tmp_path) == EXPECTED


@pytest.mark.parametrize("three", ["3", "3.0", '"3,00"', "3.00E+00"])
def test_counts_are_optional_row_by_row(tmp_path, three):
    (record,) = read(tmp_path, f"image,tag,count\na.jpg,cat,{three}\na.jpg,sea lion,\n").records
    assert record["pos_counts"] == [3, 0]


@pytest.mark.parametrize(
    ("text", "message"),
    [
        ("image,tag\na.jpg,cat\na.jpg,sealion", "line 3: 'sealion' .* The nearest is 'sea lion'"),
        ("a.jpg,cat", "has no header row"),
        ("image,tag\na.jpg,cat,sea lion", "line 2: there are more cells than column names"),
        ("image,tag,count\na.jpg,cat,1.500", "line 2: the count '1.500' is not a whole number"),
        ("image,tag,count\na.jpg,cat,1\na.jpg,cat,2", "line 3: an earlier row gives"),
        ("image,tag\n", "holds no images"),
    ],
)
def test_an_ambiguous_csv_is_refused_with_the_line(tmp_path, text, message):
    with pytest.raises(InputError, match=message):
        read(tmp_path, text)


def test_class_folders(tmp_path):
    for name in ["Cat/a.JPG", "Cat/more/b.png", "sea lion/c.jpg"]:
        photo(tmp_path / name)
    assert tags_of(load_tags(tmp_path, CLASSES), tmp_path) == {
        "Cat/a.JPG": ["cat"],
        "Cat/more/b.png": ["cat"],
        "sea lion/c.jpg": ["sea lion"],
    }


def test_detics_json_is_matched_by_class_name(tmp_path):
    document = {
        "images": [
            {"id": 1, "file_name": "pool/a.jpg", "pos_category_ids": [9, 4]},
            {"id": 2, "file_name": "pool/b.jpg", "pos_category_ids": [9]},
        ],
        "categories": [{"id": 4, "name": "sea lion"}, {"id": 9, "name": "cat"}],
    }
    tags = tags_of(load_tags(dump(tmp_path / "tags.json", document), CLASSES), tmp_path)
    assert {name: sorted(names) for name, names in tags.items()} == EXPECTED


@given(st.text("=+-@',;\"a1", min_size=1, max_size=5))
def test_a_written_tag_is_no_formula_and_reads_back(tmp_path_factory, name):
    path = tmp_path_factory.getbasetemp() / "written.csv"
    record = new_record(path.parent / "a.jpg", 1)
    set_tags(record, {0: 2})
    write_tag_csv(path, Dataset("tags", [record], [name]), with_counts=True)
    cell = path.read_text().splitlines()[1].partition(",")[2]
    assert cell.removeprefix('"')[0] not in "=+-@"
    assert load_tags(path).classes == [name]


def test_label_studios_and_roboflows_tables(tmp_path):
    both = '"{""choices"":[""cat"",""sea lion""]}"'
    rows = f"choice,id,image\n{both},1,/data/upload/4/pool/a.jpg\ncat,2,/data/upload/4/pool/b.jpg"
    assert tags_of(read(tmp_path, rows), tmp_path) == EXPECTED
    table = tmp_path / "_classes.csv"
    table.write_text("filename, sea lion, cat\npool/a.jpg, 1, 1\npool/b.jpg, 0, 1\n")
    assert tags_of(load_tags(table, CLASSES), tmp_path) == EXPECTED
