"""The paper's detectors, at small sizes and from random weights."""

import pytest
import torch
from detectron2.modeling import build_model
from detectron2.structures import Boxes, Instances
from detectron2.utils.events import EventStorage

from lowshot_d2.config import load_config
from lowshot_d2.data import load_boxes
from lowshot_d2.data.coco import coco_document
from lowshot_d2.files import write_json
from mspld_d2.fast_rcnn import hardest

from .support import load, lowshot

UNTRAINED = ["MODEL.BACKBONE.PRETRAINED", "False", "MODEL.DEVICE", "cpu"]


def test_hard_examples_are_the_highest_losses_that_do_not_coincide():
    boxes = torch.Tensor([[0, 0, 10, 10], [0, 0, 10, 11], [20, 0, 30, 10], [40, 0, 50, 10]])
    assert hardest(boxes, torch.Tensor([4, 3, 1, 2]), 2).tolist() == [0, 3]


def scenes():
    """Two images, each with a red and a green square, and proposals on and off them."""
    corners = torch.cartesian_prod(*[torch.Tensor([0, 16, 32])] * 2)
    proposals = Instances((64, 64), proposal_boxes=Boxes(torch.cat([corners, corners + 32], 1)))
    proposals.objectness_logits = torch.zeros(9)
    for places in ([0, 8], [6, 2]):
        image, boxes = torch.full((3, 64, 64), 100.0), proposals.proposal_boxes[places]
        for channel, (x0, y0, x1, y1) in enumerate(boxes.tensor.int().tolist()):
            image[channel, y0:y1, x0:x1] = 255
        truth = Instances((64, 64), gt_boxes=boxes, gt_classes=torch.arange(2))
        yield {"image": image, "proposals": proposals, "instances": truth}


FAST_RCNN = ["MODEL.ROI_HEADS.NAME", "FastRCNNROIHeads", "MODEL.ROI_BOX_HEAD.FC_DIM", "64"]
RFCN = ["MODEL.ROI_HEADS.NAME", "RFCNROIHeads", "MODEL.ROI_BOX_HEAD.CONV_DIM", "64"]
OHEM = ["MODEL.ROI_HEADS.OHEM", "True", "MODEL.ROI_HEADS.BATCH_SIZE_PER_IMAGE", "6"]


@pytest.mark.parametrize(
    "backbone", ["fast_rcnn_vgg16", "rfcn_googlenet", "rfcn_R_50", "rfcn_R_101"]
)
def test_every_head_overfits_on_every_backbone(backbone):
    """One backbone pass serves all steps. The trio's test trains through the backbones."""
    inputs, features = list(scenes()), None
    small = ["MODEL.ROI_BOX_HEAD.NAME", "FastRCNNConvFCHead", "MODEL.ROI_BOX_HEAD.NUM_FC", "2"]
    small += ["MODEL.ROI_HEADS.NUM_CLASSES", "2", "MODEL.ROI_HEADS.SCORE_THRESH_TEST", "0.5"]
    for head in (FAST_RCNN, FAST_RCNN + OHEM, RFCN, RFCN + OHEM):
        torch.manual_seed(0)
        model = build_model(load_config(backbone, [*UNTRAINED, *small, *head]))
        images, heads = model.preprocess_image(inputs), model.roi_heads
        if features is None:
            maps = model.backbone(images.tensor)["out0"].detach()
            assert maps.shape[-2:] == (4, 4)  # stride 16
            features = {"out0": (maps - maps.mean((0, 2, 3), keepdim=True)) / maps.std()}
        proposals, truths = ([x[key] for x in inputs] for key in ("proposals", "instances"))
        optimizer = torch.optim.Adam(heads.parameters(), 1e-3, fused=True)
        with EventStorage():
            for _ in range(60):
                optimizer.zero_grad()
                sum(heads(images, features, proposals, truths)[1].values()).backward()
                optimizer.step()
        for found, truth in zip(heads.eval()(images, features, proposals)[0], truths, strict=True):
            assert sorted(found.pred_classes.tolist()) == [0, 1], head
            wanted = truth.gt_boxes.tensor[found.pred_classes]
            torch.testing.assert_close(found.pred_boxes.tensor, wanted, atol=3, rtol=0)


def test_the_trio_trains_for_two_rounds_on_real_photos(voc, tmp_path):
    data = load_boxes(voc / "train.txt")
    for name, records in [("boxes", data.records[:2]), ("pool", data.records[2:5])]:
        write_json(tmp_path / f"{name}.json", coco_document(data.with_records(records)))
    settings = [
        *("INPUT.MIN_SIZE_TRAIN", "(64,)", "INPUT.MIN_SIZE_TEST", "64", "SOLVER.MAX_ITER", "2"),
        *("DATASETS.PRECOMPUTED_PROPOSAL_TOPK_TRAIN", "16", "MODEL.ROI_BOX_HEAD.CONV_DIM", "32"),
        *("DATASETS.PRECOMPUTED_PROPOSAL_TOPK_TEST", "16", "MSPLD.PRIOR.ENABLED", "False"),
        *("MSPLD.ROUNDS", "2", "MSPLD.MIN_SCORE", "0.04", "MSPLD.WARM_START", "True"),
    ]
    sources = ["--boxes", tmp_path / "boxes.json", "--unlabeled", tmp_path / "pool.json"]
    run = tmp_path / "run"
    lowshot("train", *sources, "--config", "mspld_trio", "--out", run, *UNTRAINED, *settings)
    stages = load(run / "findings.json")["stages"]
    assert [s["name"] for s in stages[3:]] == [f"round_{k}/model_{j}" for k in "12" for j in "012"]
    assert all(stage["pseudo_boxes"] > 0 for stage in stages[3:])
    lowshot("predict", run, data.records[5]["file_name"], "--out", tmp_path / "found.json")
    assert len(load(tmp_path / "found.json")) > 0
    for weights in run.rglob("*.pth"):  # 3 GB
        weights.unlink()
