"""Stale-neighbour DSGD: the DSGD rule on the newest model heard from each neighbour, with no waiting.

A new model goes to each neighbour that has none of this device's on the way, so queues cannot grow.
"""

from functools import partial
from typing import Any

from emu.errors import ScenarioError
from emu.handles import Handle
from emu.protocols.parts.gossip import Gossip, Neighbourhood
from emu.protocols.parts.scheduler import Setup
from emu.world.clock import Process
from emu.world.fleet import Fleet
from emu.world.nodes import Device


class AsyncDSGD(Gossip):
    def check(self, setup: Setup) -> None:
        super().check(setup)
        if any(group.compute.epoch == 0 for group in setup.scenario.devices):
            raise ScenarioError("a device with epoch: 0 s would update for ever at one instant; give it a time", "kind")

    def run(self, fleet: Fleet) -> Process:
        everyone = self.neighbourhoods(fleet)
        held = {around.device: dict.fromkeys(around.weights, fleet.first_model) for around in everyone}
        yield fleet.gather(self._device(fleet, around, held) for around in everyone)

    def _device(self, fleet: Fleet, around: Neighbourhood, held: dict[Device, dict[Device, Handle]]) -> Process:
        device, model = around.device, fleet.first_model
        in_flight: set[Device] = set()

        def deliver(neighbour: Device, message: Any) -> None:
            held[neighbour][device] = message.value
            in_flight.remove(neighbour)

        while True:
            trained = yield self.train(device, model)
            model = around.step(model, trained, held[device])
            fleet.hold(device, model)
            for neighbour in around.weights:
                if neighbour not in in_flight:
                    in_flight.add(neighbour)
                    device.send(neighbour, model).callbacks.append(partial(deliver, neighbour))
