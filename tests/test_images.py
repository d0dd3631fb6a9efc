import numpy as np
import pytest
from PIL import ExifTags, Image

from lowshot_d2.data import Dataset, check_images, images
from lowshot_d2.data.dataset import new_annotation, new_record
from lowshot_d2.data.images import read_image
from lowshot_d2.errors import InputError

from .support import photo

BOX = [8, 16, 24, 40]


def marked():
    pixels = np.zeros((48, 80), np.uint8)
    pixels[BOX[1] : BOX[3], BOX[0] : BOX[2]] = 200
    return Image.fromarray(pixels)


def bright_box(path):
    return list(Image.fromarray(read_image({"file_name": path}).min(2) > 100).getbbox())


def check(path, height=0, width=0, box=BOX):
    record = {**new_record(path, 1, height, width), "annotations": [new_annotation(box, 0)]}
    return check_images(Dataset("one photo", [record], ["mark"])).records[0]


@pytest.mark.parametrize(
    ("mode", "name"),
    [("L", "a.JPG"), ("CMYK", "a.jpg"), ("RGBA", "a.png"), ("P", "a.png"), ("I;16", "a.png")],
)
def test_every_mode_gives_the_same_picture(tmp_path, mode, name):
    deep = Image.fromarray(np.asarray(marked(), np.uint16) * 257)
    (deep if mode == "I;16" else marked().convert(mode)).save(tmp_path / name)
    assert bright_box(tmp_path / name) == BOX
    assert read_image({"file_name": tmp_path / name})[28, 16].tolist() == pytest.approx(
        [200] * 3, abs=4
    )


@pytest.mark.parametrize("orientation", [5, 6, 7, 8])
def test_boxes_land_on_the_object_of_a_rotated_jpeg(tmp_path, orientation):
    path, exif = tmp_path / "a.jpg", Image.Exif()
    exif[ExifTags.Base.Orientation] = orientation
    marked().save(path, exif=exif)
    shown = bright_box(path)
    halved = read_image({"file_name": path}, (40, 24)).min(2) > 100
    assert [2 * v for v in Image.fromarray(halved).getbbox()] == shown
    drawn_on_stored_pixels, drawn_as_shown = check(path, 48, 80), check(path, 80, 48, shown)
    for record in (drawn_on_stored_pixels, drawn_as_shown):
        assert (record["height"], record["width"]) == (80, 48)
        assert record["annotations"][0]["bbox"] == shown


def test_all_bad_images_are_named_at_once(tmp_path):
    for name in ("cut.jpg", "cut.png"):
        (tmp_path / name).write_bytes(photo(tmp_path / name).read_bytes()[:-600])
    (tmp_path / "page.jpg").write_text("<html>Not found</html>")
    photo(tmp_path / "good.jpg")
    names = ["cut.jpg", "cut.png", "page.jpg", "gone.jpg", "good.jpg"]
    with pytest.raises(InputError, match="4 of its images") as caught:
        check_images(Dataset("photos", [new_record(tmp_path / n, n) for n in names]))
    assert [name in str(caught.value) for name in names] == [True] * 4 + [False]


@pytest.mark.parametrize(("limit", "unit"), [("MAX_PIXELS", "pixels"), ("MAX_BYTES", "MB")])
def test_an_image_past_a_limit_is_refused(tmp_path, monkeypatch, limit, unit):
    monkeypatch.setattr(images, limit, 1000)
    with pytest.raises(InputError, match=f"the limit of .* {unit}"):
        check(photo(tmp_path / "a.png"))
