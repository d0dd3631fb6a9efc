"""A frozen backbone's features on disk: one memory-mapped file for each image and input size."""

import os
import shutil
from collections.abc import Callable, Sequence
from contextlib import suppress
from pathlib import Path

import safetensors.torch
from detectron2.config import CfgNode
from detectron2.utils import comm
from safetensors import SafetensorError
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


class FeatureCache:
    """Entries are keyed by the image's bytes, the backbone's weights and the preprocessing.

    The cache is only ever a short cut. Where an entry is missing, damaged or evicted by another
    run, `read` gives None and the model computes the same features from the image.
    """

    def __init__(self, cfg: CfgNode, model: FrozenRCNN) -> None:
        self.root = cache_root(cfg) / LAYOUT
        self.folder = self.root / model.encoding_digest()
        self.max_bytes = int(cfg.FEATURE_CACHE.MAX_GB * 1e9)
        self.mapper = Mapper(cfg, size_step(model.backbone))
        self.shapes = model.backbone.output_shape()

    def _path(self, record: Record) -> Path:
        height, width = self.mapper.test_size(record)
        return self.folder / f"{record['digest']}-{height}x{width}.safetensors"

    def _bytes(self, record: Record) -> int:
        height, width = self.mapper.test_size(record)
        return sum(2 * s.channels * height * width // s.stride**2 for s in self.shapes.values())

    def read(self, record: Record) -> dict[str, Tensor] | None:
        try:
            return safetensors.torch.load_file(self._path(record))
        except (OSError, SafetensorError, RuntimeError):
            return None

    def fill(
        self, records: Sequence[Record], encode: Callable[[Tensor], dict[str, Tensor]]
    ) -> None:
        """Store the missing entries, in the order given, for as long as there is room."""
        wanted = {self._path(record): record for record in records}
        chosen = self._plan(wanted) if comm.is_main_process() else []

        def store(path: Path) -> None:
            record = wanted[path]
            features = encode(self.mapper.pixels(record, self.mapper.test_size(record)))
            with suppress(OSError), atomic_write(path) as file:  # the disk may fill up meanwhile
                file.write(safetensors.torch.save({k: v.cpu() for k, v in features.items()}))

        if chosen := comm.all_gather(chosen)[0]:
            map_images_on_all_ranks(store, chosen, "Features")

    def _plan(self, wanted: dict[Path, Record]) -> list[Path]:
        """Say what will be written, make room for it, and return its paths."""
        self.folder.mkdir(parents=True, exist_ok=True)
        missing = {}
        for path, record in wanted.items():
            if self.read(record) is None:
                missing[path] = self._bytes(record)
            else:
                os.utime(path)
        if not missing:
            return []
        room = self._make_room(sum(missing.values()), wanted)
        chosen, total = [], 0
        for path, size in missing.items():
            if total + size > room:
                break
            chosen.append(path)
            total += size
        say(f"Caching the features of {len(chosen):,} images: {total / 1e9:.2f} GB in {self.root}")
        if len(chosen) < len(missing):
            say(
                f"There is no room for the other {len(missing) - len(chosen):,} "
                f"({(sum(missing.values()) - total) / 1e9:.2f} GB), so they are computed at each "
                "use, which is slower. See FEATURE_CACHE.DIR and FEATURE_CACHE.MAX_GB."
            )
        return chosen

    def _make_room(self, needed: int, keep: dict[Path, Record]) -> int:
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
