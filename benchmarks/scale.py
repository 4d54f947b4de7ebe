"""How time and memory grow with the fleet, the rounds and the traces."""

import numpy as np

from benchmarks.harness import against, row, run_emu, table
from benchmarks.workloads import SCRATCH, Workload

HFL = {"kind": "vanilla-hfl", "local_epochs": 1, "edge_rounds": 2}
FLAT = {"kind": "vanilla-fl", "local_epochs": 1}


def fleet(devices, rounds=10, scheduler=HFL, edges=True, cloud=False, bandwidth=None):
    """Epochs are sampled and links unequal, so that hardly two activities end together."""
    SCRATCH.mkdir(parents=True, exist_ok=True)
    path = SCRATCH / f"blank-{devices}.npz"
    x, y = np.zeros((10 * devices, 2), "f"), np.arange(10 * devices) % 2
    np.savez(path, x_train=x, y_train=y, x_test=x[:2], y_test=y[:2])
    groups = [
        {
            "count": devices // 50,
            "compute": {"trace": "hwamei/pi-mnist", "load": f"{10 + group} %"},
            "link": {"bandwidth": bandwidth or f"{2 + group} Mbit/s", "latency": f"{1 + group % 7} ms"},
        }
        for group in range(50)
    ]
    return {
        "budget": {"rounds": rounds},
        "data": {"path": str(path), "timed_as": 1200 * devices},
        "payload": "1 MB",
        "devices": groups,
        "edges": [{"count": devices // 100, "link": "100 Mbit/s", "lan": "200 Mbit/s"}] if edges else [],
        "cloud": {"link": f"{devices // 2} Mbit/s"} if cloud else {},
        "schedulers": {"timed": scheduler},
    }


def traced(rows):
    """The trace always spans 1,000 s, so the flows cross ten times as many of its rows."""
    path = SCRATCH / f"bandwidth-{rows}.csv"
    SCRATCH.mkdir(parents=True, exist_ok=True)
    columns = np.arange(rows) * 1000 / rows, np.random.default_rng(0).uniform(2, 50, rows)
    np.savetxt(path, np.transpose(columns), "%.6f", ",", header="time (s),bandwidth (Mbit/s)", comments="")
    return fleet(100, bandwidth={"trace": str(path)})


def scale():
    table("Scale", "", "Measured (target)", "Seconds")
    (large,) = run_emu(fleet(10_000), timing_only=True)
    name = f"Timing only: 10,000 devices, 100 edges, {sum(large['kinds'].values()):,} activities, imports included"
    row(name, f"{against(large['run_s'], 12, ' s', True)}, {against(large['peak_gb'], 1, ' GB', True)}", "")
    ring = {"kind": "async-dsgd", "local_epochs": 1}
    for name, limit, make, size in (
        ("Ten times the devices", 20, fleet, 1000),
        ("The same, all flows on one cloud link", 20, lambda n: fleet(n, 10, FLAT, False, True), 1000),
        ("The same, through the edges' links too", 20, lambda n: fleet(n, 10, FLAT, True, True), 1000),
        ("The same, gossip over shared LANs", 20, lambda n: fleet(n, 3, ring), 500),
        ("Ten times the rounds", 13, lambda rounds: fleet(1000, rounds), 10),
        ("Ten times the rows of a trace", 13, traced, 100_000),
    ):
        _, small, large = run_emu(fleet(100, 1), make(size), make(10 * size), timing_only=True)
        ratio = against(large["run_s"] / small["run_s"], limit, at_most=True)
        row(f"{name}, from {size:,}", ratio, f"{small['run_s']:.2f} and {large['run_s']:.2f}")

    (many,) = run_emu(Workload("two_nn", 10_000, 10, 2).scenario(2))
    row("Training 10,000 devices with the 2NN", against(many["peak_gb"], 2, " GB", True), f"{many['run_s']:.1f}")
    for scheduler in (FLAT, {"kind": "async-dsgd"}):
        scenarios = (Workload("small", 200, 10, 1, samples=6000).scenario(rounds, scheduler) for rounds in (50, 500))
        early, late = (run_emu(scenario, to_disk=True)[0] for scenario in scenarios)
        growth = against(100 * (late["peak_gb"] / early["peak_gb"] - 1), 10, "%", True)
        row(
            f"Memory at round 500 over round 50, {scheduler['kind']}",
            growth,
            f"{early['run_s']:.1f} and {late['run_s']:.1f}",
        )
