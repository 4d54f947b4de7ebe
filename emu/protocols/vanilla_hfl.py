"""Vanilla-HFL: two-level FedAvg at fixed frequencies, which may differ from edge to edge."""

from typing import Annotated, Any

from pydantic import BeforeValidator, Field

from emu.errors import ScenarioError
from emu.policies.frequencies import FixedFrequencies, Frequencies
from emu.protocols.parts.rounds import hierarchical
from emu.protocols.parts.scheduler import Scheduler, Setup
from emu.scenario.fields import Count
from emu.world.clock import Process
from emu.world.fleet import Fleet


def _listed(typed: Any) -> Any:
    return typed if isinstance(typed, list | tuple) else [typed]


PerEdge = Annotated[tuple[Count, ...], Field(min_length=1), BeforeValidator(_listed)]


class VanillaHFL(Scheduler):
    local_epochs: PerEdge = (5,)
    edge_rounds: PerEdge = (4,)

    def check(self, setup: Setup) -> None:
        edges = setup.scenario.edge_count
        if edges == 0:
            raise ScenarioError("a hierarchy needs edges; add some, as in edges: [{count: 2}]", "kind")
        for key in ("local_epochs", "edge_rounds"):
            if (given := len(getattr(self, key))) not in (1, edges):
                raise ScenarioError(f"{given} values for {edges} edges; give one for all, or one each", key)

    def run(self, fleet: Fleet) -> Process:
        epochs, rounds = self.local_epochs, self.edge_rounds
        plan = [Frequencies(epochs[edge.index % len(epochs)], rounds[edge.index % len(rounds)]) for edge in fleet.edges]
        return hierarchical(fleet, FixedFrequencies(plan))
