import numpy as np
import pytest
import timm
import torch
from detectron2.modeling import build_backbone, build_model
from detectron2.structures import Boxes, Instances
from hypothesis import given
from hypothesis import strategies as st
from torchvision.ops import roi_align

from lowshot_d2.config import load_config
from lowshot_d2.errors import InputError
from lowshot_d2.modeling import TimmBackbone
from lowshot_d2.modeling.agreement import Ranking
from lowshot_d2.modeling.box_grids import grid_weights, pool_own, pool_shared
from lowshot_d2.modeling.factorised_heads import Prediction
from lowshot_d2.modeling.pasting import paste_copies
from lowshot_d2.modeling.scoring import score_image
from lowshot_d2.structures import UNSURE, Scored

from .support import TINY

FAMILIES = [
    *("test_vit", "test_resnet", "test_convnext", "test_efficientnet", "test_nfnet"),
    *("mobilenetv3_small_050", "swin_tiny_patch4_window7_224", "levit_128s", "inception_v3"),
    "regnetx_002",
]


@pytest.mark.parametrize("name", FAMILIES)
def test_any_timm_model_detects_on_an_image_of_any_size(name):
    model = build_model(load_config("boxes", [*TINY, "MODEL.TIMM.NAME", name])).eval()
    image = torch.randint(256, (3, 150, 203), dtype=torch.uint8)
    shape = model.backbone.output_shape()["out0"]
    assert shape.stride <= 16
    cells = round(150 / shape.stride), round(203 / shape.stride)
    assert model.encode(image)["out0"].shape == (*cells, shape.channels)
    with torch.no_grad():
        found = model([{"image": image, "height": 300, "width": 406}])[0]["instances"]
    assert found.image_size == (300, 406)
    assert found.pred_boxes.tensor[:, 2].max() > 203


def test_the_backbone_gives_timms_features_whatever_the_callers_normalisation():
    mean, std = [104.0, 117.0, 124.0], [1.0, 2.0, 3.0]
    backbone = TimmBackbone("test_resnet", [3], mean, std, bgr=True).eval()
    reference = timm.create_model("test_resnet", features_only=True, out_indices=[3]).eval()
    reference.load_state_dict(backbone.model.state_dict())
    rgb = torch.rand(1, 3, 64, 96)

    def normalised(images, mean, std):
        return (images - torch.tensor(mean).view(3, 1, 1)) / torch.tensor(std).view(3, 1, 1)

    expected = reference(normalised(rgb, *map(reference.pretrained_cfg.get, ["mean", "std"])))[0]
    ours = backbone(normalised(255 * rgb.flip(1), mean, std))["out0"]
    torch.testing.assert_close(ours, expected, atol=1e-4, rtol=1e-4)


def test_vgg_keeps_its_first_layers_fixed():
    cfg = load_config("fast_rcnn_vgg16", ["MODEL.BACKBONE.PRETRAINED", "False"])
    weights = [p for p in build_backbone(cfg).parameters() if p.ndim == 4]
    assert [p.requires_grad for p in weights] == [False] * 4 + [True] * 9


def test_an_unknown_backbone_is_named():
    with pytest.raises(InputError, match="'resnet5o' could not be built"):
        build_backbone(load_config("boxes", ["MODEL.TIMM.NAME", "resnet5o"]))


@given(st.integers(0, 2**31), st.integers(1, 3))
def test_pooling_by_products_equals_roi_align(seed, cells_in_a_bin):
    torch.manual_seed(seed)
    maps, corners = torch.randn(1, 2, 20, 24), 1 + 6 * torch.rand(5, 2)
    boxes = torch.cat([corners, corners + 4 * cells_in_a_bin], 1)
    expected = roi_align(maps, [boxes], 4, sampling_ratio=cells_in_a_bin, aligned=True)
    weights = grid_weights(boxes, 20, 24, grid=4, context=1)
    own = pool_own(maps.repeat(5, 1, 1, 1), *weights)
    for pooled in (own, pool_shared(maps[0].transpose(0, 1), *weights)):
        torch.testing.assert_close(pooled, expected, atol=1e-4, rtol=1e-4)


@given(st.integers(0, 2**31))
def test_pasted_copies_are_where_their_boxes_say(seed):
    patches = torch.eye(2)[0].repeat(24, 32, 1)
    patches[2:10, 3:9] = torch.eye(2)[1]
    target = Instances((240, 320), gt_boxes=Boxes(torch.Tensor([[30, 20, 90, 100]])))
    target.gt_classes = torch.tensor([7])
    result = paste_copies([patches], target, 10, np.random.default_rng(seed))
    expected, covered = torch.zeros(24, 32), 0
    for n, (x0, y0, x1, y1) in enumerate((result.gt_boxes.tensor / 10).long().tolist()):
        expected[y0:y1, x0:x1] = 1
        covered += n > 0 and max(min(x1, 9) - max(x0, 3), 0) * max(min(y1, 10) - max(y0, 2), 0)
    assert torch.equal(patches[..., 1], expected)
    assert result.gt_classes.tolist() == [UNSURE if covered > 0.4 * 48 else 7] + [7] * (
        len(result) - 1
    )
    assert len(result) > 1
    assert target.gt_classes.tolist() == [7]


@pytest.mark.parametrize(("inferred", "taught"), [(False, [0, 1, 2, 4]), (True, [0, 1, 4])])
def test_unsure_boxes_and_what_inferred_boxes_may_have_missed_teach_nothing(inferred, taught):
    """On the object; a part of it; a likely object elsewhere; on the unsure box; background."""
    heads = build_model(load_config("boxes", [*TINY, "MODEL.ROI_HEADS.NUM_CLASSES", "2"])).roi_heads
    boxes = torch.Tensor(
        [[0, 0, 9, 9], [0, 0, 9, 2], [20, 0, 29, 9], [40, 0, 49, 9], [60, 0, 69, 9]]
    )
    target = Instances((9, 70), gt_boxes=Boxes(boxes[[0, 3]]), gt_classes=torch.tensor([0, UNSURE]))
    target.gt_inferred = torch.tensor([inferred] * 2)
    fit, moved = torch.zeros(5, requires_grad=True), (boxes + 1).requires_grad_()
    prediction = Prediction(torch.eye(3)[[0, 0, 1, 1, 2]], fit, moved)
    losses = heads.losses(prediction, [Instances((9, 70), proposal_boxes=Boxes(boxes))], [target])
    sum(losses.values()).backward()
    assert fit.grad.nonzero()[:, 0].tolist() == taught
    assert moved.grad.any(1).tolist() == [not inferred] + [False] * 4


@pytest.mark.parametrize("name", ["test_vit", "test_resnet"])
def test_layers_that_a_backbone_lacks(name):
    pixels = {"pixel_mean": [0, 0, 0], "pixel_std": [1, 1, 1], "pretrained": False}
    layers = TimmBackbone(name, (), earlier=40, **pixels).layers_by_output
    assert layers["out1"] == (0 if name == "test_vit" else layers["out0"])
    with pytest.raises(InputError, match=r"has no layers \[40\]"):
        TimmBackbone(name, (40,), **pixels)


def test_consensus_in_a_worked_example():
    """Three boxes agree, a fourth is half of them, a fifth stands apart, and one is padding."""
    boxes = torch.tensor([[0.0, 0, 8, 8]] * 3 + [[0, 0, 4, 8]] + [[20, 20, 30, 30]] * 2)
    scores = torch.tensor([[0.6, 0.2, 0.2]] * 5 + [[0, 0, 0]])
    agreeing = torch.tensor([3 + 1 / 256] * 3 + [1 + 3 / 256, 1])
    result = Ranking(consensus=True)([Scored(boxes, scores)], torch.zeros(6)).scores
    torch.testing.assert_close(result[:5, :2], scores[:5, :2] / (1 + 1 / agreeing[:, None]))
    assert result[4:].flatten().tolist() == pytest.approx([0.3, 0.1, 0.6, 0, 0, 1])


def test_every_step_competes_and_a_proposals_objectness_follows_it():
    """Of two proposals, with an objectness of 1/4 and 1/25, the first moves onto the second."""
    near, far = [0.0, 0, 8, 8], [20.0, 20, 30, 30]
    steps = [
        Scored(torch.tensor([far, near]), torch.tensor([[0.8, 0.2], [0.5, 0.5]])),
        Scored(torch.tensor([near, near]), torch.tensor([[0.4, 0.6], [1.0, 0.0]])),
    ]
    logits = torch.tensor([1 / 4, 1 / 25]).logit()
    boxes, scores = Ranking(True, True, 0.5)(steps, logits)
    assert boxes.tolist() == [far, near, near, near]
    expected = [0.8 / 2 / 3, 0.5 / 5 * 0.6, 0.4 / 2 * 0.6, 1 / 5 * 0.6]
    assert scores[:, 0].tolist() == pytest.approx(expected)
    torch.testing.assert_close(Ranking()(steps, logits), steps[1])


def test_the_rank_of_a_precomputed_proposal_is_not_taken_for_its_objectness():
    assert Ranking.of(load_config("dlwl")).objectness_power == 0.5
    given = load_config("boxes", ["MODEL.PROPOSAL_GENERATOR.NAME", "PrecomputedProposals"])
    assert Ranking.of(given).objectness_power == 0


def test_proposals_need_no_objectness():
    model = build_model(load_config("boxes", TINY)).eval()
    images, features = model.extract([{"image": 255 * torch.rand(3, 64, 96)}])
    (own,), _ = model.proposal_generator(images, features)
    own.objectness_logits = torch.full((len(own),), torch.inf)
    (certain,), _ = model.roi_heads(images, features, [own])
    own.remove("objectness_logits")
    (plain,), _ = model.roi_heads(images, features, [own])
    assert len(plain) > 0
    torch.testing.assert_close(plain.scores, certain.scores)


def test_consensus_changes_detections_and_not_what_teaches():
    item, best, taught = {"image": 255 * torch.rand(3, 64, 96)}, [], []
    for setting in ("False", "True"):
        torch.manual_seed(0)
        cfg = load_config("boxes", [*TINY, "MODEL.FACTORISED.CONSENSUS", setting])
        cfg.MODEL.FACTORISED.EVERY_STEP = False  # so that each box counts itself in full
        model = build_model(cfg).eval()
        best.append(model([item])[0]["instances"].scores[0].item())
        taught.append(score_image(model, item)[0].scores)
    assert 0.49 * best[0] < best[1] < best[0]
    assert torch.equal(*taught)
