"""Picks a scheduler's settings, on seeds and samples that its results never use."""

import math
from collections.abc import Mapping, Sequence
from statistics import fmean
from typing import Any

from emu.results.records import Failure
from emu.scenario.sweeps import as_text
from emu.studies.execution import Ending
from emu.studies.jobs import Job, Jobs
from emu.studies.plan import Cell, Plan

_FIGURES = ("accuracy", "loss", "time_s")


class Contest:
    """The candidates of one cell, at each of its budgets."""

    def __init__(self, plan: Plan, cell: Cell, jobs: Jobs) -> None:
        self._plan, self._cell = plan, cell
        self.jobs: list[Job] = []
        self._readings: dict[float | None, list[tuple[list[Job], int]]] = {b: [] for b in plan.budgets_s(cell)}
        for tuned in cell.candidates:
            for trial in plan.trials(cell, tuned, plan.budgets_s(cell), validates=True):
                self.jobs += (own := jobs.make(trial, plan.tuning_seeds))
                for reading, budget_s in enumerate(trial.budgets_s):
                    self._readings[budget_s].append((own, reading))

    def decide(self, endings: Mapping[str, Ending]) -> tuple[dict[float | None, int], list[dict[str, Any]]]:
        """The best candidate's place for each budget, and a row for every candidate. Ties go to the first."""
        cell, best, rows = self._cell, {}, []
        for budget_s, readings in self._readings.items():
            found = [[_summary(endings[job.key], reading) for job in jobs] for jobs, reading in readings]
            ranks = [self._rank(runs) for runs in found]
            best[budget_s] = ranks.index(min(ranks))
            for place, (tuned, runs) in enumerate(zip(cell.candidates, found, strict=True)):
                means = {name: fmean(run[name] for run in runs) for name in _FIGURES}
                rows.append(
                    {"scheduler": cell.label, "budget_s": budget_s}
                    | self._plan.variations.columns(cell.point)
                    | {"settings": ", ".join(f"{key} = {as_text(value)}" for key, value in tuned.items())}
                    | {name: mean if math.isfinite(mean) else None for name, mean in means.items()}
                    | {"failed": sum(run["status"] == "failed" for run in runs), "chosen": place == best[budget_s]}
                    | {"error": max(run["error"] for run in runs)}
                )
        return best, rows

    def _rank(self, runs: Sequence[Mapping[str, Any]]) -> tuple[float, ...]:
        """Lower is better."""
        if broken := sum(run["status"] != "ok" for run in runs):
            return (broken,)
        accuracy, loss, time_s = (fmean(run[name] for run in runs) for name in _FIGURES)
        if (target := self._cell.base.scenario.budget.accuracy) is not None:
            missed = sum(run["accuracy"] < target for run in runs)
            return 0, missed, -accuracy if missed else time_s
        return 0, 0 if math.isnan(accuracy) else -accuracy, loss


def _summary(ending: Ending, reading: int) -> Mapping[str, Any]:
    if isinstance(ending, Failure):
        return dict.fromkeys(_FIGURES, math.nan) | {"status": "failed", "error": ending.message}
    return ending.table("summary").to_pylist()[reading]
