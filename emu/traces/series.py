"""A value that steps through time and repeats, with its integral by prefix sums."""

import math
from bisect import bisect_left, bisect_right
from dataclasses import dataclass

import numpy as np
from numpy.typing import ArrayLike


class Series:
    """`values[i]` holds on [`times_s[i]`, `times_s[i + 1]`). The last of `times_s` is the period."""

    def __init__(self, times_s: ArrayLike, values: ArrayLike) -> None:
        times_s, values = np.asarray(times_s, float), np.asarray(values, float)
        changes = np.concatenate([[True], values[1:] != values[:-1]])
        self.times_s = times_s[np.append(changes, True)]
        self.values = values[changes]
        self.totals = np.concatenate([[0.0], np.cumsum(self.values * np.diff(self.times_s))])
        self.period_s = float(self.times_s[-1])
        self.peak = float(self.values.max())
        self._total = float(self.totals[-1])
        # Memory views give plain floats, several times faster than indexing an array.
        self._times, self._values, self._totals = self.times_s.data, self.values.data, self.totals.data

    @classmethod
    def from_rows(cls, times_s: np.ndarray, values: np.ndarray) -> "Series":
        """Time counts from the first row, and the last row holds for the median step."""
        last_step_s = np.median(np.diff(times_s)) if len(times_s) > 1 else 1.0
        times_s = times_s - times_s[0]
        return cls(np.append(times_s, times_s[-1] + last_step_s), values)

    def __reduce__(self) -> tuple[type, tuple[np.ndarray, np.ndarray]]:
        return Series, (self.times_s, self.values)

    def at(self, time_s: float) -> float:
        return self._values[bisect_right(self._times, time_s % self.period_s) - 1]

    def integral_to(self, time_s: float) -> float:
        cycles, within_s = divmod(time_s, self.period_s)
        row = bisect_right(self._times, within_s) - 1
        return cycles * self._total + self._totals[row] + self._values[row] * (within_s - self._times[row])

    def time_of(self, integral: float) -> float:
        """The first time at which the integral reaches this amount."""
        # Work that ends as a stall begins must not be pushed past the stall by rounding.
        slack = integral * 1e-14
        cycles = max(math.ceil((integral - slack) / self._total) - 1, 0)
        within = integral - cycles * self._total
        row = min(max(bisect_left(self._totals, within - slack), 1), len(self._values)) - 1
        step_s = (within - self._totals[row]) / self._values[row] if self._values[row] else 0.0
        return cycles * self.period_s + min(self._times[row] + step_s, self._times[row + 1])


@dataclass(frozen=True, slots=True)
class Constant:
    peak: float

    @property
    def mean(self) -> float:
        return self.peak

    def at(self, time_s: float) -> float:
        return self.peak

    def integral(self, start_s: float, end_s: float) -> float:
        return self.peak * (end_s - start_s)

    def finish(self, start_s: float, amount: float) -> float:
        return start_s + amount / self.peak


@dataclass(frozen=True, slots=True)
class Replay:
    """One node's view of a series, which many nodes may share."""

    series: Series
    offset_s: float = 0.0

    @property
    def peak(self) -> float:
        return self.series.peak

    @property
    def mean(self) -> float:
        return self.integral(0.0, self.series.period_s) / self.series.period_s

    def at(self, time_s: float) -> float:
        return self.series.at(time_s + self.offset_s)

    def integral(self, start_s: float, end_s: float) -> float:
        return self.series.integral_to(end_s + self.offset_s) - self.series.integral_to(start_s + self.offset_s)

    def finish(self, start_s: float, amount: float) -> float:
        """When the integral from `start_s` reaches `amount`."""
        reached_s = self.series.time_of(self.series.integral_to(start_s + self.offset_s) + amount)
        return max(reached_s - self.offset_s, start_s)


Signal = Constant | Replay
