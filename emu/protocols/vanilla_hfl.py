"""Vanilla-HFL: two-level FedAvg at fixed frequencies, which may differ from edge to edge."""

from emu.policies.frequencies import FixedFrequencies
from emu.protocols.parts.hierarchy import FixedHierarchy
from emu.protocols.parts.server import Visits
from emu.world.clock import Process
from emu.world.fleet import Fleet


class VanillaHFL(FixedHierarchy):
    def run(self, fleet: Fleet) -> Process:
        visits = Visits(fleet, self)
        yield from self.group(visits)
        yield from self.rounds(visits, FixedFrequencies([self.frequencies(edge) for edge in fleet.edges]))
