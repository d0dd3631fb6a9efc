"""ROI heads for few examples: P(class, object) = P(class | box) * P(the box fits an object).

Shapes: R boxes, K classes, D feature channels, an H x W map of patches, a G x G grid on each box.
"""

from typing import Any, NamedTuple

import torch
import torch.nn.functional as F
from detectron2.config import CfgNode, configurable
from detectron2.layers import ShapeSpec
from detectron2.modeling import ROI_HEADS_REGISTRY
from detectron2.structures import Boxes, ImageList, Instances
from torch import Tensor, nn
from torchvision.ops import box_iou, generalized_box_iou_loss

from ..structures import UNSURE, Scored, is_inferred
from .agreement import Ranking, voted_boxes
from .box_grids import grid_weights, keep_inside, pool_own, pool_shared, region
from .frozen_rcnn import patches_of
from .localisers import LOCALISERS, GridLocaliser, SideLocaliser
from .patch_net import KIN, PLACE
from .precision import frozen_precision, products_in
from .scoring import ScoringROIHeads, TestLimits
from .windows import Part, by_neighbourhood

TEMPERATURE = 20.0  # cosine similarity -> logit
FIT_RANGE = (0.3, 0.8)  # the IoUs over which the target of "fits" rises from 0 to 1
FIT_POWER = 2.0  # how much more a box's fit counts in its score than its class
CLASS_IOU = (0.1, 0.5)  # the classifier learns background below the first, a class above the second


class Prediction(NamedTuple):
    class_logits: Tensor  # (R, K+1)
    fit_logits: Tensor  # (R,)
    boxes: Tensor  # (R, 4), refined, in pixels


class Scene(NamedTuple):
    """What all the boxes of one image are described from."""

    patches: Tensor  # (H, W, D)
    kin: Tensor  # (H, W, channels)
    classes: Tensor  # (H, W, K), each patch's probabilities
    shared: Tensor  # (H, channels, W), the maps that are the same for every box, `PLACE` last

    def within(self, part: Part) -> "Scene":
        shared = self.shared[part[0], :, part[1]]
        return Scene(self.patches[part], self.kin[part], self.classes[part], shared)


@ROI_HEADS_REGISTRY.register()
class FactorisedROIHeads(ScoringROIHeads):
    """A cosine classifier on a box's mean feature, and one localiser for all classes.

    The localiser never sees raw features, which it would learn by heart from a few images. It sees
    a grid, over the box and its surroundings, of how each patch relates to the box. It needs
    `FrozenRCNN`'s unit-length features, and uses its patch network's maps where there are any. For
    the arguments, see MODEL.FACTORISED in the config.
    """

    @configurable
    def __init__(
        self,
        *,
        in_feature: str,
        shape: ShapeSpec,
        localiser: str,
        refinements: int,
        grid: int,
        context: float,
        learned_channels: int,
        hidden: int,
        dropout: float,
        noise: float,
        jittered_boxes: int,
        test_limits: TestLimits,
        precision: torch.dtype = torch.float32,
        ranking: Ranking | None = None,
        **kwargs: Any,
    ) -> None:
        super().__init__(**kwargs)
        self.in_feature, self.stride = in_feature, shape.stride
        self.grid, self.context, self.noise = grid, context, noise
        self.jittered_boxes, self._test_limits = jittered_boxes, test_limits
        self.precision, self.refinements = precision, refinements
        self.ranking = ranking or Ranking()
        self.dropout = nn.Dropout(dropout)
        self.prototypes = nn.Parameter(torch.randn(self.num_classes + 1, shape.channels) * 0.01)
        self.class_bias = nn.Parameter(torch.zeros(self.num_classes + 1))
        self.learned = nn.Linear(shape.channels, learned_channels)
        position = ((torch.arange(grid) + 0.5) / grid * 2 - 1) * context  # the box spans -1 to 1
        self.register_buffer("core", (1 - position**2).clamp(min=0), persistent=False)
        self.localiser: SideLocaliser | GridLocaliser = LOCALISERS[localiser](
            7 + learned_channels, position.abs() < 1, hidden
        )
        self.box_size = nn.Linear(2, hidden)

    @classmethod
    def from_config(cls, cfg: CfgNode, input_shape: dict[str, ShapeSpec]) -> dict[str, Any]:
        heads = cfg.MODEL.ROI_HEADS
        settings = {key.lower(): value for key, value in cfg.MODEL.FACTORISED.items()}
        return {
            **super().from_config(cfg),
            **{key: value for key, value in settings.items() if not hasattr(Ranking, key)},
            "ranking": Ranking.of(cfg),
            "in_feature": heads.IN_FEATURES[0],
            "shape": input_shape[heads.IN_FEATURES[0]],
            "test_limits": TestLimits.of(cfg),
            "precision": frozen_precision(cfg),
        }

    def forward(
        self,
        images: ImageList,
        features: dict[str, Tensor],
        proposals: list[Instances],
        targets: list[Instances] | None = None,
    ) -> tuple[list[Instances], dict[str, Tensor]]:
        if self.training:
            assert targets is not None, "training needs targets"
            proposals = list(map(self._with_jittered_truth, proposals, targets))
            return proposals, self.losses(self.predict(features, proposals), proposals, targets)
        results = []
        for own, *steps in zip(proposals, *self.steps(features, proposals), strict=True):
            ranked = self.ranking(steps, own.get_fields().get("objectness_logits"))
            results.append(self.select(ranked, own.image_size)[0])
        return results, {}

    @torch.no_grad()
    def keep_boxes(self) -> None:
        """Have it leave proposals where they are, for training that has no box to regress to."""
        for weight in self.localiser.moves():
            weight.zero_()

    def predict(self, features: dict[str, Tensor], proposals: list[Instances]) -> Prediction:
        return self._predict(self._scenes(features, proposals), proposals)

    def _predict(self, scenes: list[Scene], proposals: list[Instances]) -> Prediction:
        described = map(self._describe, scenes, proposals)
        grids, class_logits = map(torch.cat, zip(*described, strict=True))
        if self.training and self.noise:
            grids = grids + torch.empty_like(grids).uniform_(-1.7 * self.noise, 1.7 * self.noise)
        start = torch.cat([p.proposal_boxes.tensor for p in proposals])
        extent = (start[:, 2:] - start[:, :2]).clamp(min=1)
        size = (extent / self.stride).log() - 2
        sizes = self.box_size(torch.stack([size, size.flip(1)]))
        with products_in(self.precision, grids.device):
            output = self.localiser(grids[:, :-2], grids[:, -2:], sizes).float()
        refined = start + 0.2 * output[:, :4] * extent.repeat(1, 2)
        return Prediction(class_logits.float(), output[:, 4], refined)

    def _classify(self, features: Tensor) -> Tensor:
        weight = TEMPERATURE * F.normalize(self.prototypes)
        return F.linear(features, weight.to(features.dtype)).float() + self.class_bias

    def _scenes(self, features: dict[str, Tensor], proposals: list[Instances]) -> list[Scene]:
        return [self._scene(features, i, p.image_size) for i, p in enumerate(proposals)]

    def _scene(self, features: dict[str, Tensor], image: int, size: tuple[int, int]) -> Scene:
        def part(name: str) -> Tensor:
            return patches_of(features[name][image], size, self.stride, self.precision)

        patches = part(self.in_feature)
        kin = part(KIN) if KIN in features else patches
        places = part(PLACE) if PLACE in features else torch.zeros_like(patches[..., :2])
        with torch.no_grad():
            classes = self._classify(patches).softmax(2)[..., :-1]
        learned = F.linear(patches, self.learned.weight.to(patches)).float() + self.learned.bias
        shared = [4 * learned.mT, _edges(patches).float(), 2 * places.mT.float()]
        return Scene(patches, kin, classes, torch.cat(shared, 1))

    def _describe(self, scene: Scene, proposals: Instances) -> tuple[Tensor, ...]:
        """One image's (R, channels, G, G) grids, `PLACE` last, and its class logits."""
        boxes = proposals.proposal_boxes.tensor / self.stride

        def reach() -> Tensor:
            margin = (boxes[:, 2:] - boxes[:, :2]) * (self.context - 1) / 2 + 1
            return boxes + torch.cat([-margin, margin], 1)

        def within(items: Tensor | slice, part: Part) -> tuple[Tensor, Tensor]:
            start = boxes.new_tensor([part[1].start, part[0].start] * 2)
            return self._grids(scene.within(part), boxes[items] - start)

        return by_neighbourhood(within, reach, *scene.kin.shape[:2])

    def _grids(self, scene: Scene, boxes: Tensor) -> tuple[Tensor, Tensor]:
        height, _, width = scene.shared.shape
        flat, kin, classes = (maps.flatten(0, 1) for maps in scene[:3])
        rows, columns = grid_weights(boxes, height, width, self.grid, self.context)
        core = region(rows, columns, self.core)
        class_logits = self._classify(self.dropout(F.normalize((core.to(flat) @ flat).float())))

        with torch.no_grad():
            inside = region(rows, columns, self.core.sign())
            ring = region(rows, columns, torch.ones_like(self.core)) - inside
            means = F.normalize((torch.stack([core, ring]).to(kin) @ kin).float(), dim=2)
            like_core, like_ring = (means.to(kin) @ kin.T).float()
            typical = (like_core * core).sum(1, keepdim=True) / (core.sum(1, keepdim=True) + 1e-6)
            belongs = (10 * (like_core - 0.8 * typical)).sigmoid()
            same_class = class_logits[:, :-1].softmax(1) @ classes.T
            own = torch.stack([3 * like_core, 3 * like_ring, 2 * belongs, 2 * same_class], 1)
            own = pool_own(own.unflatten(2, (height, width)), rows, columns)
        pooled = pool_shared(scene.shared, rows, columns)
        own_places = pooled[:, -2:] * own[:, 2:3].clamp(max=1)
        return torch.cat([own, pooled[:, :-2], own_places], 1), class_logits

    def _with_jittered_truth(self, proposals: Instances, target: Instances) -> Instances:
        truth = target.gt_boxes.tensor[target.gt_classes != UNSURE]
        boxes = proposals.proposal_boxes.tensor
        if len(truth):
            truth = truth[torch.randint(len(truth), (self.jittered_boxes,))]
            spread = 0.35 * torch.rand_like(truth[:, :1]) * (truth[:, 2:] - truth[:, :2])
            jittered = truth + torch.randn_like(truth) * spread.repeat(1, 2)
            boxes = torch.cat([keep_inside(jittered, target.image_size), boxes])
        if len(boxes) > self.batch_size_per_image:
            extra = self.jittered_boxes if len(truth) else 0
            drawn = extra + torch.randperm(len(boxes) - extra, device=boxes.device)
            boxes = torch.cat([boxes[:extra], boxes[drawn]])[: self.batch_size_per_image]
        return Instances(proposals.image_size, proposal_boxes=Boxes(boxes))

    def losses(
        self, prediction: Prediction, proposals: list[Instances], targets: list[Instances]
    ) -> dict[str, Tensor]:
        matches = map(self._match, proposals, targets)
        iou, gt_boxes, gt_classes, inferred = map(torch.cat, zip(*matches, strict=True))
        # An image with inferred boxes may hold objects that they miss. What looks like one is left
        # alone, unless it is a poor box on an inferred object of that same class.
        guess = prediction.class_logits.argmax(1)
        is_poor_box = (guess == gt_classes) & (iou > CLASS_IOU[0])
        doubtful = inferred & (iou < CLASS_IOU[1]) & (guess < self.num_classes) & ~is_poor_box

        labels = torch.where((iou < CLASS_IOU[0]) & ~doubtful, self.num_classes, UNSURE)
        labels = torch.where(iou > CLASS_IOU[1], gt_classes, labels)
        class_loss = F.cross_entropy(
            prediction.class_logits, labels, ignore_index=UNSURE, reduction="sum"
        )
        fit = ((iou - FIT_RANGE[0]) / (FIT_RANGE[1] - FIT_RANGE[0])).clamp(0, 1)
        near = iou > FIT_RANGE[0]
        known = ~(doubtful | (near & (gt_classes == UNSURE)))
        fit_loss = F.binary_cross_entropy_with_logits(
            prediction.fit_logits, fit, known.float(), reduction="sum"
        )
        exact = near & known & ~inferred
        box_loss = generalized_box_iou_loss(prediction.boxes[exact], gt_boxes[exact], "sum")
        return {
            "loss_cls": class_loss / (labels != UNSURE).sum().clamp(min=1),
            "loss_fit": 2 * fit_loss / known.sum().clamp(min=1),
            "loss_box_reg": 2 * box_loss / exact.sum().clamp(min=1),
        }

    @staticmethod
    def _match(proposals: Instances, target: Instances) -> tuple[Tensor, Tensor, Tensor, Tensor]:
        """Each proposal's IoU with its best true box; that box, its class, and `is_inferred`."""
        truth = F.pad(target.gt_boxes.tensor, (0, 0, 0, 1))  # an empty box stands in for none
        iou, best = box_iou(proposals.proposal_boxes.tensor, truth).nan_to_num_().max(1)
        inferred = torch.full_like(iou, is_inferred(target), dtype=torch.bool)
        return iou, truth[best], F.pad(target.gt_classes, (0, 1))[best], inferred

    def log_probs(self, features: dict[str, Tensor], proposals: list[Instances]) -> Tensor:
        return _joint_log_probs(self.predict(features, proposals))

    def refine_and_score(
        self, features: dict[str, Tensor], proposals: Instances
    ) -> tuple[Scored, Tensor]:
        steps = [scored for (scored,) in self.steps(features, [proposals])]
        _, support = self.ranking.weigh(steps, proposals.get_fields().get("objectness_logits"))
        return steps[-1], support[len(support) - len(proposals) :]

    def steps(self, features: dict[str, Tensor], proposals: list[Instances]) -> list[list[Scored]]:
        """Each image's result for the proposals as they are, and then after each refinement."""
        scenes = self._scenes(features, proposals)
        steps = [self._score(scenes, proposals)]
        for _ in range(self.refinements):
            moved = [
                Instances(p.image_size, proposal_boxes=Boxes(scored.boxes))
                for p, scored in zip(proposals, steps[-1], strict=True)
            ]
            steps.append(self._score(scenes, moved))
        return steps

    def score(self, features: dict[str, Tensor], proposals: list[Instances]) -> list[Scored]:
        return self._score(self._scenes(features, proposals), proposals)

    def _score(self, scenes: list[Scene], proposals: list[Instances]) -> list[Scored]:
        lengths = [len(p) for p in proposals]
        prediction = self._predict(scenes, proposals)
        parts = prediction.boxes.split(lengths), _joint_log_probs(prediction).exp().split(lengths)
        return [
            Scored(keep_inside(boxes, p.image_size), scores)
            for p, boxes, scores in zip(proposals, *parts, strict=True)
        ]

    @property
    def test_limits(self) -> TestLimits:
        return self._test_limits

    def select(
        self, scored: Scored, image_size: tuple[int, int], **limits: Any
    ) -> tuple[Instances, Tensor]:
        """NMS, then `voted_boxes`."""
        found, kept = super().select(scored, image_size, **limits)
        boxes = voted_boxes(found.pred_boxes.tensor, found.scores, found.pred_classes, scored)
        found.pred_boxes = Boxes(boxes)
        return found, kept


def _joint_log_probs(prediction: Prediction) -> Tensor:
    classes = prediction.class_logits.log_softmax(1)
    fits = FIT_POWER * F.logsigmoid(prediction.fit_logits)[:, None]
    misfits = (-fits.expm1()).clamp(min=1e-12).log()
    background = torch.logaddexp(classes[:, -1:] + fits, misfits)
    return torch.cat([classes[:, :-1] + fits, background], 1)


def _edges(patches: Tensor) -> Tensor:
    """(H, 3, W): how unlike its neighbours each patch is, along x and y; and 1, to show padding."""
    across = F.pad(1 - torch.linalg.vecdot(patches[:, 1:], patches[:, :-1]), (1, 1))
    down = F.pad(1 - torch.linalg.vecdot(patches[1:], patches[:-1]), (0, 0, 1, 1))
    along_x, along_y = 2 * (across[:, 1:] + across[:, :-1]), 2 * (down[1:] + down[:-1])
    return torch.stack([along_x, along_y, torch.ones_like(along_x)], 1)
