"""Matching classes by name."""

import difflib
import unicodedata
from collections.abc import Iterable

from .errors import InputError

UNKNOWN_CLASS_REMEDY = "Correct the name, remove it, or box a few images of that class."


class ClassIndex:
    """Numbers class names, ignoring letter case, Unicode form and surrounding spaces."""

    def __init__(self, names: Iterable[str] = ()) -> None:
        self.names: list[str] = []
        self._positions: dict[str, int] = {}
        for name in names:
            self.add(name)

    @staticmethod
    def key(name: str) -> str:
        return " ".join(unicodedata.normalize("NFKC", name).casefold().split())

    def add(self, name: str) -> int:
        position = self._positions.setdefault(self.key(name), len(self.names))
        if position == len(self.names):
            self.names.append(name.strip())
        return position

    def find(self, name: str) -> int | None:
        return self._positions.get(self.key(name))

    def require(self, name: str, place: str) -> int:
        position = self.find(name)
        if position is None:
            raise InputError(f"{place}: {self.describe_unknown(name)} {UNKNOWN_CLASS_REMEDY}")
        return position

    def describe_unknown(self, name: str) -> str:
        close = difflib.get_close_matches(self.key(name), self._positions, n=1, cutoff=0)
        nearest = "".join(f" The nearest is {self.names[self._positions[k]]!r}." for k in close)
        return f"{name!r} is not a class of the boxed data.{nearest}"
