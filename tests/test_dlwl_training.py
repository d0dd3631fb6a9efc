from importlib.resources import files

import numpy as np
import pytest
import torch
from detectron2.checkpoint import DetectionCheckpointer
from detectron2.config import get_cfg
from detectron2.modeling import build_model
from detectron2.structures import Boxes, Instances
from detectron2.utils.events import EventStorage

from lowshot_d2.config import load_config
from lowshot_d2.data import load_boxes, load_tags
from lowshot_d2.engine.detector import load_detector
from lowshot_d2.files import read_ragged
from lowshot_d2.structures import Tags

from .support import TINY, final_weights, load, lowshot, train

SMALL_R50 = [
    *("MODEL.WEIGHTS", "", "MODEL.DEVICE", "cpu", "MODEL.PIXEL_STD", "[5000.0, 5000.0, 5000.0]"),
    *("MODEL.RPN.POST_NMS_TOPK_TEST", "30", "MODEL.ROI_HEADS.BATCH_SIZE_PER_IMAGE", "16"),
    *("INPUT.MIN_SIZE_TRAIN", "(64,)", "INPUT.MIN_SIZE_TEST", "64"),
    *("MODEL.ROI_HEADS.SCORE_THRESH_TEST", "0.0"),
]


@pytest.fixture(scope="module", params=["dlwl", "dlwl_R_50_FPN"])
def model(request):
    torch.manual_seed(0)
    return build_model(load_config(request.param, TINY if request.param == "dlwl" else SMALL_R50))


def item(kind):
    boxes = torch.tensor([[8.0, 8, 50, 60]] * (kind == "boxed")).view(-1, 4)
    targets = Instances((64, 96), gt_boxes=Boxes(boxes), gt_classes=torch.ones(len(boxes)).long())
    tags = Tags(np.array([1, 4]), np.array([0, 2]))
    return {
        "image": 255 * torch.rand(3, 64, 96),
        "instances": tags if kind == "tagged" else targets,
    }


def step(model, *kinds):
    model.zero_grad()
    with EventStorage():
        losses = model([item(kind) for kind in kinds])
    sum(losses.values()).backward()
    moved = {name for name, p in model.named_parameters() if p.grad is not None and p.grad.any()}
    return {name: loss.item() for name, loss in losses.items()}, moved


def test_tagged_images_train_neither_proposals_nor_box_regression(model):
    losses, moved = step(model, "tagged", "tagged")
    assert losses.pop("loss_weak") > 0
    assert set(losses.values()) == {0}
    assert {"roi_heads.prototypes", "roi_heads.box_predictor.cls_score.weight"} & moved
    assert not any("proposal_generator" in name or "bbox_pred" in name for name in moved)
    if hasattr(model.roi_heads, "localiser"):
        assert not model.roi_heads.localiser.move.weight.grad.any()


@pytest.mark.parametrize(
    "kinds", [["boxed"], ["empty"], ["boxed", "tagged"], ["tagged", "empty", "tagged", "boxed"]]
)
def test_any_mix_of_images_gives_the_same_finite_losses(model, kinds):
    losses, moved = step(model, *kinds)
    assert losses.keys() == step(model, "tagged")[0].keys()
    assert np.isfinite(list(losses.values())).all()
    assert (losses["loss_weak"] > 0) == ("tagged" in kinds)
    assert (losses["loss_box_reg"] > 0) == ("boxed" in kinds)
    assert any("proposal_generator" in name for name in moved)


def test_priors_are_the_best_detections_with_a_score_for_each_tag(drawn, tmp_path):
    run = train(drawn, tmp_path, "DLWL.BOOTSTRAP.DETECTIONS", "20", tags=drawn / "tags.csv")
    boxes, scores = read_ragged(run / "stages" / "round_2" / "priors.npz", "boxes", "scores")
    tags = [len(r["pos_category_ids"]) for r in load_tags(drawn / "tags.csv").records]
    assert [b.shape for b in boxes] == [(20, 4)] * 19
    assert [len(s) for s in scores] == [20 * (count + 1) for count in tags]


def test_the_papers_recipe_trains_weights_for_detectron2s_stock_model(drawn, tmp_path):
    run, schedule = tmp_path / "run", ["SOLVER.MAX_ITER", "3", "SOLVER.IMS_PER_BATCH", "2"]
    data = ["--boxes", drawn / "boxes.json", "--tags", drawn / "tags.csv"]
    lowshot("train", *data, "--config", "dlwl_R_50_FPN", "--out", run, *SMALL_R50, *schedule)
    cfg, zoo = get_cfg(), files("detectron2") / "model_zoo" / "configs"
    cfg.merge_from_file(str(zoo / "COCO-Detection" / "faster_rcnn_R_50_FPN_1x.yaml"))
    cfg.merge_from_list([*SMALL_R50, "MODEL.ROI_HEADS.NUM_CLASSES", 5])
    stock = build_model(cfg).eval()
    assert stock.state_dict().keys() == final_weights(run).keys()
    DetectionCheckpointer(stock).load(str(run / "model_final.pth"))

    ours, record = load_detector(run), load_boxes(drawn / "val.json").records[0]
    with torch.no_grad():
        theirs = stock([ours.mapper.for_test(record)])[0]["instances"]
    assert len(theirs) > 0
    assert ours.detect(record).boxes.tolist() == theirs.pred_boxes.tensor.tolist()


def test_the_default_recipe_learns_drawn_objects_from_five_boxed_scenes(real_run):
    assert load(real_run / "results.json")["final"]["AP50"] > 70


def test_a_class_that_is_tagged_on_every_image_is_still_learned(drawn, tmp_path):
    """No tagged image lacks it, so only its boxes can tell it from the background."""
    header, *rows = (drawn / "tags.csv").read_text().splitlines()
    starry = {row.partition(",")[0] for row in rows if row.endswith("star")}
    rows = [row for row in rows if row.partition(",")[0] in starry]
    (tmp_path / "tags.csv").write_text("\n".join([header, *rows]))
    data = ["--boxes", drawn / "boxes.json", "--tags", tmp_path / "tags.csv"]
    short = ["INPUT.MAX_SIZE_TEST", "336", "SOLVER.MAX_ITER", "120", "DLWL.ITER_FACTOR", "1"]
    run, exact = tmp_path / "run", ["MODEL.FROZEN.PRECISION", "float32"]
    lowshot("train", *data, "--val", drawn / "val.json", "--out", run, *short, *exact)
    assert load(run / "results.json")["final"]["per_class"]["star"]["AP50"] > 80
