"""The traces of one scenario, each read once and shared by all nodes and runs."""

from collections.abc import Callable
from copy import copy
from dataclasses import dataclass
from pathlib import Path
from typing import Any, Literal, TypeVar

import numpy as np

from emu import bundle
from emu.errors import ScenarioError
from emu.scenario import units
from emu.scenario.fields import Traced
from emu.traces.series import Series
from emu.traces.summaries import Bars, LoadCurve, TransferTable
from emu.traces.table import Table

T = TypeVar("T")


@dataclass(frozen=True)
class Use:
    path: Path
    how: Literal["replayed", "sampled", "interpolated"]
    source: str | None


class TraceLibrary:
    def __init__(self) -> None:
        self.used: dict[str, Use] = {}
        self._read: dict[tuple[Any, ...], Any] = {}
        self._tables: dict[str, Table] = {}

    def series(self, traced: Traced, dimension: units.Dimension) -> Series:
        def read(table: Table) -> Series:
            times_s = table.column("time", units.TIME)
            table.require_rising(times_s, "time")
            values = table.column(traced.column or table.only(dimension, besides="time"), dimension)
            if dimension is units.LOAD:
                table.require(values <= 100, "a load is at most 100 %")
            if dimension in (units.SPEED, units.BANDWIDTH) and not values.any():
                raise ScenarioError(f"{table.path}: the {dimension.name} is always 0, so no work would ever end")
            return Series.from_rows(times_s, values)

        return self._once(traced.trace, read, dimension, traced.column)

    def durations(self, traced: Traced) -> np.ndarray:
        def read(table: Table) -> np.ndarray:
            durations_s = table.column(traced.column or table.only(units.TIME), units.TIME)
            table.require(durations_s > 0, "a duration must be above 0")
            return durations_s

        return self._once(traced.trace, read, "durations", traced.column)

    def load_curve(self, name: str) -> LoadCurve:
        def read(table: Table) -> LoadCurve:
            if not table.has("load"):
                raise ScenarioError(f"{name} is not a load curve; for a series of speeds, write speed: {{trace: ...}}")
            loads, *times_s = _bars(table, "load", units.LOAD)
            samples = table.column("samples")
            table.require(samples > 0, "samples must be above 0")
            mean_s, low_s, high_s = (column / samples for column in times_s)
            energy_j = table.column("energy", units.ENERGY) / samples if table.has("energy") else None
            return LoadCurve(loads, mean_s, low_s, high_s, energy_j)

        return self._once(name, read, "load curve")

    def transfer_table(self, name: str) -> TransferTable:
        def read(table: Table) -> TransferTable:
            transfers = TransferTable(*_bars(table, "size", units.SIZE))
            table.require_rising(transfers.mean_s, "time")
            if len(transfers.positions) < 2:
                raise ScenarioError(f"{table.path}: a table of time against size needs at least two rows")
            if transfers.time_s(0.0) < -1e-9:
                fix = "add a row for size 0"
                raise ScenarioError(f"{table.path}: the first two rows imply a negative latency; {fix}")
            return transfers

        return self._once(name, read, "transfer table")

    def is_series(self, name: str) -> bool:
        """Whether a link's trace is a series of bandwidths, rather than a table of time against size."""
        return not self._table(name).has("size")

    def _table(self, name: str) -> Table:
        if name not in self._tables:
            self._tables[name] = Table(Path(name) if Path(name).is_absolute() else bundle.traces()[name])
        return self._tables[name]

    def _once(self, name: str, read: Callable[[Table], T], *variant: Any) -> T:
        if (name, *variant) not in self._read:
            table = copy(self._table(name))  # the copy holds the cells, so they are freed once read
            trace = self._read[name, *variant] = read(table)
            if isinstance(trace, Bars):
                use = Use(table.path, "sampled" if trace.has_spread else "interpolated", table.about.get("source"))
            else:
                use = Use(table.path, "replayed", table.about.get("source"))
            self.used[name] = use
        return self._read[name, *variant]


def _bars(table: Table, position: str, dimension: units.Dimension) -> list[np.ndarray]:
    positions = table.column(position, dimension)
    table.require_rising(positions, position)
    mean_s = table.column("time", units.TIME)
    low_s, high_s = (table.column(end, units.TIME) if table.has(end) else mean_s for end in ("low", "high"))
    table.require((low_s > 0) & (low_s <= mean_s) & (mean_s <= high_s), "times must keep 0 < low <= time <= high")
    return [positions, mean_s, low_s, high_s]
