"""``lowshot check``: read the data as training would."""

import sys
from argparse import Namespace

from tabulate import tabulate

from ..config import load_config
from ..data.dataset import PartlyUsable
from ..engine.survey import Survey
from ..errors import InputError
from .options import with_data


def run(args: Namespace) -> None:
    survey = Survey(with_data(load_config("boxes"), args))
    if survey.data.classes:
        print(tabulate(survey.data.class_table(), "keys", disable_numparse=[0]), end="\n\n")
    print(survey.data.summary(), *survey.note_lines(most=sys.maxsize), sep="\n")
    if survey.problems:
        every = (
            p.message(sys.maxsize) if isinstance(p, PartlyUsable) else p for p in survey.problems
        )
        raise InputError("\n".join(map(str, every)))
    print("Nothing stands in the way of training.")
