"""What several test files build their inputs with."""

import json

import numpy as np
import pytest
import torch
from PIL import Image

from lowshot_d2.cli import main
from lowshot_d2.data import Dataset
from lowshot_d2.data.dataset import new_annotation, new_record
from lowshot_d2.structures import Detections

# An untrained three-layer ViT and a few steps: enough to go through every stage in a second.
TINY = [
    *("MODEL.TIMM.NAME", "test_vit"),
    *("MODEL.BACKBONE.PRETRAINED", "False"),
    *("INPUT.MAX_SIZE_TEST", "128"),
    *("SOLVER.MAX_ITER", "10"),
    *("SOLVER.CHECKPOINT_PERIOD", "2"),
    *("MODEL.FACTORISED.HIDDEN", "16"),
    *("MODEL.PATCHES.MIN_IMAGES", "1"),
    *("MODEL.DEVICE", "cpu"),
]
needs_gpu = pytest.mark.skipif(not torch.cuda.is_available(), reason="there is no GPU")
GPU = ["MODEL.DEVICE", "cuda"]
AMP = [*GPU, "SOLVER.AMP.ENABLED", "True"]
DEVICES = [
    pytest.param([], id="cpu"),
    pytest.param(GPU, id="gpu", marks=needs_gpu),
    pytest.param(AMP, id="amp", marks=needs_gpu),
]


def lowshot(*arguments):
    main([str(argument) for argument in arguments])


def train(data, out, *settings, **sources):
    """`lowshot train` on the drawn scenes, with flags given as keywords."""
    sources = {"boxes": data / "boxes.json", **sources}
    flags = [word for name, source in sources.items() for word in (f"--{name}", source)]
    lowshot("train", *flags, "--out", out, *TINY, *settings)
    return out


def final_weights(run):
    return torch.load(run / "model_final.pth", weights_only=True)["model"]


def same_weights(first, second):
    a, b = final_weights(first), final_weights(second)
    return a.keys() == b.keys() and all(torch.equal(a[name], b[name]) for name in a)


def photo(path, width=60, height=40, seed=0, **options):
    path.parent.mkdir(parents=True, exist_ok=True)
    pixels = np.random.default_rng(seed).integers(256, size=(height, width, 3), dtype=np.uint8)
    Image.fromarray(pixels).save(path, **options)
    return path


def dump(path, value):
    path.parent.mkdir(parents=True, exist_ok=True)
    path.write_text(json.dumps(value))
    return path


def load(path):
    return json.loads(path.read_text())


def boxed(classes, *images):
    """A dataset from one list of (box, class[, iscrowd[, difficult]]) for each image."""
    records = [
        {
            **new_record(f"{n}.jpg", n, 100, 100),
            "annotations": [new_annotation(*o) for o in objects],
        }
        for n, objects in enumerate(images, 1)
    ]
    return Dataset("worked example", records, list(classes))


def found(*rows):
    """`Detections` from (box, score, class) rows."""
    boxes, scores, classes = zip(*rows, strict=True) if rows else ([], [], [])
    return Detections(
        np.array(boxes, np.float32).reshape(-1, 4),
        np.array(scores, np.float32),
        np.array(classes, int),
    )


def labels_of(dataset):
    """Each image's boxes and class names by file stem, whatever the ids and the order."""
    return {
        record["file_name"].rsplit("/", 1)[-1].rsplit(".", 1)[0]: sorted(
            (dataset.classes[a["category_id"]], *np.round(a["bbox"], 3).tolist())
            for a in record["annotations"]
        )
        for record in dataset.records
    }


class Payload:
    """Creates a file when it is unpickled without restriction."""

    def __init__(self, path):
        self.path = path

    def __reduce__(self):
        return open, (str(self.path), "w")
