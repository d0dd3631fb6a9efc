"""ROI pooling as matrix products, which on small maps is several times faster than ROIAlign.

Boxes are (R, 4) x0, y0, x1, y1 in cells of the map; cell i spans [i, i + 1).
"""

import torch
from torch import Tensor


def keep_inside(boxes: Tensor, size: tuple[int, int], least: float = 2.0) -> Tensor:
    """Clip boxes to an image of `size` (height, width), keeping each side at least `least`."""
    limit = torch.stack(
        [boxes.new_full((), side) for side in size[::-1]]
    )  # stays a variable in ONNX
    low = torch.minimum(boxes[:, :2].clamp(min=0), limit - least)
    return torch.cat([low, torch.maximum(torch.minimum(boxes[:, 2:], limit), low + least)], 1)


def grid_weights(
    boxes: Tensor, height: int, width: int, grid: int, context: float
) -> tuple[Tensor, Tensor]:
    """Averaging weights for a `grid` x `grid` partition of each box, enlarged by `context`.

    A bin narrower than a cell is widened to one, which interpolates linearly. What lies outside
    the map counts as zero.

    Returns:
        rows (R, grid, height) and columns (R, grid, width). Box r pools a map M as
        ``rows[r] @ M @ columns[r].T``.
    """
    extent = (boxes[:, 2:] - boxes[:, :2]) * context
    steps = (torch.arange(grid, device=boxes.device) + 0.5) / grid - 0.5
    centres = ((boxes[:, :2] + boxes[:, 2:]) / 2)[..., None] + extent[..., None] * steps
    span = (extent / grid).clamp(min=1)[..., None, None]
    cells = torch.arange(max(height, width), device=boxes.device) + 0.5
    weights = ((span + 1) / 2 - (centres[..., None] - cells).abs_()).clamp_(0, 1).div_(span)
    return weights[:, 1, :, :height], weights[:, 0, :, :width]


def pool_own(maps: Tensor, rows: Tensor, columns: Tensor) -> Tensor:
    """Pool (R, n, H, W) maps, a set for each box, to (R, n, grid, grid)."""
    count, n, height, width = maps.shape
    across = (maps.view(count, n * height, width) @ columns.mT).unflatten(1, (n, height))
    return rows[:, None] @ across


def pool_shared(maps: Tensor, rows: Tensor, columns: Tensor) -> Tensor:
    """Pool (H, n, W) maps, the same for every box, to (R, n, grid, grid)."""
    (count, grid, _), (_, n, width) = rows.shape, maps.shape
    down = (rows.flatten(0, 1) @ maps.flatten(1)).view(count, grid * n, width)
    return (down @ columns.mT).view(count, grid, n, grid).transpose(1, 2)


def region(rows: Tensor, columns: Tensor, profile: Tensor) -> Tensor:
    """(R, H * W) weight of each cell, when the bins count by `profile` (grid,) along each axis."""
    return ((profile @ rows)[:, :, None] * (profile @ columns)[:, None]).flatten(1)


def resample(source: Tensor, height: int, width: int, flip: bool) -> Tensor:
    """Nearest-neighbour resampling of an (H, W, C) map. Blending patches would invent features."""
    rows, columns = (
        ((torch.arange(new, device=source.device) + 0.5) * (old / new)).long()
        for new, old in zip((height, width), source.shape, strict=False)
    )
    cells = rows[:, None] * source.shape[1] + (columns.flip(0) if flip else columns)
    return source.flatten(0, 1).index_select(0, cells.flatten()).view(height, width, -1)
