"""``lowshot check``: read the data as training would."""

import sys
from argparse import Namespace

from tabulate import tabulate

from ..data.dataset import PartlyUsable
from ..engine.survey import Survey
from ..errors import InputError


def run(args: Namespace) -> None:
    given = args.boxes, args.tags, args.unlabeled, args.val
    boxes, tags, pool, test = ([str(source)] if source else [] for source in given)
    survey = Survey(boxes, tags, pool, test, args.images)
    if survey.data.classes:
        print(tabulate(survey.data.class_table(), "keys", disable_numparse=[0]), end="\n\n")
    print(survey.data.summary(), *survey.note_lines(most=sys.maxsize), sep="\n")
    if survey.problems:
        every = (
            p.message(sys.maxsize) if isinstance(p, PartlyUsable) else p for p in survey.problems
        )
        raise InputError("\n".join(map(str, every)))
    print("Nothing stands in the way of training.")
