"""The clock's rules, on cases worked out by hand."""

import math

import numpy as np
import pandas as pd
import pytest

import emu
from emu.errors import DeadlockError, RunError
from tests.helpers import run_protocol, save_data, series


def timed(scenario):
    return emu.run(scenario, timing_only=True)


def device(epoch="1 s", **keys):
    return {"compute": {"epoch": epoch}} | keys


@pytest.mark.parametrize(
    ("name", "overrides", "expected"),
    [
        ("two-edges", {}, {"rounds": 2, "time_s": 100, "energy_j": 880}),
        ("two-edges", {"budget.time": "84 s"}, {"rounds": 2, "energy_j": 720}),
        ("shared-link", {}, {"rounds": 1, "time_s": 9, "bytes_sent": 6e6}),
        ("changing-rates", {}, {"rounds": 2, "time_s": 40 / 3, "energy_j": 56 / 3}),
    ],
)
def test_worked_examples(shared, name, overrides, expected):
    summary = emu.run(shared / "examples" / f"{name}.yaml", overrides=overrides).summary.iloc[0]
    assert summary[list(expected)].to_dict() == pytest.approx(expected, abs=1e-9)


def test_a_round_takes_its_slowest_device(scenario):
    assert timed(scenario(devices=[device("2 s"), device("3 s"), device("5 s")])).summary.time_s[0] == 5


def test_each_edge_keeps_its_own_frequencies(scenario):
    results = timed(
        scenario(
            {"kind": "vanilla-hfl", "local_epochs": [5, 2], "edge_rounds": [4, 3]},
            devices=[device("3 s", edge=0), device("10 s", edge=1)],
            edges=[{"link": {"latency": "3.5 s"}}, {"link": {"latency": "1 s"}}],
        )
    )
    assert results.events.query("peer == 'cloud'").set_index("node").end_s.to_dict() == {"edge-0": 67, "edge-1": 62}
    assert results.summary.time_s[0] == 67


@pytest.mark.parametrize(
    ("epoch", "budget", "rounds"),
    [
        ("10 s", "10 s", 1),
        ("0.1 s", "3 s", 30),
        ("0.1 s", "3000 s", 30_000),
        ("0.7 s", "7000 s", 10_000),
        ("1 s", "2.999999 s", 2),
    ],
)
def test_what_ends_at_the_deadline_counts(scenario, epoch, budget, rounds):
    assert timed(scenario(devices=[device(epoch)], budget={"time": budget})).summary.rounds[0] == rounds


def test_work_that_the_deadline_cuts_is_charged_up_to_it(scenario):
    devices = [
        {"compute": {"epoch": "10 s", "power": "2 W"}},
        {
            "compute": {"epoch": "1 s", "power": "2 W"},
            "link": {"bandwidth": "100 kB/s", "latency": "1 s", "power": "1 W"},
        },
    ]
    results = timed(scenario(devices=devices, budget={"time": "4 s"}))
    cut = results.events[~results.events.completed].set_index("kind")
    assert cut.end_s.tolist() == [4, 4]
    assert cut.energy_j.to_dict() == {"compute": 8, "transmit": 3}
    assert cut.bytes["transmit"] == pytest.approx(300_000)
    assert results.summary.rounds[0] == 0


@pytest.mark.parametrize(
    ("bandwidth", "time_s"), [("8000 kbit/s", 1), ("8000 kB/s", 0.125), ("8Mbps", 1), ("8 Mb/s", 1)]
)
def test_a_megabyte_takes_its_time(scenario, bandwidth, time_s):
    assert timed(scenario(devices=[device(link=bandwidth)])).events.end_s[0] == time_s


def test_a_transfer_follows_its_trace_across_the_wrap(scenario):
    def late_send(fleet):
        yield fleet.cloud.wait(9)
        yield fleet.cloud.send(fleet.devices[0], None, size_bytes=5e6)

    link = {"bandwidth": series("wifi.csv", "bandwidth (MB/s)", [(0, 1), (5, 3)])}
    assert run_protocol(scenario(devices=[device(link=link)]), late_send).summary.time_s[0] == 12


def test_work_is_in_samples_and_timed_as_scales_it(scenario):
    path = save_data("uneven.npz", np.zeros((40, 1)), np.arange(40) % 2, device_train=[0] * 10 + [1] * 30)
    data = {"path": path, "partition": "given"}

    def durations(compute, **more):
        events = timed(scenario(data=data | more, devices=[{"count": 2, "compute": compute}])).events
        return events.query("kind == 'compute'").end_s.tolist()

    assert durations({"epoch": "2 s"}) == durations({"epoch": "2 s"}, timed_as=4000) == [1, 3]
    assert durations({"speed": "5 samples/s"}) == [2, 6]
    assert durations({"speed": "5 samples/s"}, timed_as=400) == [20, 60]


def test_a_list_of_durations_follows_the_work(scenario):
    typed = scenario({"kind": "dsgd", "local_steps": 8}, devices=[device(["3 s", "6 s"])], budget={"rounds": 4})
    assert timed(typed).events.end_s.tolist() == pytest.approx([2, 5, 9, 11])  # an epoch is 12 steps


def test_a_device_computes_one_thing_at_a_time(scenario):
    def twice(fleet):
        yield fleet.gather(fleet.devices[0].train(fleet.first_model, epochs=epochs) for epochs in (2, 1))

    assert run_protocol(scenario(), twice).events[["start_s", "end_s"]].values.tolist() == [[0, 2], [2, 3]]


def test_no_device_begins_a_dsgd_step_beyond_a_budget_of_rounds(scenario):
    typed = scenario({"kind": "dsgd", "graph": "path"}, devices=[device(count=5), device("9 s")], budget={"rounds": 3})
    events = timed(typed).events
    assert events.completed.all()
    assert events.query("kind == 'compute'").node.value_counts().tolist() == [3] * 6


def test_a_ring_crosses_between_edges_as_seldom_as_it_can(scenario):
    typed = scenario({"kind": "dsgd"}, devices=[device(count=12)], edges=[{"count": 3, "link": {"latency": "1 s"}}])
    messages = timed(typed).events.query("kind == 'transmit'")
    assert messages.end_s.value_counts().to_dict() == {0: 18, 2: 6}


def test_unpinned_devices_are_dealt_evenly_by_the_seed(scenario):
    typed = scenario(
        {"kind": "vanilla-hfl", "edge_rounds": 1}, devices=[device(count=10)], edges=[{"count": 3}], seeds=2
    )
    uploads = timed(typed).events.query("kind == 'transmit' and node.str.startswith('device')")
    groupings = [run.set_index("node").peer.sort_index() for _, run in uploads.groupby("seed")]
    assert [sorted(grouping.value_counts()) for grouping in groupings] == [[3, 3, 4]] * 2
    assert not groupings[0].equals(groupings[1])


def test_nodes_that_share_a_file_start_apart_unless_told(scenario):
    trace = series("speed.csv", "speed (samples/s)", [(t, 10 + 10 * t) for t in range(9)])

    def ends(speed):
        return (
            timed(scenario(devices=[{"count": 4, "compute": {"speed": speed}}])).events.query("kind == 'compute'").end_s
        )

    assert ends(trace).nunique() == 4
    assert ends(trace | {"offset": "2 s"}).tolist() == [1] * 4


def test_the_past_does_not_depend_on_a_traces_future(scenario):
    def events(later):
        link = {"bandwidth": series("link.csv", "bandwidth (MB/s)", [(0, 1), (25, 2), (50, later), (75, later)])}
        sampled = {"kind": "vanilla-fl", "local_epochs": 1, "devices_per_round": 2}
        typed = scenario(sampled, devices=[device(count=5)], cloud={"link": link}, budget={"time": "90 s"})
        return timed(typed).events

    slow, fast = events(0.1), events(9)
    assert len(fast) > len(slow)
    pd.testing.assert_frame_equal(slow[slow.end_s <= 50], fast[fast.end_s <= 50])


def test_every_scheduler_meets_the_same_draws(scenario):
    schedulers = {
        "flat": {"kind": "vanilla-fl", "local_epochs": 1},
        "gossip": {"kind": "async-dsgd", "local_epochs": 1},
    }
    devices = [{"count": 3, "compute": {"trace": "hwamei/pi-mnist", "load": "45 %"}}]
    work = timed(scenario(schedulers=schedulers, devices=devices, budget={"rounds": 5})).events.query(
        "kind == 'compute'"
    )
    epochs_s = (work.end_s - work.start_s).groupby([work.scheduler, work.node]).apply(lambda own: list(own[:5]))
    assert np.array(epochs_s["flat"].tolist()) == pytest.approx(np.array(epochs_s["gossip"].tolist()))
    assert len(set(np.ravel(epochs_s["flat"].tolist()))) == 15


def test_energy_is_missing_rather_than_zero(scenario):
    results = timed(scenario(devices=[device(), {"compute": {"epoch": "1 s", "power": "1 W"}}]))
    assert math.isnan(results.summary.energy_j[0])
    assert any("Energy is missing" in note for note in results.notes)


def test_a_deadlock_names_who_waits_for_what(scenario):
    def both_listen(fleet):
        one, other = fleet.devices
        yield fleet.gather([one.receive(other, "model"), other.receive(one, "model")])

    for budget in ({"rounds": 1}, {"time": "5 s"}):
        with pytest.raises(DeadlockError, match=r"device-0 waits for message 'model' from device-1; device-1 waits"):
            run_protocol(scenario(budget=budget), both_listen)


def test_links_that_are_never_up_together_are_a_deadlock(scenario):
    early, late = (series(f"{n}.csv", "bandwidth (MB/s)", [(0, n), (1, 1 - n)]) for n in (0, 1))
    with pytest.raises(DeadlockError, match="device-0 waits for a message from cloud"):
        timed(scenario(devices=[device(link={"bandwidth": early})], cloud={"link": {"bandwidth": late}}))


@pytest.mark.parametrize(
    ("action", "source"),
    [
        (lambda fleet: fleet.env.timeout(math.nan), "a timeout"),
        (lambda fleet: fleet.cloud.wait(math.nan), "the wait of cloud"),
        (lambda fleet: fleet.cloud.send(fleet.devices[0], None, math.nan), "cloud sends nan bytes"),
    ],
)
def test_a_delay_of_nan_names_its_source(scenario, action, source):
    def protocol(fleet):
        yield action(fleet)

    with pytest.raises(RunError, match=source):
        run_protocol(scenario(), protocol)


def test_an_error_inside_a_gathered_task_is_not_swallowed(scenario):
    def protocol(fleet):
        def task():
            yield fleet.cloud.wait(1)
            raise KeyError("mine")

        yield fleet.gather([task()])

    with pytest.raises(KeyError, match="mine"):
        run_protocol(scenario(), protocol)


def test_rounds_that_take_no_time_are_stopped(scenario):
    typed = scenario(
        {"kind": "dsgd"}, devices=[device("0 s", count=2)], cloud={"aggregate": "1 s"}, budget={"time": "9 s"}
    )
    with pytest.raises(emu.ScenarioError, match="could never end"):
        timed(typed)
