"""The default detector as one ONNX graph, from an image's pixels to its detections."""

import json
import logging
import warnings
from importlib import import_module
from pathlib import Path
from typing import Any

import numpy as np
import torch
import torch.nn.functional as F
from detectron2.structures import Boxes, Instances
from torch import Tensor, nn
from torchvision.ops import nms

from ..engine.detector import Detector, load_detector
from ..engine.run_folder import RunFolder
from ..errors import InputError
from ..files import FORMAT_VERSION, atomic_write
from ..modeling import AffinityProposer, FactorisedROIHeads, FrozenRCNN
from ..modeling.agreement import voted_boxes

OPSET = 18
LARGEST = 2240  # pixels; the graph compares every patch with every other

CUBIC = {
    "axes": [2, 3],
    "mode": "cubic",
    "antialias": 1,
    "cubic_coeff_a": -0.5,
    "exclude_outside": 1,
}

# `Mapper.test_size`, and Pillow's bicubic resize, which rounds after each axis. It is written out
# because torch cannot export a size that it has computed.
RESIZE = """
<ir_version: {ir_version}, opset_import: ["" : {opset}]>
resize (uint8[height, width, 3] image) => (float[1, 3, rows, columns] resized, float[4] scaling)
<double short = {{{short}}}, double long = {{{long}}}, double step = {{{step}}}, double one = {{1}},
 int64[1] first = {{0}}, int64[1] second = {{1}}, int64[4] as_xyxy = {{1, 0, 1, 0}},
 float black = {{0}}, float white = {{255}}>
{{
    sides = Shape <end = 2> (image)
    size = Cast <to = 11> (sides)
    least = ReduceMin (size)
    most = ReduceMax (size)
    by_short = Div (short, least)
    by_long = Div (long, most)
    factor = Min (by_short, by_long)
    fitted = Mul (size, factor)
    steps = Div (fitted, step)
    whole = Round (steps)
    cells = Max (whole, one)
    target = Mul (cells, step)
    target_sides = Cast <to = 7> (target)
    ratio = Div (size, target)
    ratios = Gather (ratio, as_xyxy)
    scaling = Cast <to = 1> (ratios)
    planes = Transpose <perm = [2, 0, 1]> (image)
    batch = Unsqueeze (planes, first)
    real = Cast <to = 1> (batch)
    height_first = Gather (sides, first)
    new_width = Gather (target_sides, second)
    halfway = Concat <axis = 0> (height_first, new_width)
    across = Resize <{cubic}> (real, , , halfway)
    across_rounded = Round (across)
    across_bytes = Clip (across_rounded, black, white)
    down = Resize <{cubic}> (across_bytes, , , target_sides)
    down_rounded = Round (down)
    resized = Clip (down_rounded, black, white)
}}
"""


class _Graph(nn.Module):
    """`FrozenRCNN`'s inference, with no shape that depends on the data before the last NMS."""

    def __init__(self, model: FrozenRCNN) -> None:
        super().__init__()
        self.model = model

    def forward(self, pixels: Tensor, scale: Tensor) -> tuple[Tensor, Tensor, Tensor]:
        model, size = self.model, (pixels.shape[2], pixels.shape[3])
        proposer, heads = model.proposal_generator, model.roi_heads
        pixels = pixels.flip(1) if model.input_format == "BGR" else pixels
        maps = model.run_backbone((pixels - model.pixel_mean) / model.pixel_std)
        maps = model.head_maps({"features": {k: v[0].permute(1, 2, 0) for k, v in maps.items()}})
        features = {name: patches.permute(2, 0, 1)[None] for name, patches in maps.items()}

        boxes, logits = proposer.every_box(proposer.maps_of(features, 0, size), size)
        count = proposer.topk[1]
        kept = F.pad(nms(boxes, logits, proposer.nms_thresh), (0, count), value=-1)
        kept = kept.index_select(0, torch.arange(count))  # filled up with -1
        proposals = [Instances(size, proposal_boxes=Boxes(boxes[kept]))]
        is_real = (kept >= 0)[:, None]
        steps = [s._replace(scores=s.scores * is_real) for (s,) in heads.steps(features, proposals)]
        scored = heads.ranking(steps, logits[kept])

        limits = heads.test_limits
        rows, classes = (scored.scores[:, :-1] > limits.min_score).nonzero().unbind(1)
        boxes, scores = scored.boxes[rows], scored.scores[rows, classes]
        apart = boxes + classes[:, None] * (scored.boxes.max() + 1)  # so that NMS is class by class
        best = nms(apart, scores, limits.nms_iou)[: limits.most]
        boxes, scores, classes = boxes[best], scores[best], classes[best]
        return voted_boxes(boxes, scores, classes, scored) * scale, scores, classes


def export_onnx(run: RunFolder, out: Path) -> None:
    if out.exists() and out.suffix != ".onnx":
        raise InputError(f"{out} is in use. Give a file name such as model.onnx for --out.")
    try:
        import onnx
        import onnxruntime
        import onnxscript  # noqa: F401
    except ModuleNotFoundError:
        raise InputError("ONNX export needs `pip install onnx onnxruntime onnxscript`.") from None
    detector = load_detector(run.path, ["MODEL.DEVICE", "cpu", "MODEL.FROZEN.PRECISION", "float32"])
    model, limits = detector.model, detector.cfg.INPUT
    if not (
        isinstance(model, FrozenRCNN)
        and isinstance(model.proposal_generator, AffinityProposer)
        and isinstance(model.roi_heads, FactorisedROIHeads)
        and limits.MIN_SIZE_TEST
    ):
        raise InputError(
            f"{run.path} does not hold the default kind of detector, the only one that goes to "
            "ONNX here. Use --format detectron2, then detectron2's own deployment tools."
        )
    if limits.MAX_SIZE_TEST > LARGEST:
        raise InputError(
            f"{run.path} reads images at {limits.MAX_SIZE_TEST} pixels, at which an ONNX graph "
            "needs too much memory. Use --format detectron2, or train with "
            f"INPUT.ENLARGE_UP_TO {LARGEST}."
        )
    network = _trace(detector)
    _require_same(onnxruntime.InferenceSession(network.SerializeToString()), detector)
    sizes = {"short": limits.MIN_SIZE_TEST, "long": limits.MAX_SIZE_TEST}
    versions = {"ir_version": network.ir_version, "opset": OPSET}
    cubic = ", ".join(f"{key} = {json.dumps(value)}" for key, value in CUBIC.items())
    text = RESIZE.format(**sizes, **versions, cubic=cubic, step=detector.mapper.frozen_step)
    resize = onnx.compose.add_prefix(onnx.parser.parse_model(text), "resize/", rename_inputs=False)
    joined = [("resize/resized", "pixels"), ("resize/scaling", "scale")]
    whole = onnx.compose.merge_models(resize, network, joined)
    facts = {"classes": run.read_manifest()["classes"], "threshold": run.read_threshold()}
    facts["format_version"] = FORMAT_VERSION
    onnx.helper.set_model_props(whole, {key: json.dumps(value) for key, value in facts.items()})
    with atomic_write(out) as file:
        file.write(whole.SerializeToString())


@torch.no_grad()
def _require_same(session: Any, detector: Detector) -> None:
    """Tracing can silently fix a backbone to the size that it was traced at, so try another."""
    step, seeded = detector.mapper.frozen_step, torch.Generator().manual_seed(0)
    blotches = 255 * torch.rand(1, 3, 4, 5, generator=seeded)
    pixels, scale = F.interpolate(blotches, (17 * step, 14 * step)), torch.ones(4)
    ours = _Graph(detector.model)(pixels, scale)[1][:1].numpy()
    theirs = session.run(["scores"], {"pixels": pixels.numpy(), "scale": scale.numpy()})[0][:1]
    if not np.allclose(ours.sum(), theirs.sum(), rtol=0.02, atol=1e-3):
        raise InputError(
            f"{detector.cfg.MODEL.TIMM.NAME} gives other results in ONNX. Use --format detectron2."
        )


def _trace(detector: Detector) -> Any:
    opset18: Any = import_module("onnxscript").opset18

    def resize_bicubic(
        x: Any, output_size: list[int], align_corners: bool, scale_factors: Any = None
    ) -> Any:
        """torch's antialiased filter, which a ViT resizes its position embedding with."""
        sizes = opset18.Concat(*(opset18.Reshape(side, [1]) for side in output_size), axis=0)
        return opset18.Resize(x, None, None, sizes, **CUBIC)

    step, Dim = detector.mapper.frozen_step, torch.export.Dim
    more = detector.model.window // step * step  # a count of one window would become a constant
    logging.getLogger("torch.onnx").setLevel(logging.ERROR)
    with warnings.catch_warnings(), torch.no_grad():
        warnings.simplefilter("ignore")
        program = torch.onnx.export(
            _Graph(detector.model).eval(),
            (255 * torch.rand(1, 3, *(more + n * step for n in (11, 13))), torch.ones(4)),
            input_names=["pixels", "scale"],
            output_names=["boxes", "scores", "classes"],
            dynamic_shapes=({2: Dim.AUTO, 3: Dim.AUTO}, None),
            custom_translation_table={torch.ops.aten._upsample_bicubic2d_aa.vec: resize_bicubic},
            opset_version=OPSET,
            dynamo=True,
            verbose=False,
        )
    assert program is not None
    network = program.model_proto
    for node in network.graph.node:  # stack traces, which name this machine's folders
        node.ClearField("metadata_props")
    network.graph.ClearField("metadata_props")
    return network
