"""Mine YFCC100M, or any pool of images, for a weakly labelled set."""

import argparse
import glob
from collections.abc import Sequence
from dataclasses import fields
from pathlib import Path
from typing import Any

from lowshot_d2.cli import positive
from lowshot_d2.errors import InputError
from lowshot_d2.files import exclusive

from .settings import Settings
from .stages import STAGES, load_stages, mine
from .workers import open_workers
from .workspace import Workspace

MAY_BE_ZERO = ("neighbors", "context", "min_score")


def build_parser(stages: dict[str, str]) -> argparse.ArgumentParser:
    parser = argparse.ArgumentParser(
        "lowshot mine",
        description=f"{__doc__}\n\n" + "\n".join(f"  {n:10} {text}" for n, text in stages.items()),
        epilog="DIR remembers its settings, so later commands need only those that change.",
        formatter_class=argparse.RawDescriptionHelpFormatter,
    )
    parser.add_argument("stage", choices=stages, metavar="STAGE")
    parser.add_argument("--out", type=Path, required=True, metavar="DIR")
    for setting in fields(Settings):
        default, facts = setting.default, setting.metadata
        options: dict[str, Any] = {"metavar": facts["metavar"], "type": type(default)}
        if isinstance(default, bool):
            options = {"action": "store_true"}
        elif isinstance(default, tuple):
            options.update(type=str, nargs="*")
        text = facts["help"] + (f" (default: {default})" if default and default != -1 else "")
        flag = "--" + setting.name.replace("_", "-")
        parser.add_argument(flag, default=argparse.SUPPRESS, help=text, **options)
    parser.add_argument("--workers", type=positive, metavar="N", help="default: one for each core")
    parser.add_argument("--scheduler", metavar="ADDRESS", help="run on this Dask cluster instead")
    return parser


def main(argv: Sequence[str] | None = None) -> None:
    summaries = {"run": "every stage", **{name: stage.summary for name, stage in STAGES.items()}}
    given = vars(build_parser(summaries).parse_args(argv))
    out, target, workers, scheduler = map(given.pop, ("out", "stage", "workers", "scheduler"))
    changes = {key: _checked(key, value) for key, value in given.items()}
    load_stages(target)  # before the workers fork, so that they share the libraries
    with open_workers(workers, scheduler) as opened, exclusive(out, "mining"):
        mine(Workspace(out, changes, *opened), target)
    if target in ("run", "export"):
        print(f"Open {out / 'report.html'}, and train with --tags {out / 'weak.json'}")


def _checked(key: str, value: Any) -> Any:
    flag = "--" + key.replace("_", "-")
    if type(value) in (int, float) and not (value > 0 or (value == 0 and key in MAY_BE_ZERO)):
        raise InputError(f"{flag} cannot be {value}. Give a positive number.")
    if key == "neighbors" and value > 1000:
        raise InputError(f"{flag} cannot be {value}. The limit is 1000.")
    if not value or not Settings.__dataclass_fields__[key].metadata.get("is_path"):
        return value
    paths = [Path(path).expanduser() for path in ([value] if isinstance(value, str) else value)]
    for path in paths:
        if not (path.exists() or glob.has_magic(str(path))):
            raise InputError(f"{flag} {path} does not exist. Check the path.")
    absolute = [str(path.absolute()) for path in paths]
    return absolute[0] if isinstance(value, str) else absolute
