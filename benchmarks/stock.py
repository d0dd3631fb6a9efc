"""How much sooner the default detector gets as far as a stock Faster R-CNN R50-FPN does in an hour.

python -m benchmarks.stock TRAIN VAL --out DIR

Both learn from the same boxed images, at the same size, on all cores. The stock model has
detectron2's config for VOC, torchvision's ImageNet weights, and a schedule that fills the time.
Ours starts with an empty cache, and gets twice the steps until it scores as much.
"""

import argparse
import re
from pathlib import Path

import timm
import torch
from detectron2 import model_zoo

from .measuring import show
from .runs import Split, run, stage_times

TRIAL_STEPS = 10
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
    "SOLVER.BASE_LR": 0.005,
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


def main():
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("train")
    parser.add_argument("val")
    parser.add_argument("--out", type=Path, required=True)
    parser.add_argument("--minutes", type=float, default=60)
    args = parser.parse_args()
    split, weights = Split(args.train, args.val, args.out, 3, 0).write(), args.out / "r50.pth"
    write_imagenet_weights(weights)
    stock = ["--config", model_zoo.get_config_file("PascalVOC-Detection/faster_rcnn_R_50_FPN.yaml")]
    stock += [word for pair in {**STOCK, "MODEL.WEIGHTS": weights}.items() for word in pair]

    def measure(name, settings, steps, **options):
        settings = [*settings, "SOLVER.MAX_ITER", steps, "ANALYSIS.REPORT", False]
        return run(split, "boxes", settings=settings, name=f"{name}-{steps}", **options)

    trial = [*stock, "SOLVER.WARMUP_FACTOR", 0.0, "SOLVER.BASE_LR", 1e-5]
    measure("trial", trial, TRIAL_STEPS, scored=False)
    step_seconds = stage_times(f"{split.folder(f'trial-{TRIAL_STEPS}')}.log")[-1][2] / TRIAL_STEPS
    steps = round(60 * args.minutes / step_seconds)
    theirs, (their_seconds, *_) = measure("stock", stock, steps)
    rows = [["Faster R-CNN R50-FPN", steps, theirs["final"], their_seconds]]
    for steps in (20 * 2**n for n in range(7)):
        ours, (seconds, *_) = measure("ours", [], steps, cold=True)
        rows.append(["The default detector", steps, ours["final"], seconds])
        if ours["final"]["AP50"] >= theirs["final"]["AP50"]:
            break
    show(
        [
            [
                name,
                steps,
                f"{s['AP50']:.1f}",
                f"{s['AP']:.1f}",
                f"{t:.0f}",
                f"{their_seconds / t:.0f}×",
            ]
            for name, steps, s, t in rows
        ],
        ["Model", "Steps", "AP50", "AP", "Seconds", "Sooner"],
    )


if __name__ == "__main__":
    main()
