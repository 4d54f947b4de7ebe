"""Stochastic gradient push (Assran et al. 2019), without waiting: push-sum on a directed graph.

A device holds a mass x and a weight w, and its model is x / w. It steps x, and splits both equally with the
out-neighbours that have nothing of its on the way. Every message must arrive. One rule is ours: a device whose
weight is under a half keeps it, or a fast one's would vanish and its steps, which scale as 1 / w, explode.
Staleness counts the messages taken in since the gradient began.
"""

from dataclasses import dataclass
from itertools import count

from emu.handles import Handle, combine
from emu.protocols.parts.gossip import Gossip, Neighbourhood
from emu.protocols.parts.pushing import Pusher
from emu.world.clock import Process
from emu.world.fleet import Fleet
from emu.world.nodes import Device

_LEAST_WEIGHT = 0.5


@dataclass
class _Mass:
    """x is kept as w times the model that the device holds."""

    weight: float = 1.0
    messages: int = 0


class SGP(Gossip):
    takes_directed = True
    is_asynchronous = True

    def run(self, fleet: Fleet) -> Process:
        masses = {device: _Mass() for device in fleet.devices}

        def take_in(device: Device, share: tuple[Handle, float]) -> None:
            mass, (model, weight) = masses[device], share
            total = mass.weight + weight
            fleet.hold(device, combine([(mass.weight / total, fleet.held(device)), (weight / total, model)]), updates=0)
            mass.weight, mass.messages = total, mass.messages + 1

        def keep_busy(around: Neighbourhood) -> Process:
            device, mass = around.device, masses[around.device]
            pusher = Pusher(device, take_in, reliable=True)
            for step in count(1):
                snapshot, seen = fleet.held(device), mass.messages
                trained = yield self.train(device, snapshot, self.schedule.lr(fleet, step))
                model = combine([(1.0, fleet.held(device)), (1 / mass.weight, trained), (-1 / mass.weight, snapshot)])
                device.log("staleness", mass.messages - seen)
                fleet.hold(device, model)
                peers = [peer for peer in around.at(step) if pusher.is_free(peer) and mass.weight >= _LEAST_WEIGHT]
                mass.weight /= 1 + len(peers)
                for peer in peers:
                    pusher.push(peer, (model, mass.weight), fleet.payload_bytes + 8)

        yield fleet.gather(map(keep_busy, self.neighbourhoods(fleet)))
