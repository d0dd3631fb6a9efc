"""A pool of images in folders, zips and tars: listing it, and reading one of its images."""

import json
import os
import re
import tarfile
import zipfile
import zlib
from collections.abc import Callable, Iterator, Sequence
from functools import lru_cache
from pathlib import Path, PurePosixPath
from typing import Any

import pyarrow as pa
from PIL import Image

from lowshot_d2.data.images import IMAGE_ERRORS, describe_error, is_image, open_image, upright_rgb
from lowshot_d2.errors import InputError

from .metadata import image_key
from .workspace import Skipped, stamp, write_rows

Row = dict[str, Any]

IMAGE = pa.schema(
    {
        "key": pa.string(),  # YFCC100M's, or else where the image is
        "file": pa.string(),
        "member": pa.string(),  # "" outside an archive
        "offset": pa.int64(),  # in a tar; else -1
        "size": pa.int64(),
        "stamp": pa.string(),
        "url": pa.string(),  # from a WebDataset's JSON, or ""
    }
)
LISTED = IMAGE.append(pa.field("tags", pa.list_(pa.string())))

YFCC_KEY = re.compile(r"[0-9a-f]{16,32}")
ARCHIVES = (".zip", ".tar", ".tgz", ".tar.gz")
MAX_SIDECAR_BYTES = 1 << 20
_ERRORS = (*IMAGE_ERRORS, zipfile.BadZipFile, zlib.error, EOFError, KeyError, RuntimeError)


def pieces(roots: Sequence[str]) -> list[dict[str, Any]]:
    """Parts that can be listed independently: each archive, sub-folder and folder's own files."""
    found: list[dict[str, Any]] = []
    for root in map(Path, roots):
        if not root.is_dir():
            if not (_is_archive(root) and root.exists()):
                raise InputError(f"--pool {root} is not a folder, a zip or a tar. Check the path.")
            found.append({"path": str(root), "stamp": stamp(root)})
            continue
        while len(inside := _entries(root)) == 1 and inside[0].is_dir():  # as in data/images/
            root = inside[0]
        found.append({"path": str(root), "deep": False})
        found += [{"path": str(p), "deep": True} for p in inside if p.is_dir()]
        found += [{"path": str(p), "stamp": stamp(p)} for p in inside if _is_archive(p)]
    return found


def _entries(folder: Path) -> list[Path]:
    return sorted(path for path in folder.iterdir() if not path.name.startswith("."))


def _is_archive(path: Path) -> bool:
    return path.name.lower().endswith(ARCHIVES) and not path.is_dir()


def list_images(out: Path, pieces: list[dict[str, Any]], own_folder: str, **_: Any) -> Skipped:
    """Write a `LISTED` table. The mining folder is passed over, should it lie in the pool."""
    skipped: Skipped = []
    rows = [row for piece in pieces for row in _list(piece, Path(own_folder), skipped)]
    write_rows(out, rows, LISTED)
    return skipped


def _list(piece: dict[str, Any], own_folder: Path, skipped: Skipped) -> Iterator[Row]:
    root = Path(piece["path"])
    if "stamp" in piece:
        yield from _list_archive(root, skipped)
        return
    visited = {own_folder}
    for parent, folders, names in os.walk(root, followlinks=True):
        real = Path(parent).resolve()
        is_new = real not in visited
        visited.add(real)
        folders[:] = sorted(n for n in folders if is_new and piece["deep"] and n[0] != ".")
        for file in (Path(parent, name) for name in sorted(names) if is_new):
            if piece["deep"] and _is_archive(file):
                yield from _list_archive(file, skipped)
            elif is_image(file):
                try:
                    str(file).encode()
                    yield {**file_row(file), "tags": []}
                except (OSError, UnicodeError) as error:
                    skipped.append((describe_error(error), ascii(str(file))[1:-1]))


def file_row(file: Path) -> Row:
    place = {"file": str(file), "member": "", "offset": -1, "size": file.stat().st_size}
    return {"key": _key(file.stem, str(file)), **place, "stamp": stamp(file), "url": ""}


def _key(stem: str, place: str, url: str = "") -> str:
    """img2dataset numbers its members, and says beside each where it came from."""
    return stem if YFCC_KEY.fullmatch(stem) else image_key(url.encode()) if url else place


def _list_archive(path: Path, skipped: Skipped) -> list[Row]:
    try:
        if path.suffix.lower() == ".zip":
            with zipfile.ZipFile(path) as archive:
                sizes = {m.filename: (-1, m.file_size) for m in archive.infolist()}
                return _members(path, sizes, archive.read)
        if path.suffix.lower() != ".tar":
            raise InputError(
                f"{path} is compressed, so its images cannot be read apart. Gunzip it."
            )
        with tarfile.open(path, "r:", errors="replace") as tar, path.open("rb") as file:
            sizes = {m.name: (m.offset_data, m.size) for m in tar if m.isfile()}
            return _members(path, sizes, lambda name: _read_at(file, *sizes[name]))
    except (*_ERRORS, tarfile.TarError) as error:
        skipped.append(("damaged archive", f"{path}: {error}"))
        return []


def _members(
    path: Path, sizes: dict[str, tuple[int, int]], read: Callable[[str], bytes]
) -> list[Row]:
    def beside(member: PurePosixPath, suffix: str) -> str:
        name = f"{member.with_suffix(suffix)}"
        name = name if name in sizes else f"./{name}"
        is_there = name in sizes and sizes[name][1] <= MAX_SIDECAR_BYTES
        return read(name).decode(errors="replace") if is_there else ""

    rows, version = [], stamp(path)
    for name, (offset, size) in sizes.items():
        if is_image(Path(name)):
            member = PurePosixPath(name)
            url, tags = _facts(beside(member, ".json"))
            place = {"file": str(path), "member": name, "offset": offset, "size": size}
            key = _key(member.stem, f"{path}/{name}", url)
            tags = tags or list(filter(None, re.split("[,\n]", beside(member, ".txt"))))
            rows.append({"key": key, **place, "stamp": version, "url": url, "tags": tags})
    return rows


def _facts(text: str) -> tuple[str, list[str]]:
    """The URL and the tags in a WebDataset sample's JSON."""
    try:
        facts = json.loads(text)
        tags = facts.get("tags") or []
        tags = tags.split(",") if isinstance(tags, str) else tags
        return str(facts.get("url") or ""), list(map(str, tags))
    except (ValueError, AttributeError, TypeError):
        return "", []


def _read_at(file: Any, offset: int, size: int) -> bytes:
    file.seek(offset)
    return file.read(size)


@lru_cache(8)
def _open_zip(path: str, version: str, process: int) -> zipfile.ZipFile:
    """A forked process must not share its parent's position in the file."""
    return zipfile.ZipFile(path)


def read_bytes(row: Row) -> bytes:
    if row["member"] and row["offset"] < 0:
        return _open_zip(row["file"], row["stamp"], os.getpid()).read(row["member"])
    with Path(row["file"]).open("rb") as file:
        return _read_at(file, max(row["offset"], 0), row["size"])


def place_of(row: Row) -> str:
    return f"{row['file']}/{row['member']}" if row["member"] else row["file"]


def attempt(row: Row, use: Callable[[bytes], Any], skipped: Skipped) -> Any:
    """What `use` makes of an image's bytes; or None, with the image named, if it is bad."""
    try:
        return use(read_bytes(row))
    except _ERRORS as error:
        is_cut = "truncated" in str(error)
        skipped.append(("cut short" if is_cut else describe_error(error), place_of(row)))
        return None


def decode(data: bytes, size: tuple[int, int] | None = None) -> Image.Image:
    return upright_rgb(open_image(data), size)
