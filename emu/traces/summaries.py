"""Published means with whiskers, and how they are sampled."""

from dataclasses import dataclass
from typing import NamedTuple

import numpy as np


class Whiskers(NamedTuple):
    """The ends of a whisker, as multiples of the mean."""

    low: float
    high: float

    def draw(self, uniform: float) -> float:
        """A multiple with mean 1: flat on each side of the mean, the sides weighted to balance."""
        low, high = self
        if high <= 1 or low >= 1:
            return 1.0
        below = (high - 1) / (high - low)
        if uniform < below:
            return low + (1 - low) * uniform / below
        return 1 + (high - 1) * (uniform - below) / (1 - below)


@dataclass(frozen=True, eq=False)
class Bars:
    """A chart of mean times with whiskers. Between two bars it is linear, and beyond the last it is flat."""

    positions: np.ndarray
    mean_s: np.ndarray
    low_s: np.ndarray
    high_s: np.ndarray

    @property
    def has_spread(self) -> bool:
        return bool((self.high_s > self.low_s).any())

    def whiskers(self, position: float) -> Whiskers:
        mean_s, low_s, high_s = (
            float(np.interp(position, self.positions, times_s)) for times_s in (self.mean_s, self.low_s, self.high_s)
        )
        return Whiskers(low_s / mean_s, high_s / mean_s)


@dataclass(frozen=True, eq=False)
class LoadCurve(Bars):
    """The time and energy of one sample of training, against background load in percent."""

    energy_j: np.ndarray | None

    def speed(self, load: np.ndarray) -> np.ndarray:
        return 1 / np.interp(load, self.positions, self.mean_s)

    def power(self, load: np.ndarray) -> np.ndarray:
        assert self.energy_j is not None
        return np.interp(load, self.positions, self.energy_j) * self.speed(load)


@dataclass(frozen=True, eq=False)
class TransferTable(Bars):
    """The time that a lone message takes, against its size in bytes. The end segments extend outwards."""

    def time_s(self, size_bytes: float) -> float:
        last = int(np.clip(np.searchsorted(self.positions, size_bytes), 1, len(self.positions) - 1))
        slope = (self.mean_s[last] - self.mean_s[last - 1]) / (self.positions[last] - self.positions[last - 1])
        return float(self.mean_s[last] + slope * (size_bytes - self.positions[last]))

    @property
    def latency_s(self) -> float:
        return max(self.time_s(0.0), 0.0)
