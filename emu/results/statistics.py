"""Means over seeds, with intervals."""

import math
from typing import NamedTuple

import numpy as np
from scipy.special import stdtrit

LEVEL = 0.95
LEAST_SEEDS = 3  # to name a winner


class Interval(NamedTuple):
    mean: float
    low: float
    high: float


def half_width(values: np.ndarray) -> np.ndarray:
    """Of Student's interval for the mean along the first axis. It is NaN for fewer than two values."""
    count = len(values)
    if count < 2:
        return np.full(values.shape[1:], math.nan)
    return stdtrit(count - 1, (1 + LEVEL) / 2) * values.std(axis=0, ddof=1) / math.sqrt(count)


def interval(values: np.ndarray) -> Interval:
    if not len(values) or not np.isfinite(values).all():
        return Interval(math.nan, math.nan, math.nan)
    mean, half = float(values.mean()), float(half_width(values))
    return Interval(mean, mean - half, mean + half)
