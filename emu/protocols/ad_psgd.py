"""AD-PSGD (Lian et al. 2018): take a gradient, average with one random neighbour atomically, then apply it.

The paper needs a bipartite graph. Here the two devices are locked in index order, so no graph can deadlock. An
exchange that an outage cuts is applied at neither end. Staleness counts the averagings since the gradient began.
"""

from contextlib import ExitStack
from itertools import count

from simpy import Resource

from emu.handles import combine
from emu.protocols.parts.gossip import Gossip, Neighbourhood
from emu.world.clock import Process
from emu.world.fleet import Fleet
from emu.world.nodes import Device


class ADPSGD(Gossip):
    is_asynchronous = True

    def run(self, fleet: Fleet) -> Process:
        locks = {device: Resource(fleet.env) for device in fleet.devices}
        averagings = dict.fromkeys(fleet.devices, 0)

        def average(device: Device, peer: Device) -> Process:
            yield device.send(peer, None, size_bytes=0)  # the request
            with ExitStack() as held:
                for member in sorted((device, peer), key=lambda member: member.index):
                    turn = locks[member].request()
                    held.callback(turn.__exit__, None, None, None)  # SimPy's own would keep the lock of a cut task
                    yield turn
                yield fleet.gather([device.send(peer, fleet.held(device)), peer.send(device, fleet.held(peer))])
                mean = combine([(0.5, fleet.held(device)), (0.5, fleet.held(peer))])
                for member in (device, peer):
                    fleet.hold(member, mean, updates=0)
                averagings[peer] += 1

        def keep_busy(around: Neighbourhood) -> Process:
            device, random = around.device, fleet.random(f"partners of {around.device}")
            for step in count(1):
                snapshot, seen = fleet.held(device), averagings[device]
                trained = yield self.train(device, snapshot, self.schedule.lr(fleet, step))
                if peers := [peer for peer in around.at(step) if not peer.missing]:
                    peer = peers[int(random.random() * len(peers))]
                    yield from fleet.attempt([device, peer], average(device, peer))
                with locks[device].request() as turn:
                    yield turn
                    device.log("staleness", averagings[device] - seen)
                    fleet.hold(device, combine([(1.0, fleet.held(device)), (1.0, trained), (-1.0, snapshot)]))

        yield fleet.gather(map(keep_busy, self.neighbourhoods(fleet)))
