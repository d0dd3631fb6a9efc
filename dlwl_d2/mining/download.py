"""Downloading photos from a copy of the Multimedia Commons bucket."""

import hashlib
import time
from concurrent.futures import ThreadPoolExecutor
from pathlib import Path
from typing import Any

import pyarrow as pa
import requests
import urllib3

from lowshot_d2.data.images import IMAGE_ERRORS
from lowshot_d2.files import atomic_write, write_text

from . import pool
from .workspace import Skipped, fingerprint, write_rows

DOWNLOADED = pool.IMAGE.append(pa.field("digest", pa.string()))
RETRY = urllib3.Retry(
    total=5, backoff_factor=0.5, status_forcelist=[429, 500, 502, 503, 504], raise_on_status=False
)  # it waits for as long as a Retry-After header says


class _Unusable(Exception):
    """A lasting one is remembered, so that the photo is not asked for again."""

    def __init__(self, reason: str, is_lasting: bool) -> None:
        self.reason, self.is_lasting = reason, is_lasting


def image_path(key: str) -> str:
    return f"data/images/{key[:3]}/{key[3:6]}/{key}.jpg"


def download(
    out: Path,
    keys: list[str],
    base_url: str,
    max_bytes: int,
    folder: Path,
    connections: int,
    timeout: float,
    **_: Any,
) -> Skipped:
    """Write a `DOWNLOADED` table. Photos that are already in `folder` cost no request."""

    def get(key: str) -> pool.Row | tuple[str, str]:
        file, url = folder / image_path(key), f"{base_url.rstrip('/')}/{image_path(key)}"
        verdict = file.with_suffix(f".{fingerprint(base_url)[:8]}.unusable")
        if not file.exists():
            if verdict.exists():
                return verdict.read_text(), key
            try:
                data = _request(session, url, max_bytes, timeout)
            except _Unusable as failure:
                if failure.is_lasting:
                    write_text(verdict, failure.reason)
                return failure.reason, key
            with atomic_write(file) as stream:
                stream.write(data)
        return {**pool.file_row(file), "digest": hashlib.sha256(file.read_bytes()).hexdigest()}

    with requests.Session() as session, ThreadPoolExecutor(connections) as threads:
        adapter = requests.adapters.HTTPAdapter(pool_maxsize=connections, max_retries=RETRY)
        for scheme in ("http://", "https://"):
            session.mount(scheme, adapter)
        results = list(threads.map(get, keys))
    write_rows(out, (row for row in results if isinstance(row, dict)), DOWNLOADED)
    return [failure for failure in results if isinstance(failure, tuple)]


def _request(session: requests.Session, url: str, max_bytes: int, timeout: float) -> bytes:
    try:
        with session.get(url, stream=True, timeout=timeout) as response:
            if "photo_unavailable" in response.url:
                raise _Unusable("placeholder", is_lasting=True)
            if response.status_code != 200:
                is_gone = response.status_code in (404, 410)
                raise _Unusable(f"HTTP {response.status_code}", is_lasting=is_gone)
            data, deadline = bytearray(), time.monotonic() + timeout
            while part := response.raw.read1(1 << 16, decode_content=True):
                data += part
                if len(data) > max_bytes:
                    raise _Unusable("larger than --max-mb", is_lasting=False)
                if time.monotonic() > deadline:
                    raise TimeoutError
    except (OSError, urllib3.exceptions.HTTPError):
        raise _Unusable("no answer in time", is_lasting=False) from None
    try:
        pool.decode(bytes(data), (16, 16))
    except IMAGE_ERRORS:  # perhaps a proxy's error page, which the next try will not get
        raise _Unusable("not an image", is_lasting=False) from None
    return bytes(data)
