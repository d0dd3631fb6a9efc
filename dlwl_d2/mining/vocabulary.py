"""The classes to mine, and the tags that name them."""

import re
import unicodedata
from dataclasses import dataclass
from pathlib import Path
from typing import Any

from lowshot_d2.classes import ClassIndex
from lowshot_d2.errors import InputError
from lowshot_d2.files import read_json

from .settings import Settings


def normalised(tag: str) -> str:
    """One spelling for "Alarm Clock", "alarm_clock" and "alarmclock". Accents are dropped."""
    return "".join(filter(str.isalnum, unicodedata.normalize("NFKD", tag).casefold()))


def spellings(category: dict[str, Any]) -> set[str]:
    """Each synonym, with and without a qualifier such as that of ``bow_(weapon)``."""
    names = [category["name"], *category.get("synonyms", ())]
    return {normalised(n) for name in names for n in (name, re.sub(r"\(.*?\)", "", name))} - {""}


@dataclass
class Vocabulary:
    categories: dict[int, dict[str, Any]]
    """All of the source's, by id."""
    chosen: list[int]

    def name(self, category: int) -> str:
        return self.categories[category]["name"]

    def meanings(self) -> dict[str, list[int]]:
        """Each normalised tag of a chosen class, with every class that it may mean."""
        meanings: dict[str, list[int]] = {}
        for category_id, category in self.categories.items():
            for spelling in sorted(spellings(category)):
                meanings.setdefault(spelling, []).append(category_id)
        chosen = set(self.chosen)
        return {tag: ids for tag, ids in meanings.items() if chosen.intersection(ids)}

    def chosen_meanings(self) -> dict[str, list[int]]:
        chosen = set(self.chosen)
        return {tag: [c for c in ids if c in chosen] for tag, ids in self.meanings().items()}

    def positions_in(self, classes: list[str]) -> dict[int, int]:
        """Where each category is in another list of class names, for those that are."""
        index = ClassIndex(classes)
        found = {c: index.find(self.name(c)) for c in self.categories}
        return {c: position for c, position in found.items() if position is not None}


def load_vocabulary(settings: Settings) -> Vocabulary:
    source = settings.categories or settings.boxes
    if not source:
        raise InputError("There are no classes to mine. Give --categories or --boxes.")
    categories = _read_categories(source, settings)
    rare = [c for c, category in categories.items() if category.get("frequency") == "r"]
    if settings.classes == "rare" and not rare:
        raise InputError(f"{source} marks no class as rare. Give --classes all, or their names.")
    if settings.classes in ("", "rare", "all"):
        return Vocabulary(categories, (settings.classes != "all" and rare) or list(categories))
    index = ClassIndex()
    ids = {index.add(category["name"]): c for c, category in categories.items()}
    names = filter(str.strip, settings.classes.split(","))
    return Vocabulary(categories, sorted({ids[index.require(n, "--classes")] for n in names}))


def _read_categories(source: str, settings: Settings) -> dict[int, dict[str, Any]]:
    if not source.lower().endswith(".json"):
        from lowshot_d2.data import load_boxes  # needs detectron2, which the tag scan does not

        names = load_boxes(source, Path(settings.images) if settings.images else None).classes
        return {n: {"id": n, "name": name} for n, name in enumerate(names, 1)}
    document = read_json(Path(source))
    try:
        listed = document if isinstance(document, list) else document["categories"]
        categories = {
            int(c["id"]): {**c, "id": int(c["id"]), "name": str(c["name"])} for c in listed
        }
    except (KeyError, TypeError, ValueError):
        categories = {}
    if not categories:
        raise InputError(f"{source} has no categories with an 'id' and a 'name'. Give LVIS's JSON.")
    return categories
