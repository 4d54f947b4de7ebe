"""`emu train`."""

from typing import Annotated

import typer

from emu.cli.options import Assignments, Device, Only, ScenarioName, Workers


def train(
    scenario: ScenarioName,
    only: Only = None,
    assignments: Assignments = None,
    episodes: Annotated[int | None, typer.Option(metavar="N", min=1, help="In all, with those done before.")] = None,
    seed: Annotated[int, typer.Option(metavar="N", min=0, help="Of the agent and its episodes.")] = 0,
    workers: Workers = None,
    device: Device = "cpu",
) -> None:
    """Train a scenario's learned schedulers. Run it again to go on after a stop."""
    from emu.cli import screen
    from emu.rl import training
    from emu.scenario.document import parse_assignments

    overrides = parse_assignments(assignments or [])
    with screen.progress_bar() as progress:
        folders = training.train(
            scenario, only or [], episodes, seed, overrides=overrides, workers=workers, device=device, progress=progress
        )
    for label, folder in folders.items():
        print(f"{label}: the policy and its learning curve are in {folder}")
