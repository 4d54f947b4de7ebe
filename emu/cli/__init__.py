"""The `emu` command. Each subcommand imports what it needs, so that `--help` is instant."""

import sys
from pathlib import Path
from typing import Annotated

import typer

import emu
from emu import bundle
from emu.cli.options import Assignments, Device, Only, ScenarioName, Workers
from emu.cli.train import train
from emu.errors import EmuError, RunError, ScenarioError, suggest

app = typer.Typer(no_args_is_help=True, add_completion=False, rich_markup_mode=None, pretty_exceptions_enable=False)


def _print_version(wanted: bool) -> None:
    if wanted:
        print(f"emu {emu.__version__}")
        raise typer.Exit


@app.callback()
def about(
    version: Annotated[bool, typer.Option("--version", callback=_print_version, help="Show the version.")] = False,
) -> None:
    """Compare federated and decentralized learning schedulers on a simulated clock."""


@app.command()
def run(
    scenario: ScenarioName,
    only: Only = None,
    assignments: Assignments = None,
    out: Annotated[Path | None, typer.Option(metavar="DIR", help="By default, a new folder in results/.")] = None,
    timing_only: Annotated[bool, typer.Option("--timing-only", help="Run the clock, and train nothing.")] = False,
    workers: Workers = None,
    device: Device = "cpu",
) -> None:
    """Run every scheduler on every seed, and compare them."""
    from emu.cli import screen
    from emu.results.folder import unused_path
    from emu.runner.run import rare_collections
    from emu.scenario.document import parse_assignments
    from emu.studies.api import run_study
    from emu.studies.study import Study

    with screen.progress_bar() as progress:
        with rare_collections():
            study = Study(scenario, parse_assignments(assignments or []), only or [], timing_only, device)
        results = run_study(study, out or unused_path(Path("results", study.document.name)), workers, progress)
    screen.show_results(results)


@app.command()
def check(scenario: ScenarioName, assignments: Assignments = None, device: Device = "cpu") -> None:
    """Validate a scenario, and show its fleet, data split and size."""
    from emu.cli import screen
    from emu.scenario.document import parse_assignments
    from emu.studies.description import describe
    from emu.studies.study import Study

    screen.show_sections(describe(Study(scenario, parse_assignments(assignments or []), device=device)))


@app.command()
def init(name: Annotated[str | None, typer.Argument(help="A bundled scenario.")] = None) -> None:
    """Copy a bundled scenario here to edit, or list them."""
    scenarios = bundle.scenarios()
    if name is None:
        for known, path in scenarios.items():
            print(f"{known:16}{path.read_text(encoding='utf-8').splitlines()[0].removeprefix('# ')}")
        return
    if name not in scenarios:
        raise ScenarioError(f"there is no bundled scenario {name}; {suggest(name, scenarios)}")
    try:
        with open(f"{name}.yaml", "xb") as copy:
            copy.write(scenarios[name].read_bytes())
    except FileExistsError:
        raise EmuError(f"{name}.yaml is here already; move it away first") from None
    print(f"Wrote {name}.yaml. Edit it, then: emu run {name}.yaml")


app.command()(train)


def main() -> None:
    """Exits with 2 on a mistake in what was asked, and with 1 if a run fails."""
    try:
        app(prog_name="emu")
    except (EmuError, OSError) as error:
        print(f"error: {error}", file=sys.stderr)
        sys.exit(1 if isinstance(error, RunError | OSError) else 2)
