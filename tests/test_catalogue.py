"""The catalogue, against a mirror of the real files on loopback."""

import csv
import http.server
import threading
from contextlib import contextmanager
from functools import partial
from pathlib import Path

import numpy as np
import pandas as pd
import pytest

import emu
from emu import bundle
from emu.scenario import units
from emu.scenario.fields import Traced
from emu.studies.study import Study
from emu.traces import catalogue
from emu.traces.library import TraceLibrary
from emu.traces.series import Replay
from tests.test_trace_import import traces


@contextmanager
def serving(folder, spoil=None):
    """`spoil` changes what is sent of the files that end in .up."""

    class Handler(http.server.SimpleHTTPRequestHandler):
        def copyfile(self, source, target):
            target.write(spoil(source.read()) if spoil and self.path.endswith(".up") else source.read())

        def log_message(self, *_):
            pass

    with http.server.ThreadingHTTPServer(("127.0.0.1", 0), partial(Handler, directory=folder)) as server:
        threading.Thread(target=server.serve_forever, args=(0.01,)).start()
        try:
            yield f"http://127.0.0.1:{server.server_port}"
        finally:
            server.shutdown()


@pytest.fixture(scope="module")
def full_cache(shared, tmp_path_factory):
    folder = tmp_path_factory.mktemp("cache")
    with serving(shared / "traces") as url, pytest.MonkeyPatch.context() as patch:
        patch.setenv("EMU_CACHE", str(folder))
        patch.setenv("EMU_MIRROR", url)
        traces("get", *bundle.catalogue())
    return folder


@pytest.fixture
def raw(shared, full_cache, monkeypatch):
    """The original files. The mirror is gone by now, so the cache alone serves."""
    monkeypatch.setenv("EMU_CACHE", str(full_cache))
    return shared / "traces"


def mean(name, dimension, key=""):
    return Replay(TraceLibrary().series(Traced(trace=name), dimension, key)).mean


def test_the_catalogue_pins_every_file_of_the_manifest(shared):
    with (shared / "traces/MANIFEST.tsv").open() as file:
        rows = [row for row in csv.DictReader(file, delimiter="\t") if not row["file"].startswith("hwamei")]
    url = "https://raw.githubusercontent.com/{repository}/{commit}/{path}"
    expected = {
        (r["file"], url.format(**r).replace(" ", "%20").replace("+", "%2B"), f"sha256:{r['sha256']}") for r in rows
    }
    assert {file for entry in bundle.catalogue() for file in catalogue.files_of(entry)} == expected


def test_converted_entries_have_their_sources_figures(raw):
    members = TraceLibrary().members
    assert [len(members(entry)) for entry in bundle.catalogue()] == [20, 3, 60, 3, 2, 3, 50, 2, 2081]
    assert traces("list").count("cached") == 9
    assert mean("mahimahi-lte/ATT-LTE-driving-2016-up", units.BANDWIDTH) == pytest.approx(19_101 * 1500 / 120.002)
    assert all(7.75 < 8e-6 * mean(name, units.BANDWIDTH) < 7.95 for name in members("solis-wifi/cafe*"))
    loads = [mean(name, units.LOAD) for name in members("planetlab-cpu")]
    assert np.mean(loads) == pytest.approx(np.mean([np.loadtxt(path) for path in raw.glob("planetlab-cpu/*/*")]))
    for name, loaded_w in {"4B_f1500": 5.39, "4B_f600": 3.36, "3Bplus_f1400": 5.38}.items():
        watts = np.loadtxt(raw / f"pi-power/{name}/powerspy_1.log")[:, 3]
        found = [mean(f"pi-power/{name}", units.POWER, key) for key in ("power", "idle_power")]
        assert found == pytest.approx([loaded_w, np.median(watts[watts < 0.9 * loaded_w])], rel=0.02)
    node = "skype-availability/b77683751fe903fd3fdd3f5c5ca62f80"
    assert mean(node, units.AVAILABILITY) == pytest.approx((724_586 - 701_908) / 2_478_200)
    assert "spanning 86,430 s" in traces("show", "alibaba2018-cpu/day_1", "--no-plot")
    pings = pd.read_csv(raw / "skyplane/latency.csv").query(
        "src_region == 'aws:eu-north-1' and dst_region == 'azure:eastus'"
    )
    latency = (
        TraceLibrary().regions("skyplane/latency").both_ways("aws:eu-north-1", "azure:eastus", units.TIME, None, print)
    )
    assert latency[0] == pytest.approx(pings.avg_rtt.item() / 2e3)


@pytest.mark.parametrize(
    ("spoil", "message"),
    [(lambda body: body[:1000], "broke off"), (lambda body: body[::-1], "does not have its published hash")],
)
def test_a_spoilt_download_leaves_the_cache_clean(shared, monkeypatch, spoil, message):
    with serving(shared / "traces", spoil) as url:
        monkeypatch.setenv("EMU_MIRROR", url)
        with pytest.raises(emu.ScenarioError, match=message):
            catalogue.get("mahimahi-lte")
    assert not list(Path("cache").iterdir())


def test_no_network_is_told_at_the_scenarios_key(scenario):
    typed = scenario(devices=[{"compute": {"epoch": "1 s"}, "link": {"trace": "solis-wifi"}}])
    with pytest.raises(emu.ScenarioError, match=r"devices\[0\].link.trace: cannot fetch .*EMU_MIRROR"):
        emu.run(typed, timing_only=True)
    assert not list(Path("cache").iterdir())


@pytest.mark.parametrize("task", ["task1", "task3", "task5", "task7", "task8"])
def test_each_pi4_round_takes_its_slowest_devices_time(shared, monkeypatch, scenario, task):
    monkeypatch.setenv("EMU_MIRROR", str(shared / "traces"))  # a folder, from which the run itself fetches
    (path,) = shared.glob(f"traces/pi4-fedavg-rounds/{task}_*/*.csv")
    slowest_s = pd.read_csv(path, index_col=0).max(axis=1)
    devices = [{"count": 10, "compute": {"epoch": {"trace": f"pi4-fedavg-rounds/{task}"}}}]
    events = emu.run(scenario(devices=devices, budget={"rounds": len(slowest_s)}), timing_only=True).events
    rounds_s = np.diff(events.query("kind == 'aggregate'").end_s, prepend=0)
    assert rounds_s == pytest.approx(slowest_s.to_numpy(), abs=1e-9)


def pi5_steps(raw):
    """Each training step's log, duration and energy, by the trapezoid rule on the meter's own rows."""
    folder = raw / "pi5-flower-power"
    events = pd.read_csv(folder / "fl_20250328_RPi5.csv", header=None, parse_dates=[0])
    starts, ends = (events[0][events[1] == name] for name in ("fit_init", "fit_end"))
    for start, end, path in zip(starts, ends, sorted(folder.glob("power_*"))[::2], strict=True):
        log = pd.read_csv(path, parse_dates=[0], index_col=0).loc[start:end].iloc[:, 0]
        yield path, (end - start).total_seconds(), np.trapezoid(log, (log.index - start).total_seconds())


def step_energies_j(scenario, epoch, power, rounds):
    typed = scenario(devices=[{"compute": {"epoch": epoch, "power": {"trace": power}}}], budget={"rounds": rounds})
    return emu.run(typed, timing_only=True).events.query("kind == 'compute'").energy_j.tolist()


def test_each_pi5_training_step_costs_its_metered_energy(raw, scenario):
    paths, durations_s, metered_j = zip(*pi5_steps(raw), strict=True)
    pooled_j = step_energies_j(scenario, {"trace": "pi5-flower-power/epochs"}, "pi5-flower-power/power", 3)
    unaided_j = []
    for path, duration_s in zip(paths, durations_s, strict=True):
        traces("import", path, "--time", "timestamp", "--unit", "W", "--out", "levels.csv", "--force")
        unaided_j += step_energies_j(scenario, f"{duration_s} s", "levels.csv", 1)
    print("metered, catalogue and imported (J):", *np.round([metered_j, pooled_j, unaided_j], 2))
    assert pooled_j == pytest.approx(metered_j, rel=0.02)
    assert unaided_j == pytest.approx(metered_j, rel=0.02)


def test_a_whole_entry_gives_each_key_the_traces_that_suit_it(raw, scenario):
    pi5, skyplane = {"trace": "pi5-flower-power"}, {"trace": "skyplane"}
    devices = [{"count": 3, "compute": {"epoch": pi5, "power": pi5}, "link": {"trace": "mahimahi-lte"}}]
    edges = [{"region": "aws:eu-west-1", "link": {"bandwidth": skyplane, "latency": skyplane}}]
    typed = scenario(devices=devices, edges=edges, cloud={"region": "aws:us-east-1"})
    plan = Study(typed, timing_only=True).blueprint("it", 0)
    rates = [8e-6 * plan.channels.signals[device.link.up].mean for device in plan.devices]
    assert rates == pytest.approx([4.56, 1.91, 5.03], abs=0.01)
    pings = pd.read_csv(raw / "skyplane/latency.csv").query("src_region != dst_region")
    between = pings[["src_region", "dst_region"]].isin(["aws:eu-west-1", "aws:us-east-1"]).all(axis=1)
    assert plan.edges[0].link.latencies[0].peak == pytest.approx(pings.avg_rtt[between].mean() / 2e3)
    assert plan.devices[0].processor.power.peak == pytest.approx(4.3, abs=0.05)


def test_measured_fleet_replays_five_kinds_of_measurement_at_once(raw):
    results = emu.run("measured-fleet", timing_only=True, overrides={"seeds": 1, "budget.time": "600 s"})
    replayed = {name for name, use in results.manifest["traces"].items() if use["how"] == "replayed"}
    assert replayed >= {"solis-wifi", "mahimahi-lte", "planetlab-cpu", "pi-power", "skype-availability"}
    assert (results.summary.rounds > 0).all()
    work = results.events.query("kind == 'compute' and completed")
    assert work.eval("energy_j / (end_s - start_s)").to_numpy() == pytest.approx(5.39, rel=0.01)
    assert 20 < work.node.nunique() < 30
