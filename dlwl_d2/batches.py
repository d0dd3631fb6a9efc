"""Taking a mixed batch apart into its boxed and its tagged images."""

from collections.abc import Sequence
from dataclasses import dataclass
from typing import Any

from detectron2.structures import ImageList
from torch import Tensor

from lowshot_d2.structures import Tags


@dataclass
class Part:
    """The images of one kind. It is false if there are none."""

    positions: list[int]
    batch_size: int

    def __bool__(self) -> bool:
        return bool(self.positions)

    @property
    def share(self) -> float:
        """The factor that makes a mean over this part a term of the mean over the batch."""
        return len(self.positions) / self.batch_size

    def of[Item](self, items: Sequence[Item]) -> list[Item]:
        return [items[i] for i in self.positions]

    def rows(self, batch: Tensor) -> Tensor:
        first, last = self.positions[0], self.positions[-1]
        in_a_row = last - first + 1 == len(self.positions)
        return batch[first : last + 1] if in_a_row else batch[self.positions]

    def images(self, images: ImageList) -> ImageList:
        return ImageList(self.rows(images.tensor), self.of(images.image_sizes))

    def features(self, features: dict[str, Tensor]) -> dict[str, Tensor]:
        return features if self.share == 1 else {k: self.rows(v) for k, v in features.items()}


def boxed_and_tagged(targets: Sequence[Any]) -> tuple[Part, Part]:
    boxed = [i for i, target in enumerate(targets) if not isinstance(target, Tags)]
    tagged = [i for i, target in enumerate(targets) if isinstance(target, Tags)]
    return Part(boxed, len(targets)), Part(tagged, len(targets))


def zero_loss(module: Any) -> Tensor:
    """A loss of 0 that reaches every weight, so that all ranks of a job reduce the same ones."""
    return sum(p.flatten()[0] for p in module.parameters()) * 0.0  # type: ignore[return-value]
