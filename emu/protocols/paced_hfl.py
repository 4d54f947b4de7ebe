"""Paced HFL, emu's own: edges keep doing edge rounds until a common time, planned from what has been observed.

The first round, at (1, 1), is also the profile. Devices report their label counts, as in Share.
"""

import math
from typing import ClassVar

import numpy as np

from emu.handles import Handle
from emu.policies.frequencies import Frequencies
from emu.policies.pacing import Plan, choose_layout, plan_round
from emu.policies.profile import Profile
from emu.protocols.parts.hierarchy import Grouping, Hierarchical, cloud_round, edge_part, layout
from emu.protocols.parts.server import Visits
from emu.scenario.fields import NotNegative
from emu.world.clock import Process
from emu.world.fleet import Fleet
from emu.world.nodes import Edge

_REGROUP_AFTER_CHANGE = 0.15  # in the devices' times, on average
_CAUTION = 1.3  # the last round allows for times this much longer than expected


class PacedHFL(Hierarchical):
    grouping: Grouping | None = None  # type: ignore[assignment]  # it regroups as it learns, unless told
    energy_weight: NotNegative = 0.0  # at 1, an edge of average cost rests for half of each round

    reads_budget: ClassVar[bool] = True

    def run(self, fleet: Fleet) -> Process:
        visits, model, profile = Visits(fleet, self), fleet.first_model, Profile(len(fleet.devices), len(fleet.edges))
        counts, grouped_s = _label_counts(fleet), None
        yield from self.group(visits)
        for number in fleet.rounds():
            yield from fleet.present(fleet.devices)
            if number == 1:
                parts = [edge_part(visits, edge, model, Frequencies(1, 1)) for edge in fleet.edges]
            else:
                times_s = profile.epoch_s + profile.transfer_s + 1e-9
                has_changed = grouped_s is None or abs(np.log(times_s / grouped_s)).mean() > _REGROUP_AFTER_CHANGE
                if self.grouping is None and has_changed:
                    fleet.group(choose_layout(layout(fleet), profile, counts).edge_of_device.tolist())
                    grouped_s = times_s
                left_s = fleet.time_left_s - fleet.cloud.aggregate_s
                plan = plan_round(layout(fleet), profile, counts, left_s, self.energy_weight)
                if plan.least_s > _CAUTION * left_s:  # no round can land now, so spend nothing on one
                    yield fleet.cloud.wait(fleet.time_left_s + 1)
                caution = _CAUTION if left_s - plan.length_s < plan.least_s else 0.0
                parts = [self._part(visits, edge, model, plan, profile, caution) for edge in fleet.edges]
            model, _, reports = yield from cloud_round(fleet, model, parts)
            profile.observe(reports)

    def _part(self, visits: Visits, edge: Edge, model: Handle, plan: Plan, profile: Profile, caution: float) -> Process:
        fleet, index = visits.fleet, edge.index
        end_s, upload_s = fleet.now_s + plan.length_s, profile.cloud_s[index] / 2
        round_s, last_s = plan.edge_round_s[index], math.nan

        def has_time() -> bool:
            """Usually a round is begun if most of it fits. Before the deadline, all of it must, with room to spare."""
            nonlocal round_s, last_s
            if fleet.now_s > last_s:
                round_s = max((round_s + fleet.now_s - last_s) / 2, (fleet.now_s - last_s) * bool(caution))
            last_s = fleet.now_s
            needed_s = caution * (round_s + upload_s) if caution else 0.75 * round_s + upload_s
            return fleet.now_s + needed_s <= end_s

        return edge_part(
            visits, edge, model, Frequencies(int(plan.epochs[index]), int(plan.most_rounds[index])), has_time
        )


def _label_counts(fleet: Fleet) -> np.ndarray:
    """With no labels, runs of devices in the scenario's order stand in for them, so that no part of the fleet is drowned out."""
    if fleet.label_counts is not None:
        return fleet.label_counts
    samples = np.array([device.samples for device in fleet.devices])
    return np.eye(len(fleet.edges))[np.arange(len(samples)) * len(fleet.edges) // len(samples)] * samples[:, None]
