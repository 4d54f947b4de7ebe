"""Vanilla-FL: FedAvg at the cloud. Models cross the edges' links, but edges do not aggregate."""

from emu.errors import ScenarioError
from emu.policies.selection import UniformSelector
from emu.protocols.parts.rounds import flat
from emu.protocols.parts.scheduler import Scheduler, Setup
from emu.scenario.fields import Count
from emu.world.clock import Process
from emu.world.fleet import Fleet


class VanillaFL(Scheduler):
    local_epochs: Count = 20
    devices_per_round: Count | None = None

    def check(self, setup: Setup) -> None:
        if (self.devices_per_round or 0) > len(setup.shards):
            raise ScenarioError(f"there are only {len(setup.shards)} devices; ask for no more", "devices_per_round")

    def run(self, fleet: Fleet) -> Process:
        return flat(fleet, UniformSelector(self.devices_per_round, fleet.random("selection")), self.local_epochs)
