"""Updates a second of gossip, against the same updates in a one-process `torch.optim` loop."""

import copy
import time

import torch
from torch.nn import functional as F

import emu
from benchmarks import peers
from benchmarks.harness import against, row, run_emu, table
from benchmarks.training import scores
from benchmarks.workloads import Workload

WORKLOAD = Workload("small", 100, 10, rounds=200)


def loop(order):
    """The stale-neighbour rule on a ring, with devices updating in this order and hearing of it at once."""
    torch.set_num_threads(1)  # faster than two on a model this small
    x, y = peers.load(WORKLOAD, "train")
    count, size = WORKLOAD.devices, WORKLOAD.batch_size
    batches = [[(x[rows], y[rows]) for rows in shard.split(size)] for shard in torch.randperm(len(y)).chunk(count)]
    first = peers.first_model(WORKLOAD)
    models = [copy.deepcopy(first) for _ in range(count)]
    weights = [[parameter.data for parameter in model.parameters()] for model in models]
    optimizers, steps = [peers.sgd(WORKLOAD, model.parameters()) for model in models], [0] * count
    started_s = time.perf_counter()
    for device in order:
        inputs, labels = batches[device][steps[device] % len(batches[device])]
        steps[device] += 1
        optimizers[device].zero_grad()
        F.cross_entropy(models[device](inputs), labels).backward()
        torch._foreach_mul_(weights[device], 1 / 3)
        for neighbour in (device - 1, (device + 1) % count):
            torch._foreach_add_(weights[device], weights[neighbour], alpha=1 / 3)
        optimizers[device].step()
    rate = len(order) / (time.perf_counter() - started_s)
    for parameter, *others in zip(first.parameters(), *weights, strict=True):
        parameter.data = torch.stack(others).mean(0)
    return {"rate": rate, **peers.score(WORKLOAD, first)}


def gossip():
    table("Gossip, updates a second", "", "emu", "Loop", "Ratio (target)", "Accuracy (%), loss")
    brief, full = (WORKLOAD.scenario(rounds, {"kind": "async-dsgd"}, link=None) for rounds in (1, WORKLOAD.rounds))
    _, short, long = run_emu(brief, brief, full)
    rate = (long["kinds"]["compute"] - short["kinds"]["compute"]) / (long["run_s"] - short["run_s"])
    steps = emu.run(full, timing_only=True).events.query("kind == 'compute' and completed")
    peer = loop([int(node.removeprefix("device-")) for node in steps.node])
    row("async-dsgd", f"{rate:,.0f}", f"{peer['rate']:,.0f}", against(rate / peer["rate"], 4), scores(long, peer))
