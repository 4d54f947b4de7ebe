"""A power meter's log as an active and an idle level, so that its pauses are not replayed into new work."""

from collections.abc import Sequence

import numpy as np

from emu.errors import ScenarioError
from emu.traces.cleaning import GAP_STEPS, Log, describe_steps
from emu.traces.draft import Draft

_SMOOTHING_S = 1.0
_LEAST_CONTRAST = 1.1
_BRIEF = 0.1  # of the log's time


def power_levels(log: Log, busy: Sequence[tuple[float, float]] = ()) -> Draft:
    """The mean power in the busy spells, which keeps their energy, and the median outside, where other work may run.

    With no spells given, they are found in the log.
    """
    assert log.times_s is not None
    times_s, values = log.times_s, log.values
    step_s = float(np.median(np.diff(times_s))) if len(values) > 1 else 1.0
    held_s = np.diff(times_s, append=times_s[-1] + step_s)
    held_s[held_s > GAP_STEPS * step_s] = step_s  # nothing was measured in a gap
    if busy:
        is_active = np.any([(start_s <= times_s) & (times_s < end_s) for start_s, end_s in busy], axis=0)
        if not is_active.any():
            span = f"the log runs from {times_s[0]:.3f} to {times_s[-1]:.3f} s"
            raise ScenarioError(f"{log.path}: no row lies in a --busy spell; {span}")
        how = "in the given spells"
    else:
        is_active, is_doubtful = _above_the_split(values, held_s, round(_SMOOTHING_S / step_s))
        if is_doubtful:
            log.warnings.append(f"{log.path}: its highest level is brief, so check the active time, or give --busy")
        how = "as told from the values; --busy names the spells instead"
    columns = {f"active ({log.unit})": np.array([np.average(values[is_active], weights=held_s[is_active])])}
    if not is_active.all():
        idle = np.quantile(values[~is_active], [0.5], weights=held_s[~is_active], method="inverted_cdf")
        columns[f"idle ({log.unit})"] = idle
    spread = f"mean {np.average(values, weights=held_s):.4g} {log.unit}, from {values.min():.4g} to {values.max():.4g}"
    remarks = [
        f"the log: {len(values):,} rows over {times_s[-1] - times_s[0]:.6g} s, {spread}; {describe_steps(times_s)}",
        f"active for {held_s[is_active].sum():.4g} s, {how}" if len(columns) > 1 else "it shows no idle level",
    ]
    return Draft(columns, {}, log.remarks + remarks, log.warnings)


def _above_the_split(values: np.ndarray, held_s: np.ndarray, window: int) -> tuple[np.ndarray, bool]:
    """The active rows, by a threshold on the running median, and whether that is in doubt."""
    from scipy.ndimage import median_filter

    smooth = median_filter(values, window | 1, mode="mirror") if 1 < window < len(values) / 4 else values
    smooth = np.minimum(smooth, np.quantile(smooth, 0.99, method="lower"))  # a spike is no level of its own
    threshold = _threshold(smooth, held_s)
    if threshold is None:
        return np.ones(len(values), bool), False
    is_low = smooth <= threshold
    is_brief = held_s[~is_low].sum() < _BRIEF * held_s.sum()
    if is_brief and (lower := _threshold(smooth[is_low], held_s[is_low])) is not None:
        threshold = lower  # what stood out was a burst within the work
    return smooth > threshold, is_brief


def _threshold(values: np.ndarray, held_s: np.ndarray) -> float | None:
    """Otsu's, if it parts two distinct levels."""
    order = np.argsort(values)
    below_s, below_j = np.cumsum(held_s[order]), np.cumsum((values * held_s)[order])
    cuts = np.flatnonzero(np.diff(values[order]) > 0)
    if not len(cuts):
        return None
    above_s = below_s[-1] - below_s[cuts]
    low, high = below_j[cuts] / below_s[cuts], (below_j[-1] - below_j[cuts]) / above_s
    best = np.argmax(below_s[cuts] * above_s * (high - low) ** 2)
    return float(values[order[cuts[best]]]) if high[best] >= _LEAST_CONTRAST * low[best] else None
