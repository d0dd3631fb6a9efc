"""Failures that a user can mend, reported as one message with no traceback."""

import sys
from collections.abc import Iterator, Sequence
from contextlib import contextmanager
from importlib.util import find_spec


class InputError(Exception):
    """Bad input. The message names the file, the place in it and the remedy."""


def listing(items: Sequence[object], most: int = 10) -> str:
    """The first few items, one on each indented line."""
    lines = [*items[:most], f"and {len(items) - most} more"] if len(items) > most else items
    return "".join(f"\n  {line}" for line in lines)


def require_choice(key: str, value: object, choices: Sequence[object]) -> None:
    if value not in choices:
        raise InputError(f"{key} cannot be {value!r}. Choose from {list(choices)}.")


def require_detectron2() -> None:
    if find_spec("detectron2") is None:
        raise ModuleNotFoundError(
            "detectron2 is not installed, and pip cannot fetch it by name (the look-alikes on "
            "PyPI are not its makers'). Get it in one of these ways:\n"
            "  make env      (in a clone of this project; creates .conda/)\n"
            "  conda install -c conda-forge detectron2\n"
            "  pip install --no-build-isolation "
            "git+https://github.com/facebookresearch/detectron2.git",
            name="detectron2",
        )


@contextmanager
def exit_on_user_error() -> Iterator[None]:
    """For entry points: turn what a user can mend into a message and a non-zero exit."""
    try:
        yield
    except (InputError, OSError, FloatingPointError, ModuleNotFoundError) as error:
        sys.exit(f"error: {error}")
    except KeyboardInterrupt:
        print("Interrupted.", file=sys.stderr)
        sys.exit(130)
