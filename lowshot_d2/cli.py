"""The ``lowshot`` command: its arguments only, so that ``--help`` imports nothing heavy."""

import argparse
import ast
import sys
from collections.abc import Sequence
from importlib import import_module
from importlib.metadata import EntryPoint, entry_points
from importlib.util import find_spec
from pathlib import Path

from .errors import exit_on_user_error, require_detectron2

DATA = "a COCO JSON file, a VOC image-set list or folder, or a YOLO data.yaml or split folder"
TAGS = "a CSV (image,tag[,count]), a folder of class folders, or COCO JSON with pos_category_ids"
IMAGES = "an image, a folder, a glob, a text list of paths, or any DATA"


def positive(text: str) -> int:
    if int(text) < 1:
        raise argparse.ArgumentTypeError("must be 1 or more")
    return int(text)


def build_parser() -> argparse.ArgumentParser:
    parser = argparse.ArgumentParser(
        "lowshot", description="Train an object detector from a few boxes plus cheap data."
    )
    commands = parser.add_subparsers(dest="command", required=True, metavar="COMMAND")

    def command(name: str, summary: str, reads_images: bool = True) -> argparse.ArgumentParser:
        sub = commands.add_parser(name, help=summary, description=summary)
        if reads_images:
            text = "the folder of the images, if the layout is not a standard one"
            sub.add_argument("--images", type=Path, metavar="DIR", help=text)
        return sub

    settings = {"nargs": "*", "metavar": "KEY VALUE", "help": "config settings to override"}

    demo = command("demo", "draw a small data set, train on it and show the result", False)
    demo.add_argument("--out", type=Path, default=Path("lowshot-demo"), metavar="DIR")
    demo.add_argument("settings", **settings)  # type: ignore[arg-type]

    split = command("split", "keep the boxes of a few images, and turn the rest into a pool")
    split.add_argument("data", metavar="DATA", help=DATA)
    split.add_argument("--shots", type=positive, required=True, metavar="K", help="images a class")
    split.add_argument("--seed", type=int, default=0, metavar="S")
    split.add_argument("--counts", action="store_true", help="give each tag its number of objects")
    split.add_argument(
        "--lowshot",
        default="",
        metavar="N|NAME,...",
        help="cut down only these classes, or N drawn by the seed; other images keep their boxes",
    )
    split.add_argument("--max-pool", type=positive, default=-1, metavar="N", help="images")
    split.add_argument("--out", type=Path, required=True, metavar="DIR")

    check = command("check", "count what the data holds, and list everything wrong with it")
    train = command("train", "train a detector; the same command on the same --out resumes")
    for sub in (check, train):
        sub.add_argument("--boxes", metavar="DATA", help=DATA)
        sub.add_argument("--tags", metavar="TAGS", help=TAGS)
        sub.add_argument("--unlabeled", metavar="IMAGES", help=IMAGES)
        sub.add_argument("--val", metavar="DATA", help="boxed images to score on, never trained on")
    train.add_argument("--out", type=Path, required=True, metavar="RUN")
    train.add_argument("--config", metavar="NAME|FILE", help="by default, chosen from the data")
    train.add_argument("settings", **settings)  # type: ignore[arg-type]

    predict = command("predict", "find objects in images")
    predict.add_argument("run", type=Path, metavar="RUN")
    predict.add_argument("source", metavar="IMAGES", help=IMAGES)
    predict.add_argument("--out", type=Path, required=True, metavar="detections.json")
    predict.add_argument("--draw", type=Path, metavar="DIR", help="also save pictures here")
    predict.add_argument(
        "--threshold",
        type=float,
        help="the least score to keep (default: pictures use the run's own; the file keeps all)",
    )

    score = command("eval", "score a run, or a file of detections")
    score.add_argument("data", metavar="DATA", help=DATA)
    score.add_argument("result", type=Path, metavar="RUN|detections.json")
    score.add_argument(
        "--metric",
        default="",
        metavar="coco|lvis|voc07|voc12|corloc|location|ilsvrc",
        help="by default, the one that goes with DATA's format",
    )
    score.add_argument("--json", action="store_true", help="print JSON in place of a table")

    report = command("report", "write a run's report.html again", False)
    report.add_argument("run", type=Path, metavar="RUN")

    export = command(
        "export", "save a run's model for detectron2's DefaultPredictor or ONNX", False
    )
    export.add_argument("run", type=Path, metavar="RUN")
    export.add_argument("--format", choices=["detectron2", "onnx"], required=True)
    export.add_argument("--out", type=Path, required=True, metavar="PATH")

    for name, point in plugin_commands().items():
        commands.add_parser(name, help=_summary(point))
    return parser


def plugin_commands() -> dict[str, EntryPoint]:
    """Other packages' sub-commands. Each is a function of the words that follow its name."""
    return {point.name: point for point in entry_points(group="lowshot.commands")}


def _summary(point: EntryPoint) -> str:
    """The first line of its module's docstring, read without importing that module's package."""
    package, *inner = point.module.split(".")
    spec = find_spec(package)
    assert spec and spec.origin, f"{point.value} is not installed"
    source = Path(spec.origin).parent.joinpath(*inner).with_suffix(".py").read_bytes()
    line = (ast.get_docstring(ast.parse(source)) or " ").splitlines()[0].rstrip(".")
    return line[:1].lower() + line[1:]


def main(argv: Sequence[str] | None = None) -> None:
    words = list(sys.argv[1:] if argv is None else argv)
    with exit_on_user_error():
        if words and (plugin := plugin_commands().get(words[0])):
            plugin.load()(words[1:])
            return
        arguments = build_parser().parse_args(words)
        require_detectron2()
        import_module(f"lowshot_d2.commands.{arguments.command}").run(arguments)
