"""Self-contained HTML pages. Every value is escaped, and a page loads and runs nothing."""

from pathlib import Path
from typing import Any

import jinja2

from ..errors import InputError
from ..files import check_version, read_json, write_text


def write_page(path: Path, template: Path, **values: Any) -> None:
    """Render a Jinja template, which may extend ``base.html``."""
    loader = jinja2.FileSystemLoader([template.parent, Path(__file__).parent])
    pages = jinja2.Environment(loader=loader, autoescape=True, trim_blocks=True, lstrip_blocks=True)
    text = pages.get_template(template.name).render(values)
    write_text(path, text.encode(errors="replace").decode())  # a file name may not be Unicode


def write_report(findings: Path, path: Path) -> None:
    if not findings.exists():
        raise InputError(
            f"{findings} is missing: the run has not finished, or had ANALYSIS.REPORT False. "
            "Repeat its `lowshot train` command, without that setting."
        )
    values = read_json(findings)
    check_version(findings, isinstance(values, dict) and values.get("format_version"))
    name = findings.resolve().parent.name
    write_page(path, Path(__file__).with_name("report.html"), **{**values, "name": name})
