"""DSGD with gradient tracking (Lu et al. 2019): y_i follows the devices' mean gradient, which removes DSGD's bias.

Each step sends x and y, twice DSGD's bytes. The last gradient is kept, never computed again on another batch.
"""

from emu.handles import combine, with_buffers_of
from emu.protocols.parts.gossip import Gossip, gradient, mixed
from emu.protocols.parts.lockstep import Lockstep
from emu.world.clock import Process
from emu.world.fleet import Fleet


class GTDSGD(Gossip):
    def run(self, fleet: Fleet) -> Process:
        yield fleet.gather(self._device(fleet, side) for side in Lockstep.join(fleet, self.neighbourhoods(fleet)))

    def _device(self, fleet: Fleet, side: Lockstep) -> Process:
        device, x = side.device, fleet.held(side.device)
        y, _ = yield from gradient(self, device, x)
        surplus = combine([(0.0, x)])  # y less the last gradient, which so needs no sum of its own
        for step in side.steps():
            side.send((x, y), 2 * fleet.payload_bytes)
            exchanged = yield from side.receive()
            lr = self.schedule.lr(fleet, step)
            x = mixed(x, [(w, theirs[0], ours[0]) for w, theirs, ours in exchanged], (-lr, y))
            surplus = mixed(surplus, [(w, theirs[1], ours[1]) for w, theirs, ours in exchanged])
            trained = yield self.train(device, x, lr=1.0)
            x, y = with_buffers_of(trained, x), combine([(1.0, surplus), (1.0, x), (-1.0, trained)])
            fleet.hold(device, x, side.advanced)
