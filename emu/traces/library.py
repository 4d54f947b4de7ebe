"""The traces of one scenario, each read once and shared by all nodes and runs."""

from collections.abc import Callable
from copy import copy
from dataclasses import dataclass
from pathlib import Path
from typing import Any, Literal, TypeVar

import numpy as np

from emu.errors import ScenarioError
from emu.scenario import units
from emu.scenario.fields import Traced
from emu.traces import names
from emu.traces.regions import RegionTable
from emu.traces.series import Series
from emu.traces.summaries import Bars, LoadCurve, TransferTable
from emu.traces.table import Table

T = TypeVar("T")
How = Literal["replayed", "sampled", "interpolated"]
_COLUMN_OF_KEY = {"power": "active", "idle_power": "idle", "up": "up", "down": "down"}


@dataclass(frozen=True)
class Use:
    path: Path
    how: How
    source: str | None


class TraceLibrary:
    def __init__(self) -> None:
        self.used: dict[str, Use] = {}
        self.notes: list[str] = []
        self._members: dict[str, list[str] | None] = {}
        self._series: dict[tuple[Any, ...], Series] = {}
        self._read: dict[tuple[Any, ...], Any] = {}
        self._tables: dict[str, Table] = {}

    def note(self, line: str) -> None:
        if line not in self.notes:
            self.notes.append(line)

    def members(self, name: str) -> list[str] | None:
        """The traces of a folder, a glob or an entry of the catalogue; None for a single trace."""
        if name not in self._members:
            self._members[name] = names.members(name)
        return self._members[name]

    def series(self, traced: Traced, dimension: units.Dimension, key: str = "") -> Series:
        """A file with several columns of the dimension gives the one that goes with the scenario's `key`."""
        asked = traced.trace, traced.column, dimension, key
        if asked not in self._series:
            self._series[asked] = self._find_series(traced, dimension, key)
        return self._series[asked]

    def _find_series(self, traced: Traced, dimension: units.Dimension, key: str) -> Series:
        column = traced.column
        if column is None and key in _COLUMN_OF_KEY:
            table, own = self.table(traced.trace), _COLUMN_OF_KEY[key]
            if own in table.holding(dimension):
                column = own
            elif key == "idle_power" and table.has("active"):
                raise ScenarioError(f"{table.path} has no idle level; give idle_power a value, as in 2.4 W")

        def read(table: Table) -> Series:
            values = table.column(column or table.only(dimension, besides="time"), dimension)
            if dimension is units.POWER and len(values) == 1 and not table.has("time"):
                return Series([0, 1], values)
            if dimension is units.LOAD:
                table.require(values <= 100, "a load is at most 100 %")
            if dimension in (units.SPEED, units.BANDWIDTH) and not values.any():
                raise ScenarioError(f"{table.path}: the {dimension.name} is always 0, so no work would ever end")
            return table.series(values)

        return self._once(traced.trace, read, dimension, column)

    def regions(self, name: str) -> RegionTable:
        return self._once(name, RegionTable, "regions")

    def durations(self, traced: Traced) -> np.ndarray:
        def read(table: Table) -> np.ndarray:
            dating = "time" if len(table.holding(units.TIME)) > 1 else ""
            durations_s = table.column(traced.column or table.only(units.TIME, besides=dating), units.TIME)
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
        return not self.table(name).has("size")

    def table(self, name: str) -> Table:
        """Its head only."""
        if name not in self._tables:
            self._tables[name] = Table(names.path_of(name))
        return self._tables[name]

    def _once(self, name: str, read: Callable[[Table], T], *variant: Any) -> T:
        if (name, *variant) not in self._read:
            table = copy(self.table(name))  # the copy holds the cells, so they are freed once read
            trace = self._read[name, *variant] = read(table)
            entry = names.entry_of(name)  # which counts as one input, however many files it has
            path = names.entry_folder(entry) if entry else table.path
            self.used[entry or name] = Use(path, how_used(trace), table.about.get("source"))
        return self._read[name, *variant]


def how_used(trace: object) -> How:
    if isinstance(trace, Bars):
        return "sampled" if trace.has_spread else "interpolated"
    return "replayed"


def _bars(table: Table, position: str, dimension: units.Dimension) -> list[np.ndarray]:
    positions = table.column(position, dimension)
    table.require_rising(positions, position)
    mean_s = table.column("time", units.TIME)
    low_s, high_s = (table.column(end, units.TIME) if table.has(end) else mean_s for end in ("low", "high"))
    table.require((low_s > 0) & (low_s <= mean_s) & (mean_s <= high_s), "times must keep 0 < low <= time <= high")
    return [positions, mean_s, low_s, high_s]
