import pickle

import numpy as np
import pytest
import scipy.io

from lowshot_d2.boxes import pairwise_iou
from lowshot_d2.config import load_config
from lowshot_d2.data import check_images, load_boxes, proposals
from lowshot_d2.data.dataset import new_record
from lowshot_d2.data.proposal_files import ProposalFiles
from lowshot_d2.data.proposals import ProposalStore
from lowshot_d2.errors import InputError

from .support import Payload

RECORD = new_record("somewhere/000007.jpg", 42, 100, 200)
BOXES = [[10, 20, 150, 60], [0, 0, 200, 100], [3, 4, 5, 6]]
IN_MATLAB = np.uint16([[21, 11, 60, 150], [1, 1, 100, 200], [5, 4, 6, 5]])


def store(*methods):
    return ProposalStore(load_config("fast_rcnn_vgg16", ["PROPOSALS.METHODS", repr(methods)]))


def test_both_methods_find_real_objects_and_are_cached(voc, monkeypatch):
    dataset = load_boxes(voc / "train.txt")
    records = check_images(dataset.with_records(dataset.records[:4])).records
    union = store("selective_search", "edge_boxes")
    union.fill(records)
    monkeypatch.setattr(proposals, "read_image", None)
    for method in ("selective_search", "edge_boxes"):
        best = []
        for record in records:
            boxes = store(method)(record)
            truth = np.array([a["bbox"] for a in record["annotations"] if not a["difficult"]])
            best += pairwise_iou(truth, boxes).max(1).tolist()
            assert set(map(tuple, boxes)) < set(map(tuple, union(record)))
        assert np.mean(np.array(best) > 0.5) > 0.7


def cells(*values):
    array = np.empty(len(values), object)
    array[:] = values
    return array


@pytest.mark.parametrize("layout", ["split", "MCG", "demo", "detectron2", "detectron2 XYWH"])
def test_every_file_layout_gives_the_same_boxes(tmp_path, layout):
    path = tmp_path
    if layout == "split":
        path = tmp_path / "voc_2007_train.mat"
        content = {"images": cells("000001", "000007"), "boxes": cells(IN_MATLAB[:1], IN_MATLAB)}
        scipy.io.savemat(path, content)
    elif layout == "MCG":
        scipy.io.savemat(path / "000007.mat", {"bboxes": IN_MATLAB})
    elif layout == "demo":
        scipy.io.savemat(path / "000007_boxes.mat", {"boxes": np.array(BOXES) - [0, 0, 1, 1]})
    else:
        path, boxes = tmp_path / "proposals.pkl", np.float32(BOXES)[[2, 0, 1]]
        content = {"ids": [42], "boxes": [boxes], "objectness_logits": [np.array([0, 1, 1])]}
        if "XYWH" in layout:
            boxes[:, 2:] -= boxes[:, :2]
            content["bbox_mode"] = 1
        path.write_bytes(pickle.dumps(content))
    assert ProposalFiles([path]).boxes(RECORD).tolist() == BOXES


def test_fast_rcnns_own_files(real_data):
    boxes = ProposalFiles([real_data / "proposals"]).boxes(new_record("000004.jpg", 4, 406, 500))
    assert len(boxes) == len(scipy.io.loadmat(real_data / "proposals/000004_boxes.mat")["boxes"])
    assert pairwise_iou(np.array([[12, 310, 84, 362]]), boxes).max() > 0.7  # its first car


def test_an_image_that_the_files_lack_is_named(real_data):
    files = ["DATASETS.PROPOSAL_FILES_TRAIN", repr((str(real_data / "proposals"),))]
    with pytest.raises(InputError, match=r"nothing for:\n  somewhere/000007.jpg"):
        ProposalStore(load_config("fast_rcnn_vgg16", files)).fill([RECORD])


def test_a_pickle_crafted_to_run_code_is_refused(tmp_path):
    (tmp_path / "p.pkl").write_bytes(pickle.dumps({"ids": Payload(tmp_path / "proof")}))
    with pytest.raises(InputError, match="could run code"):
        ProposalFiles([tmp_path / "p.pkl"])
    assert not (tmp_path / "proof").exists()
