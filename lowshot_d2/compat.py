"""Make detectron2's 0.6 release run on current libraries.

Its VOC reader and train loader, and the evaluator of lvis 0.5.3, use ``np.int``, ``np.float`` and
``np.str``. These were plain aliases of the builtins until NumPy 1.24 removed them, so putting them
back changes no result.

The iopath that it pins logs a traceback from its own unused telemetry on the first file opened.

It and fvcore call ``torch.jit.script`` as they are imported. PyTorch warns of that, and from 2.16
on has no such function, so setup.py asks for an earlier one.
"""

import logging
import warnings

from .errors import require_detectron2

require_detectron2()

import numpy as np  # noqa: E402

for _builtin in (int, float, str):
    vars(np).setdefault(_builtin.__name__, _builtin)

logging.getLogger("iopath.common.file_io").setLevel(logging.CRITICAL)
warnings.filterwarnings("ignore", "`torch.jit.script` is")
warnings.filterwarnings("ignore", "TypedStorage is deprecated", module="detectron2")
warnings.filterwarnings("ignore", "`broadcast_buffers` is")  # older PyTorch lacks its successor

NEWER_KEYS = {
    "DATALOADER.REPEAT_SQRT": True,
    "FLOAT32_PRECISION": "",
    "MODEL.ROI_BOX_HEAD.FED_LOSS_FREQ_WEIGHT_POWER": 0.5,
    "MODEL.ROI_BOX_HEAD.FED_LOSS_NUM_CLASSES": 50,
    "MODEL.ROI_BOX_HEAD.USE_FED_LOSS": False,
    "MODEL.ROI_BOX_HEAD.USE_SIGMOID_CE": False,
    "SOLVER.BASE_LR_END": 0.0,
    "SOLVER.NUM_DECAYS": 3,
    "SOLVER.RESCALE_INTERVAL": False,
}
"""Keys of detectron2's git main, and so of runs made with it, at the values that 0.6 acts as."""
