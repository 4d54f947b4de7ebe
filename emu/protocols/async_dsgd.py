"""Stale-neighbour DSGD: the DSGD rule on the newest model heard from each neighbour, with no waiting.

A new model goes to each neighbour that has none of this device's on the way. A lost one is not sent again.
An update's staleness is the most updates that a neighbour has made since the model held of it.
"""

from itertools import count

from emu.handles import Handle
from emu.protocols.parts.gossip import Gossip, Neighbourhood, mixed
from emu.protocols.parts.pushing import Pusher
from emu.world.clock import Process
from emu.world.fleet import Fleet
from emu.world.nodes import Device

Heard = dict[Device, dict[Device, tuple[Handle, int]]]  # what each holds of its neighbours: a model, and its step


class AsyncDSGD(Gossip):
    takes_changing = False
    is_asynchronous = True

    def run(self, fleet: Fleet) -> Process:
        everyone, steps = self.neighbourhoods(fleet), dict.fromkeys(fleet.devices, 0)
        heard = {around.device: dict.fromkeys(around.at(1), (fleet.held(around.device), 0)) for around in everyone}
        yield fleet.gather(self._device(fleet, around, heard, steps) for around in everyone)

    def _device(self, fleet: Fleet, around: Neighbourhood, heard: Heard, steps: dict[Device, int]) -> Process:
        device, model, weights, held = around.device, fleet.held(around.device), around.at(1), heard[around.device]
        pusher = Pusher(device, lambda peer, message: heard[peer].update({device: message}), reliable=False)
        for step in count(1):
            trained = yield self.train(device, model, self.schedule.lr(fleet, step))
            present = [peer for peer in weights if not peer.missing]
            model = mixed(trained, [(weights[peer], held[peer][0], model) for peer in present])
            steps[device] = step
            device.log("staleness", max([steps[peer] - held[peer][1] for peer in present], default=0))
            fleet.hold(device, model)
            for peer in present:
                if pusher.is_free(peer):
                    pusher.push(peer, (model, step))
