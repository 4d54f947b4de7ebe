"""Max-min fair shares by progressive filling, started from the last solution.

With flows split into capped and free in any way, a link's spare room over its free flows is a lower bound on
the level at which it fills. The link with the least bound is right once no flow on it is on the wrong side of
that bound, so only flows whose side really changes are touched.
"""

import numpy as np

from emu.jit import inner
from emu.world.flows import heap
from emu.world.flows.bundles import mark_changed, set_level, set_state
from emu.world.flows.state import (
    BOUND,
    BOUNDS,
    CAPPED,
    CAPPED_BY_CAP,
    FREE,
    FREE_BY_CAP,
    MAX_HOPS,
    NONE,
    State,
    link_node,
    link_of,
    slot_node,
    slot_of,
)


@inner
def _bound(link: np.void) -> float:
    if link["free_flows"] > 0:
        return link["room"] / link["weight"]
    return np.inf if link["room"] >= 0 else 0.0


@inner
def _claim(links: np.ndarray, bundle: np.void, rate: float, free_flows: int) -> None:
    """Take a fixed rate, and places for free flows, on each of a bundle's links."""
    for hop in range(bundle["hops"]):
        link, weight = links[bundle["links"][hop]], bundle["weights"][hop]
        link["room"] -= weight * rate
        link["weight"] += weight * free_flows
        link["free_flows"] += free_flows


@inner
def _open_region(state: State) -> int:
    """Open every bundle that a change can reach, bound the links that they cross, and count the bundles."""
    totals, position, opened = state.totals[0], 0, 0
    while position < totals["changed"]:
        index = state.changed[position]
        link = state.links[index]
        position += 1
        link["room"], link["weight"], link["free_flows"] = link["value"], 0.0, 0
        hop = link["first_hop"]
        while hop != NONE:
            bundle = state.bundles[hop // MAX_HOPS]
            weight = bundle["weights"][hop % MAX_HOPS]
            link["room"] -= weight * bundle["capped_rate"]
            link["weight"] += weight * bundle["free_flows"]
            link["free_flows"] += bundle["free_flows"]
            if not bundle["is_open"]:
                bundle["is_open"] = True
                opened += 1
                for other in range(bundle["hops"]):
                    mark_changed(state, bundle["links"][other])
            hop = bundle["next_hop"][hop % MAX_HOPS]
        if link["first_hop"] != NONE:
            heap.place(state.nodes, BOUNDS, link_node(index, BOUND), _bound(link))
    return opened


@inner
def _sort_flows(state: State, index: int, level: float) -> bool:
    """Move a bundle's flows to their side of a level, and say if any moved."""
    nodes, links, bundle = state.nodes, state.links, state.bundles[index]
    capped_rate, free_flows, moved = bundle["capped_rate"], bundle["free_flows"], False
    free, capped = slot_node(links, index, FREE_BY_CAP), slot_node(links, index, CAPPED_BY_CAP)
    while heap.least(nodes, free) < level:
        set_state(state, slot_of(links, heap.top(nodes, free)), CAPPED)
        moved = True
    # The level may be far too low still, so free one flow at a time.
    if -heap.least(nodes, capped) > level:
        set_state(state, slot_of(links, heap.top(nodes, capped)), FREE)
        moved = True
    if moved:
        _claim(links, bundle, bundle["capped_rate"] - capped_rate, bundle["free_flows"] - free_flows)
        for hop in range(bundle["hops"]):
            link = bundle["links"][hop]
            heap.place(nodes, BOUNDS, link_node(link, BOUND), _bound(links[link]))
    return moved


@inner
def solve(state: State) -> None:
    """Give a new level to every bundle that the changed links can reach."""
    totals, nodes, links = state.totals[0], state.nodes, state.links
    still_open, level = _open_region(state), 0.0
    while still_open > 0:
        node = heap.top(nodes, BOUNDS)
        link = links[link_of(node)]
        if _bound(link) > nodes[node]["key"]:  # closing a bundle only raises bounds, so they are renewed late
            heap.place(nodes, BOUNDS, node, _bound(link))
            continue
        level = max(level, nodes[node]["key"])
        moved, hop = False, link["first_hop"]
        while hop != NONE:
            bundle = state.bundles[hop // MAX_HOPS]
            if bundle["is_open"] and _sort_flows(state, hop // MAX_HOPS, level):
                moved = True
            hop = bundle["next_hop"][hop % MAX_HOPS]
        if moved:
            continue
        heap.remove(nodes, node)
        hop = link["first_hop"]
        while hop != NONE:
            bundle = state.bundles[hop // MAX_HOPS]
            if bundle["is_open"]:
                bundle["is_open"] = False
                still_open -= 1
                if bundle["free_flows"] > 0:
                    _claim(links, bundle, level * bundle["free_flows"], -bundle["free_flows"])
                    if level != bundle["level"]:
                        set_level(state, hop // MAX_HOPS, level)
            hop = bundle["next_hop"][hop % MAX_HOPS]
    for position in range(totals["changed"]):
        node = link_node(state.changed[position], BOUND)
        nodes[node]["left"] = nodes[node]["right"] = nodes[node]["parent"] = 0
    nodes[BOUNDS]["left"] = totals["changed"] = 0
    totals["visit"] += 1
