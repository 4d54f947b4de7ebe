"""Finish times by SimGrid. The system's Python runs this, with a JSON list of networks on standard input.

A network has `links` (name: [up, down] in B/s, or [shared] for half duplex) and `flows`, each with a start, a latency,
a size and its hops as [link, is_up]. All networks lie side by side in one simulation, since a process holds only one.
"""

import json
import sys

import simgrid

OPTIONS = ["network/model:CM02", "network/crosstraffic:0", "network/TCP-gamma:0", "network/weight-S:0"]
Direction = simgrid.LinkInRoute.Direction

networks = json.load(sys.stdin)
engine = simgrid.Engine(["simgrid", "--log=root.thres:error", *(f"--cfg={option}" for option in OPTIONS)])
root = simgrid.NetZone.create_full_zone("root")
ends_s = [[None] * len(network["flows"]) for network in networks]
senders = []


def send(source, target, flow, results, index):
    simgrid.this_actor.sleep_for(flow["start_s"] + flow["latency_s"])
    simgrid.Comm.sendto(source, target, flow["bytes"])
    results[index] = simgrid.Engine.clock


for number, network in enumerate(networks):
    zone = simgrid.NetZone.create_full_zone(f"network-{number}")
    zone.set_parent(root)
    links = {}
    for name, rates in network["links"].items():
        if len(rates) == 1:
            link = zone.create_link(f"{number}/{name}", float(rates[0])).set_latency(0.0).seal()
            links[name] = dict.fromkeys([True, False], simgrid.LinkInRoute(link))
        else:
            link = zone.create_split_duplex_link(f"{number}/{name}", float(rates[0]))
            link.set_latency(0.0).seal()
            link.link_down.set_bandwidth(float(rates[1]))
            links[name] = {
                True: simgrid.LinkInRoute(link, Direction.UP),
                False: simgrid.LinkInRoute(link, Direction.DOWN),
            }
    for index, flow in enumerate(network["flows"]):
        source, target = (zone.create_host(f"{number}/{index}/{end}", 1.0).seal() for end in ("from", "to"))
        route = [links[name][is_up] for name, is_up in flow["hops"]]
        zone.add_route(source.netpoint, target.netpoint, None, None, route, False)
        senders.append((source, target, flow, ends_s[number], index))
    zone.seal()
root.seal()
for arguments in senders:
    simgrid.Actor.create("sender", arguments[0], send, *arguments)
engine.run()
print(json.dumps(ends_s))
