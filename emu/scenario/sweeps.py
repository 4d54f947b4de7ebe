"""What a scenario varies: its sweep, its list of time budgets, and each scheduler's tune."""

import json
import math
from dataclasses import replace
from itertools import product
from typing import Any, NamedTuple

from emu.errors import Key, ScenarioError, under
from emu.scenario import units
from emu.scenario.document import Document, split_key

MAX_SETTINGS = 10_000
_BUDGET = "budget.time"

Choice = dict[str, Any]  # a value for each dotted key


class Axis(NamedTuple):
    values: list[Any]
    origin: Key  # where the scenario lists them


class Variations:
    def __init__(self, typed: Document) -> None:
        self.plain = plain = typed.with_values([])
        with typed.locating():
            swept = _axes(plain.content.pop("sweep", None), ("sweep",))
            for dotted, axis in swept.items():
                if dotted == "schedulers" or split_key(dotted)[0] in ("seeds", "extends", "sweep", "tuning"):
                    raise ScenarioError("this key cannot be swept; list seeds and schedulers as usual", *axis.origin)
            pinned = {".".join(map(str, key)) for key in typed.overridden}
            self.sweep = {dotted: axis for dotted, axis in swept.items() if not _is_pinned(dotted, pinned)}
            self.budgets_s = self._take_budgets()
            self.tunes = self._take_tunes(pinned)
            if self.budgets_s:
                self.plain = plain.with_values([(_BUDGET, units.TIME.format(self.budgets_s[-1]), ("budget", "time"))])

    @property
    def points(self) -> list[Choice]:
        return _grid(self.sweep)

    def candidates(self, label: str) -> list[Choice]:
        """One that changes nothing, for a scheduler without a tune."""
        return _grid(self.tunes.get(label, {}))

    def columns(self, point: Choice) -> Choice:
        """A point as the tables show it: a column of numbers stays one, and any other becomes text."""
        are_numbers = {key: all(type(v) in (int, float) for v in axis.values) for key, axis in self.sweep.items()}
        return {key: value if are_numbers[key] else as_text(value) for key, value in point.items()}

    def document(self, point: Choice, budget_s: float | None, label: str = "", tuned: Choice | None = None) -> Document:
        values = [(dotted, value, self.sweep[dotted].origin) for dotted, value in point.items()]
        if budget_s is not None:
            values.append((_BUDGET, units.TIME.format(budget_s), ("budget", "time")))
        with self.plain.locating():
            document = self.plain.with_values(values)
            if not tuned:
                return document
            # A label may hold dots, so the scheduler's keys are set in a document of its own.
            axes, own = self.tunes[label], Document(document.content["schedulers"][label])
            own = own.with_values([(dotted, value, axes[dotted].origin) for dotted, value in tuned.items()])
        varied = document.varied | {("schedulers", label, *key): origin for key, origin in own.varied.items()}
        return replace(document, content=document.content | {"schedulers": {label: own.content}}, varied=varied)

    def _take_budgets(self) -> list[float]:
        """In rising order, and empty unless there is a list."""
        budget = self.plain.content.get("budget")
        axis = self.sweep.pop(_BUDGET, None)
        if axis is None and isinstance(budget, dict) and isinstance(budget.get("time"), list):
            axis = Axis(budget["time"], ("budget", "time"))
        if axis is None:
            return []
        with under(*axis.origin):
            budgets_s = sorted(map(units.TIME.parse, axis.values))
            if not budgets_s or budgets_s[0] == 0 or len(set(budgets_s)) < len(budgets_s):
                raise ScenarioError("list budgets that are above 0 and differ, as in [1000 s, 3000 s]")
        return budgets_s

    def _take_tunes(self, pinned: set[str]) -> dict[str, dict[str, Axis]]:
        tunes = {}
        schedulers = self.plain.content.get("schedulers")
        for label, typed in schedulers.items() if isinstance(schedulers, dict) else ():
            axes = _axes(typed.pop("tune", None), ("schedulers", label, "tune")) if isinstance(typed, dict) else {}
            for dotted, axis in axes.items():
                if dotted in self.sweep or f"schedulers.{label}.{dotted}" in self.sweep:
                    raise ScenarioError("this key is swept too; either sweep it or tune it", *axis.origin)
            if axes := {key: axis for key, axis in axes.items() if f"schedulers.{label}.{key}" not in pinned}:
                tunes[label] = axes
        return tunes


def as_text(value: Any) -> str:
    return str(value) if isinstance(value, str) else json.dumps(value, default=str, ensure_ascii=False)


def _is_pinned(dotted: str, pinned: set[str]) -> bool:
    """`--set` of a swept key fixes its value."""
    return ".".join(split_key(dotted)) in pinned


def _axes(typed: Any, origin: Key, prefix: str = "") -> dict[str, Axis]:
    """Keys may be dotted or nested."""
    if typed is None:
        return {}
    if not isinstance(typed, dict):
        raise ScenarioError("expected keys with lists of values, as in {training.lr: [0.01, 0.1]}", *origin)
    axes: dict[str, Axis] = {}
    for name, values in typed.items():
        if isinstance(values, dict):
            axes |= _axes(values, (*origin, name), f"{prefix}{name}.")
        elif not isinstance(values, list) or not values:
            raise ScenarioError(f"expected a list of values to try, but found {values!r}", *origin, name)
        elif any(value in values[:index] for index, value in enumerate(values[:MAX_SETTINGS])):
            raise ScenarioError("a value is listed twice, which would count one run as two", *origin, name)
        else:
            axes[prefix + name] = Axis(values, (*origin, name))
    if (count := math.prod(len(axis.values) for axis in axes.values())) > MAX_SETTINGS:
        raise ScenarioError(f"{count:,} combinations are past the limit of {MAX_SETTINGS:,}", *origin)
    return axes


def _grid(axes: dict[str, Axis]) -> list[Choice]:
    return [dict(zip(axes, values, strict=True)) for values in product(*(axis.values for axis in axes.values()))]
