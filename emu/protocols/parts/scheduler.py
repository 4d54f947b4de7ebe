"""What a method declares, and how a scenario's `kind` finds it."""

import pkgutil
from collections.abc import Sequence
from dataclasses import dataclass
from importlib import import_module
from pathlib import Path
from typing import Any, ClassVar

from emu import protocols
from emu.errors import ScenarioError, suggest
from emu.handles import Handle
from emu.scenario.fields import Settings
from emu.scenario.schema import Scenario
from emu.scenario.task import Training
from emu.traces.library import TraceLibrary
from emu.world.clock import Process
from emu.world.fleet import Fleet


@dataclass(frozen=True)
class Setup:
    """What a method may check before any work starts."""

    scenario: Scenario
    shards: Sequence[int]
    classes: int | None
    traces: TraceLibrary
    training: Training


class Scheduler(Settings):
    """A method's settings are its fields, and `run` is its protocol."""

    kind: str
    training: Training | None = None

    reads_models: ClassVar[bool] = False  # it calls `fleet.read`, so it cannot run timing-only
    reads_budget: ClassVar[bool] = False  # it plans for the time budget, so a shorter run is no prefix of a longer one

    def files(self) -> list[Path]:
        """The files that its settings name, whose hashes go with the results."""
        return []

    def describe(self, fleet: Fleet) -> list[str]:
        """Lines for `emu check`."""
        return []

    def device_models(self, fleet: Fleet) -> list[Handle] | None:
        """With no server: the model that each device starts from."""
        return None

    def wants_diagnostics(self) -> bool | None:
        """With no server: whether to measure the costlier metrics. None leaves it to their cost."""
        return None

    def check(self, setup: Setup) -> None:
        """Raise a `ScenarioError` if the method cannot run on this fleet."""

    def run(self, fleet: Fleet) -> Process:
        raise NotImplementedError


def find_scheduler(kind: Any) -> type[Scheduler]:
    kinds = [file.name.replace("_", "-") for file in pkgutil.iter_modules(protocols.__path__) if not file.ispkg]
    if kind is None:
        raise ScenarioError(f"this key is needed; choose from {', '.join(kinds)}", "kind")
    if kind not in kinds:
        raise ScenarioError(f"unknown kind {kind!r}; {suggest(kind, kinds)}", "kind")
    module = import_module(f"{protocols.__name__}.{kind.replace('-', '_')}")
    own = (value for value in vars(module).values() if isinstance(value, type) and value.__module__ == module.__name__)
    return next(value for value in own if issubclass(value, Scheduler))
