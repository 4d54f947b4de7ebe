"""The network against SimGrid, which shares no code or author with emu."""

import json
import os
import random
import subprocess
from pathlib import Path

import numpy as np
import pytest

from tests.helpers import run_protocol

SYSTEM_PYTHON = "/usr/bin/python3"
TREES = 200


@pytest.fixture(scope="module")
def simgrid():
    def run(networks):
        command = [SYSTEM_PYTHON, "-I", Path(__file__).with_name("simgrid_flows.py")]
        done = subprocess.run(command, input=json.dumps(networks), capture_output=True, text=True, timeout=100)
        assert done.returncode == 0, done.stderr
        return json.loads(done.stdout)

    probe = [SYSTEM_PYTHON, "-I", "-c", "import simgrid"]
    if not Path(SYSTEM_PYTHON).exists() or subprocess.run(probe, capture_output=True).returncode:
        (pytest.fail if os.environ.get("CI") else pytest.skip)("needs SimGrid: apt-get install python3-simgrid")
    return run


def random_tree(seed):
    """The keys of a scenario, and the same network as plain links and routes."""
    draw, links, latencies_s = random.Random(seed), {}, {}

    def link(name, chance=1.0):
        if draw.random() > chance:
            return None
        rates = links[name] = [round(10 ** draw.uniform(5, 7)) for _ in range(draw.choice([1, 2, 2, 2]))]
        latencies_s[name] = draw.choice([0, draw.uniform(0, 0.3)])
        ways = {"up": f"{rates[0]} B/s", "down": f"{rates[-1]} B/s"}
        return {"latency": f"{latencies_s[name]} s"} | (
            ways if len(rates) == 2 else {"bandwidth": ways["up"], "duplex": "half"}
        )

    edges = [
        {"link": link(f"edge-{index}"), "lan": link(f"edge-{index} lan", 0.5)} for index in range(draw.randint(0, 4))
    ]
    parents, devices = {f"edge-{index}": "cloud" for index in range(len(edges))}, []
    for index in range(draw.randint(2, 12)):
        edge = draw.randrange(len(edges)) if edges else None
        devices.append({"compute": {"epoch": "1 s"}, "link": link(f"device-{index}"), "edge": edge})
        parents[f"device-{index}"] = "cloud" if edge is None else f"edge-{edge}"
    cloud = {"link": link("cloud", 0.5)}

    def line(node):
        return [node, *line(parents[node])] if node in parents else [node]

    def hops(node, other, rising):
        for station in line(node):
            if station not in line(other):
                above = ("cloud", not rising) if parents[station] == "cloud" else (f"{parents[station]} lan", rising)
                yield from (hop for hop in [(station, rising), above] if hop[0] in links)

    flows = []
    for _ in range(draw.randint(2, 24)):
        sender, receiver = draw.sample([*parents, "cloud"], 2)
        route = [*hops(sender, receiver, True), *hops(receiver, sender, False)]
        flow = {"from": sender, "to": receiver, "hops": route, "latency_s": sum(latencies_s[name] for name, _ in route)}
        flows.append(flow | {"start_s": draw.choice([0, draw.uniform(0, 5)]), "bytes": round(10 ** draw.uniform(4, 7))})
    return {"devices": devices, "edges": edges, "cloud": cloud}, {"links": links, "flows": flows}


def finish_times_s(typed, flows):
    found = []

    def protocol(fleet):
        nodes = {node.name: node for node in (*fleet.devices, *fleet.edges, fleet.cloud)}

        def send(flow):
            yield nodes[flow["from"]].wait(flow["start_s"])
            yield nodes[flow["from"]].send(nodes[flow["to"]], None, flow["bytes"])
            return fleet.now_s

        found.extend((yield fleet.gather(map(send, flows))))
        fleet.publish(fleet.first_model)

    run_protocol(typed, protocol)
    return found


def test_every_finish_time_agrees_with_simgrid(simgrid, scenario):
    keys, networks = zip(*map(random_tree, range(TREES)), strict=True)
    theirs_s = np.concatenate(simgrid(networks))
    ours_s = np.concatenate([finish_times_s(scenario(**k), n["flows"]) for k, n in zip(keys, networks, strict=True)])
    alone_s = [
        flow["start_s"]
        + flow["latency_s"]
        + max(flow["bytes"] / network["links"][name][0 if is_up else -1] for name, is_up in flow["hops"])
        for network in networks
        for flow in network["flows"]
    ]
    slowed = (theirs_s > 1.01 * np.array(alone_s)).mean()
    print(f"{len(ours_s)} flows, {slowed:.0%} slowed by sharing; worst error {abs(ours_s / theirs_s - 1).max():.1e}")
    assert slowed > 0.5
    np.testing.assert_allclose(ours_s, theirs_s, rtol=1e-6)
