"""Reading users' files without running code, and writing ours so that a kill leaves no half."""

import json
import pickle
import uuid
from collections.abc import Iterator, Sequence
from contextlib import contextmanager
from pathlib import Path
from typing import IO, Any

import numpy as np
from filelock import FileLock, Timeout

from .errors import InputError

FORMAT_VERSION = 1  # of run folders, models and mining folders
MAX_TEXT_BYTES = 4 << 30  # LVIS's training file has 1.1 GB


def check_version(path: Path, version: object) -> None:
    if version != FORMAT_VERSION:
        raise InputError(
            f"{path} has format version {version!r}, but this release reads version "
            f"{FORMAT_VERSION}. Upgrade lowshot-d2."
        )


def _within_limit(path: Path) -> Path:
    if path.stat().st_size > MAX_TEXT_BYTES:
        raise InputError(f"{path} is over the limit of {MAX_TEXT_BYTES >> 30} GB. Split it up.")
    return path


def read_text(path: Path) -> str:
    try:
        return _within_limit(path).read_text(encoding="utf-8-sig")
    except UnicodeDecodeError as error:
        raise InputError(
            f"{path}: byte {error.start} is not UTF-8 text. Save the file with UTF-8 encoding "
            "(in a spreadsheet: 'CSV UTF-8')."
        ) from None


def read_json(path: Path) -> Any:
    try:
        return json.loads(_within_limit(path).read_bytes())
    except (ValueError, RecursionError) as error:
        raise InputError(f"{path} is not valid UTF-8 JSON: {error}. Export it again.") from None


@contextmanager
def atomic_write(path: Path) -> Iterator[IO[bytes]]:
    """Open a binary file that appears at `path` only once it is complete."""
    path.parent.mkdir(parents=True, exist_ok=True)
    partial = path.with_name(f".{path.name}.{uuid.uuid4().hex[:8]}.partial")
    try:
        with partial.open("wb") as file:
            yield file
        partial.replace(path)
    finally:
        partial.unlink(missing_ok=True)


@contextmanager
def exclusive(folder: Path, activity: str) -> Iterator[None]:
    """Keep other commands out of a folder."""
    folder.mkdir(parents=True, exist_ok=True)
    try:
        held = FileLock(folder / ".lock").acquire(blocking=False)
    except Timeout:
        raise InputError(
            f"Another process is {activity} in {folder}. Wait for it to end."
        ) from None
    with held:
        yield


def remove_partial_files(folder: Path) -> None:
    """Delete what killed writers left. Call it only while no other process writes there."""
    for path in folder.rglob(".*.????????.partial"):
        path.unlink()


def write_text(path: Path, text: str) -> None:
    with atomic_write(path) as file:
        file.write(text.encode())


def write_json(path: Path, value: Any, indent: int | None = None) -> None:
    write_text(path, json.dumps(value, indent=indent) + "\n")


def write_ragged(path: Path, **columns: Sequence[np.ndarray]) -> None:
    """Store lists of arrays whose first axes differ in length."""
    arrays: dict[str, Any] = {name: np.concatenate(parts) for name, parts in columns.items()}
    arrays |= {f"{name}_lengths": [len(a) for a in parts] for name, parts in columns.items()}
    with atomic_write(path) as file:
        np.savez(file, **arrays)


def read_ragged(path: Path, *names: str) -> list[list[np.ndarray]]:
    with np.load(path) as stored:
        return [np.split(stored[n], stored[f"{n}_lengths"].cumsum()[:-1]) for n in names]


class _ArrayUnpickler(pickle.Unpickler):
    ALLOWED = frozenset(
        [
            ("numpy", "ndarray"),
            ("numpy", "dtype"),
            ("numpy._core.multiarray", "_reconstruct"),
            ("numpy._core.multiarray", "scalar"),
            ("numpy._core.numeric", "_frombuffer"),
            ("collections", "OrderedDict"),
            ("_codecs", "encode"),
            ("detectron2.structures.boxes", "BoxMode"),
        ]
    )

    def find_class(self, module: str, name: str) -> Any:
        if (module.replace("numpy.core", "numpy._core"), name) not in self.ALLOWED:
            raise pickle.UnpicklingError(f"it refers to {module}.{name}, which could run code")
        return super().find_class(module, name)


def read_array_pickle(path: Path) -> Any:
    """Read a pickle of NumPy arrays and plain containers, as detectron2's model zoo uses."""
    with path.open("rb") as file:
        try:
            return _ArrayUnpickler(file, encoding="latin1").load()
        except (pickle.UnpicklingError, EOFError, ValueError) as error:
            raise InputError(
                f"{path} was not opened: {error}. Use a file that holds only arrays."
            ) from None
