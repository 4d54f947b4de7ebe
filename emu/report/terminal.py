"""The comparison of schedulers, as a table for the terminal."""

import math

import pandas as pd
from rich import box
from rich.table import Table
from rich.text import Text

from emu.results.tables import Results
from emu.scenario.units import JOULES_PER_MAH


def comparison(results: Results) -> Table:
    """The mean over seeds, with the standard deviation of the accuracy."""
    summary, manifest = results.summary, results.manifest
    energy = "Active energy" if manifest["energy"] == "active" else "Energy"
    columns = {
        "Accuracy (%)": ("accuracy", lambda values: _with_spread(100 * values)),
        "Loss": ("loss", _loss),
        "Rounds": ("rounds", _mean),
        "Time (s)": ("time_s", _mean),
        f"{energy} (mAh/device)": ("energy_j", lambda joules: _mean(joules / JOULES_PER_MAH / manifest["devices"])),
        "Sent (MB)": ("bytes_sent", lambda sizes: _mean(sizes / 1e6)),
    }
    shown = {
        title: (name, write)
        for title, (name, write) in columns.items()
        if summary[name].notna().any() or (name == "loss" and not manifest["timing_only"])
    }
    seeds = summary.seed.nunique()
    title = f"{manifest['name']}: " + (f"mean ± deviation over {seeds} seeds" if seeds > 1 else "one seed")
    table = Table(
        title=Text(title, "bold"), title_justify="left", box=box.SIMPLE_HEAD, pad_edge=False, padding=(0, 0, 0, 1)
    )
    table.add_column("Scheduler", overflow="fold")
    for title in shown:
        table.add_column(title.replace(" (", "\n("), justify="right", no_wrap=True)
    for label, runs in summary.groupby("scheduler", sort=False):
        table.add_row(Text(str(label)), *(write(runs[name]) for name, write in shown.values()))
    return table


def _mean(values: pd.Series) -> str:
    mean = values.mean(skipna=False)
    return f"{mean:,.0f}" if mean >= 1000 else f"{mean:.4g}"


def _loss(values: pd.Series) -> str:
    return _mean(values) if math.isfinite(values.mean(skipna=False)) else "diverged"


def _with_spread(values: pd.Series) -> str:
    return f"{values.mean():.1f}" + (f" ± {values.std():.1f}" if len(values) > 1 else "")
