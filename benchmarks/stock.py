"""How much sooner the default detector gets as far as a stock Faster R-CNN R50-FPN does in an hour.

python -m benchmarks.stock TRAIN VAL --out DIR

Both learn from the same boxed images, at the same size, and are timed on all the CPU's cores. The
stock model has detectron2's config for VOC and torchvision's ImageNet weights. A short trial finds
how many steps fill the time; it then takes those at each learning rate, on one core each or on a
GPU. Ours starts with an empty cache, and gets twice the steps until it beats the best of them.
"""

import argparse
import os
import re
import tempfile
from concurrent.futures import ThreadPoolExecutor
from importlib.resources import files
from pathlib import Path

import timm
import torch

from .measuring import show
from .runs import Split, run, stage_times

TRIAL_STEPS = 20
ON_CPU = ["MODEL.DEVICE", "cpu"]
STOCK = {
    "SEED": 0,
    "MODEL.RESNETS.STRIDE_IN_1X1": False,  # these four suit torchvision's weights
    "MODEL.PIXEL_MEAN": [123.675, 116.28, 103.53],
    "MODEL.PIXEL_STD": [58.395, 57.12, 57.375],
    "INPUT.FORMAT": "RGB",
    "INPUT.MIN_SIZE_TRAIN": (256, 288, 320, 352, 384),
    "INPUT.MAX_SIZE_TRAIN": 512,
    "INPUT.MIN_SIZE_TEST": 448,
    "INPUT.MAX_SIZE_TEST": 448,
    "DATALOADER.NUM_WORKERS": 0,
    "SOLVER.IMS_PER_BATCH": 2,
    "SOLVER.WARMUP_ITERS": 100,
    "SOLVER.STEPS": (0.8,),
}
RENAMINGS = [
    (r"^(conv1|bn1)", r"stem.\1"),
    (r"^layer(\d)", lambda found: f"res{int(found[1]) + 1}"),
    (r"bn(\d)", r"conv\1.norm"),
    (r"downsample\.0", "shortcut"),
    (r"downsample\.1", "shortcut.norm"),
]


def write_imagenet_weights(path):
    weights = {}
    for name, tensor in (
        timm.create_model("resnet50.tv_in1k", True, num_classes=0).state_dict().items()
    ):
        for old, new in RENAMINGS:
            name = re.sub(old, new, name)
        weights[f"backbone.bottom_up.{name}"] = tensor
    torch.save({"model": weights}, path)


def stock_settings(folder):
    write_imagenet_weights(folder / "r50.pth")
    config = files("detectron2") / "model_zoo/configs/PascalVOC-Detection/faster_rcnn_R_50_FPN.yaml"
    settings = {"--config": config, **STOCK, "MODEL.WEIGHTS": folder / "r50.pth"}
    return [word for pair in settings.items() for word in pair]


def measure(split, name, settings, steps, **options):
    settings = [*settings, "SOLVER.MAX_ITER", steps, "ANALYSIS.REPORT", False]
    return run(split, "boxes", settings=settings, name=f"{name}-{steps}", **options)


def steps_within(seconds, split, stock):
    trial = [*stock, *ON_CPU, "SOLVER.BASE_LR", 1e-5]
    measure(split, "trial", trial, TRIAL_STEPS, scored=False)
    taken = stage_times(f"{split.folder(f'trial-{TRIAL_STEPS}')}.log")[-1][2]
    return round(seconds * TRIAL_STEPS / taken)


def ours(split, steps):
    with tempfile.TemporaryDirectory() as cache:
        scores, (seconds, *_) = measure(split, "ours", ON_CPU, steps, cache=cache)
    return scores["final"], seconds


def main():
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("train")
    parser.add_argument("val")
    parser.add_argument("--out", type=Path, required=True)
    parser.add_argument("--minutes", type=float, default=60)
    parser.add_argument("--rates", type=float, nargs="+", default=[0.001, 0.0025, 0.005])
    args = parser.parse_args()
    split, stock = Split(args.train, args.val, args.out, 3, 0).write(), stock_settings(args.out)
    allowed = 60 * args.minutes
    steps = steps_within(allowed, split, stock)

    def stock_row(rate):
        settings = [*stock, "SOLVER.BASE_LR", rate]
        scores, _ = measure(split, f"stock-{rate}", settings, steps, jobs=os.cpu_count())
        return [f"Faster R-CNN R50-FPN, at a rate of {rate}", steps, scores["final"], allowed]

    with ThreadPoolExecutor(os.cpu_count()) as pool:
        rows = list(pool.map(stock_row, args.rates))
    best = max(scores["AP50"] for _, _, scores, _ in rows)
    for own_steps in (20 * 2**n for n in range(7)):
        rows.append(["The default detector", own_steps, *ours(split, own_steps)])
        if rows[-1][2]["AP50"] >= best:
            break
    table = [
        [name, steps, f"{s['AP50']:.1f}", f"{s['AP']:.1f}", f"{t:.0f}"]
        for name, steps, s, t in rows
    ]
    show(table, ["Model", "Steps", "AP50", "AP", "Seconds"])
    *_, scores, seconds = rows[-1]
    print(f"{allowed / seconds:.0f}× sooner" if scores["AP50"] >= best else "Not reached")


if __name__ == "__main__":
    main()
