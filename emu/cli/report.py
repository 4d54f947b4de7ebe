"""`emu report`."""

from pathlib import Path
from typing import Annotated

import typer

from emu.cli.options import Baseline, Target

_KINDS = "Also write pdf, svg, csv, latex, perfetto, tensorboard or all to DIR/export."
_DETAIL = "In a sweep, draw the runs of the setting with this number."


def report(
    folder: Annotated[Path, typer.Argument(metavar="DIR", help="A folder that emu run wrote.")],
    baseline: Baseline = None,
    target: Target = None,
    export: Annotated[list[str] | None, typer.Option(metavar="KIND", help=_KINDS)] = None,
    detail: Annotated[int | None, typer.Option(metavar="N", min=1, help=_DETAIL)] = None,
) -> None:
    """Write DIR/report.html: the verdict, and why."""
    from emu.report.writing import write_report
    from emu.studies.api import load

    kinds = [kind.strip() for typed in export or [] for kind in typed.split(",")]
    for path in write_report(load(folder), baseline, target, kinds, detail):
        print(f"Wrote {path}")
