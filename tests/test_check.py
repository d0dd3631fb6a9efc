"""`lowshot check`, and the same checks before training."""

import shutil

import pytest
from PIL import Image, ImageDraw

from lowshot_d2 import files
from lowshot_d2.data import check_images, dataset, load_images
from lowshot_d2.data.copies import copies_of

from .support import dump, load, lowshot, photo, train
from .test_box_readers import COCO_FILE, changed


@pytest.fixture
def folder(tmp_path):
    for seed, name in enumerate("abcd"):
        photo(tmp_path / f"{name}.jpg", seed=seed)
    dump(tmp_path / "boxes.json", changed(annotations__category_id=[7, 7]))
    (tmp_path / "tags.csv").write_text("image,tag\nc.jpg,cat\nd.jpg,cat\nd.jpg,dog\n")
    return tmp_path


def check(folder, *more):
    lowshot("check", "--boxes", folder / "boxes.json", "--tags", folder / "tags.csv", *more)


def rows(capsys):
    return [line.split() for line in capsys.readouterr().out.splitlines()]


def test_each_class_has_its_boxed_images_boxes_and_tagged_images(folder, capsys):
    check(folder)
    assert rows(capsys)[2:4] == [["cat", "0", "0", "2"], ["dog", "1", "2", "1"]]


def test_every_problem_is_listed_after_the_table_and_stops_training(folder, capsys):
    gone = "".join(f"gone{n}.jpg,cat\n" for n in range(30))
    (folder / "tags.csv").write_text(f"image,tag\nc.jpg,cta\nc.jpg,dgo\nd.jpg,cat\n{gone}")
    (folder / "b.jpg").write_bytes((folder / "b.jpg").read_bytes()[:-500])
    with pytest.raises(SystemExit) as caught:
        check(folder, "--val", folder / "nothing.json")
    assert rows(capsys)[2] == ["cat", "0", "0", "1"]
    expected = ["b.jpg: image file is truncated", "line 2: 'cta'", "nearest is 'dog'"]
    for text in [*expected, "nothing.json does not", *(f"gone{n}.jpg" for n in range(30))]:
        assert text in str(caught.value)
    with pytest.raises(SystemExit, match=r"(?s)truncated.*'cta'.*gone0"):
        train(folder, folder / "run", tags=folder / "tags.csv")
    assert not (folder / "run").exists()


def test_an_image_without_boxes_is_background_unless_it_is_in_the_pool(folder, capsys):
    check(folder)
    assert "2 boxed, 2 tagged" in capsys.readouterr().out
    check(folder, "--unlabeled", folder)
    assert "1 boxed, 2 tagged and 1 unlabelled" in capsys.readouterr().out


def test_a_validation_photo_is_found_and_named_though_saved_again(drawn, tmp_path, capsys):
    original = load(drawn / "val.json")["images"][0]["file_name"]
    (tmp_path / "pool").mkdir()
    Image.open(original).resize((300, 225)).save(tmp_path / "pool" / "small.jpg", quality=60)
    shutil.copy(original, tmp_path / "pool" / "same.jpg")
    photo(tmp_path / "pool" / "other.jpg")
    data = ["--boxes", drawn / "boxes.json", "--val", drawn / "val.json"]
    lowshot("check", *data, "--unlabeled", tmp_path / "pool")
    text = capsys.readouterr().out
    assert "2 unlabelled images are also in the validation set" in text
    assert [f"{name}.jpg" in text for name in ("small", "same", "other")] == [True, True, False]


def test_real_copies_are_found_but_frames_that_differ_in_one_object_are_not(voc, tmp_path):
    listed = load_images(voc / "val.txt")
    originals = check_images(listed.with_records(listed.records[:30])).records
    for n, record in enumerate(originals):
        image = Image.open(record["file_name"])
        smaller = image.resize((image.width * 2 // 3, image.height * 2 // 3))
        smaller.save(tmp_path / f"copy{n:02}.jpg", quality=70)
        colour = "white" if image.convert("L").getpixel((56, 56)) < 128 else "black"
        ImageDraw.Draw(image).ellipse([50, 50, 62, 62], colour)
        image.save(tmp_path / f"frame{n:02}.png")
    assert (
        copies_of(originals, check_images(load_images(tmp_path)).records) == originals + [None] * 30
    )


def test_a_file_or_class_count_past_its_limit_is_refused(folder, monkeypatch):
    monkeypatch.setattr(dataset, "MAX_CLASSES", 1)
    with pytest.raises(SystemExit, match="has 2 classes; the limit is 1"):
        check(folder)
    monkeypatch.setattr(files, "MAX_TEXT_BYTES", 100)
    with pytest.raises(SystemExit, match=r"boxes\.json is over the limit"):
        lowshot("check", "--boxes", dump(folder / "boxes.json", COCO_FILE))


@pytest.mark.parametrize(
    "source", ["aquarium/data.yaml", "bccd", "coco-mini/annotations/instances_val2017.json"]
)
def test_the_real_sets_train_as_they_are(real_data, tmp_path, source):
    train(tmp_path, tmp_path, "FEATURE_CACHE.ENABLED", "False", boxes=real_data / source)
    assert load(tmp_path / "run.json")["classes"][0] in ("fish", "Platelets", "person")
