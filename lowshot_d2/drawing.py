"""Pictures of detections."""

import base64
import colorsys
import io
import os
from collections.abc import Sequence
from pathlib import Path

import numpy as np
from PIL import Image, ImageDraw, ImageFont

from .data import Record
from .data.images import read_image
from .errors import InputError
from .files import atomic_write
from .structures import Detections


def picture_paths(records: Sequence[Record], folder: Path) -> dict[str, Path]:
    """Where each image's picture goes: the images' own tree, under `folder`, as JPEG files."""
    files = {record["file_name"]: Path(record["file_name"]) for record in records}
    if folder.resolve() in {file.parent.resolve() for file in files.values()}:
        raise InputError(f"{folder} holds the images themselves. Draw into another folder.")
    top = os.path.commonpath([file.parent for file in files.values()])
    return {
        name: folder / file.with_name(f"{file.name}.detections.jpg").relative_to(top)
        for name, file in files.items()
    }


def jpeg_base64(pixels: np.ndarray) -> str:
    """An RGB image as a page embeds it."""
    file = io.BytesIO()
    Image.fromarray(pixels).save(file, "JPEG", quality=75)
    return base64.b64encode(file.getvalue()).decode()


def save_picture(path: Path, record: Record, found: Detections, classes: Sequence[str]) -> None:
    image = Image.fromarray(read_image(record))
    unit = max(round(max(image.size) / 250), 1)
    pen, font = ImageDraw.Draw(image), ImageFont.load_default(max(6 * unit, 11))
    for box, score, category in zip(*(values[::-1].tolist() for values in found), strict=True):
        colour = tuple(int(255 * v) for v in colorsys.hsv_to_rgb(category * 0.618 % 1, 0.7, 1))
        label, corner = f"{classes[category]} {score:.2f}", (box[0] + unit, box[1])
        pen.rectangle(box, outline=colour, width=unit)
        pen.rectangle(pen.textbbox(corner, label, font), fill=colour, outline=colour, width=unit)
        pen.text(corner, label, "black", font)
    with atomic_write(path) as file:
        image.save(file, "JPEG", quality=90)
