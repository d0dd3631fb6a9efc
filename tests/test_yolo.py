import pytest

from lowshot_d2.data import check_images, load_boxes, load_images
from lowshot_d2.errors import InputError

from .support import labels_of, photo
from .test_box_readers import EXPECTED

DOG, CAT = f"1 {10 / 60} 0.4 {10 / 60} 0.5", f"0 {35 / 60} 0.375 0.5 0.75"
LINES = f"{DOG}\n{CAT}\n"


def lay_out(root, images, labels, text=LINES, **files):
    photo(root / images / "a.jpg")
    photo(root / images / "b.JPG", seed=1)
    (root / labels).mkdir(parents=True, exist_ok=True)
    (root / labels / "a.txt").write_bytes(text.encode())
    (root / labels / "b.txt").write_text("")
    for name, content in files.items():
        (root / name.replace("_", ".")).write_text(content)


@pytest.mark.parametrize(
    ("images", "labels", "files", "sources"),
    [
        (  # Roboflow
            "train/images",
            "train/labels",
            {"data_yaml": "train: ../train/images\nnames: ['cat', 'dog']"},
            ["data.yaml", ".", "train", "train/images", "train/labels"],
        ),
        (  # Ultralytics
            "images/train",
            "labels/train",
            {"data_yaml": "path: ../gone\ntrain: [images\\train]\nnames:\n  1: dog\n  0: cat"},
            ["data.yaml", "images/train"],
        ),
        (  # CVAT, for Ultralytics
            "images/train",
            "labels/train",
            {
                "data_yaml": "path: .\ntrain: train.txt\nnames: {0: cat, 1: dog}",
                "train_txt": "data/images/train/a.jpg\ndata/images/train/b.JPG\n",
            },
            ["data.yaml"],
        ),
        ("obj_train_data", "obj_train_data", {"obj_names": "cat\ndog\n"}, ["."]),  # CVAT
        ("images", "labels", {"classes_txt": "cat\r\ndog\r\n"}, ["."]),  # Label Studio
        (".", ".", {"classes_txt": "cat\ndog"}, ["."]),  # LabelImg
    ],
)
def test_each_tools_layout(tmp_path, images, labels, files, sources):
    lay_out(tmp_path, images, labels, **files)
    for source in sources:
        assert labels_of(check_images(load_boxes(tmp_path / source))) == EXPECTED


@pytest.mark.parametrize(
    "text",
    [
        f"\ufeff{DOG} \r\n\r\n{CAT}".replace(" ", "\t"),
        LINES.replace(".", ","),
        f"{DOG} 0.93\n0.0{CAT[1:]}",
        f"{DOG}\n0 {20 / 60} 0 {50 / 60} 0.1 0.5 0.75",
    ],
)
def test_labels_as_tools_write_them(tmp_path, text):
    lay_out(tmp_path, "images", "labels", text, classes_txt="cat\ndog")
    assert labels_of(load_boxes(tmp_path)) == EXPECTED


@pytest.mark.parametrize(
    ("line", "message"),
    [
        ("2 .5 .5 .1 .1", "there is no class 2"),
        ("0 30 20 10 10", "not pixels"),
        ("0 .5 .5 .1", "expected `class x y width height`"),
        ("dog .5 .5 .1 .1", "'dog'"),
    ],
)
def test_a_bad_line_is_named(tmp_path, line, message):
    lay_out(tmp_path, "images", "labels", f"{DOG}\n{line}", classes_txt="cat\ndog")
    with pytest.raises(InputError, match=f"a.txt, line 2: .*{message}"):
        load_boxes(tmp_path)


def test_names_that_yaml_could_take_for_something_else_stay_names(tmp_path):
    lay_out(tmp_path, "images", "labels", data_yaml="train: images\nnames: [no, 007]")
    assert load_boxes(tmp_path / "data.yaml").classes == ["no", "007"]


def test_images_without_a_label_file_are_background_unless_they_are_most(tmp_path):
    lay_out(tmp_path, "images", "labels", classes_txt="cat\ndog")
    photo(tmp_path / "images" / "c.jpg")
    assert labels_of(load_boxes(tmp_path)) == {**EXPECTED, "c": []}
    photo(tmp_path / "images" / "d.jpg")
    photo(tmp_path / "images" / "e.jpg")
    dataset = load_boxes(tmp_path)
    assert labels_of(dataset) == EXPECTED
    assert dataset.notes == {"images without a label file left out as not yet labelled": 3}


def test_a_label_file_whose_image_is_gone_is_named(tmp_path):
    lay_out(tmp_path, "images", "labels", classes_txt="cat\ndog")
    (tmp_path / "images" / "a.jpg").unlink()
    with pytest.raises(InputError, match=r"a\.txt: its image is missing"):
        load_boxes(tmp_path)


def test_the_aquarium(real_data):
    root = real_data / "aquarium"
    sizes, dropped = [], 0
    for split, folder in [("train", "train"), ("val", "valid"), ("", "test")]:
        dataset = (
            load_boxes(root / "data.yaml", split=split) if split else load_boxes(root / folder)
        )
        lines = sum(len(p.read_text().splitlines()) for p in (root / folder).glob("labels/*"))
        dropped += lines - sum(len(record["annotations"]) for record in dataset.records)
        sizes.append(len(dataset.records))
    assert (sum(sizes), dropped) == (638, 2)
    assert len(load_images(root / "data.yaml").records) == sizes[0]


def test_a_folder_that_only_looks_like_yolo(tmp_path):
    photo(tmp_path / "images" / "a.jpg")
    (tmp_path / "result.json").write_text("{}")
    with pytest.raises(InputError, match=r"(?s)is not boxed data.*result\.json"):
        load_boxes(tmp_path)
    (tmp_path / "labels").mkdir()
    assert len(load_images(tmp_path).records) == 1
