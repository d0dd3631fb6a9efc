"""Working on a large image part by part, so that the cost grows only with its area."""

import math
from collections.abc import Callable
from typing import Any

import torch
import torch.nn.functional as F
from torch import Tensor

OVERLAP = 1 / 8  # the least share of a window that the next one covers too
BLOCK = 32  # patches along each side of a neighbourhood
SMALL_MAP = 2500  # patches; up to this many, parts cost more than they save

Part = tuple[slice, slice]  # rows and columns of a map


def stitched(
    network: Callable[[Tensor], dict[str, Tensor]],
    strides: dict[str, int],
    image: Tensor,
    window: int,
) -> dict[str, Tensor]:
    """A network's (1, C, h, w) maps of a (1, 3, H, W) image, blended from overlapping windows.

    The image's sides are multiples of the largest of the maps' `strides`.
    """
    step = max(strides.values())
    rows, columns = (_spans(side // step, window // step, image.device) for side in image.shape[2:])
    down, across = (_finer(spans, step) for spans in (rows, columns))
    tiles = image[0].index_select(1, down.flatten()).index_select(2, across.flatten())
    tiles = tiles.view(3, *down.shape, *across.shape).permute(1, 3, 0, 2, 4).flatten(0, 1)
    outputs = list(map(network, [tiles] if torch.compiler.is_compiling() else tiles.split(1)))
    maps = {}
    for name, stride in strides.items():
        parts = torch.cat([output.pop(name).permute(0, 2, 3, 1) for output in outputs])
        parts = parts.unflatten(0, (rows.shape[0], columns.shape[0])).transpose(1, 2)
        height, width = (side // stride for side in image.shape[2:])
        strips = _blend(parts, _finer(rows, step // stride), height).permute(1, 2, 0, 3)
        maps[name] = _blend(strips, _finer(columns, step // stride), width).permute(2, 1, 0)[None]
    return maps


def _spans(length: int, window: int, device: torch.device) -> Tensor:
    """(windows, side) positions: the fewest windows that cover `length`, at their shortest."""
    overlap = math.ceil(OVERLAP * window)
    advance = max(window - overlap, 1)
    count: Any = torch.sym_max((length - overlap + advance - 1) // advance, 1)
    side = (length + (count - 1) * (overlap + 1)) // count
    gaps: Any = torch.sym_max(count - 1, 1)  # both are symbolic in an export
    starts = torch.arange(count, device=device) * (length - side) // gaps
    return starts[:, None] + torch.arange(side, device=device)


def _finer(spans: Tensor, factor: int) -> Tensor:
    return (spans[..., None] * factor + torch.arange(factor, device=spans.device)).flatten(1)


def _blend(parts: Tensor, spans: Tensor, length: int) -> Tensor:
    """(windows, side, ...) to (length, ...). A value counts less the nearer it is to an edge."""
    rising = torch.arange(spans.shape[1], device=spans.device) + 0.5
    weights = torch.minimum(rising, spans.shape[1] - rising).square().repeat(spans.shape[0])
    is_at = spans.flatten() == torch.arange(length, device=spans.device)[:, None]
    shares = F.normalize(is_at * weights, p=1)
    return torch.tensordot(shares.to(parts), parts.flatten(0, 1), 1)


def by_neighbourhood(
    function: Callable[[Tensor | slice, Part], tuple[Tensor, ...]],
    reach: Callable[[], Tensor],
    height: int,
    width: int,
) -> tuple[Tensor, ...]:
    """Apply `function` to items that lie together, with only the part of a map that they need.

    Args:
        function: from which items, and a part, to tensors with a row for each of those items.
        reach: gives the (N, 4) box, in patches, beyond which each item reads nothing.
    """
    whole = slice(0, height), slice(0, width)
    if torch.compiler.is_compiling() or height * width <= SMALL_MAP or not len(boxes := reach()):
        return function(slice(None), whole)
    limit = boxes.new_tensor([width, height])
    low = boxes[:, :2].floor().clamp(min=0).minimum(limit - 1).long()
    high = boxes[:, 2:].ceil().minimum(limit).long().maximum(low + 1)
    x, y = ((low + high) // (2 * BLOCK)).T
    is_large = (high - low).amax(1) > 2 * BLOCK
    blocks, order = (y * width + x).masked_fill(is_large, -1).sort(stable=True)
    outputs = []
    for items in order.split(blocks.unique_consecutive(return_counts=True)[1].tolist()):
        (x0, y0), (x1, y1) = low[items].amin(0).tolist(), high[items].amax(0).tolist()
        outputs.append(function(items, (slice(y0, y1), slice(x0, x1))))
    return tuple(torch.cat(parts)[order.argsort()] for parts in zip(*outputs, strict=True))
