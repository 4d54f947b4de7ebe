"""Seeded random worlds, full of ties, outages and shared links."""

import random
from fractions import Fraction
from itertools import count

import numpy as np
import pandas as pd
import pytest

import emu
from tests import reference_clock
from tests.helpers import series

KINDS = list(reference_clock.PROTOCOLS)
PAYLOAD = 12


def random_world(seed, kind, make_scenario):
    """The same world for the reference and as a scenario."""
    draw, files = random.Random(seed), count()

    def varying(values, name, unit, may_stall=False):
        rows = [draw.choice(values) for _ in range(draw.choice([1, 1, 3, 5]))]
        if len(rows) == 1:
            return [Fraction(rows[0])], f"{rows[0]} {unit}"
        rows[1] *= not may_stall or draw.random() < 0.6
        return list(map(Fraction, rows)), series(f"{next(files)}.csv", f"{name} ({unit})", enumerate(rows))

    def link(values):
        plain, typed = {}, {}
        if draw.random() < 0.5:
            plain["latency"] = Fraction(draw.choice([1, 2, 5]), 10)
            typed["latency"] = f"{float(plain['latency'])} s"
        shape = draw.choice(["none", "full", "full", "half", "apart"])
        if shape == "apart":
            for way in ("up", "down"):
                plain[way], typed[way] = varying(values, "bandwidth", "B/s", True)
        elif shape != "none":
            plain["up"], typed["bandwidth"] = varying(values, "bandwidth", "B/s", True)
            plain |= {"down": plain["up"], "half": shape == "half"}
            typed["duplex"] = shape
        return plain, typed

    def server(*links):
        plain = {"aggregate": Fraction(draw.choice([0, 0, 3]), 10), "parent": "cloud"}
        typed = {"aggregate": f"{float(plain['aggregate'])} s"}
        for name in links:
            plain[name], typed[name] = link([12, 24, 40, 90])
        return plain, typed

    edge_count, nodes = draw.randint(kind == "vanilla-hfl", 3), {}
    typed = {"devices": [], "edges": []}
    for index in range(draw.choice([1, 2, 3, 4, 5, 6, 8, 10])):
        node, group = {}, {"compute": {}}
        node["link"], group["link"] = link([4, 6, 12, 24, 60])
        node["speed"], group["compute"]["speed"] = varying([10, 20, 30, 60], "speed", "samples/s", True)
        for name in ("power", "idle_power"):
            node[name], group["compute"][name] = varying([1, 2, 5], "power", "W")
        node["radio_power"], group["link"]["power"] = varying([0, 1, 3], "power", "W")
        group["edge"] = draw.randrange(edge_count) if edge_count else None
        nodes[f"device-{index}"] = node | {"parent": f"edge-{group['edge']}" if edge_count else "cloud"}
        typed["devices"].append(group)
    for index in range(edge_count):
        nodes[f"edge-{index}"], edge = server("link", "lan")
        typed["edges"].append(edge)
    nodes["cloud"], typed["cloud"] = server("link")
    scheduler = {"kind": kind, "local_epochs": 1} | ({"edge_rounds": 2} if kind == "vanilla-hfl" else {})
    return nodes, make_scenario(scheduler, **typed, payload=f"{PAYLOAD} B", budget={"time": "30 s"})


def in_order(events):
    events = events.fillna({"peer": ""}).assign(start=events.start_s.round(6), end=events.end_s.round(6))
    columns = ["kind", "node", "peer", "start_s", "end_s", "bytes", "energy_j", "completed"]
    return events.sort_values(["kind", "node", "peer", "start", "end"])[columns].reset_index(drop=True)


@pytest.mark.parametrize("kind", KINDS)
@pytest.mark.parametrize("seed", range(25))
def test_every_event_equals_a_second_implementation(seed, kind, scenario):
    nodes, typed = random_world(seed, kind, scenario)
    world = reference_clock.World(nodes, Fraction(PAYLOAD))
    world.spawn(reference_clock.PROTOCOLS[kind](world, 120 // len(typed["devices"])))
    rows = [
        (
            a.kind,
            a.node,
            a.peer,
            a.start,
            30 if a.end is None else a.end,
            a.size and a.size - a.left,
            a.energy,
            a.end is not None,
        )
        for a in world.run(30)
    ]
    expected = pd.DataFrame(
        rows, columns=["kind", "node", "peer", "start_s", "end_s", "bytes", "energy_j", "completed"]
    )
    expected = expected.astype(dict.fromkeys(["start_s", "end_s", "bytes", "energy_j"], float))

    results = emu.run(typed, timing_only=True)
    pd.testing.assert_frame_equal(in_order(results.events), in_order(expected), check_dtype=False, rtol=0, atol=1e-8)
    summary = results.summary.iloc[0]
    assert summary.rounds == world.rounds
    assert summary.idle_energy_j == pytest.approx(float(world.idle_energy), abs=1e-8)


@pytest.mark.parametrize("kind", KINDS)
@pytest.mark.parametrize("seed", range(100, 108))
class TestInvariants:
    def test_bytes_and_energy_are_conserved(self, seed, kind, scenario):
        results = emu.run(random_world(seed, kind, scenario)[1], timing_only=True)
        summary, events = results.summary.iloc[0], results.events
        messages = events[events.kind == "transmit"]
        assert summary.bytes_sent == pytest.approx(messages.bytes.sum())
        assert (messages.bytes[messages.completed] == PAYLOAD).all()
        assert messages.bytes.between(0, PAYLOAD).all()
        assert summary.radio_energy_j == pytest.approx(messages.energy_j.sum())
        assert summary.energy_j == pytest.approx(events.energy_j.sum() + summary.idle_energy_j)

    def test_no_link_carries_more_than_its_capacity(self, seed, kind, scenario):
        nodes, typed = random_world(seed, kind, scenario)
        messages = emu.run(typed, timing_only=True).events.query("kind == 'transmit'")
        world = reference_clock.World(nodes, PAYLOAD)
        paths = [world.send(node, peer).capacities for node, peer in zip(messages.node, messages.peer, strict=True)]
        for link, rows in world.capacity.items():
            load = messages.bytes * [path.count(link) for path in paths]
            offered = np.cumsum([0, *(float(reference_clock.value(rows, second)) for second in range(30))])
            for first in range(30):
                for last in range(first + 1, 31, 3):
                    inside = (messages.start_s.values >= first) & (messages.end_s.values <= last)
                    assert load.values[inside].sum() <= offered[last] - offered[first] + 1e-9

    def test_a_longer_run_begins_with_a_shorter_ones_completed_events(self, seed, kind, scenario):
        typed = random_world(seed, kind, scenario)[1]
        short, long = (
            emu.run(typed | {"budget": {"time": time}}, timing_only=True).events.drop(columns="budget_s")
            for time in ("17.3 s", "30 s")
        )
        short = short[short.completed]
        pd.testing.assert_frame_equal(short, long[: len(short)], rtol=0, atol=1e-9)

    def test_a_rows_costs_are_those_of_a_run_that_ends_at_its_time(self, seed, kind, scenario):
        typed = random_world(seed, kind, scenario)[1]
        for row in emu.run(typed, timing_only=True).metrics[1::9].itertuples():
            cut = emu.run(typed | {"budget": {"time": f"{row.time_s!r} s"}}, timing_only=True)
            assert row.energy_j == pytest.approx(cut.summary.energy_j[0])
            earlier = cut.events[cut.events.start_s < row.time_s - 1e-9]
            assert earlier.bytes.sum() - 1e-6 <= row.bytes_sent <= cut.summary.bytes_sent[0] + 1e-6

    def test_an_energy_budget_ends_the_run_at_the_moment_it_is_spent(self, seed, kind, scenario):
        typed = random_world(seed, kind, scenario)[1]
        spent_j = float(emu.run(typed | {"budget": {"time": "11.37 s"}}, timing_only=True).summary.energy_j[0])
        summary = emu.run(typed | {"budget": {"energy": f"{spent_j!r} J"}}, timing_only=True).summary
        assert summary.time_s[0] == pytest.approx(11.37, abs=1e-8)
        assert summary.energy_j[0] == pytest.approx(spent_j, abs=1e-7)
