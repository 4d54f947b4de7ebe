"""The time to load a long trace, and the memory of a fleet that shares it. An argument gives another count of rows."""

import sys
import time
import tracemalloc
from pathlib import Path
from tempfile import TemporaryDirectory

import numpy as np
import pandas  # noqa: F401 (so that its import is not timed)
import pyarrow as pa
from pyarrow import csv

from benchmarks.harness import against, row, table
from emu.scenario import units
from emu.scenario.fields import Traced
from emu.scenario.schema import Scenario
from emu.traces.library import TraceLibrary
from emu.world.builder import Blueprint
from emu.world.workload import Workload

DEVICES = 1000


def long_trace(rows=10_000_000):
    with TemporaryDirectory() as scratch:
        path, rates = Path(scratch, "long.csv"), np.random.default_rng(0).uniform(1, 100, rows).round(3)
        csv.write_csv(pa.table({"time (s)": np.arange(rows) / 100, "bandwidth (Mbit/s)": rates}), path)
        library, start_s = TraceLibrary(), time.perf_counter()
        series = library.series(Traced(trace=str(path)), units.BANDWIDTH)
        load_s = time.perf_counter() - start_s
        group = {"count": DEVICES, "compute": {"epoch": "1 s"}, "link": {"trace": str(path)}}
        scenario = Scenario(budget={"rounds": 1}, devices=[group], schedulers={"flat": "vanilla-fl"})
        tracemalloc.start()
        blueprint = Blueprint(scenario, library, 0, Workload([10] * DEVICES, 1e6, lambda: None, lambda: 1.0))
        fleet_bytes, _ = tracemalloc.get_traced_memory()
        tracemalloc.stop()
    copies = len({id(series), *(id(signal.series) for signal in blueprint.channels.signals)})
    series_bytes = series.times_s.nbytes + series.values.nbytes + series.totals.nbytes
    table("A long trace", "Rows", "Load", "In memory", f"Copies for {DEVICES:,} devices", "Their further memory")
    memory = f"{series_bytes / 1e6:.0f} MB", copies, f"{fleet_bytes / 1e6:.1f} MB"
    row(f"{rows:,}", against(load_s, 5, " s", at_most=True), *memory)


if __name__ == "__main__":
    long_trace(*map(int, sys.argv[1:]))
