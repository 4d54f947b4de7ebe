import csv

import numpy as np
import pandas as pd
import pytest
from hypothesis import given
from hypothesis import strategies as st

import emu
from emu.scenario import units
from emu.scenario.fields import Traced
from emu.traces.library import TraceLibrary
from emu.traces.series import Replay, Series
from tests.helpers import series, write

CLEAN = "time (s),bandwidth (MB/s)\n0,1\n5,3\n"


def read(text):
    return TraceLibrary().series(Traced(trace=write("trace.csv", text)), units.BANDWIDTH)


def test_a_series_gives_the_same_whatever_was_read_before():
    trace = read(CLEAN)
    assert [trace.at(time_s) for time_s in (27, 10, 3)] == [3e6, 1e6, 1e6]


def test_the_last_row_holds_for_the_median_step():
    assert read("time (s),bandwidth (B/s)\n100,1\n101,2\n103,3\n110,4\n").period_s == 12


@given(
    st.lists(st.integers(0, 5), min_size=1, max_size=6).filter(any),
    st.integers(0, 80),
    st.integers(0, 80),
    st.integers(1, 300),
)
def test_work_ends_when_a_plain_sum_reaches_it(values, offset, start, amount):
    """In quarters of a second."""
    quarter, left = start, amount
    while left > (rate := values[(quarter + offset) // 4 % len(values)]):
        quarter, left = quarter + 1, left - rate
    replay = Replay(Series(range(len(values) + 1), values), offset / 4)
    end_s = replay.finish(start / 4, amount / 4)
    assert end_s == pytest.approx((quarter + left / rate) / 4, abs=1e-9)
    assert replay.integral(start / 4, end_s) == pytest.approx(amount / 4)


@pytest.mark.parametrize(
    "text",
    [
        "\ufeff" + CLEAN,
        CLEAN.replace("\n", "\r\n"),
        "# from the lab\n\n" + CLEAN.replace("\n", "\n\n") + ",\n",
        '"Time (s)", Bandwidth [MB/s]\n"0", 1\n5, 3.0e0',
        "note,bandwidth (kbit/s),time (ms)\nstart,8000,0\n,24000,5000\n",
    ],
)
def test_files_as_people_save_them_read_as_the_clean_one(text):
    trace = read(text)
    assert (trace.times_s.tolist(), trace.values.tolist()) == ([0, 5, 10], [1e6, 3e6])


@pytest.mark.parametrize(
    ("text", "message"),
    [
        (CLEAN + "\n7,\n", r"trace.csv:5: bandwidth must be a finite number"),
        (CLEAN + "7,nan\n", r"trace.csv:4: bandwidth must be a finite number"),
        (CLEAN + "7,-1\n", r"trace.csv:4: bandwidth must be a finite number, not below 0"),
        (CLEAN + "5,1\n", r"trace.csv:4: time must rise"),
        (CLEAN + "7,1,5\n", r"trace.csv.*4"),
        ("time (s),bandwidth (MB/s)\n0,1,5\n5,3,5\n", r"trace.csv:2: a row has 2 values"),
        ("time,bandwidth (MB/s)\n0,1\n", r"trace.csv:1: time needs a unit"),
        ("time (s),bandwidth (furlongs)\n0,1\n", r'no header like "bandwidth \(Mbit/s\)"'),
        ("time (s),up (MB/s),down (MB/s)\n0,1,2\n", "add column: up"),
        ("time (s),bandwidth (MB/s)\n0,0\n1,0\n", "always 0"),
        ("time (s),bandwidth (MB/s)\n", "no rows"),
        ("", "empty"),
        ("time (s),bandwidth (mbps)\n0,1\n", "mbps may be MBps or Mbps"),
        (CLEAN + "#REF!,1\n", r"trace.csv:4: time must be a finite number"),
        ("# length: 5 s\n" + CLEAN, "trace.csv:4: a row must lie within the length"),
        ("# format: 2\n" + CLEAN, "needs a newer emu"),
    ],
)
def test_a_bad_trace_is_refused_with_its_line(text, message):
    with pytest.raises(emu.ScenarioError, match=message):
        read(text)


def epochs(scenario, compute, rounds):
    typed = scenario(devices=[{"compute": compute}], budget={"rounds": rounds})
    typed["data"]["timed_as"] = 1200
    work = emu.run(typed, timing_only=True).events.query("kind == 'compute'")
    return work.end_s - work.start_s, work.energy_j / 18


def test_sampled_epochs_keep_the_published_mean_and_whiskers(scenario):
    times_s, energies_mah = epochs(scenario, {"trace": "hwamei/pi-mnist", "load": "45 %"}, 4000)
    assert times_s.mean() == pytest.approx(10.8, rel=0.015)
    assert energies_mah.mean() == pytest.approx(2.35, rel=0.015)
    assert 4.0 <= times_s.min() < 4.1
    assert 15.3 < times_s.max() <= 15.4


def test_loads_between_the_charted_ones_are_interpolated(scenario):
    times_s, _ = epochs(scenario, {"trace": "hwamei/pi-mnist", "load": "60 %"}, 2000)
    assert times_s.mean() == pytest.approx((15.0 + 25.5) / 2, rel=0.015)


def test_a_load_series_moves_speed_and_power_along_the_curve(scenario):
    curve = write("curve.csv", "load (%),samples,time (s),energy (J)\n0,1200,2,4\n100,1200,10,50\n")
    load = series("load.csv", "load (%)", [(0, 0), (1, 100), (100, 100)])
    times_s, energies_mah = epochs(scenario, {"trace": curve, "load": load}, 1)
    assert (times_s.item(), 18 * energies_mah.item()) == pytest.approx((1 + 5, 2 + 25))


@pytest.mark.parametrize(("payload", "time_s"), [("1 MB", 3), ("0.5 MB", 2.5), ("4 MB", 8), ("7 MB", 14), ("0 B", 2)])
def test_a_lone_message_takes_its_tables_time(scenario, payload, time_s):
    link = {"trace": write("table.csv", "size (MB),time (s)\n1,3\n3,5\n3.5,7\n4.5,9\n")}
    typed = scenario(devices=[{"compute": {"epoch": "1 s"}}], edges=[{"link": link}], payload=payload)
    assert emu.run(typed, timing_only=True).events.end_s[0] == pytest.approx(time_s)


def test_messages_on_a_table_wait_together_and_share_the_rest(scenario):
    link = {"trace": write("table.csv", "size (MB),time (s)\n1,3\n3,5\n")}
    typed = scenario(devices=[{"count": 3, "compute": {"epoch": "1 s"}}], edges=[{"link": link}])
    assert emu.run(typed, timing_only=True).events.end_s[:3].tolist() == pytest.approx([2 + 3] * 3)


def test_sampled_transfers_keep_the_published_mean_and_whiskers(scenario):
    edges = [{"link": {"trace": "hwamei/alibaba-china"}}]
    typed = scenario(devices=[{"compute": {"epoch": "50 s"}}], edges=edges, payload="0.09 MB", budget={"rounds": 2000})
    results = emu.run(typed, timing_only=True)
    times_s = results.events.query("kind == 'transmit'").eval("end_s - start_s")
    assert times_s.mean() == pytest.approx(7.58, rel=0.005)
    assert 6.61 - 1e-9 <= times_s.min() < 6.7
    assert 7.95 < times_s.max() <= 8.03 + 1e-9
    assert "Sampled from published summaries: hwamei/alibaba-china." in results.notes
    assert not any("eplayed" in note for note in results.notes)


def test_bundled_traces_hold_the_published_figures(shared):
    traces = TraceLibrary()
    with (shared / "traces/hwamei/pi_training.csv").open() as file:
        for row in csv.DictReader(file):
            curve, load = (traces.load_curve(f"hwamei/pi-{row['dataset']}"), np.array(float(row["cpu_load_percent"])))
            time_s = {"mnist": 1200, "cifar10": 1000}[row["dataset"]] / curve.speed(load)
            found = time_s, *(time_s * end for end in curve.whiskers(load)), time_s * curve.power(load) / 18
            names = "time_mean_s", "time_low_s", "time_high_s", "energy_mean_mah"
            assert found == pytest.approx([float(row[name]) for name in names])
    with (shared / "traces/hwamei/edge_cloud_time.csv").open() as file:
        for row in csv.DictReader(file):
            table = traces.transfer_table(f"hwamei/alibaba-{row['region']}")
            assert table.time_s(1e6 * float(row["model_size_mb"])) == pytest.approx(float(row["time_mean_s"]))


@pytest.mark.parametrize(("dataset", "samples"), [("mnist", 1200), ("cifar10", 1000)])
def test_every_sampled_bar_of_the_pi_keeps_its_published_mean(shared, scenario, dataset, samples):
    bars = pd.read_csv(shared / "traces/hwamei/pi_training.csv").query("dataset == @dataset")
    devices = [{"compute": {"trace": f"hwamei/pi-{dataset}", "load": f"{load} %"}} for load in bars.cpu_load_percent]
    typed = scenario({"kind": "vanilla-fl", "local_epochs": 20_000}, devices=devices)
    typed["data"]["timed_as"] = 10 * samples
    work = emu.run(typed, timing_only=True).events.query("kind == 'compute'").sort_values("node")
    found = np.array([work.end_s - work.start_s, work.energy_j / 18]).T / 20_000
    errors = abs(found / bars[["time_mean_s", "energy_mean_mah"]].to_numpy() - 1)
    print(f"{dataset}: worst error {errors.max():.2%}")
    assert errors.max() < 0.02


def test_every_sampled_transfer_keeps_its_published_mean(shared, scenario):
    errors = []
    for bar in pd.read_csv(shared / "traces/hwamei/edge_cloud_time.csv").itertuples():
        keys = {"edges": [{"link": {"trace": f"hwamei/alibaba-{bar.region}"}}], "payload": f"{bar.model_size_mb} MB"}
        typed = scenario(devices=[{"compute": {"epoch": "50 s"}}], budget={"rounds": 1000}, **keys)
        times_s = emu.run(typed, timing_only=True).events.query("kind == 'transmit'").eval("end_s - start_s")
        errors.append(abs(times_s.mean() / bar.time_mean_s - 1))
    print(f"transfers: worst error {max(errors):.2%}")
    assert max(errors) < 0.02


def test_vanilla_hfl_spends_about_the_published_energy(shared):
    overrides = {"data.path": str(shared / "data/mnist")}
    summary = emu.run("hwamei-mnist", timing_only=True, only="vanilla-hfl", overrides=overrides).summary
    assert summary.energy_j[0] / 18 / 50 == pytest.approx(271, rel=0.2)
