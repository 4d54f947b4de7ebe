"""DSGD with gradient tracking (Lu et al. 2019): y_i follows the devices' mean gradient, which removes DSGD's bias.

Each step sends x and y, twice DSGD's bytes. The last gradient is kept, never computed again on another batch.
"""

from emu.handles import with_buffers_of
from emu.protocols.parts.gossip import Gossip, gradient, mixed
from emu.protocols.parts.lockstep import Lockstep
from emu.world.clock import Process
from emu.world.fleet import Fleet


class GTDSGD(Gossip):
    def run(self, fleet: Fleet) -> Process:
        yield fleet.gather(self._device(fleet, side) for side in Lockstep.join(fleet, self.neighbourhoods(fleet)))

    def _device(self, fleet: Fleet, side: Lockstep) -> Process:
        device, x = side.device, fleet.held(side.device)
        old, _ = yield from gradient(self, device, x)
        y = old
        for step in side.steps():
            side.send((x, y), 2 * fleet.payload_bytes)
            exchanged = yield from side.receive()
            x = mixed(
                x, [(w, theirs[0], ours[0]) for w, theirs, ours in exchanged], (-self.schedule.lr(fleet, step), y)
            )
            new, trained = yield from gradient(self, device, x)
            y = mixed(y, [(w, theirs[1], ours[1]) for w, theirs, ours in exchanged], (1.0, new), (-1.0, old))
            x, old = with_buffers_of(trained, x), new
            fleet.hold(device, x, side.advanced)
