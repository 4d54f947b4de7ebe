"""Accuracy against simulated time."""

import textwrap
from itertools import cycle, product
from pathlib import Path

import numpy as np
import pandas as pd
from matplotlib import rc_context
from matplotlib.figure import Figure

from emu.results.tables import Results

# Okabe and Ito's palette, which colour-blind readers can tell apart.
_COLOURS = ("#0072B2", "#E69F00", "#009E73", "#D55E00", "#CC79A7", "#56B4E9", "#000000")


def plot_accuracy(results: Results, path: Path) -> None:
    """Each scheduler's mean over seeds, with their range as a band. Regression has its loss drawn instead."""
    is_regression = results.metrics.accuracy.isna().all()
    column, factor, title = ("loss", 1, "Test loss") if is_regression else ("accuracy", 100, "Test accuracy (%)")
    with rc_context({"text.parse_math": False, "text.usetex": False}):  # labels are the user's text
        figure = Figure(figsize=(8, 5), layout="constrained")
        axes = figure.add_subplot(xlabel="Simulated time (s)", ylabel=title, title=results.manifest["name"])
        lines, labels = [], []
        styles = cycle(product(("-", "--", ":"), _COLOURS))
        for (label, rows), (dashes, colour) in zip(
            results.metrics.groupby("scheduler", sort=False), styles, strict=False
        ):
            end_s = results.summary.time_s[results.summary.scheduler == label].max()
            times_s, curves = _held_curves(rows, column, end_s)
            curves *= factor
            lines += axes.step(times_s, curves.mean(axis=0), dashes, where="post", color=colour)
            axes.fill_between(
                times_s, curves.min(axis=0), curves.max(axis=0), step="post", color=colour, alpha=0.15, lw=0
            )
            labels.append(str(label))
        seeds = results.summary.seed.nunique()
        axes.legend(lines, labels, title=f"mean and range of {seeds} seeds" if seeds > 1 else None, frameon=False)
        axes.spines[["top", "right"]].set_visible(False)
        axes.set_xlim(left=0)
        axes.grid(alpha=0.25)
        figure.supxlabel(textwrap.fill(" ".join(results.notes), 150), fontsize=7, x=0.01, ha="left")
        figure.savefig(path, dpi=130)


def _held_curves(rows: pd.DataFrame, column: str, end_s: float) -> tuple[np.ndarray, np.ndarray]:
    """One row for each seed, on shared times. A model stays the newest until the next one is made."""
    times_s = np.union1d(rows.time_s, [end_s])
    curves = [
        run[column].to_numpy()[np.searchsorted(run.time_s.to_numpy(), times_s, side="right") - 1]
        for _, run in rows.groupby("seed")
    ]
    return times_s, np.array(curves)
