"""``lowshot demo``: draw a small data set, train on it and predict."""

from argparse import Namespace

from ..data.synthetic import write_demo_data
from . import predict, train


def run(args: Namespace) -> None:
    data, folder = args.out / "data", args.out / "run"
    write_demo_data(data)
    sources = {"boxes": data / "boxes.json", "tags": data / "tags.csv", "val": data / "val.json"}
    settings = ["INPUT.MAX_SIZE_TEST", "336", "SOLVER.AUTO_ITER.SCALE", "300"]
    common = {"images": None, "unlabeled": None, "config": None}
    train.run(Namespace(**sources, **common, out=folder, settings=settings + args.settings))
    outputs = {"out": args.out / "detections.json", "draw": args.out / "pictures"}
    predict.run(Namespace(**outputs, **common, run=folder, source=sources["val"], threshold=None))
