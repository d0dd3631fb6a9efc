"""Finding, checking and decoding image files.

All coordinates in this project refer to an image as a viewer shows it, after EXIF rotation.
"""

import hashlib
import io
import os
import warnings
from collections import Counter
from collections.abc import Iterable
from concurrent.futures import ThreadPoolExecutor
from dataclasses import replace
from pathlib import Path

import numpy as np
from PIL import ExifTags, Image, ImageOps

from .dataset import Dataset, Record, clean_boxes, new_record, usable

IMAGE_SUFFIXES = frozenset([".jpg", ".jpeg", ".jfif", ".png", ".bmp", ".webp", ".tif", ".tiff"])
FORMATS = ("JPEG", "PNG", "BMP", "WEBP", "TIFF", "GIF")
MAX_PIXELS = 170_000_000  # just under the size at which Pillow itself refuses
MAX_BYTES = 1 << 30
THUMBNAIL = 16
TURNED = (5, 6, 7, 8)  # the EXIF orientations that swap width and height
IMAGE_ERRORS = (OSError, ValueError, SyntaxError, Image.DecompressionBombError)

warnings.simplefilter("ignore", Image.DecompressionBombWarning)


def is_image(path: Path) -> bool:
    return path.suffix.lower() in IMAGE_SUFFIXES and not path.name.startswith(".")


def images_under(folder: Path) -> list[Path]:
    """Image files at any depth, sorted. Hidden files and folders are passed over."""
    found: list[Path] = []
    visited = set()
    for parent, folders, names in os.walk(folder, followlinks=True):
        real = Path(parent).resolve()
        if real in visited:
            folders.clear()
            continue
        visited.add(real)
        folders[:] = sorted(name for name in folders if not name.startswith("."))
        found += filter(is_image, (Path(parent, name) for name in names))
    return sorted(found)


def locate(name: str, folders: Iterable[Path]) -> Path:
    """The absolute path of the file `name` in the first folder that has it, else in the first."""
    name = name.strip().replace("\\", "/")
    candidates = [Path(os.path.normpath(folder.resolve() / name)) for folder in folders]
    return next((path for path in candidates if path.is_file()), candidates[0])


def read_image(record: Record, size: tuple[int, int] | None = None) -> np.ndarray:
    """An upright RGB image, (H, W, 3) uint8, resized to `size` = (H, W) if that is given.

    It comes from the record's Pillow image ``decoded``, its file's bytes ``encoded``, or its file.
    """
    if "decoded" in record:
        return np.array(upright_rgb(record["decoded"], size))
    with open_image(record.get("encoded") or Path(record["file_name"])) as file:
        return np.array(upright_rgb(file, size))


def open_image(source: Path | bytes) -> Image.Image:
    """Read an image's header. Only the usual formats open: some of Pillow's others run programs."""
    image = Image.open(io.BytesIO(source) if isinstance(source, bytes) else source, formats=FORMATS)
    if image.width * image.height > MAX_PIXELS:
        image.close()
        raise Image.DecompressionBombError
    return image


def upright_rgb(file: Image.Image, size: tuple[int, int] | None = None) -> Image.Image:
    # JPEG decodes much faster at a reduced scale, to whole pixels of which only a box is the image.
    if size and (reduced := file.draft(None, (2 * max(size),) * 2)):
        is_turned = _shown(file)[1] in TURNED
        file = file.resize(size if is_turned else size[::-1], Image.Resampling.BICUBIC, reduced[1])
    image = ImageOps.exif_transpose(file)
    if image.mode.startswith("I"):  # 16-bit grey, which convert() would clip to white
        image = Image.fromarray((np.asarray(image) >> 8).astype(np.uint8))
    image = image.convert("RGB")
    return image.resize(size[::-1], Image.Resampling.BICUBIC) if size else image


def shown_size(path: Path) -> tuple[int, int]:
    """Width and height from a file's header; 1 x 1 for a bad file, which `check_images` names."""
    try:
        with open_image(path) as image:
            return _shown(image)[0]
    except IMAGE_ERRORS:
        return 1, 1


def _shown(image: Image.Image) -> tuple[tuple[int, int], int]:
    """Its size as a viewer shows it, and its EXIF orientation."""
    stored, orientation = image.size, image.getexif().get(ExifTags.Base.Orientation, 1)
    is_turned = orientation in TURNED and image.format != "TIFF"  # Pillow turns TIFF itself
    return (stored[::-1] if is_turned else stored), orientation


def content_digest(data: bytes) -> str:
    return hashlib.sha256(data).hexdigest()[:32]


def record_of_bytes(data: bytes) -> Record:
    """A checked record for an image that is not a file of its own."""
    with open_image(data) as image:
        (width, height), _ = _shown(image)
        upright_rgb(image, (THUMBNAIL, THUMBNAIL))
    return {**new_record(Path(), 0, height, width), "digest": content_digest(data), "encoded": data}


def describe_error(error: Exception) -> str:
    """One of `IMAGE_ERRORS`, in a user's words."""
    if isinstance(error, FileNotFoundError):
        return "not found"
    if isinstance(error, Image.DecompressionBombError):
        return f"more than the limit of {MAX_PIXELS:,} pixels"
    return "not an image" if isinstance(error, Image.UnidentifiedImageError) else str(error)


def check_images(dataset: Dataset) -> Dataset:
    """Open every image, so that no bad file stops a run in the middle.

    Records gain their true size, a ``digest`` of the file's bytes and a grey
    ``thumbnail``. Boxes are fitted to the image. Raises `PartlyUsable` with the bad files.
    """

    def check(record: Record) -> tuple[Record, Counter[str]] | str:
        try:
            return _check(record)
        except IMAGE_ERRORS as error:
            return f"{record['file_name']}: {describe_error(error)}"

    with ThreadPoolExecutor(min(8, os.cpu_count() or 1)) as pool:
        results = list(pool.map(check, dataset.records))
    checked = [result for result in results if not isinstance(result, str)]
    notes = sum((notes for _, notes in checked if notes), dataset.notes)
    return usable(
        replace(dataset, records=[record for record, _ in checked], notes=notes),
        [result for result in results if isinstance(result, str)],
        "images",
        "Restore or remove them. If they are in another folder, give it with --images.",
    )


def _check(record: Record) -> tuple[Record, Counter[str]]:
    path = Path(record["file_name"])
    if path.stat().st_size > MAX_BYTES:
        raise ValueError(f"larger than the limit of {MAX_BYTES >> 20} MB")
    data = path.read_bytes()
    with open_image(data) as image:
        stored, (shown, orientation) = image.size, _shown(image)
        small = upright_rgb(image, (THUMBNAIL, THUMBNAIL))  # decoding shows whether it is whole
    record = {**record, "thumbnail": small.convert("L").tobytes()}
    recorded = (record["width"], record["height"])
    digest = content_digest(data)
    record = {**record, "width": shown[0], "height": shown[1], "digest": digest}
    notes: Counter[str] = Counter()
    if record.get("annotations"):
        if recorded == stored != shown:
            record["annotations"] = [
                {**a, "bbox": _upright(a["bbox"], shown, orientation)}
                for a in record["annotations"]
            ]
            notes["images whose boxes were turned to follow their EXIF rotation"] += 1
        elif recorded not in (shown, (0, 0)):
            raise ValueError(
                f"it is {shown[0]}x{shown[1]}, but its boxes were drawn on a "
                f"{recorded[0]}x{recorded[1]} image"
            )
        clean_boxes(record, notes)
    return record, notes


def _upright(box: list[float], shown: tuple[int, int], orientation: int) -> list[float]:
    """Move a box from the stored pixels to the shown ones, for EXIF orientations 5 to 8."""
    y0, x0, y1, x1 = box
    if orientation in (6, 7):
        x0, x1 = shown[0] - x1, shown[0] - x0
    if orientation in (7, 8):
        y0, y1 = shown[1] - y1, shown[1] - y0
    return [x0, y0, x1, y1]
