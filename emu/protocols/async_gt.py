"""Asynchronous gradient tracking by running totals, as in ASY-SONATA (Tian et al.) and R-FAST (Zhu et al.).

A device sends each neighbour its newest model and the total of all that it has pushed there, so a lost message is
made up for by the next. Totals travel in float64. Here a total is kept as the part not yet heard of, which is the
same mathematics without its cancellation. Staleness is as in `async-dsgd`.
"""

from dataclasses import dataclass, field
from itertools import count

from emu.handles import Handle, combine, with_buffers_of
from emu.protocols.parts.gossip import Gossip, Neighbourhood, gradient, mixed
from emu.protocols.parts.pushing import Pusher
from emu.world.clock import Process
from emu.world.fleet import Fleet
from emu.world.nodes import Device


@dataclass
class Channel:
    """From one device to a neighbour."""

    model: Handle  # the newest that has arrived
    step: int = 0  # at which that was sent
    unheard: list[tuple[int, float, Handle]] = field(default_factory=list)  # pushes, with their step and weight

    def take(self) -> list[tuple[float, Handle]]:
        """The newest total less the one last used."""
        taken = [(weight, pushed) for step, weight, pushed in self.unheard if step <= self.step]
        del self.unheard[: len(taken)]
        return taken


class AsyncGT(Gossip):
    takes_changing = False
    is_asynchronous = True

    def run(self, fleet: Fleet) -> Process:
        everyone, steps = self.neighbourhoods(fleet), dict.fromkeys(fleet.devices, 0)
        channels = {(peer, a.device): Channel(fleet.held(a.device)) for a in everyone for peer in a.at(1)}
        size_bytes = fleet.payload_bytes * (3 if fleet.training.dtype == "float32" else 2)

        def keep_busy(around: Neighbourhood) -> Process:
            device, x, weights = around.device, fleet.held(around.device), around.at(1)

            def hear(peer: Device, message: tuple[Handle, int]) -> None:
                channels[device, peer].model, channels[device, peer].step = message

            pusher = Pusher(device, hear, reliable=False)
            old, _ = yield from gradient(self, device, x)
            kept, h, v = 1.0, old, combine([(1.0, x), (-self.schedule.lr(fleet, 1), old)])
            for step in count(1):
                present = [peer for peer in weights if not peer.missing]
                x = mixed(v, [(weights[peer], channels[peer, device].model, v) for peer in present])
                staleness = max([steps[peer] - channels[peer, device].step for peer in present], default=0)
                new, trained = yield from gradient(self, device, x)
                taken = [term for peer in weights for term in channels[peer, device].take()]
                h = combine([(kept, h), *taken, (1.0, new), (-1.0, old)])
                kept = 1 - sum(weights[peer] for peer in present)  # y is this share of h
                x, old, steps[device] = with_buffers_of(trained, x), new, step
                v = combine([(1.0, x), (-kept * self.schedule.lr(fleet, step + 1), h)])
                device.log("staleness", staleness)
                fleet.hold(device, x)
                for peer in present:
                    channels[device, peer].unheard.append((step, weights[peer], h))
                    if pusher.is_free(peer):
                        pusher.push(peer, (v, step), size_bytes)

        yield fleet.gather(map(keep_busy, everyone))
