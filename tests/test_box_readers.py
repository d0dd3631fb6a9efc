import copy
import io
from contextlib import redirect_stdout

import numpy as np
import pytest
from detectron2.data import DatasetCatalog, MetadataCatalog
from detectron2.data.datasets import load_voc_instances
from pycocotools.coco import COCO

from lowshot_d2.data import check_images, load_boxes, load_images, register
from lowshot_d2.errors import InputError

from .support import dump, labels_of, photo

COCO_FILE = {
    "images": [
        {"id": 1, "file_name": "a.jpg", "width": 60, "height": 40},
        {"id": 2, "file_name": "b.jpg", "width": 60, "height": 40},
    ],
    "annotations": [
        {"id": 1, "image_id": 1, "category_id": 7, "bbox": [5, 6, 10, 20]},
        {"id": 2, "image_id": 1, "category_id": 3, "bbox": [20, 0, 30, 30]},
    ],
    "categories": [{"id": 3, "name": "cat"}, {"id": 7, "name": "dog"}],
}
EXPECTED = {"a": [("cat", 20, 0, 50, 30), ("dog", 5, 6, 15, 26)], "b": []}


@pytest.fixture
def folder(tmp_path):
    photo(tmp_path / "a.jpg")
    photo(tmp_path / "b.jpg", seed=1)
    return tmp_path


def read(folder, document):
    return check_images(load_boxes(dump(folder / "boxes.json", document)))


def changed(**changes):
    """The clean file, with `part__key=values` set on each entry of that part."""
    document = copy.deepcopy(COCO_FILE)
    for name, values in changes.items():
        part, key = name.split("__")
        for entry, value in zip(document[part], values, strict=True):
            entry[key] = value
    return document


@pytest.mark.parametrize(
    "changes",
    [
        {},
        {"annotations__id": [0, 0]},
        {"images__id": [0, 1], "annotations__image_id": [0, 0]},
        {"images__id": ["x", "y"], "annotations__image_id": ["x", "x"]},
        {"annotations__image_id": ["1", 1.0]},
        {"images__width": [0, -1], "images__height": [None, -1]},
        {"images__file_name": [".\\a.jpg", " b.jpg"]},
        {"annotations__iscrowd": [False, "0"], "annotations__segmentation": [[], None]},
        {"annotations__bbox": [["5", "6", "10", "20"], [20, -9, 30, 39]]},
    ],
)
def test_coco_as_tools_write_it(folder, changes):
    assert labels_of(read(folder, changed(**changes))) == EXPECTED


def test_unusable_boxes_are_dropped_or_clipped_and_counted(folder):
    document = changed(annotations__bbox=[[], [50, 30, 99, 99]])
    document["annotations"].append({"image_id": 2, "category_id": 3, "bbox": [5, 5, 0, 9]})
    dataset = read(folder, document)
    assert labels_of(dataset) == {"a": [("cat", 50, 30, 60, 40)], "b": []}
    assert dataset.notes == {"boxes with no area dropped": 2, "boxes clipped to their image": 1}


@pytest.mark.parametrize(
    ("changes", "message"),
    [
        ({"annotations__category_id": [7, 9]}, r"annotations\[1\]: no category has the id 9"),
        ({"annotations__image_id": [5, 1]}, r"annotations\[0\]: no image has the id 5"),
        ({"annotations__bbox": [[1, 2, 3], []]}, r"annotations\[0\]: 'bbox' must be"),
        ({"categories__name": ["cat", None]}, r"categories\[1\]: its name is empty"),
        ({"images__id": [1, 1]}, r"images\[1\]: two images have the id 1"),
        ({"images__width": [120, 60]}, "a.jpg: it is 60x40, but its boxes were drawn on a 120x40"),
        ({"images__file_name": ["a.jpg", "c.jpg"]}, "c.jpg: not found"),
    ],
)
def test_a_broken_coco_file_is_refused_with_the_place(folder, changes, message):
    with pytest.raises(InputError, match=message):
        read(folder, changed(**changes))


def test_coco_agrees_with_pycocotools(real_data):
    (path,) = (real_data / "coco-mini").rglob("instances*.json")
    with redirect_stdout(io.StringIO()):
        reference = COCO(path)
    dataset = check_images(load_boxes(path))
    assert len(dataset.records) == 79
    for record in dataset.records:
        expected = reference.imgToAnns[record["image_id"]]
        ours = record["annotations"]
        assert [dataset.category_ids[a["category_id"]] for a in ours] == [
            a["category_id"] for a in expected
        ]
        assert [a["iscrowd"] for a in ours] == [a["iscrowd"] for a in expected]
        corners = [[x, y, x + w, y + h] for x, y, w, h in (a["bbox"] for a in expected)]
        np.testing.assert_allclose([a["bbox"] for a in ours], corners, atol=0.011)


def voc_xml(*objects):
    return f"<annotation><size><width>60</width><height>40</height></size>{''.join(objects)}</annotation>"  # noqa: E501


def voc_object(name, box, inner="", tag="object"):
    keys = ("xmin", "ymin", "xmax", "ymax")
    corners = "".join(f"<{k}>{v}</{k}>" for k, v in zip(keys, box, strict=True))
    return f"<{tag}>{inner}<name>{name}</name><bndbox>{corners}</bndbox></{tag}>"


def test_voc_is_one_based_and_parts_are_not_objects(folder):
    head = voc_object("head", [7, 8, 9, 10], tag="part")
    objects = voc_object("dog", [6, 7, 15, 26], head), voc_object(" cat ", [21.0, 1, 50, 30])
    (folder / "a.xml").write_text(voc_xml(*objects))
    (folder / "b.xml").write_text("")
    assert labels_of(check_images(load_boxes(folder))) == EXPECTED


def test_a_broken_xml_file_is_named(folder):
    (folder / "a.xml").write_text(voc_xml(voc_object("dog", [1, 2, "", 4])))
    with pytest.raises(InputError, match=r"a.xml, object 1: <bndbox/xmax> is missing"):
        load_boxes(folder)


def test_voc_agrees_with_detectron2(voc):
    dataset = load_boxes(voc / "val.txt")
    reference = load_voc_instances(str(voc.parents[1]), "val", dataset.classes)
    assert len(reference) == 300
    for ours, theirs in zip(dataset.records, reference, strict=True):
        assert (ours["image_id"], ours["width"]) == (theirs["image_id"], theirs["width"])
        assert [(a["category_id"], a["bbox"]) for a in ours["annotations"]] == [
            (a["category_id"], a["bbox"]) for a in theirs["annotations"]
        ]


def test_blood_smears_lose_their_two_degenerate_boxes(real_data):
    (labels,) = (real_data / "bccd").rglob("Annotations")
    dataset = check_images(load_boxes(labels.parent))
    assert (len(dataset.records), dataset.classes) == (364, ["Platelets", "RBC", "WBC"])
    assert dataset.notes["boxes with no area dropped"] == 2


def test_data_goes_through_detectron2s_catalogs(folder, request):
    register("two photos", read(folder, COCO_FILE))
    request.addfinalizer(lambda: DatasetCatalog.remove("two photos"))
    assert MetadataCatalog.get("two photos").thing_dataset_id_to_contiguous_id == {3: 0, 7: 1}
    assert labels_of(load_boxes("two photos")) == EXPECTED


def test_every_form_of_images_gives_the_same_files_and_no_labels(folder):
    (folder / "list.txt").write_text('\ufeffa.jpg\r\n\r\n".\\b.jpg"\r\n')
    (folder / "._a.jpg").write_bytes(b"a Mac's resource fork")
    sources = [folder, folder / "*.jpg", folder / "list.txt", dump(folder / "c.json", COCO_FILE)]
    for source in sources:
        records = load_images(source).records
        assert [r["file_name"] for r in records] == [str(folder / "a.jpg"), str(folder / "b.jpg")]
        assert not any("annotations" in record for record in records)


def test_roboflows_heading_category_is_no_class(folder):
    document = changed(categories__supercategory=["dog", "dog"])
    document["categories"].insert(0, {"id": 0, "name": "dog", "supercategory": "none"})
    dataset = read(folder, document)
    assert (dataset.classes, dataset.category_ids) == (["cat", "dog"], [3, 7])


@pytest.mark.parametrize(
    ("where", "images", "prefix"),
    [
        ("annotations/instances_default.json", "images/default", ""),  # CVAT
        ("result.json", "images", "../../label-studio/data/upload/3/"),
        ("result.json", "images", "images\\3/"),
        ("result.json", "images", "C:\\Users\\me\\"),
    ],
)
def test_images_are_found_where_tools_export_them(tmp_path, where, images, prefix):
    for name in "ab":
        photo(tmp_path / images / f"{name}.jpg")
    document = changed(images__file_name=[f"{prefix}a.jpg", f"{prefix}b.jpg"])
    assert labels_of(check_images(load_boxes(dump(tmp_path / where, document)))) == EXPECTED


def test_two_lost_images_are_not_taken_for_one_file(folder):
    with pytest.raises(InputError, match="would both be"):
        read(folder, changed(images__file_name=["/day1/a.jpg", "/day2/a.jpg"]))
