import json
import time
from pathlib import Path

import numpy as np
import pytest

from emu.studies import recording
from emu.studies.lone_task import task_of
from emu.studies.study import Study
from emu.traces.sensors import find_sensors
from tests.helpers import factory, write
from tests.test_trace_import import traces


def sysfs(**files):
    for name, text in files.items():
        Path(name).parent.mkdir(parents=True, exist_ok=True)
        write(name, f"{text}\n")
    return Path()


def zone(name, kind, energy_uj):
    own = {"name": kind, "energy_uj": energy_uj, "max_energy_range_uj": 10_000_000}
    return {f"powercap/{name}/{file}": text for file, text in own.items()}


def test_packages_are_counted_once_and_their_counters_may_wrap():
    twins = zone("intel-rapl:0:0", "core", 1) | zone("intel-rapl-mmio:0", "package-0", 1)
    (sensor,) = find_sensors(sysfs(**zone("intel-rapl:0", "package-0", 9_000_000), **twins))
    sensor.joules_in(0)
    sysfs(**zone("intel-rapl:0", "package-0", 2_000_000))
    assert sensor.joules_in(1) == pytest.approx(3)
    assert [sensor.name for sensor in find_sensors(sysfs(**zone("intel-rapl:1", "psys", 1)))] == ["powercap psys"]


def test_a_recording_counts_the_samples_and_joules_of_each_row(scenario, monkeypatch):
    """On a clock that only the model moves: a step of 10 samples takes 0.125 s at first, and 0.5 s later."""
    now_s, gauge = [0.0], "hwmon/hwmon0/power1_input"

    def sleep(seconds):
        now_s[0] += seconds

    def step(*_):
        sysfs(**{gauge: 5_000_000})
        sleep(0.125 if now_s[0] < start_s + 3 + 10 * 0.125 + 1.95 else 0.5)

    task, start_s = task_of(scenario()), 0.0
    monkeypatch.setattr(recording, "_GAUGE_STEP_S", 0.0625)
    monkeypatch.setattr(recording, "model_credit", lambda task: {})
    monkeypatch.setattr(recording, "time", type("Time", (), {"perf_counter": lambda: now_s[0], "sleep": sleep}))
    task.module.register_forward_hook(step)
    sensors = find_sensors(sysfs(**{gauge: 2_000_000, "hwmon/hwmon0/name": "ina219"}))
    columns = recording.record(task, 4, 1, sensors=sensors).columns
    expected = [[0, 1, 2, 3], [80, 80, 20, 20], [5] * 4, [2] * 4]
    np.testing.assert_allclose(list(columns.values()), expected)


def test_record_writes_the_trace_that_its_own_scenario_names(scenario):
    slow = """
    import time
    class Slow(nn.Linear):
        def forward(self, x):
            time.sleep(0.01)
            return super().forward(x)
    def make(): return Slow(4, 3)
    """
    typed = scenario(model=factory(slow), devices=[{"compute": {"speed": {"trace": "here.csv"}}}])
    path, start_s = write("lab.yaml", json.dumps(typed)), time.perf_counter()
    traces("record", path, "--out", "here.csv", "--duration", "0.3s", "--period", "0.1s", "--threads", 1)
    elapsed_s, study = time.perf_counter() - start_s, Study(path, timing_only=True)
    speed = study.blueprint("it", 0).devices[0].processor.speed
    assert 0.3 <= speed.series.period_s < elapsed_s
    assert 10 / elapsed_s < speed.peak < 10 / 0.01
    assert study.traces.notes == []
    assert "model: net.py:make (15 parameters)" in traces("show", "here.csv", "--no-plot")
