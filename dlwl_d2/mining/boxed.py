"""The boxed images that queries and the lowshot model come from."""

from pathlib import Path

from lowshot_d2.data import Dataset, load_boxes
from lowshot_d2.errors import InputError

from .settings import Settings


def boxed_source(settings: Settings) -> str:
    return settings.boxes or settings.categories


def load_boxed(settings: Settings) -> Dataset:
    try:
        return load_boxes(
            boxed_source(settings), Path(settings.images) if settings.images else None
        )
    except InputError as error:
        raise InputError(
            f"{error}\nMining needs a few boxed images: give them as --boxes."
        ) from None
