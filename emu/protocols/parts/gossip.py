"""What gossip methods share: their settings, their neighbourhoods and the DSGD rule."""

from collections.abc import Mapping
from dataclasses import dataclass
from typing import Self

from pydantic import Field, model_validator
from simpy.events import Event

from emu.errors import ScenarioError, under
from emu.handles import Handle, combine
from emu.protocols.parts.graphs import Graph, metropolis_weights
from emu.protocols.parts.scheduler import Scheduler, Setup
from emu.scenario.fields import Count, at_most_one
from emu.world.fleet import Fleet
from emu.world.nodes import Device


@dataclass(frozen=True)
class Neighbourhood:
    device: Device
    own_weight: float
    weights: dict[Device, float]  # of its neighbours

    def step(self, model: Handle, trained: Handle, held: Mapping[Device, Handle]) -> Handle:
        """The mix of its own and its neighbours' models, plus the change that training made to its own."""
        neighbours = ((weight, held[neighbour]) for neighbour, weight in self.weights.items())
        return combine([(self.own_weight - 1, model), *neighbours, (1.0, trained)])


class Gossip(Scheduler):
    graph: Graph = Field(default_factory=lambda: Graph(kind="ring"))
    local_steps: Count | None = None
    local_epochs: Count | None = None

    @model_validator(mode="after")
    def _check(self) -> Self:
        at_most_one(self, "local_steps", "local_epochs")
        return self

    def check(self, setup: Setup) -> None:
        if 0 in setup.shards:
            raise ScenarioError(
                f"in gossip every device trains, but device-{setup.shards.index(0)} has no data", "kind"
            )
        if self.graph.edges is not None:
            with under("graph"):
                self.graph.build(range(len(setup.shards)))

    def neighbourhoods(self, fleet: Fleet) -> list[Neighbourhood]:
        devices = fleet.devices
        edge_by_edge = [device.index for edge in fleet.edges for device in edge.devices] or range(len(devices))
        rows = metropolis_weights(self.graph.build(edge_by_edge))
        return [
            Neighbourhood(device, rows[index].pop(index), {devices[other]: w for other, w in rows[index].items()})
            for index, device in enumerate(devices)
        ]

    def train(self, device: Device, model: Handle) -> Event:
        """One step, unless the settings say otherwise. Momentum stays with the device, or a step would have none."""
        steps = None if self.local_epochs else self.local_steps or 1
        return device.train(model, steps=steps, epochs=self.local_epochs, keep_momentum=True)
