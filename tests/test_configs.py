"""Every shipped config, shrunk, on made-up data in its benchmark's real layout."""

import runpy
import subprocess
import sys
from pathlib import Path

import pytest

from lowshot_d2.config import load_config, shipped_configs
from lowshot_d2.data import load_boxes
from lowshot_d2.engine import pipeline

from .support import DEVICES, TINY, dump, load, photo
from .test_box_readers import voc_object, voc_xml

ROOT = Path(__file__).parents[1]
SHRUNK = [
    *("MODEL.TIMM.NAME", "test_resnet", "MODEL.BACKBONE.PRETRAINED", "False", "MODEL.WEIGHTS", ""),
    *("MODEL.RESNETS.RES2_OUT_CHANNELS", "16", "MODEL.RESNETS.WIDTH_PER_GROUP", "1"),
    *("MODEL.FPN.OUT_CHANNELS", "8", "MODEL.PIXEL_STD", "[5000.0, 5000.0, 5000.0]"),
    *("MODEL.ROI_BOX_HEAD.NAME", "FastRCNNConvFCHead", "MODEL.ROI_BOX_HEAD.NUM_FC", "1"),
    *("MODEL.ROI_BOX_HEAD.FC_DIM", "8", "MODEL.ROI_BOX_HEAD.CONV_DIM", "8"),
    *("INPUT.MIN_SIZE_TRAIN", "(64,)", "INPUT.MIN_SIZE_TEST", "64", "MODEL.DEVICE", "cpu"),
    *("SOLVER.MAX_ITER", "1", "SOLVER.IMS_PER_BATCH", "2", "SOLVER.BASE_LR", "1e-5"),
    *("MODEL.RPN.POST_NMS_TOPK_TEST", "20", "MODEL.RPN.POST_NMS_TOPK_TRAIN", "20"),
    *("MSPLD.ROUNDS", "1", "DATALOADER.NUM_WORKERS", "0", "ANALYSIS.REPORT", "False"),
]
NAMES = [f"n{c:02}" for c in range(12)]


def lay_out(root, split, seeds):
    """Image `n` shows the class `n % 12`."""
    images, annotations = [], []
    for n in seeds:
        xml = voc_xml(voc_object(NAMES[n % 12], [6, 6, 40, 35]))
        synset = "extra0/" * (split == "train")
        for path in [
            *(f"VOC{year}/Annotations/{n}.xml" for year in (2007, 2012)),
            f"ILSVRC2013/ILSVRC2013_DET_bbox_{split}/{synset}{n}.xml",
        ]:
            dump(root / path, "").write_text(xml)
        for path in [
            *(f"VOC{year}/JPEGImages/{n}.jpg" for year in (2007, 2012)),
            *(f"coco/{split}{year}/{n}.jpg" for year in (2014, 2017)),
        ]:
            photo(root / path, seed=n)
        larger = root / f"ILSVRC2013/ILSVRC2013_DET_{split}/{synset}{n}.JPEG"
        photo(larger, 120, 80, seed=n, format="JPEG")
        images.append({"id": n, "file_name": f"{n}.jpg", "width": 60, "height": 40})
        annotations.append({"id": n, "image_id": n, "category_id": n % 12, "bbox": [5, 5, 35, 30]})
    categories = [
        {"id": c, "name": name, "frequency": "rcf"[c % 3]} for c, name in enumerate(NAMES)
    ]
    coco = {"images": images, "annotations": annotations, "categories": categories}
    for year in (2014, 2017):
        dump(root / f"coco/annotations/instances_{split}{year}.json", coco)
    for year in (2007, 2012):
        for name in {"train": ["train", "trainval"], "val": ["val", "test"]}[split]:
            dump(root / f"VOC{year}/ImageSets/Main/{name}.txt", "").write_text(
                "\n".join(map(str, seeds))
            )
    for image in images:
        image["coco_url"] = f"http://images.example/{split}2017/{image.pop('file_name')}"
        image.update(neg_category_ids=[], not_exhaustive_category_ids=[])
    for version in ("v0.5", "v1"):
        dump(root / f"lvis/lvis_{version}_{split}.json", coco)
        photo(root / f"lvis/mined_{version}/images/a.jpg", seed=99)
        mined = [{"id": 1, "file_name": "images/a.jpg", "pos_category_ids": [0]}]
        dump(root / f"lvis/mined_{version}/weak.json", {"images": mined, "categories": categories})


@pytest.fixture(scope="module")
def datasets(tmp_path_factory):
    root = tmp_path_factory.mktemp("datasets")
    lay_out(root, "train", range(24))
    lay_out(root, "val", range(24, 36))
    with pytest.MonkeyPatch.context() as patch:
        patch.setenv("DETECTRON2_DATASETS", str(root))
        runpy.run_path(str(ROOT / "datasets" / "prepare_ilsvrc.py"), run_name="__main__")
        yield root


@pytest.mark.parametrize("device", DEVICES)
@pytest.mark.parametrize("name", shipped_configs())
def test_a_training_step_and_an_evaluation(datasets, tmp_path, name, device):
    cfg = load_config(name, [*SHRUNK, *device, "OUTPUT_DIR", str(tmp_path)])
    sets, is_mspld = cfg.DATASETS, "MSPLD" in str(shipped_configs()[name])
    if not sets.TRAIN:
        sets.TRAIN, sets.TEST = ("voc_2007_train",), ("voc_2007_val",)
        sets.SPLIT.SHOTS = {"boxes": -1, "tags": 0}.get(name, 1)
        sets.SPLIT.POOL = "nothing" if is_mspld else "tags"
    sets.SPLIT.SHOTS = min(sets.SPLIT.SHOTS, 1)
    sets.SPLIT.MAX_POOL = 4
    scores = pipeline.train(cfg)
    final = scores["boxes-only" if name == "boxes" else "final"]
    expected = {"lvis": "lvis", "coco14_trio": "location", "coco": "coco", "ilsvrc": "ilsvrc"}
    expected |= {"voc12": "voc12", "": "voc07"}
    assert final["metric"] == next(m for start, m in expected.items() if name.startswith(start))
    assert list(final["per_class"]) == NAMES
    assert ("AP lowshot" in final) == ("AP highshot" in final) == (name == "coco_R_50_FPN")
    assert ("wsddn" in scores) == ("tags" in name)
    assert load(tmp_path / "run.json")["method"] == (
        name if name == "boxes" else "mspld" if is_mspld else "dlwl"
    )


def test_ilsvrc_boxes_follow_the_images_true_size(datasets):
    assert load_boxes("ilsvrc_2013_train").records[0]["annotations"][0]["bbox"] == [10, 10, 80, 70]


def test_a_sweep_tabulates_seeds_and_skips_finished_runs(drawn, tmp_path):
    data = ["DATASETS.TRAIN", repr((str(drawn / "boxes.json"),))]
    data += ["DATASETS.TEST", repr((str(drawn / "val.json"),))]
    command = [sys.executable, ROOT / "tools" / "sweep.py", "boxes", "--out", tmp_path]
    command += ["--seeds", "0", "1", "--vary", "SOLVER.BASE_LR", "0.01", "--settings", *TINY, *data]
    subprocess.run(command, check=True, capture_output=True)
    for ap50, path in zip([10, 20], tmp_path.glob("*/results.json"), strict=True):
        dump(path, {"boxes-only": {"AP50": ap50}})
    row = subprocess.check_output(command, text=True).splitlines()[-1]
    assert [cell.strip() for cell in row.split("|")[1:-1]] == ["0.01", "boxes-only", "15.0 ± 7.1"]
