"""What DLWL and MSPLD both stand on: data, models, training, evaluation and the command line.

Nothing heavy is imported here, so that ``lowshot --help`` does not wait for torch.
"""

from os import PathLike
from typing import TYPE_CHECKING

from .errors import require_detectron2

if TYPE_CHECKING:
    from .api import Predictor


def load(run: str | PathLike[str], threshold: float | None = None) -> "Predictor":
    """The detector in a run's folder. Call it on a path or an RGB array for `Instances`.

    Args:
        threshold: the least score to return; by default, the run's own.
    """
    require_detectron2()
    from .api import Predictor

    return Predictor(run, threshold)
