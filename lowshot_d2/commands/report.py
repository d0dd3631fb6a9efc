"""``lowshot report``: write a run's page again."""

from argparse import Namespace

from ..engine.run_folder import RunFolder
from ..report.page import write_report


def run(args: Namespace) -> None:
    folder = RunFolder(args.run)
    folder.read_manifest()
    write_report(folder.findings, folder.report)
    print(folder.report)
