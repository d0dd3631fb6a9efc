"""What the pool teaches about single patches: which make up an object, and where in it each is.

Pseudo boxes are too rough to teach a localiser, which would copy their errors. A network that sees
one patch at a time cannot copy them, so over many boxes they cancel. The localiser then learns from
the few true boxes how to read its maps.
"""

from collections.abc import Sequence

import torch
import torch.nn.functional as F
from torch import Tensor, nn

from .precision import products_in

KIN = "kin"
"""The name of a map of unit vectors, which are alike for the patches of one object."""
PLACE = "place"
"""The name of a map of each patch's x and y in its object's box, from -1 to 1."""

GAIN = 10.0  # brings unit vectors, and their cosines, to the range of logits
QUERIES = 12  # for each image


class PatchNet(nn.Module):
    """Until it is taught, `KIN` is the first input's principal components and `PLACE` is zero."""

    is_aligned: Tensor

    def __init__(
        self, channels: int, kin: int, hidden: int, precision: torch.dtype = torch.float32
    ) -> None:
        super().__init__()
        self.precision = precision
        self.linear = nn.Linear(channels, kin)
        self.hidden, self.output = nn.Linear(channels, hidden), nn.Linear(hidden, kin + 2)
        self.least_cosine = nn.Parameter(torch.tensor(0.4))  # of two patches of one object
        self.register_buffer("is_aligned", torch.tensor(False))
        for parameter in self.output.parameters():
            nn.init.zeros_(parameter)

    @torch.no_grad()
    def align(self, patches: Tensor) -> None:
        """Start from the principal components of (N, C) samples of the first input."""
        axes = torch.linalg.eigh(patches.T @ patches).eigenvectors.T.flip(0)
        axes = axes[: self.linear.out_features]
        for parameter in self.linear.parameters():
            parameter.zero_()
        self.linear.weight[: len(axes), : axes.shape[1]] = axes / 2
        self.is_aligned.fill_(True)

    def forward(self, maps: Sequence[Tensor]) -> dict[str, Tensor]:
        """From unit-length (H, W, C) maps of one image."""
        patches = torch.cat([part.to(self.precision) for part in maps], 2).mul_(GAIN)
        with products_in(self.precision, patches.device):
            learned = self.output(F.gelu(self.hidden(patches))).float()
            kin = self.linear(patches) + learned[..., :-2]
        return {KIN: F.normalize(kin, dim=2), PLACE: learned[..., -2:]}

    def losses(self, maps: Sequence[Tensor], boxes: Tensor) -> dict[str, Tensor]:
        """For one image with at least one of the (N, 4) `boxes`, in patches.

        A random part of an object picks out the patches that are its kin. They should reach every
        row and column of its box, mostly fill it, and not leave it: not even for the same class.
        """
        output = self(maps)
        kin, place = output[KIN], output[PLACE]
        boxes = boxes[torch.randint(len(boxes), (QUERIES,))]
        low, extent = boxes[:, :2], (boxes[:, 2:] - boxes[:, :2]).clamp(min=0.1)
        y, x = (torch.arange(side, device=kin.device) + 0.5 for side in kin.shape[:2])

        def covered(start: Tensor, end: Tensor) -> Tensor:
            rows = (y >= start[:, 1:]) & (y <= end[:, 1:])
            columns = (x >= start[:, :1]) & (x <= end[:, :1])
            return (rows[:, :, None] & columns[:, None]).float()

        centre = low + extent * (0.25 + 0.5 * torch.rand_like(low))
        reach = 0.5 + 0.25 * extent * torch.rand_like(low[:, :1])
        flat = kin.flatten(0, 1)
        parts = F.normalize(covered(centre - reach, centre + reach).flatten(1) @ flat)
        logits = (GAIN * (parts @ flat.T - self.least_cosine)).float().view(-1, len(y), len(x))

        inside, outside = covered(low, low + extent), 1 - covered(low - 0.5, low + extent + 0.5)
        missed = F.softplus(-logits)
        nearest = missed + 1e3 * (1 - inside)
        reaches = sum(_mean(nearest.amin(axis), inside.amax(axis)) for axis in (1, 2))
        fills = _mean(missed.clamp(max=3), inside)
        # The logarithm forgives a box that is only a part of its object.
        spills = ((F.softplus(logits) * outside).sum((1, 2)) / (inside.sum((1, 2)) + 20)).log1p()

        across = ((x - low[:, :1]) / extent[:, :1] * 2 - 1)[:, None]
        down = ((y - low[:, 1:]) / extent[:, 1:] * 2 - 1)[:, :, None]
        misplaced = (place[..., 0] - across).abs() + (place[..., 1] - down).abs()
        return {
            "loss_kin": (0.5 * reaches + 0.5 * fills + 2 * spills).mean(),
            "loss_place": _mean(misplaced, logits.detach().sigmoid() * inside).mean(),
        }


def _mean(values: Tensor, weights: Tensor) -> Tensor:
    """The weighted mean of each item of a batch."""
    return (values * weights).flatten(1).sum(1) / weights.flatten(1).sum(1).clamp(min=1)
