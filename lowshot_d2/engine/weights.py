"""Saving and loading weights. No file that is loaded here can run code."""

import pickle
from pathlib import Path
from typing import Any

import torch
from detectron2.checkpoint import DetectionCheckpointer
from detectron2.utils.file_io import PathManager
from torch import Tensor, nn

from ..errors import InputError
from ..files import FORMAT_VERSION, atomic_write, check_version, read_array_pickle
from ..modeling import FrozenRCNN


def save(path: Path, weights: dict[str, Tensor], **more: Any) -> None:
    """Write a file that detectron2's `DetectionCheckpointer` also reads."""
    with atomic_write(path) as file:
        try:
            torch.save({"model": weights, "format_version": FORMAT_VERSION, **more}, file)
        except RuntimeError as error:  # how torch reports a full disk
            raise OSError(f"{path} could not be written. Free some disk space.") from error


def load(path: Path) -> dict[str, Any]:
    try:
        content = torch.load(path, map_location="cpu", weights_only=True)
    except (pickle.UnpicklingError, RuntimeError, EOFError, KeyError, IndexError):
        raise InputError(
            f"{path} was not opened: it is damaged, or holds more than tensors and could run code. "
            "Use a file saved with torch.save({'model': model.state_dict()})."
        ) from None
    check_version(path, content.get("format_version", FORMAT_VERSION))
    return content if "model" in content else {"model": content}


def learned_weights(model: nn.Module) -> dict[str, Tensor]:
    """The state dict, less a frozen backbone."""
    modules = model.named_modules()
    frozen = tuple(f"{n}.backbone.".lstrip(".") for n, m in modules if isinstance(m, FrozenRCNN))
    return {k: v for k, v in model.state_dict().items() if not k.startswith(frozen)}


def set_learned_weights(model: nn.Module, weights: dict[str, Tensor]) -> None:
    if weights.keys() != learned_weights(model).keys():
        raise InputError("A stage's weights are not this model's. Train into a new folder.")
    model.load_state_dict(weights, strict=False)


def load_weights(model: nn.Module, source: str) -> list[str]:
    """Load a file or URL with detectron2's name matching, but without its unrestricted pickles.

    Returns:
        The names of the model's weights that it did not set.
    """
    try:
        path = Path(PathManager.get_local_path(source))
        content = _load_model_zoo_pickle(path) if path.suffix == ".pkl" else load(path)
    except OSError as error:
        raise InputError(
            f"The weights {source!r} could not be read: {error}\n"
            "Set MODEL.WEIGHTS to the path of a local file."
        ) from None
    left = DetectionCheckpointer(model)._load_model(content)
    return [*left.missing_keys, *(name for name, *_ in left.incorrect_shapes)]


def _load_model_zoo_pickle(path: Path) -> dict[str, Any]:
    content = read_array_pickle(path)
    if "model" in content and "__author__" in content:
        return content
    blobs = content.get("blobs", content)  # a Caffe2 model, as the ImageNet backbones are
    weights = {name: blob for name, blob in blobs.items() if not name.endswith("_momentum")}
    return {"model": weights, "__author__": "Caffe2", "matching_heuristics": True}
