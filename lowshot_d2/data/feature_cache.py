"""A frozen backbone's features on disk: a memory-mapped file for each image, size and output."""

import os
import shutil
import zlib
from bisect import bisect_right
from collections.abc import Callable, Sequence
from contextlib import suppress
from itertools import accumulate
from pathlib import Path

import torch
from detectron2.config import CfgNode
from detectron2.utils import comm
from safetensors import SafetensorError
from safetensors.torch import load_file, save
from torch import Tensor

from ..config import cache_root
from ..files import atomic_write
from ..modeling import FrozenRCNN
from ..modeling.frozen_rcnn import size_step
from ..parallel import map_images_on_all_ranks
from ..progress import say
from .dataset import Record
from .mapper import Mapper

KEEP_FREE = 2 << 30  # bytes of the disk that the cache never takes
LAYOUT = "features-1"  # changes whenever the same key would give other features
_UNREADABLE = (OSError, SafetensorError, RuntimeError, KeyError)


class FeatureCache:
    """Entries are keyed by the image's bytes, the backbone's weights and the preprocessing.

    The cache is only ever a short cut. Where an entry is missing, damaged or evicted by another
    run, `read` gives None and the model computes the same features from the image.
    """

    def __init__(self, cfg: CfgNode, model: FrozenRCNN) -> None:
        self.root = cache_root(cfg) / LAYOUT
        self.folders = {name: self.root / key for name, key in model.encoding_digests().items()}
        self.max_bytes = int(cfg.FEATURE_CACHE.MAX_GB * 1e9)
        self.mapper = Mapper(cfg, size_step(model.backbone))
        shapes = model.backbone.output_shape()  # two outputs of one layer share their files
        self.shapes = {folder: shapes[name] for name, folder in self.folders.items()}

    def _paths(self, record: Record) -> dict[str, Path]:
        height, width = self.mapper.test_size(record)
        file = f"{record['digest']}-{height}x{width}.safetensors"
        return {name: folder / file for name, folder in self.folders.items()}

    def _bytes(self, record: Record) -> int:
        height, width = self.mapper.test_size(record)
        return sum(2 * s.channels * height * width // s.stride**2 for s in self.shapes.values())

    def read(self, record: Record) -> dict[str, Tensor] | None:
        try:
            return {name: load_file(path)["map"] for name, path in self._paths(record).items()}
        except _UNREADABLE:
            return None

    def read_checked(self, record: Record) -> dict[str, Tensor] | None:
        """`read`, for an entry that `fill` has not just verified."""
        maps = {name: _intact(path) for name, path in self._paths(record).items()}
        intact = {name: found for name, found in maps.items() if found is not None}
        return intact if len(intact) == len(maps) else None

    def fill(
        self, records: Sequence[Record], encode: Callable[[Tensor], dict[str, Tensor]]
    ) -> None:
        """Store the missing entries, in the order given, for as long as there is room."""
        unique = list({record["digest"]: record for record in records}.values())
        chosen = self._plan(unique) if comm.is_main_process() else []

        def store(record: Record) -> None:
            features = encode(self.mapper.pixels(record, self.mapper.test_size(record)))
            for path, name in {path: name for name, path in self._paths(record).items()}.items():
                with suppress(OSError), atomic_write(path) as file:  # the disk may fill meanwhile
                    stored = features[name].cpu()
                    file.write(save({"map": stored, "checksum": _checksum(stored)}))

        if chosen := comm.all_gather(chosen)[0]:
            map_images_on_all_ranks(store, chosen, "Features")

    def _plan(self, records: Sequence[Record]) -> list[Record]:
        """Say what will be written, make room for it, and return those records."""
        self.root.mkdir(parents=True, exist_ok=True)
        missing, in_use = [], set()
        for record in records:
            if self.read_checked(record) is None:
                missing.append(record)
                continue
            for path in self._paths(record).values():
                in_use.add(path)
                with suppress(OSError):  # another run has just evicted it, or it is read-only
                    os.utime(path)
        if not missing:
            return []
        totals = [0, *accumulate(map(self._bytes, missing))]
        count = max(bisect_right(totals, self._make_room(totals[-1], in_use)) - 1, 0)
        gigabytes = totals[count] / 1e9
        say(f"Caching the features of {count:,} images: {gigabytes:.2f} GB in {self.root}")
        if count < len(missing):
            say(
                f"There is no room for the other {len(missing) - count:,} "
                f"({totals[-1] / 1e9 - gigabytes:.2f} GB), so they are computed at each use, "
                "which is slower. See FEATURE_CACHE.DIR and FEATURE_CACHE.MAX_GB."
            )
        return missing[:count]

    def _make_room(self, needed: int, keep: set[Path]) -> int:
        """Evict the longest-unused entries until `needed` bytes fit, and return the room."""
        entries = []
        for path in self.root.glob("*/*.safetensors"):
            with suppress(FileNotFoundError):
                status = path.stat()
                entries.append((status.st_mtime, status.st_size, path))
        free = shutil.disk_usage(self.root).free - KEEP_FREE
        room = min(free, self.max_bytes - sum(size for _, size, _ in entries))
        for _, size, path in sorted(entries):
            if room < needed and path not in keep:
                path.unlink(missing_ok=True)
                room += size
        return room


def _checksum(features: Tensor) -> Tensor:
    return torch.tensor(zlib.crc32(features.numpy().data))


def _intact(path: Path) -> Tensor | None:
    """An entry's map, if it is what was written. An entry that is not is deleted."""
    with suppress(*_UNREADABLE):
        entry = load_file(path)
        if entry["checksum"] == _checksum(entry["map"]):
            return entry["map"]
    with suppress(OSError):
        path.unlink()
    return None
