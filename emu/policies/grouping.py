"""Ways to deal devices to edges. Each keeps pinned devices in place, and every edge's number of devices."""

from itertools import combinations
from typing import NamedTuple

import numpy as np

from emu.policies.profile import Profile

_MOST_SWEEPS = 100


class Layout(NamedTuple):
    edge_of_device: np.ndarray
    pinned: np.ndarray
    edge_count: int

    def members(self, edge: int) -> np.ndarray:
        return np.flatnonzero(self.edge_of_device == edge)

    def free(self, edge: int) -> np.ndarray:
        return np.flatnonzero((self.edge_of_device == edge) & ~self.pinned)


def by_speed(layout: Layout, times_s: np.ndarray, cloud_s: np.ndarray) -> Layout:
    """Devices in order of their times, the slowest on the edge with the fastest link."""
    free = np.flatnonzero(~layout.pinned)
    edges, fastest_first = layout.edge_of_device.copy(), np.argsort(cloud_s, kind="stable")
    places = np.repeat(fastest_first, np.bincount(edges[free], minlength=layout.edge_count)[fastest_first])
    edges[free[np.argsort(-times_s[free], kind="stable")]] = places
    return layout._replace(edge_of_device=edges)


def by_profile(layout: Layout, profile: Profile) -> list[int]:
    """Hwamei's balanced k-means on standardised [time, energy]. The slowest cluster gets the fastest link."""
    points = np.column_stack([profile.epoch_s, profile.epoch_j])
    points = (points - points.mean(axis=0)) / np.maximum(points.std(axis=0), 1e-300)
    edges = [edge for edge in np.argsort(profile.cloud_s, kind="stable") if len(layout.free(edge))]
    starts = [by_speed(layout, column, profile.cloud_s) for column in points.T]
    trials = [_balanced_k_means(points, [start.free(edge) for edge in edges]) for start in starts]
    clusters = min(trials, key=lambda trial: sum(len(own) * points[own].var(axis=0).sum() for own in trial))
    clusters.sort(key=lambda own: -points[own, 0].mean())
    found = layout.edge_of_device.copy()
    for edge in edges:
        found[clusters.pop([len(own) for own in clusters].index(len(layout.free(edge))))] = edge
    return found.tolist()


def _balanced_k_means(points: np.ndarray, clusters: list[np.ndarray]) -> list[np.ndarray]:
    for _ in range(_MOST_SWEEPS):
        is_settled = True
        for one, other in combinations(range(len(clusters)), 2):
            # Between two centres, the best split of fixed sizes is a cut across the line that joins them.
            direction = points[clusters[other]].mean(axis=0) - points[clusters[one]].mean(axis=0)
            if (points[clusters[one]] @ direction).max() > (points[clusters[other]] @ direction).min() + 1e-12:
                both = np.concatenate([clusters[one], clusters[other]])
                ordered = both[np.argsort(points[both] @ direction)]
                clusters[one], clusters[other], is_settled = *np.split(ordered, [len(clusters[one])]), False
        if is_settled:
            break
    return clusters


def by_labels(layout: Layout, counts: np.ndarray) -> list[int]:
    """Share (Deng et al. 2021): bring each edge's labels near to uniform, greedily and then by swaps.

    Its cost of communication drops out: on a tree with fixed edge sizes, it is the same for every grouping.
    """
    edges, waiting = layout.edge_of_device.copy(), ~layout.pinned
    room = np.bincount(edges[waiting], minlength=layout.edge_count)
    pooled = np.array([counts[layout.pinned & (edges == edge)].sum(axis=0) for edge in range(layout.edge_count)])
    rises = np.column_stack([divergence(pool + counts) - divergence(pool) for pool in pooled])
    rises[~waiting], rises[:, room == 0] = np.inf, np.inf
    for _ in range(waiting.sum()):
        device, edge = np.unravel_index(rises.argmin(), rises.shape)
        edges[device], waiting[device], rises[device] = edge, False, np.inf
        pooled[edge] += counts[device]
        room[edge] -= 1
        rises[waiting, edge] = (
            divergence(pooled[edge] + counts[waiting]) - divergence(pooled[edge]) if room[edge] else np.inf
        )
    no_costs = np.zeros((len(edges), layout.edge_count))
    return swapped(layout._replace(edge_of_device=edges), counts, no_costs).edge_of_device.tolist()


def swapped(layout: Layout, counts: np.ndarray, costs: np.ndarray, target: np.ndarray | None = None) -> Layout:
    """Swap devices while that lowers the sum of `costs[device, edge]` and of the edges' divergences."""
    edges = layout.edge_of_device.copy()
    layout = layout._replace(edge_of_device=edges)
    free = [layout.free(edge) for edge in range(layout.edge_count)]
    pooled = [counts[layout.members(edge)].sum(axis=0) for edge in range(layout.edge_count)]
    pairs = [(a, b) for a, b in combinations(range(layout.edge_count), 2) if len(free[a]) and len(free[b])]
    for _ in range(_MOST_SWEEPS):
        is_settled = True
        for a, b in pairs:
            moved = counts[free[b]][None] - counts[free[a]][:, None]
            rises = divergence(pooled[a] + moved, target) + divergence(pooled[b] - moved, target)
            rises -= divergence(pooled[a], target) + divergence(pooled[b], target)
            rises += (costs[free[a], b] - costs[free[a], a])[:, None] + (costs[free[b], a] - costs[free[b], b])
            i, j = np.unravel_index(rises.argmin(), rises.shape)
            if rises[i, j] < -1e-9:
                free[a][i], free[b][j] = free[b][j], free[a][i]
                edges[free[a][i]], edges[free[b][j]] = a, b
                pooled[a], pooled[b], is_settled = pooled[a] + moved[i, j], pooled[b] - moved[i, j], False
        if is_settled:
            break
    return layout


def divergence(counts: np.ndarray, target: np.ndarray | None = None) -> np.ndarray:
    """KL(labels || target) along the last axis. The target is uniform unless given. No samples are the worst case."""
    totals = counts.sum(axis=-1, keepdims=True)
    shares = counts / np.maximum(totals, 1e-300)
    ratios = shares * counts.shape[-1] if target is None else shares / np.maximum(target, 1e-300)
    found = (shares * np.log(np.maximum(ratios, 1e-300))).sum(axis=-1)
    return np.where(totals[..., 0] > 0, found, np.log(counts.shape[-1]))
