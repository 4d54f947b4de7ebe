"""The fleet as a protocol sees it."""

import math
from collections.abc import Iterable, Iterator, Sequence
from itertools import count
from typing import Any, NamedTuple, Protocol

import numpy as np
from simpy.events import Event

from emu import streams
from emu.errors import RunError
from emu.handles import Handle
from emu.scenario.schema import Budget
from emu.world.clock import Process
from emu.world.gathering import Gathering
from emu.world.nodes import Device, Edge, Server, World


class ScoreOf(NamedTuple):
    """The question behind `Fleet.evaluate`."""

    model: Handle


class Observer(Protocol):
    """Whoever records a run's models and ends the run."""

    is_over: bool

    def publish(self, model: Handle, ends_round: bool) -> None: ...

    def hold(self, device: int, model: Handle) -> None: ...


class Fleet:
    def __init__(
        self, world: World, devices: list[Device], edges: list[Edge], cloud: Server, seed: int, budget: Budget
    ) -> None:
        self.devices, self.edges, self.cloud = devices, edges, cloud
        self.seed, self.budget = seed, budget
        self.env = world.clock
        self.training, self.payload_bytes = world.training, world.payload_bytes
        self.first_model: Handle
        self._observer: Observer
        self._world = world
        cloud.devices = devices
        for station in edges or devices:
            world.network.attach(station, cloud)

    @property
    def now_s(self) -> float:
        return self.env._now

    @property
    def time_left_s(self) -> float:
        return (self.budget.time or math.inf) - self.env.now

    def rounds(self) -> Iterator[int]:
        """1, 2, 3 and on, as far as a budget of rounds or accuracy allows. The clock ends the others."""
        for number in count(1):
            if self._observer.is_over or number > (self.budget.rounds or number):
                return
            yield number

    def publish(self, model: Handle, ends_round: bool = True) -> None:
        """Make this the cloud's model, which is the one evaluated."""
        self._observer.publish(model, ends_round)

    def hold(self, device: Device, model: Handle) -> None:
        """With no server: a device has made one more update, to this model. The devices' mean is evaluated."""
        self._observer.hold(device.index, model)

    def gather(self, tasks: Iterable[Process | Event]) -> Event:
        """Run generators and wait for events side by side. Fires with their results, in order."""
        return Gathering(self.env, tasks)

    def evaluate(self, model: Handle) -> Event:
        """Fires with the model's `Score` on the test set, at no cost in simulated time."""
        return self.env.ask(ScoreOf(model))

    def random(self, purpose: str) -> np.random.Generator:
        """A new generator, which draws the same for the same seed and purpose."""
        return streams.generator(self.seed, "protocol", purpose)

    def group(self, edge_of_device: Sequence[int]) -> None:
        """Attach each device to the edge with this index. A pinned device stays where it is."""
        if len(edge_of_device) != len(self.devices) or not all(0 <= e < len(self.edges) for e in edge_of_device):
            raise RunError(f"a grouping gives each of {len(self.devices)} devices an edge below {len(self.edges)}")
        for edge in self.edges:
            edge.devices = []
        for device, index in zip(self.devices, edge_of_device, strict=True):
            edge = device.edge if device.pinned and device.edge else self.edges[index]
            self._world.network.attach(device, edge)
            edge.devices.append(device)

    def _start(self, first_model: Handle, observer: Observer) -> None:
        self.first_model, self._observer = first_model, observer

    def _cut(self) -> None:
        """End the run: log what is still going on."""
        nodes: list[Any] = [*self.devices, *self.edges, self.cloud]
        for node in nodes:
            node._cut()
        self._world.network.cut()
        self._world.log.flush()
