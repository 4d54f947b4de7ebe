"""Says when a run's model is evaluated, and ends the run at the first budget that it reaches."""

import math
from collections.abc import Callable

from emu.runner.recorder import Recorder
from emu.scenario.schema import Budget, Evaluate
from emu.world.clock import INSTANT_S
from emu.world.nodes import World

GRID_POINTS = 100


class Referee:
    def __init__(
        self,
        world: World,
        recorder: Recorder,
        budget: Budget,
        evaluate: Evaluate | None,
        peak_power_w: float,
        show_progress: Callable[[float], None],
    ) -> None:
        self._world, self._clock, self._recorder, self._budget = world, world.clock, recorder, budget
        self._peak_power_w, self._show_progress = peak_power_w, show_progress
        self._spent_j = 0.0
        self._every_s, self._every_rounds, self._every_j = (
            None if limit is None or evaluate else limit / GRID_POINTS
            for limit in (budget.time, budget.rounds, budget.energy)
        )
        if evaluate:
            self._every_s, self._every_rounds = evaluate.every.time, evaluate.every.rounds
        elif budget.accuracy is not None:
            self._every_rounds = 1

    def start(self) -> None:
        self._recorder.after_round = self._after_round
        self._recorder.last_round = self._budget.rounds
        self._evaluate()
        if self._every_s:
            self._set_alarm(self._every_s)
        if self._budget.energy:
            self._clock.alarm(0.0, self._watch_energy)

    def _evaluate(self) -> None:
        recorder, budget = self._recorder, self._budget
        recorder.evaluate()
        if budget.accuracy is not None:
            recorder.compute()
            if recorder.evaluations[-1].score.accuracy >= budget.accuracy:
                self._stop()
        used = (self._clock.now, budget.time), (recorder.round, budget.rounds), (self._spent_j, budget.energy)
        self._show_progress(max(amount / limit for amount, limit in used if limit))

    def _stop(self) -> None:
        """What else ends at this instant still counts."""
        self._recorder.is_over = True
        self._clock.deadline_s = self._clock.now

    def _set_alarm(self, every_s: float) -> None:
        """For the first point of the grid that can have a new model."""
        quiet_until_s = max(self._clock.next_event_s - INSTANT_S, self._clock.now + 2 * INSTANT_S)
        if quiet_until_s < math.inf:
            self._clock.alarm(math.ceil(quiet_until_s / every_s) * every_s, lambda: self._on_alarm(every_s))

    def _on_alarm(self, every_s: float) -> None:
        self._evaluate()
        self._set_alarm(every_s)

    def _after_round(self, number: int, has_server: bool) -> None:
        if self._every_rounds and _crosses(number - 1, number, self._every_rounds):
            if has_server:
                self._evaluate()
            else:  # other devices may step at this instant too
                self._clock.alarm(self._clock.now, self._evaluate)
        if number == self._budget.rounds:
            self._stop()

    def _spent_by(self, time_s: float) -> float:
        return self._world.spent_by(time_s).total_j

    def _watch_energy(self) -> None:
        """Look again when the budget could first be reached. If no event comes before that, find the moment."""
        clock, budget_j = self._clock, self._budget.energy or math.inf
        earlier_j, self._spent_j = self._spent_j, self._spent_by(clock.now)
        if self._every_j and _crosses(earlier_j, self._spent_j, self._every_j):
            self._evaluate()
        if self._spent_j >= budget_j * (1 - 1e-14):
            self._stop()
            return
        safe_s = clock.now + min(budget_j - self._spent_j, (self._every_j or math.inf) / 2) / self._peak_power_w
        quiet_s = min(clock.next_event_s, clock.deadline_s)
        if quiet_s == math.inf or clock.deadline_s <= clock.now + INSTANT_S:
            return
        if quiet_s < safe_s or self._spent_by(quiet_s) < budget_j:
            clock.alarm(max(safe_s, quiet_s), self._watch_energy)
            return
        early_s, late_s = clock.now, quiet_s
        while early_s < (middle_s := (early_s + late_s) / 2) < late_s:
            early_s, late_s = (middle_s, late_s) if self._spent_by(middle_s) < budget_j else (early_s, middle_s)
        clock.deadline_s = late_s


def _crosses(before: float, after: float, step: float) -> bool:
    return math.floor(after / step + 1e-9) > math.floor(before / step + 1e-9)
