"""Outages, batteries, lost messages and late devices."""

import random

import numpy as np
import pytest

import emu
from tests.helpers import series
from tests.problems import averaging, mean_and_spread, quadratic
from tests.test_decentralized import SETTINGS

FLAT = {"kind": "vanilla-fl", "local_epochs": 1}
ALL = SETTINGS | {"paced-hfl": {}, "var-freq-b": {}, "share": {"local_epochs": 1}}


def up_except(name, *spells):
    """Down in these spells, and up for ever after."""
    rows = {0: 1} | {time: state for spell in spells for time, state in zip(spell, (0, 1), strict=True)}
    return series(f"{name}.csv", "up (0/1)", [*sorted(rows.items()), (1e9, 1)])


def timed(typed):
    return emu.run(typed, timing_only=True)


def work(results, node):
    events = results.events.query(f"kind == 'compute' and node == '{node}'")
    return events[["start_s", "end_s", "energy_j", "completed"]].values.tolist()


def pair(availability=None, **more):
    steady = {"compute": {"epoch": "1 s", "power": "1 W"}}
    return [steady, {"compute": {"epoch": "4 s", "power": "2 W"}, "availability": availability, **more}]


def test_cut_work_is_charged_and_lost_and_the_server_learns_only_after_the_timeout(scenario):
    devices = pair(up_except("a", (3, 100)))
    results = emu.run(
        quadratic(scenario, FLAT, [1, 1], [4, 10], 1, devices=devices, timeout="20 s", budget={"rounds": 3})
    )
    assert work(results, "device-1") == [[0, 3, 6, False]]
    assert results.metrics.time_s.tolist() == [0, 23, 24, 25]
    assert results.model("it", 0).weight.item() == pytest.approx(4)


def test_a_device_that_comes_back_says_so_and_is_asked_again(scenario):
    devices = pair(up_except("a", (3, 5)), link={"latency": "0.5 s"})
    assert timed(scenario(FLAT, devices=devices, budget={"rounds": 2})).metrics.time_s.tolist() == [0, 5.5, 10.5]


def test_the_past_does_not_depend_on_how_long_an_outage_will_last(scenario):
    def events(back_s):
        typed = scenario(FLAT, devices=pair(up_except("a", (6, back_s))), budget={"time": "60 s"})
        return timed(typed).events.query("end_s < 20")

    assert events(20).equals(events(1000))


def test_in_gossip_cut_work_and_messages_begin_again(scenario):
    devices = pair(up_except("a", (3, 5)), link="0.25 MB/s")
    results = timed(scenario({"kind": "dsgd", "local_epochs": 1}, devices=devices))
    assert work(results, "device-1") == [[0, 3, 6, False], [5, 9, 8, True]]
    sent = results.events.query("kind == 'transmit' and node == 'device-0'")
    assert sent[["start_s", "end_s", "bytes", "completed"]].values.tolist() == [
        [0, 3, 750_000, False],
        [5, 9, 1e6, True],
    ]


def test_mean_times_give_their_share_of_uptime_and_a_device_that_is_down_draws_nothing(scenario):
    devices = [
        {
            "count": 20,
            "compute": {"epoch": "50 s", "power": "1 W", "idle_power": "1 W"},
            "availability": {"up": "60 s", "down": "20 s"},
        }
    ]
    summary = timed(scenario(FLAT, devices=devices, budget={"time": "10000 s"})).summary
    assert summary.energy_j[0] / 20 / 10_000 == pytest.approx(0.75, abs=0.02)


@pytest.mark.parametrize("battery_j", [0.5, 2.5, 7, 11.25, 30])
def test_a_battery_gives_exactly_its_energy(scenario, battery_j):
    device = {"compute": {"epoch": "2 s", "power": "3 W", "idle_power": "0.5 W"}, "battery": f"{battery_j} J"}
    device["link"] = {"bandwidth": "1 MB/s", "latency": "0.5 s", "power": "1 W"}
    for budget in ({"time": "500 s"}, {"rounds": 99}):
        summary = timed(scenario(FLAT, devices=[device], budget=budget)).summary
        assert summary.energy_j[0] == pytest.approx(battery_j, abs=2e-3)
        assert summary.rounds[0] - summary.empty_rounds[0] == battery_j // 9.5


def test_a_lost_message_is_sent_again_at_its_cost(scenario):
    devices = [{"compute": {"epoch": "1 s"}, "link": {"bandwidth": "1 MB/s", "latency": "1 s", "loss": "25 %"}}]
    results = timed(scenario(FLAT, devices=devices, budget={"rounds": 1000}))
    messages = results.events.query("kind == 'transmit'")
    lost = (~messages.completed).sum()
    assert (messages.completed.sum(), lost / len(messages)) == pytest.approx((2000, 0.25), abs=0.025)
    assert results.summary.time_s[0] == 5000 + 3 * lost
    assert results.summary.bytes_sent[0] == 1e6 * len(messages)


@pytest.mark.parametrize(
    ("settings", "time_s", "mean"),
    [
        ({"round_deadline": "2 s"}, 2, 2),
        ({"round_deadline": "0.5 s"}, 0.5, 0),
        ({"over_select": "34 %"}, 3, 3),
        ({}, 9, 6),
    ],
)
@pytest.mark.parametrize("kind", ["vanilla-fl", "vanilla-hfl"])
def test_late_updates_are_left_out(scenario, kind, settings, time_s, mean):
    scheduler = {"kind": kind, "local_epochs": 1, **settings} | ({"edge_rounds": 1} if kind == "vanilla-hfl" else {})
    devices = [{"compute": {"epoch": f"{epoch} s", "power": "1 W"}} for epoch in (1, 2, 3, 9)]
    results = emu.run(quadratic(scenario, scheduler, [1] * 4, [1, 3, 5, 15], 1, devices=devices, edges=[{}]))
    assert (results.summary.time_s[0], results.model("it", 0).weight.item()) == pytest.approx((time_s, mean))
    assert work(results, "device-3") == [[0, time_s, time_s, time_s == 9]]


def test_over_selection_asks_more_and_waits_for_the_usual_number(scenario):
    scheduler = FLAT | {"devices_per_round": 4, "over_select": "50 %"}
    devices = [{"compute": {"epoch": f"{epoch} s"}} for epoch in range(1, 11)]
    work = timed(scenario(scheduler, devices=devices)).events.query("kind == 'compute'")
    assert (len(work), work.completed.sum()) == (6, 4)


@pytest.mark.parametrize("kind", ALL)
@pytest.mark.parametrize("seed", range(4))
def test_no_method_hangs_and_the_books_balance(scenario, kind, seed):
    link = {"bandwidth": "9 MB/s", "latency": "20 ms", "loss": "10 %", "power": "1 W"}
    compute = {"epoch": "1 s", "power": "2 W", "idle_power": "0.1 W"}
    devices = [
        {"count": 4, "compute": compute, "link": link, "availability": {"up": "8 s", "down": "3 s"}},
        {"count": 2, "compute": compute, "link": link, "battery": "9 J"},
    ]
    typed = scenario({"kind": kind, **ALL[kind]}, devices=devices, edges=[{"count": 2}], seeds=[seed], timeout="2 s")
    results = timed(typed | {"budget": {"rounds": 40}})
    summary, events = results.summary.iloc[0], results.events
    assert summary.rounds == 40
    assert summary.bytes_sent == pytest.approx(events.bytes.sum())
    assert summary.energy_j == pytest.approx(events.energy_j.sum() + summary.idle_energy_j)


def stormy(seed, count):
    """Random speeds, delays, losses and outages, short and long, which are over by 60 s."""
    draw, devices = random.Random(seed), []
    for index in range(count):
        times = sorted(round(draw.uniform(0, 60), 1) + 0.01 * k for k in range(2 * draw.randint(0, 5)))
        devices.append(
            {
                "compute": {"epoch": f"{draw.choice([0.5, 1, 1.3, 2])} s"},
                "link": {
                    "bandwidth": "20 MB/s",
                    "latency": f"{draw.choice([1, 100, 400])} ms",
                    "loss": draw.choice([0, 0.2]),
                },
                "availability": up_except(f"d{index}", *zip(times[::2], times[1::2], strict=True)),
            }
        )
    return {"devices": devices, "timeout": f"{draw.choice([0, 1, 3])} s"}


@pytest.mark.parametrize("seed", range(6))
@pytest.mark.parametrize(
    "scheduler",
    [
        {"kind": "consensus"},
        {"kind": "dsgd", "gossip_steps": 2},
        {"kind": "dsgd", "graph": {"kind": "random-regular", "degree": 2, "changing": True}},
        {"kind": "choco-sgd", "compression": "float16", "consensus_step": 0.8},
        {"kind": "ad-psgd"},
        {"kind": "sgp", "graph": {"kind": "erdos-renyi", "directed": True}},
    ],
    ids=lambda scheduler: scheduler["kind"],
)
def test_gossip_keeps_the_mean_through_outages(scenario, scheduler, seed):
    starts = np.random.default_rng(seed).normal(size=5 + seed % 2).tolist()
    scheduler = {"graph": {"kind": "erdos-renyi", "p": 0.6 + seed / 100}} | scheduler
    typed = averaging(scenario, scheduler, starts, budget={"time": "700 s"}, **stormy(seed, len(starts)))
    assert mean_and_spread(emu.run(typed)) == pytest.approx((np.mean(starts), 0), abs=1e-7)


@pytest.mark.parametrize("seed", range(5))
@pytest.mark.parametrize(
    ("kind", "lr", "time"), [("gt-dsgd", 0.03, "3000 s"), ("async-gt", 0.1, "1500 s"), ("all-reduce", 0.5, "700 s")]
)
def test_tracking_finds_the_optimum_through_outages(scenario, kind, lr, time, seed):
    """Its fixed point is the optimum only if the trackers still sum to the gradients."""
    a, b = np.random.default_rng(seed).uniform(0.5, 2, (2, 5))
    scheduler = {"kind": kind, "diagnostics": False}
    if kind != "all-reduce":
        scheduler["graph"] = {"kind": "erdos-renyi", "p": 0.6 + seed / 100}
    typed = quadratic(scenario, scheduler, a, b, lr, budget={"time": time}, **stormy(seed, 5))
    assert mean_and_spread(emu.run(typed)) == pytest.approx((a @ b / a.sum(), 0), abs=1e-6)
