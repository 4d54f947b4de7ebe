"""DSGD (Lian et al. 2017): x_i <- sum_j W_ij x_j - s g_i(x_i), with the gradient taken before mixing.

A device sends its model while it computes, and waits for its neighbours alone.
"""

from emu.protocols.parts.gossip import Gossip, Neighbourhood
from emu.world.clock import Process
from emu.world.fleet import Fleet


class DSGD(Gossip):
    def run(self, fleet: Fleet) -> Process:
        yield fleet.gather(self._device(fleet, around) for around in self.neighbourhoods(fleet))

    def _device(self, fleet: Fleet, around: Neighbourhood) -> Process:
        device, model = around.device, fleet.first_model
        for step in fleet.rounds():
            for neighbour in around.weights:
                device.post(neighbour, model, tag=step)
            trained = yield self.train(device, model)
            held = {}
            for neighbour in around.weights:
                held[neighbour] = yield device.receive(neighbour, tag=step)
            model = around.step(model, trained, held)
            fleet.hold(device, model)
