"""Keeps each moving flow in its bundle, capped or free, with a timer for its end."""

import numpy as np

from emu.jit import inner
from emu.world.flows import heap
from emu.world.flows.state import (
    BUNDLE_FINISH,
    CAP,
    CAPPED,
    CAPPED_BY_CAP,
    FINISH,
    FREE,
    FREE_BY_CAP,
    FREE_BY_FINISH,
    MAX_HOPS,
    NONE,
    TIMERS,
    WAITING,
    State,
    slot_node,
)


@inner
def mark_changed(state: State, index: int) -> None:
    totals, link = state.totals[0], state.links[index]
    if link["visit"] != totals["visit"]:
        link["visit"] = totals["visit"]
        state.changed[totals["changed"]] = index
        totals["changed"] += 1


@inner
def set_level(state: State, index: int, level: float) -> None:
    """Bring a bundle's virtual clock up to now, and time its next free flow's end at this level."""
    totals, bundle, nodes = state.totals[0], state.bundles[index], state.nodes
    timer = slot_node(state.links, index, BUNDLE_FINISH)
    bundle["served_bytes"] += bundle["level"] * (totals["now_s"] - bundle["since_s"])
    bundle["since_s"] = totals["now_s"]
    if bundle["free_flows"] == 0:
        bundle["served_bytes"] = level = 0.0
    totals["rate"] += (level - bundle["level"]) * bundle["free_flows"]
    bundle["level"] = level
    if level > 0:
        first = heap.top(nodes, slot_node(state.links, index, FREE_BY_FINISH))
        heap.place(nodes, TIMERS, timer, totals["now_s"] + (nodes[first]["key"] - bundle["served_bytes"]) / level)
    else:
        heap.remove(nodes, timer)


@inner
def set_state(state: State, index: int, new_state: int) -> None:
    """Count what a flow has moved so far, and go on capped, free or not at all."""
    totals, flow, nodes, links = state.totals[0], state.flows[index], state.nodes, state.links
    now_s, home = totals["now_s"], flow["bundle"]
    bundle = state.bundles[max(home, 0)]
    finish, cap = slot_node(links, index, FINISH), slot_node(links, index, CAP)
    served_bytes = bundle["served_bytes"] + bundle["level"] * (now_s - bundle["since_s"])
    old_state, flow["state"] = flow["state"], new_state

    if old_state == CAPPED:
        flow["rate"] = flow["cap"]
        flow["left_bytes"] -= flow["cap"] * (now_s - flow["since_s"])
    elif old_state == FREE:
        flow["rate"] = bundle["level"] or flow["rate"]  # a bundle opened at this instant has no level yet
        flow["left_bytes"] = nodes[finish]["key"] - served_bytes
    flow["since_s"] = now_s

    if new_state == FREE:
        heap.place(nodes, slot_node(links, home, FREE_BY_FINISH), finish, served_bytes + flow["left_bytes"])
        heap.place(nodes, slot_node(links, home, FREE_BY_CAP), cap, flow["cap"])
    elif new_state == CAPPED:
        heap.place(nodes, TIMERS, finish, now_s + flow["left_bytes"] / flow["cap"])
        if home != NONE:
            heap.place(nodes, slot_node(links, home, CAPPED_BY_CAP), cap, -flow["cap"])
    else:
        heap.remove(nodes, finish)
        heap.remove(nodes, cap)

    capped_gain = flow["cap"] if new_state == CAPPED else -flow["cap"] if old_state == CAPPED else 0.0
    free_gain = 1 if new_state == FREE else -1 if old_state == FREE else 0
    totals["rate"] += capped_gain + free_gain * bundle["level"]
    if home != NONE:
        bundle["free_flows"] += free_gain
        any_capped = heap.top(nodes, slot_node(links, home, CAPPED_BY_CAP)) != 0
        bundle["capped_rate"] = bundle["capped_rate"] + capped_gain if any_capped else 0.0
        if free_gain != 0:
            set_level(state, home, bundle["level"])


@inner
def _same_hops(one: np.void, other: np.void) -> bool:
    for hop in range(one["hops"]):
        if one["links"][hop] != other["links"][hop] or one["weights"][hop] != other["weights"][hop]:
            return False
    return one["hops"] == other["hops"]


@inner
def join(state: State, index: int) -> None:
    """Set a flow moving, in the bundle of the links that are shared now."""
    totals, flow, bundles, links = state.totals[0], state.flows[index], state.bundles, state.links
    route = state.routes[flow["route"]]
    home = totals["bundles_made"] if totals["spare_bundle"] == NONE else totals["spare_bundle"]
    wanted, quietest = bundles[home], NONE
    wanted["hops"], flow["cap"] = 0, np.inf
    for hop in range(route["hops"]):
        link, weight = route["links"][hop], route["weights"][hop]
        if links[link]["flows"] == 1:
            flow["cap"] = min(flow["cap"], links[link]["value"] / weight)
        else:
            wanted["links"][wanted["hops"]], wanted["weights"][wanted["hops"]] = link, weight
            wanted["hops"] += 1
            mark_changed(state, link)
            if quietest == NONE or links[link]["bundles"] < links[quietest]["bundles"]:
                quietest = link
    if quietest == NONE:
        home = NONE
    else:
        found = links[quietest]["first_hop"]
        while found != NONE and not _same_hops(wanted, bundles[found // MAX_HOPS]):
            found = bundles[found // MAX_HOPS]["next_hop"][found % MAX_HOPS]
        if found == NONE:
            _open(state, home)
        else:
            home = found // MAX_HOPS
        bundles[home]["members"] += 1
    flow["bundle"] = home
    set_state(state, index, CAPPED if home == NONE else FREE)


@inner
def leave(state: State, index: int) -> None:
    set_state(state, index, WAITING)
    home = state.flows[index]["bundle"]
    if home == NONE:
        return
    totals, bundles, bundle = state.totals[0], state.bundles, state.bundles[home]
    bundle["members"] -= 1
    for hop in range(bundle["hops"]):
        mark_changed(state, bundle["links"][hop])
        if bundle["members"] == 0:
            link, before, after = (
                state.links[bundle["links"][hop]],
                bundle["previous_hop"][hop],
                bundle["next_hop"][hop],
            )
            link["bundles"] -= 1
            if before == NONE:
                link["first_hop"] = after
            else:
                bundles[before // MAX_HOPS]["next_hop"][before % MAX_HOPS] = after
            if after != NONE:
                bundles[after // MAX_HOPS]["previous_hop"][after % MAX_HOPS] = before
    if bundle["members"] == 0:
        bundle["next_spare"], totals["spare_bundle"] = totals["spare_bundle"], home


@inner
def _open(state: State, index: int) -> None:
    """Put the next spare bundle to use, on the lists of its links."""
    totals, bundle = state.totals[0], state.bundles[index]
    if index == totals["spare_bundle"]:
        totals["spare_bundle"] = bundle["next_spare"]
    else:
        totals["bundles_made"] += 1
    for hop in range(bundle["hops"]):
        link = state.links[bundle["links"][hop]]
        after, link["first_hop"] = link["first_hop"], index * MAX_HOPS + hop
        bundle["previous_hop"][hop], bundle["next_hop"][hop] = NONE, after
        if after != NONE:
            state.bundles[after // MAX_HOPS]["previous_hop"][after % MAX_HOPS] = link["first_hop"]
        link["bundles"] += 1
