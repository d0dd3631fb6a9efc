"""F*: several detectors' outputs on the same proposals, made into one."""

from collections.abc import Sequence

import torch
from torch import Tensor

from lowshot_d2.structures import Scored


def fuse(outputs: Sequence[Scored]) -> Scored:
    """The mean of the scores, and of the boxes. A class-agnostic box stands for every class."""
    width = max(output.boxes.shape[1] for output in outputs)
    boxes = [output.boxes.repeat(1, width // output.boxes.shape[1]) for output in outputs]
    scores = [output.scores for output in outputs]
    return Scored(torch.stack(boxes).mean(0), torch.stack(scores).mean(0))


def best_class_boxes(scored: Scored) -> Tensor:
    """(P, 4): each proposal's box for its best class."""
    if scored.boxes.shape[1] == 4:
        return scored.boxes
    rows = torch.arange(len(scored.boxes))
    return scored.boxes.unflatten(1, (-1, 4))[rows, scored.scores[:, :-1].argmax(1)]
