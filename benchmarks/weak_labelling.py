"""The share of an R50-FPN training step that goes to labelling: python -m benchmarks.weak_labelling

Every image is a tagged one, which is the worst case, with three tags and 100 prior detections.
"""

import numpy as np
import torch
from detectron2.modeling import build_model
from detectron2.solver import build_optimizer
from detectron2.utils.events import EventStorage

from lowshot_d2.config import load_config
from lowshot_d2.structures import Tags

from .measuring import show, timed

STEPS = 3


def tagged_image(rng):
    corners = rng.uniform(0, 400, (2, 100, 2)).astype(np.float32)
    priors = np.c_[corners[0], corners.sum(0)], rng.dirichlet(np.ones(4), 100)
    tags = Tags(np.array([1, 5, 7]), np.zeros(3, int), *priors)
    return {"image": 255 * torch.rand(3, 800, 1067), "instances": tags}


def main():
    untrained = ["MODEL.WEIGHTS", "", "MODEL.PIXEL_STD", "[5000.0, 5000.0, 5000.0]"]
    cfg, rng = (
        load_config("dlwl_R_50_FPN", [*untrained, "SOLVER.BASE_LR", "1e-6"]),
        np.random.default_rng(0),
    )
    model, labelling = build_model(cfg), []
    optimizer, matcher = build_optimizer(cfg, model), model.roi_heads.weak_matcher

    def finished(function, *arguments):
        result = function(*arguments)
        if torch.cuda.is_available():
            torch.cuda.synchronize()
        return result

    def timed_matcher(boxes, tags, forward):
        assert len(boxes[0]) == 512
        log_probs = finished(forward)
        result, seconds = timed(finished, matcher, boxes, tags, lambda: log_probs)
        labelling.append(seconds)
        return result

    def step(batch):
        optimizer.zero_grad()
        sum(model(batch).values()).backward()
        optimizer.step()

    model.roi_heads.weak_matcher = timed_matcher
    with EventStorage():
        steps = [timed(finished, step, [tagged_image(rng)])[1] for _ in range(STEPS + 1)]
    own, whole = np.mean(labelling[1:]), np.mean(steps[1:])
    row = [f"{1e3 * own:.1f}", f"{1e3 * whole:.0f}", f"{100 * own / (whole - own):.2f}%"]
    show([row], ["Labelling, ms an image", "Whole step, ms an image", "Added"])


if __name__ == "__main__":
    main()
