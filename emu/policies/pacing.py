"""Plans each edge's work from observed times, so that fast edges do more and no label is drowned out."""

import math
from dataclasses import dataclass

import numpy as np

from emu.policies import grouping
from emu.policies.grouping import Layout
from emu.policies.profile import Profile

# These were tuned on hwamei-small, on seeds from 1,000 on.
TRIPS_A_PERIOD = 6.0  # the cloud averages no more often than this many round trips to it
WORK_POWER = 2.0  # an edge weighs its samples x its epochs to this power
LEAST_LABEL_SHARE = 0.7  # of its share of the data, which each label keeps in the cloud's step
SKEW_COST = 2.0  # progress is taken to fall by exp(-this x the edges' divergence from the fleet's labels)
MOST_EDGE_ROUNDS = 100
_SPEED_WEIGHTS = (10.0, 3.0, 1.0, 0.3, 0.1, 0.0)


@dataclass(frozen=True)
class Plan:
    """For each edge: its local epochs, the time of one edge round, and the most of them that it should do."""

    period_s: float
    epochs: np.ndarray
    edge_round_s: np.ndarray
    most_rounds: np.ndarray
    progress: float  # epochs a second, discounted for skewed edges


def plan_period(layout: Layout, profile: Profile, counts: np.ndarray, energy_weight: float) -> Plan:
    groups = [layout.members(edge) for edge in range(layout.edge_count)]
    pooled = np.array([counts[members].sum(axis=0) for members in groups])
    samples = pooled.sum(axis=1)
    used = samples > 0
    epochs = np.array([_local_epochs(profile, members) for members in groups])
    round_s = np.maximum([profile.edge_round_s(*pair) for pair in zip(groups, epochs, strict=True)], 1e-9)
    period_s = max(TRIPS_A_PERIOD * profile.cloud_s[used].max(), round_s[used].max())
    work = epochs * np.clip(period_s / round_s, 1, MOST_EDGE_ROUNDS)
    most = np.full(len(work), _safe_work(work[used], pooled[used]))
    if energy_weight:
        costs = np.array([profile.epoch_j[members].sum() for members in groups]) / np.maximum(samples, 1)
        most = np.minimum(most, work / (1 + energy_weight * costs / (costs[used].mean() or 1)))
    skew = samples @ grouping.divergence(pooled, counts.sum(axis=0) / counts.sum()) / samples.sum()
    done = np.minimum(work, most)
    progress = np.average(done, weights=samples * done**WORK_POWER) / period_s * math.exp(-SKEW_COST * skew)
    most_rounds = np.clip(np.round(most / epochs), 1, MOST_EDGE_ROUNDS).astype(int)
    return Plan(period_s, epochs, round_s, most_rounds, progress)


def choose_layout(layout: Layout, profile: Profile, counts: np.ndarray) -> Layout:
    """Like speeds let fast edges do more, and mixed labels keep that work useful. Try trades between the two."""
    times_s = np.maximum(profile.epoch_s + profile.transfer_s, 1e-9)
    layout = grouping.by_speed(layout, times_s, profile.cloud_s)
    logs, groups = np.log(times_s), [layout.members(edge) for edge in range(layout.edge_count)]
    centres = np.array([logs[members].mean() if len(members) else 0.0 for members in groups])
    costs = (logs[:, None] - centres) ** 2 * layout.edge_count / len(logs)
    layouts = [layout]
    for weight in _SPEED_WEIGHTS:
        layouts.append(grouping.swapped(layouts[-1], counts, weight * costs, counts.sum(axis=0) / counts.sum()))
    return max(layouts, key=lambda trial: plan_period(trial, profile, counts, 0.0).progress)


def _local_epochs(profile: Profile, members: np.ndarray) -> int:
    """Drift grows with the epochs and transfers' share falls with them, so the best count goes as a square root."""
    if len(members) == 0:
        return 1
    ratio = profile.transfer_s[members].max() / max(profile.epoch_s[members].max(), 1e-9)
    return int(np.clip(round(2 * math.sqrt(ratio)), 1, 20))


def _safe_work(work: np.ndarray, pooled: np.ndarray) -> float:
    """The most epochs that an edge may do in a period, with every label keeping its weight."""
    shares = pooled.sum(axis=0) / pooled.sum()
    for most in (math.inf, *np.geomspace(work.max(), work.min(), 12)):
        mix = np.minimum(work, most) ** (1 + WORK_POWER) @ pooled
        if (mix / mix.sum() >= LEAST_LABEL_SHARE * shares).all():
            break
    return most
