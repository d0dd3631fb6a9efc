"""``lowshot export``: a model for other programs."""

from argparse import Namespace

from ..engine.run_folder import RunFolder
from ..export.folder import export_folder
from ..export.onnx_model import export_onnx


def run(args: Namespace) -> None:
    (export_onnx if args.format == "onnx" else export_folder)(RunFolder(args.run), args.out)
    print(args.out)
