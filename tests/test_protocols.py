"""Each method's mathematics, through the real protocol on the real clock."""

import copy

import numpy as np
import pytest
import torch
from torch.nn import functional as F

import emu
from emu.learning.kernels.batches import batches
from emu.policies.frequencies import Frequencies
from emu.policies.selection import Reading
from emu.protocols.parts.flat import Flat
from emu.protocols.parts.hierarchy import Hierarchical
from emu.protocols.parts.server import Visits
from emu.studies.study import Study
from tests.helpers import flat, run_protocol
from tests.problems import mean_and_spread, problem_q, quadratic

EXECUTORS = ["compiled", "stacked", "loop"]


def test_two_levels_of_averaging_weigh_by_samples(scenario):
    devices = [{"edge": edge, "compute": {"epoch": "1 s"}} for edge in (0, 0, 1)]
    scheduler = {"kind": "vanilla-hfl", "local_epochs": 1, "edge_rounds": 1}
    typed = quadratic(
        scenario, scheduler, [1, 1, 1], [1, 5, 10], 1, [100, 300, 600], devices=devices, edges=[{"count": 2}]
    )
    assert emu.run(typed).model("it", 0).weight.item() == pytest.approx(7.6, abs=1e-12)


@pytest.mark.parametrize(
    ("rounds", "models"), [(2, [1, 0.66, 1.92, 3.72]), (600, [7.260566, 6.328975, 7.537853, 9.366981])]
)
def test_dsgd_on_the_test_problem(scenario, rounds, models):
    results = emu.run(problem_q(scenario, "dsgd", 0.05, budget={"rounds": rounds}))
    assert mean_and_spread(results) == pytest.approx((np.mean(models), np.var(models)), abs=2e-6)


@pytest.mark.parametrize(("lr", "bias"), [(0.05, 0.376406), (0.01, 0.101591)])
def test_dsgd_stalls_short_of_the_optimum(scenario, lr, bias):
    results = emu.run(problem_q(scenario, "dsgd", lr, budget={"rounds": 1500}))
    assert 8 - mean_and_spread(results)[0] == pytest.approx(bias, abs=1e-6)


def test_stale_neighbour_dsgd_has_the_same_fixed_point(scenario):
    devices = [{"compute": {"epoch": f"{ticks} s"}} for ticks in (1, 2, 3, 4)]
    results = emu.run(problem_q(scenario, "async-dsgd", 0.01, devices=devices, budget={"time": "12000 s"}))
    assert 8 - mean_and_spread(results)[0] == pytest.approx(0.101591, abs=1e-6)
    assert results.summary.rounds[0] == 3000


class PlainFleet:
    """Devices as a textbook has them: a module and a `torch.optim.SGD` each."""

    def __init__(self, typed):
        task = Study(typed).task("it", 0)
        self.task, self.sizes, self.steps = task, task.shards.sizes, [0] * len(task.shards.sizes)
        self.modules = [copy.deepcopy(task.module) for _ in self.sizes]
        self.optimizers = [None] * len(self.sizes)
        self.first = flat(task.module.state_dict())

    def train(self, device, start, epochs=0, steps=0, fresh=True):
        task, module, settings = self.task, self.modules[device], self.task.training
        torch.nn.utils.vector_to_parameters(start.clone(), module.parameters())
        if fresh or self.optimizers[device] is None:
            self.optimizers[device] = torch.optim.SGD(
                module.parameters(), settings.lr, settings.momentum, weight_decay=settings.weight_decay
            )
        steps += epochs * -(-self.sizes[device] // settings.batch_size)
        for rows in batches(
            task.shards[device], task.batch_keys[device], self.steps[device], steps, settings.batch_size
        ):
            module.zero_grad()
            F.cross_entropy(
                module(torch.tensor(task.data.train.x[rows])), torch.tensor(task.data.train.y[rows])
            ).backward()
            self.optimizers[device].step()
        self.steps[device] += steps
        return flat(module.state_dict())

    def mean(self, models, groups):
        weights = [sum(self.sizes[device] for device in group) for group in groups]
        return sum(weight * model for weight, model in zip(weights, models, strict=True)) / sum(weights)

    def fedavg(self, model, devices, epochs):
        return self.mean([self.train(device, model, epochs) for device in devices], [[device] for device in devices])


def plain_flat(fleet):
    model = fleet.first
    for _ in range(3):
        model = fleet.fedavg(model, range(6), 2)
    return model


def plain_hierarchy(fleet):
    model, groups = fleet.first, [range(4), range(4, 6)]
    for _ in range(3):
        edges = [model, model]
        for edge, (epochs, rounds) in enumerate([(1, 3), (2, 1)]):
            for _ in range(rounds):
                edges[edge] = fleet.fedavg(edges[edge], groups[edge], epochs)
        model = fleet.mean(edges, groups)
    return model


def plain_gossip(fleet, turns):
    """In a turn, those devices step together, on the models from before it."""
    models = [fleet.first] * 6
    for turn in turns:
        before = list(models)
        for i in turn:
            change = fleet.train(i, before[i], steps=2, fresh=False) - before[i]
            models[i] = (before[i - 1] + before[i] + before[(i + 1) % 6]) / 3 + change
    return sum(models) / 6


@pytest.mark.parametrize("executor", EXECUTORS)
@pytest.mark.parametrize("optimizer", [{}, {"momentum": 0.9, "weight_decay": 0.01}], ids=["plain", "momentum"])
@pytest.mark.parametrize("kind", ["vanilla-fl", "vanilla-hfl", "dsgd", "async-dsgd"])
def test_every_executor_equals_a_plain_loop_on_unequal_shards(scenario, tiny, kind, optimizer, executor):
    settings = {"vanilla-fl": {"local_epochs": 2}, "vanilla-hfl": {"local_epochs": [1, 2], "edge_rounds": [3, 1]}}.get(
        kind, {"local_steps": 2}
    )
    typed = scenario(
        {"kind": kind, **settings},
        data={"path": tiny, "partition": {"kind": "dirichlet", "alpha": 1}},
        training={"lr": 0.1, "batch_size": 7, "dtype": "float64", "executor": executor, **optimizer},
        devices=[{"edge": i // 4, "compute": {"speed": f"{7 * (1 + i % 3)} samples/s"}} for i in range(6)],
        edges=[{"count": 2}],
        budget={"rounds": 3 if kind.startswith("vanilla") else 8},
    )
    results, fleet = emu.run(typed), PlainFleet(typed)
    assert len({size % 7 for size in fleet.sizes}) > 2
    order = [[int(node[7:])] for node in results.events.query("kind == 'compute' and completed").node]
    expected = {
        "vanilla-fl": plain_flat,
        "vanilla-hfl": plain_hierarchy,
        "dsgd": lambda fleet: plain_gossip(fleet, [range(6)] * 8),
        "async-dsgd": lambda fleet: plain_gossip(fleet, order),
    }[kind](fleet)
    assert (expected - fleet.first).abs().max() > 0.05
    torch.testing.assert_close(flat(results.state("it", 0)), expected, rtol=0, atol=1e-12)


def test_one_edge_round_equals_flat_fedavg_under_any_grouping(scenario):
    schedulers = {
        "flat": {"kind": "vanilla-fl", "local_epochs": 2},
        "two": {"kind": "vanilla-hfl", "local_epochs": 2, "edge_rounds": 1},
    }
    devices = [{"count": 7, "compute": {"epoch": "1 s"}}]
    results = emu.run(scenario(schedulers=schedulers, devices=devices, edges=[{"count": 3}], budget={"rounds": 3}))
    torch.testing.assert_close(results.state("flat", 0), results.state("two", 0))


def test_a_round_with_no_weight_leaves_the_model_and_is_recorded_as_empty(scenario):
    class OnlyTheEmptyOneThenNobody:
        reads = Reading.NOTHING

        def select(self, observation):
            return [[0], [1], []][observation.round - 1]

    devices = [{"count": 2, "compute": {"epoch": "1 s"}}]
    typed = quadratic(scenario, None, [1], [5], 0.5, devices=devices, budget={"rounds": 3})
    results = run_protocol(
        typed,
        lambda fleet: Flat(kind="own", local_epochs=1).rounds(fleet, OnlyTheEmptyOneThenNobody()),
        timing_only=False,
    )
    assert results.summary[["rounds", "empty_rounds"]].values.tolist() == [[3, 2]]
    assert results.model("it", 0).weight.item() == pytest.approx(2.5)


def test_devices_per_round_draws_a_new_sample_each_round(scenario):
    scheduler = {"kind": "vanilla-fl", "local_epochs": 1, "devices_per_round": 3}
    typed = scenario(scheduler, devices=[{"count": 8, "compute": {"epoch": "1 s"}}], budget={"rounds": 30})
    work = emu.run(typed, timing_only=True).events.query("kind == 'compute'")
    assert set(work.groupby("start_s").node.nunique()) == {3}
    assert work.node.nunique() == 8


def test_a_policy_observes_the_last_round_and_the_accuracy(scenario):
    seen, method = [], Hierarchical(kind="own")

    class Watcher:
        reads = Reading.ACCURACY

        def decide(self, observation):
            seen.append(observation)
            return [Frequencies(observation.round, 2)]

    devices = [{"compute": {"epoch": f"{epoch} s", "power": "2 W"}} for epoch in (1, 3)]
    typed = scenario(devices=devices, edges=[{"link": {"latency": "1 s"}}], budget={"time": "20 s"})
    results = run_protocol(typed, lambda fleet: method.rounds(Visits(fleet, method), Watcher()), timing_only=False)
    assert [(o.round, o.now_s, o.time_left_s) for o in seen] == [(1, 0, 20), (2, 8, 12)]
    (report,) = seen[1].last_round
    assert (report.epoch_s, report.cloud_s, report.duration_s, report.energy_j) == (3, 2, 8, 16)
    assert [observation.accuracy for observation in seen] == results.metrics.accuracy.tolist()
