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

from ..errors import InputError, listing
from .dataset import Dataset, Record, clean_boxes

IMAGE_SUFFIXES = frozenset([".jpg", ".jpeg", ".jfif", ".png", ".bmp", ".webp", ".tif", ".tiff"])
MAX_PIXELS = 170_000_000  # just under the size at which Pillow itself refuses
MAX_BYTES = 1 << 30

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


def read_image(path: str, size: tuple[int, int] | None = None) -> np.ndarray:
    """An upright RGB image, (H, W, 3) uint8, resized to `size` = (H, W) if that is given."""
    with Image.open(path) as file:
        if size:
            file.draft(None, (2 * max(size),) * 2)  # JPEG decodes much faster at a reduced scale
        image = ImageOps.exif_transpose(file)
    if image.mode.startswith("I"):  # 16-bit grey, which convert() would clip to white
        image = Image.fromarray((np.asarray(image) >> 8).astype(np.uint8))
    image = image.convert("RGB")
    if size:
        image = image.resize(size[::-1], Image.Resampling.BICUBIC)
    return np.array(image)


def check_images(dataset: Dataset) -> Dataset:
    """Open every image, so that no bad file stops a run in the middle.

    Records gain their true size and a ``digest`` of the file's bytes, and boxes are fitted to the
    image. Raises one `InputError` that lists the files that cannot be used.
    """

    def check(record: Record) -> tuple[Record, Counter[str]] | str:
        try:
            return _check(record)
        except FileNotFoundError:
            return f"{record['file_name']}: not found"
        except Image.UnidentifiedImageError:
            return f"{record['file_name']}: not an image"
        except (OSError, ValueError, SyntaxError, Image.DecompressionBombError) as error:
            return f"{record['file_name']}: {error}"

    with ThreadPoolExecutor(min(8, os.cpu_count() or 1)) as pool:
        results = list(pool.map(check, dataset.records))
    problems = [result for result in results if isinstance(result, str)]
    if problems:
        raise InputError(
            f"{dataset.source}: {len(problems)} of its images cannot be used:{listing(problems)}\n"
            "Restore or remove them. If they are in another folder, give it with --images."
        )
    checked = [result for result in results if not isinstance(result, str)]
    notes = sum((notes for _, notes in checked if notes), dataset.notes)
    return replace(dataset, records=[record for record, _ in checked], notes=notes)


def _check(record: Record) -> tuple[Record, Counter[str]]:
    path = Path(record["file_name"])
    if path.stat().st_size > MAX_BYTES:
        raise ValueError(f"larger than the limit of {MAX_BYTES >> 20} MB")
    data = path.read_bytes()
    with Image.open(io.BytesIO(data)) as image:
        if image.width * image.height > MAX_PIXELS:
            raise ValueError(f"more than the limit of {MAX_PIXELS:,} pixels")
        if not (image.format == "JPEG" and data.endswith(b"\xff\xd9")):  # it may be cut short
            image.load()
        stored, orientation = image.size, image.getexif().get(ExifTags.Base.Orientation, 1)
    shown = stored[::-1] if orientation in (5, 6, 7, 8) else stored
    recorded = (record["width"], record["height"])
    digest = hashlib.sha256(data).hexdigest()[:32]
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
