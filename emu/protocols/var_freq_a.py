"""Var-Freq A, of the Hwamei talk: cluster by speed, and let faster clusters work until the slowest is done.

The talk gives no rule, so this one is ours. Each edge takes the pair with the most epochs that fits into the time
that the slowest edge needs at `local_epochs` and `edge_rounds`.
"""

from itertools import product

from emu.policies.frequencies import FixedFrequencies, Frequencies
from emu.policies.grouping import Layout
from emu.policies.profile import Profile
from emu.protocols.parts.hierarchy import Grouping, Hierarchical, layout
from emu.protocols.parts.server import Visits
from emu.scenario.fields import Count
from emu.world.clock import Process
from emu.world.fleet import Fleet


class VarFreqA(Hierarchical):
    grouping: Grouping = "profile"
    local_epochs: Count = 5
    edge_rounds: Count = 4
    max_local_epochs: Count = 10
    max_edge_rounds: Count = 5

    def run(self, fleet: Fleet) -> Process:
        visits = Visits(fleet, self)
        profile = yield from self.group(visits, profiles=True)
        yield from self.rounds(visits, FixedFrequencies(self.plan(layout(fleet), profile)))

    def plan(self, layout: Layout, profile: Profile) -> list[Frequencies]:
        base, edges = Frequencies(self.local_epochs, self.edge_rounds), range(layout.edge_count)
        slowest_s = max(duration_s(layout, profile, edge, base) for edge in edges)
        ranges = range(1, self.max_local_epochs + 1), range(1, self.max_edge_rounds + 1)
        pairs = [base, *map(Frequencies._make, product(*ranges))]
        pairs.sort(
            key=lambda p: (-p.local_epochs * p.edge_rounds, abs(p.edge_rounds - base.edge_rounds), -p.edge_rounds)
        )
        return [next(p for p in pairs if duration_s(layout, profile, edge, p) <= slowest_s + 1e-9) for edge in edges]


def duration_s(layout: Layout, profile: Profile, edge: int, pair: Frequencies) -> float:
    members = layout.members(edge)
    return pair.edge_rounds * profile.edge_round_s(members, pair.local_epochs) + profile.cloud_s[edge] * bool(
        len(members)
    )
