"""What a trace holds, in a few lines and as curves to plot."""

from dataclasses import dataclass, field
from pathlib import Path
from typing import NamedTuple

import numpy as np

from emu import bundle
from emu.errors import ScenarioError, suggest
from emu.scenario import units
from emu.scenario.fields import Traced
from emu.traces.cleaning import QUANTITIES
from emu.traces.library import TraceLibrary, how_used
from emu.traces.names import entry_of
from emu.traces.table import Table


class Curve(NamedTuple):
    """`style` is steps, with one more `x` than `y`; points, which may have whiskers; or bars, whose `x` are names."""

    style: str
    x_title: str
    y_title: str
    x: np.ndarray
    y: np.ndarray
    whiskers: tuple[np.ndarray, np.ndarray] | None = None


@dataclass
class Overview:
    name: str
    kind: str
    about: dict[str, str]
    how: str = "replayed"
    facts: list[str] = field(default_factory=list)
    curves: list[Curve] = field(default_factory=list)

    @property
    def provenance(self) -> list[str]:
        lines = [f"{key}: {self.about.get(key, 'not stated')}" for key in ("source", "licence")]
        lines += [f"{key}: {self.about[key]}" for key in ("hardware", "model", "flops", "note") if key in self.about]
        return [f"{self.kind}, {self.how}", *lines]


def resolve(typed: str) -> list[str]:
    """The traces that a name or a path stands for, as a scenario in the working folder would find them."""
    if not (typed in bundle.traces() or Path(typed).exists() or entry_of(typed) or set(typed) & set("*?[")):
        raise ScenarioError(f"there is no trace {typed}; {suggest(typed, [*bundle.traces(), *bundle.catalogue()])}")
    from pydantic import ValidationError

    try:
        name = Traced(trace=typed).trace
    except ValidationError:
        raise ScenarioError(f"no file matches {typed}") from None
    return TraceLibrary().members(name) or [name]


def overview(name: str) -> Overview:
    """`name` is a known name or an absolute path."""
    library = TraceLibrary()
    table = library.table(name)
    if table.is_regions:
        return _regions(name, table, len(library.regions(name).regions))
    if table.has("size"):
        return _bars(name, table, "transfer table", "size", how_used(library.transfer_table(name)))
    if table.has("samples") and table.has("load"):
        return _bars(name, table, "load curve", "load", how_used(library.load_curve(name)))
    measured = _measured_columns(table)
    if table.has("time") and measured != [table.find("time")]:
        return _series(name, table, [index for index in measured if index != table.find("time")])
    if table.holding(units.POWER) and len(table.lines) == 1:
        titles, levels = [table.name(i) for i in measured], np.array([table.column(table.name(i))[0] for i in measured])
        facts = [
            f"{table.name(i)}: {level:.4g} {table.columns[i].unit}" for i, level in zip(measured, levels, strict=True)
        ]
        curve = Curve("bars", "", f"power ({table.columns[measured[0]].unit})", np.array(titles), levels)
        return Overview(name, "power levels", table.about, facts=facts, curves=[curve])
    durations_s = library.durations(Traced.model_construct(trace=name))
    facts = [f"{len(durations_s):,} rows, {durations_s.sum():.6g} s in all", _spread("epoch", "s", durations_s)]
    curve = Curve("points", "epoch", "time (s)", np.arange(1, len(durations_s) + 1), durations_s)
    return Overview(name, "list of durations", table.about, facts=facts, curves=[curve])


def _measured_columns(table: Table) -> list[int]:
    found = [i for i, (_, unit) in enumerate(table.columns) if any(q.dimension.factor(unit) for q in QUANTITIES)]
    if not found:
        raise table.mistake("no header has a unit in brackets; convert the file with emu traces import")
    return found


def _series(name: str, table: Table, columns: list[int]) -> Overview:
    found = Overview(name, "series", table.about)
    for index in columns:
        title, unit = table.columns[index]
        series = table.series(table.column(title))
        found.facts.append(_spread(title, unit, series.values, np.diff(series.times_s)))
        found.curves.append(Curve("steps", "time (s)", f"{title} ({unit})", series.times_s, series.values))
    found.facts.insert(0, f"{len(table.lines):,} rows, spanning {series.period_s:,.10g} s before it repeats")
    return found


def _bars(name: str, table: Table, kind: str, position: str, how: str) -> Overview:
    unit, times_s = table.columns[table.find(position)].unit, table.column("time", units.TIME)
    low_s, high_s = (table.column(end, units.TIME) if table.has(end) else times_s for end in ("low", "high"))
    positions = table.column(position)
    facts = [
        f"{len(positions):,} rows, {position} from {positions[0]:g} to {positions[-1]:g} {unit}",
        f"time: from {times_s.min():.4g} to {times_s.max():.4g} s",
    ]
    curve = Curve("points", f"{position} ({unit})", "time (s)", positions, times_s, (low_s, high_s))
    return Overview(name, kind, table.about, how, facts, [curve])


def _regions(name: str, table: Table, count: int) -> Overview:
    found = Overview(name, "table of regions", table.about, facts=[f"{len(table.lines):,} pairs of {count:,} regions"])
    for index in _measured_columns(table):
        title, unit = table.columns[index]
        values = np.sort(table.column(title))
        found.facts.append(_spread(title, unit, values))
        found.curves.append(Curve("steps", "pairs, in order", f"{title} ({unit})", np.arange(len(values) + 1), values))
    return found


def _spread(title: str, unit: str, values: np.ndarray, weights: np.ndarray | None = None) -> str:
    mean = np.average(values, weights=weights)
    if units.AVAILABILITY.factor(unit):
        return f"{title}: {100 * mean:.3g} % of the time"
    return f"{title}: mean {_figure(mean)} {unit}, from {_figure(values.min())} to {_figure(values.max())}"


def _figure(value: float) -> str:
    return f"{value:,.0f}" if value >= 1000 else f"{value:.4g}"
