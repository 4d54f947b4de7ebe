"""The arguments that several commands take."""

from typing import Annotated

import typer

ScenarioName = Annotated[str, typer.Argument(metavar="SCENARIO", help="A YAML file, or a bundled name.")]
Assignments = Annotated[
    list[str] | None, typer.Option("--set", metavar="KEY=VALUE", help="Override a key, as in training.lr=0.1.")
]
Only = Annotated[list[str] | None, typer.Option(metavar="LABEL", help="Take just this scheduler.")]
Workers = Annotated[int | None, typer.Option(metavar="N", min=1, help="Cores to use; by default all.")]
Device = Annotated[str, typer.Option(metavar="cpu|cuda", help="Where models are trained.")]
Baseline = Annotated[str | None, typer.Option(metavar="LABEL", help="Compare with this; by default the first.")]
Target = Annotated[
    float | None, typer.Option(metavar="ACCURACY", min=1e-6, max=1, help="As in 0.8; by default 90% of the baseline's.")
]
