"""Labels for the proposals of a tagged image, where a boxed image would use IoU matching.

Shapes: P proposals, C tags of the image, K classes of the model.
"""

from collections.abc import Callable, Sequence
from concurrent.futures import ThreadPoolExecutor
from typing import Any

import numpy as np
import torch
from detectron2.config import CfgNode, configurable
from detectron2.utils.events import get_event_storage
from detectron2.utils.registry import Registry
from torch import Tensor

from lowshot_d2.boxes import pairwise_iou
from lowshot_d2.errors import require_choice
from lowshot_d2.structures import Tags

from .assignment import assign_labels
from .bootstrap import annealed_weight, initial_scores
from .clustering import cluster_boxes
from .counts import round_stochastically

WEAK_MATCHER_REGISTRY = Registry("WEAK_MATCHER")
WEAK_MATCHER_REGISTRY.__doc__ = "Classes built from a config, and called as `LPMatcher` is."

UNPICKED = -1
"""The label of a proposal that may be background or any of its image's tags."""
IGNORED = -2
# Where tags are incomplete, a proposal that scores this much for other classes may well be one.
UNTAGGED_SCORE = 0.1


@WEAK_MATCHER_REGISTRY.register()
class LPMatcher:
    """DLWL's label assignment. For the arguments, see `add_dlwl_config`.

    It works on the host. A batch costs one transfer of boxes, one of scores and one of labels,
    however many proposals and tags it has, and clustering overlaps the head's forward pass.

    Attributes:
        average_counts: (K,) N_c for each class. Set it from the boxed data before training.
        steps: the length of training, over which the weight of S_init falls.
    """

    @configurable
    def __init__(
        self,
        *,
        num_classes: int,
        steps: int,
        counts: str = "average",
        fixed_count: float = 3.0,
        cluster_linkage: str = "average",
        cluster_iou: float = 0.2,
        spread_iou: float = 2.0,
        min_relative_score: float = 0.0,
        unpicked: str = "background",
        prior_iou: float = 0.7,
        prior_weights: tuple[float, float] = (0.5, 0.005),
    ) -> None:
        rest = {"background": num_classes, "background_or_tagged": UNPICKED, "ignored": IGNORED}
        require_choice("DLWL.UNPICKED", unpicked, list(rest))
        require_choice("DLWL.COUNTS", counts, ["average", "fixed", "image"])
        require_choice("DLWL.CLUSTER_LINKAGE", cluster_linkage, ["average", "single", "complete"])
        self.average_counts = np.full(num_classes, fixed_count)
        self.steps, self.counts, self.fixed_count = steps, counts, fixed_count
        self.cluster_linkage, self.cluster_iou = cluster_linkage, cluster_iou
        self.spread_iou, self.min_relative_score = spread_iou, min_relative_score
        self.rest, self.prior_iou, self.prior_weights = rest[unpicked], prior_iou, prior_weights

    @classmethod
    def from_config(cls, cfg: CfgNode) -> dict[str, Any]:
        dlwl = cfg.DLWL
        keys = ["COUNTS", "FIXED_COUNT", "CLUSTER_LINKAGE", "CLUSTER_IOU"]
        keys += ["SPREAD_IOU", "MIN_RELATIVE_SCORE", "UNPICKED"]
        return {
            **{key.lower(): dlwl[key] for key in keys},
            "num_classes": cfg.MODEL.ROI_HEADS.NUM_CLASSES,
            "steps": cfg.SOLVER.MAX_ITER,
            "prior_iou": dlwl.BOOTSTRAP.IOU,
            "prior_weights": (dlwl.BOOTSTRAP.WEIGHT, dlwl.BOOTSTRAP.FINAL_WEIGHT),
        }

    def __call__(
        self, boxes: Sequence[Tensor], tags: Sequence[Tags], forward: Callable[[], Tensor]
    ) -> tuple[Tensor, Tensor]:
        """
        Args:
            boxes: each image's (P, 4) proposals.
            forward: runs the head, and gives the (sum of P, K+1) log-probabilities.

        Returns:
            What `forward` gave, and each proposal's label: a class, K, `UNPICKED` or `IGNORED`.
        """
        bounds = np.cumsum([len(b) for b in boxes])[:-1]
        on_host = np.split(torch.cat(list(boxes)).float().cpu().numpy(), bounds)
        if boxes[0].is_cpu:  # the forward pass needs every core
            geometry, log_probs = list(map(self._geometry, on_host, tags)), forward()
        else:
            with ThreadPoolExecutor(1) as pool:
                clustering = pool.map(self._geometry, on_host, tags)
                log_probs, geometry = forward(), list(clustering)

        # Only the tagged classes' columns go to the host.
        columns = np.unique(np.concatenate([t.classes for t in tags]))
        scores = log_probs.detach()[:, [*columns.tolist(), -1]].exp().cpu().numpy()
        labels = [
            self.label(b, s[:, [*np.searchsorted(columns, t.classes), -1]], t, *g)
            for b, s, t, g in zip(on_host, np.split(scores, bounds), tags, geometry, strict=True)
        ]
        return log_probs, torch.from_numpy(np.concatenate(labels)).to(log_probs.device)

    def _geometry(self, boxes: np.ndarray, tags: Tags) -> tuple[np.ndarray, np.ndarray | None]:
        """What depends on the boxes alone: their clusters, and S_init."""
        clusters = cluster_boxes(boxes, self.cluster_iou, self.cluster_linkage)
        if tags.prior_scores is None:
            return clusters, None
        return clusters, initial_scores(boxes, tags.prior_boxes, tags.prior_scores, self.prior_iou)

    def instance_counts(self, tags: Tags) -> np.ndarray:
        """(C,) N_c for one visit to an image."""
        expected = self.average_counts[tags.classes]
        if self.counts == "fixed":
            expected = np.full(len(expected), self.fixed_count)
        elif self.counts == "image":
            expected = np.where(tags.counts > 0, tags.counts, expected)
        return round_stochastically(expected, torch.rand(len(expected)).numpy())

    def label(
        self,
        boxes: np.ndarray,
        scores: np.ndarray,
        tags: Tags,
        clusters: np.ndarray,
        prior: np.ndarray | None,
    ) -> np.ndarray:
        """(P,) labels for one image, from its (P, C+1) scores and S_init."""
        labels = np.full(len(boxes), self.rest, np.int64)
        if not tags.exhaustive:
            labels[1 - scores.sum(1) > UNTAGGED_SCORE] = IGNORED
        if prior is not None:
            done = min(get_event_storage().iter / max(self.steps - 1, 1), 1)
            scores = scores + annealed_weight(done, *self.prior_weights) * (prior - scores)
        assigned = assign_labels(scores, clusters, self.instance_counts(tags))
        picks = np.flatnonzero(assigned < len(tags.classes))
        strength = scores[picks, assigned[picks]]
        best = np.zeros(len(tags.classes), scores.dtype)
        np.fmax.at(best, assigned[picks], strength)
        picks = picks[~(strength < self.min_relative_score * best[assigned[picks]])]

        if len(picks):
            overlaps = pairwise_iou(boxes, boxes[picks])
            near = overlaps.max(1) >= self.spread_iou
            labels[near] = tags.classes[assigned[picks]][overlaps.argmax(1)[near]]
            labels[picks] = tags.classes[assigned[picks]]
        return labels
