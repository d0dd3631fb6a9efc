"""A small, cluttered data set of drawn objects, for the demo and the tests."""

import colorsys
import math
from pathlib import Path

import numpy as np
from PIL import Image, ImageDraw, ImageFilter

from ..boxes import areas, pairwise_intersection
from ..errors import InputError
from ..files import write_json
from .coco import coco_document
from .dataset import Dataset, Record, new_annotation, new_record
from .split import split_shots, write_split

CLASSES = ["fish", "flower", "house", "star", "tree"]
SPRITE = 128
CLUTTER = 6000  # pixels of a scene for each shape that is not an object

Colour = tuple[int, ...]


def write_demo_data(folder: Path, train: int = 250, val: int = 60, shots: int = 1) -> None:
    """Write ``images/``, ``val.json`` and a split of the rest. It is the same every time."""
    marker = folder / ".drawn"
    if folder.exists() and any(folder.iterdir()) and not marker.exists():
        raise InputError(f"{folder} is in use. Choose another --out.")
    (folder / "images").mkdir(parents=True, exist_ok=True)
    marker.touch()
    records = [
        draw_scene(folder.resolve() / "images" / f"{n:04}.jpg", n) for n in range(train + val)
    ]
    dataset = Dataset("drawn scenes", records, CLASSES)
    write_split(folder, *split_shots(dataset.with_records(records[:train]), shots, seed=0))
    write_json(folder / "val.json", coco_document(dataset.with_records(records[train:])))


def draw_scene(
    path: Path,
    number: int,
    size: tuple[int, int] = (448, 336),
    sides: tuple[int, int] = (55, 140),
    most: int = 4,
) -> Record:
    """Write an image of `size` (width, height), with 1 to `most` objects of about those `sides`."""
    rng, (width, height) = np.random.default_rng(number), size
    blotches = rng.integers(70, 200, (4, 5, 3), np.uint8)
    image = Image.fromarray(blotches).resize((width, height), Image.Resampling.BICUBIC)
    pen = ImageDraw.Draw(image)
    for _ in range(width * height // CLUTTER):
        corner = rng.uniform(0, [width, height])
        box = [*corner, *(corner + rng.uniform(6, 60, 2))]
        getattr(pen, ["ellipse", "rectangle", "line"][rng.integers(3)])(box, fill=_colour(rng))

    record = {**new_record(path, number + 1, height, width), "annotations": []}
    placed = np.zeros((0, 4))
    for category in rng.integers(len(CLASSES), size=rng.integers(1, most + 1)).tolist():
        sprite = _sprite(CLASSES[category], sides, rng)
        x, y = rng.integers([width - sprite.width, height - sprite.height]).tolist()
        bounds = np.array([[x, y, x + sprite.width, y + sprite.height]], float)
        if (pairwise_intersection(bounds, placed) < 0.2 * areas(placed)).all():
            image.paste(sprite, (x, y), sprite)
            placed = np.concatenate([placed, bounds])
            record["annotations"].append(new_annotation(bounds[0].tolist(), category))
    image.filter(ImageFilter.GaussianBlur(0.5)).save(path, quality=85)
    return record


def _colour(rng: np.random.Generator) -> Colour:
    return tuple(int(255 * v) for v in colorsys.hsv_to_rgb(*rng.uniform([0, 0.3, 0.4], 1)))


def _around(count: int, radius: float, turn: float = 0) -> list[tuple[float, float]]:
    angles = (2 * math.pi * (i + turn) / count for i in range(count))
    return [(64 + radius * math.sin(a), 64 - radius * math.cos(a)) for a in angles]


def _sprite(name: str, sides: tuple[int, int], rng: np.random.Generator) -> Image.Image:
    """An object in random colours, proportions and tilt, cropped to its outline."""
    sprite = Image.new("RGBA", (SPRITE, SPRITE))
    pen, main, trim = ImageDraw.Draw(sprite), _colour(rng), _colour(rng)
    if name == "fish":
        pen.polygon([(80, 64), (126, 34), (126, 94)], trim, "black")
        pen.ellipse([2, 34, 98, 94], main, "black")
        pen.ellipse([20, 52, 30, 62], "black")
    elif name == "flower":
        for x, y in _around(int(rng.integers(5, 9)), 40):
            pen.ellipse([x - 21, y - 21, x + 21, y + 21], main, "black")
        pen.ellipse([42, 42, 86, 86], trim, "black")
    elif name == "house":
        pen.rectangle([18, 56, 110, 126], main, "black")
        pen.polygon([(2, 56), (64, 4), (126, 56)], trim, "black")
        pen.rectangle([32, 82, 56, 126], trim, "black")
        pen.rectangle([72, 72, 96, 96], "white", "black")
    elif name == "star":
        points = int(rng.integers(5, 8))
        outline = zip(_around(points, 62), _around(points, 26, 0.5), strict=True)
        pen.polygon([corner for pair in outline for corner in pair], main, "black")
    else:
        pen.rectangle([56, 96, 72, 126], trim, "black")
        for top, reach in [(48, 52), (24, 42), (2, 30)]:
            pen.polygon([(64, top), (64 - reach, top + 52), (64 + reach, top + 52)], main, "black")
    size = rng.uniform(*sides) * rng.uniform(0.8, 1.2, 2)
    sprite = sprite.resize((int(size[0]), int(size[1])), Image.Resampling.LANCZOS)
    sprite = sprite.rotate(rng.uniform(-35, 35), Image.Resampling.BICUBIC, expand=True)
    return sprite.crop(sprite.getchannel("A").point(lambda a: a > 64).getbbox())
