"""From a grid over each box to how its four sides should move, and the logit that it fits.

Each takes (R, C, G, G) grids; (R, 2, G, G) grids of `PLACE`; and (2, R, hidden) embeddings of the
boxes' width and height, and of their height and width. It gives (R, 5).
"""

import torch
import torch.nn.functional as F
from torch import Tensor, nn

CELL_CHANNELS = 16


class SideLocaliser(nn.Module):
    """One network judges all four sides, each from the grid's profile across it.

    Every box is thus four examples, of far fewer inputs than the whole grid has.

    Args:
        inside: (G,) whether each row or column of the grid lies within the box.
    """

    def __init__(self, channels: int, inside: Tensor, hidden: int) -> None:
        super().__init__()
        self.first, self.last = inside.nonzero()[[0, -1], 0].tolist()
        self.cell = nn.Linear(channels, CELL_CHANNELS)
        self.profile = nn.Linear(3 * CELL_CHANNELS * len(inside), hidden)
        self.place = nn.Linear(len(inside), hidden, bias=False)
        self.kinds = nn.Parameter(torch.zeros(3, 1, hidden))  # left or right, top, bottom
        self.own, self.others = nn.Linear(hidden, hidden), nn.Linear(hidden, hidden)
        self.move = nn.Linear(hidden, 1)
        self.fit = nn.Sequential(nn.Linear(2 * hidden, hidden), nn.GELU(), nn.Linear(hidden, 1))

    def _along_columns(self, cells: Tensor) -> Tensor:
        """(R, G, 3 * C) from (R, G, G, C): the mean and peak within the box, and what flanks it."""
        within = cells[:, self.first : self.last + 1]
        flanks = cells[:, max(self.first - 1, 0)] + cells[:, min(self.last + 1, cells.shape[1] - 1)]
        return torch.cat([within.mean(1), within.amax(1), flanks / 2], 2)

    def forward(self, grids: Tensor, places: Tensor, sizes: Tensor) -> Tensor:
        cells = self.cell(grids.permute(0, 2, 3, 1)).relu_()
        profiles = torch.stack(list(map(self._along_columns, [cells, cells.transpose(1, 2)])))
        box = slice(self.first, self.last + 1)
        slopes = 3 * torch.stack([places[:, 0, box].mean(1), places[:, 1, :, box].mean(2)])
        sides = F.gelu(
            self.profile(torch.cat([profiles, profiles.flip(2)]).flatten(2))
            + self.place(torch.cat([slopes, -slopes.flip(2)]))
            + sizes.repeat(2, 1, 1)
            + self.kinds[[0, 1, 0, 2]]
        )
        sides = F.gelu(self.own(sides) + self.others(sides.mean(0)))
        inwards = self.move(sides)[..., 0].T
        fit = self.fit(torch.cat([sides.mean(0), sides.amax(0)], 1))
        return torch.cat([inwards[:, :2], -inwards[:, 2:], fit], 1)

    def moves(self) -> list[Tensor]:
        """The weights that only move boxes."""
        return list(self.move.parameters())


class GridLocaliser(nn.Sequential):
    """One network on the whole grid. It needs many more boxes, and makes no use of `PLACE`."""

    def __init__(self, channels: int, inside: Tensor, hidden: int) -> None:
        super().__init__(
            nn.Linear(channels * len(inside) ** 2, hidden),
            nn.GELU(),
            nn.Linear(hidden, hidden),
            nn.GELU(),
            nn.Linear(hidden, 5),
        )

    def forward(self, grids: Tensor, places: Tensor, sizes: Tensor) -> Tensor:  # type: ignore[override]
        first, *rest = self
        return nn.Sequential(*rest)(first(grids.flatten(1)) + sizes[0])

    def moves(self) -> list[Tensor]:
        return [parameter[:4] for parameter in self[-1].parameters()]


LOCALISERS: dict[str, type[SideLocaliser | GridLocaliser]] = {
    "sides": SideLocaliser,
    "grid": GridLocaliser,
}
