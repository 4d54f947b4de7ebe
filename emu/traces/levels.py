"""A power meter's log as an active and an idle level, so that its pauses are not replayed into new work."""

from collections.abc import Sequence

import numpy as np

from emu.errors import ScenarioError
from emu.traces.cleaning import GAP_STEPS, Log, describe_steps
from emu.traces.draft import Draft

_SMOOTHING_S = 1.0
_LEAST_CONTRAST = 1.1


def power_levels(log: Log, busy: Sequence[tuple[float, float]] = ()) -> Draft:
    """The mean power inside and outside the busy spells. With none given, they are found in the log."""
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
        is_active = _above_the_split(values, held_s, round(_SMOOTHING_S / step_s))
        how = "as told from the values; --busy names the spells instead"
    levels = {"active": is_active, "idle": ~is_active}
    columns = {
        f"{name} ({log.unit})": np.array([np.average(values[rows], weights=held_s[rows])])
        for name, rows in levels.items()
        if rows.any()
    }
    spread = f"mean {np.average(values, weights=held_s):.4g} {log.unit}, from {values.min():.4g} to {values.max():.4g}"
    remarks = [
        f"the log: {len(values):,} rows over {times_s[-1] - times_s[0]:.6g} s, {spread}; {describe_steps(times_s)}",
        f"active for {held_s[is_active].sum():.4g} s, {how}" if len(columns) > 1 else "it shows no idle level",
    ]
    return Draft(columns, {}, log.remarks + remarks, log.warnings)


def _above_the_split(values: np.ndarray, held_s: np.ndarray, window: int) -> np.ndarray:
    """Otsu's threshold on the running median, which keeps the bursts within one step of training out of it."""
    from scipy.ndimage import median_filter

    smooth = median_filter(values, window | 1, mode="mirror") if 1 < window < len(values) / 4 else values
    ceiling = np.quantile(smooth, 0.99, method="lower")  # so that a spike cannot be a level of its own
    smooth = np.minimum(smooth, ceiling)
    order = np.argsort(smooth)
    below_s, below_j = np.cumsum(held_s[order]), np.cumsum((smooth * held_s)[order])
    cuts = np.flatnonzero(np.diff(smooth[order]) > 0)
    if len(cuts):
        above_s = below_s[-1] - below_s[cuts]
        low, high = below_j[cuts] / below_s[cuts], (below_j[-1] - below_j[cuts]) / above_s
        best = np.argmax(below_s[cuts] * above_s * (high - low) ** 2)
        if high[best] >= _LEAST_CONTRAST * low[best]:
            return smooth > smooth[order[cuts[best]]]
    return np.ones(len(values), bool)
