"""One scheduler on one seed."""

import gc
from collections.abc import Callable, Generator, Iterator
from contextlib import contextmanager
from dataclasses import dataclass
from typing import Any

from emu.errors import RunError
from emu.handles import Blank, Executor
from emu.protocols.parts.scheduler import Scheduler
from emu.runner.recorder import Evaluation, Recorder
from emu.runner.referee import Referee
from emu.world.builder import Blueprint
from emu.world.fleet import ScoreOf
from emu.world.log import Log
from emu.world.meter import Spent


@dataclass(frozen=True)
class Outcome:
    summary: dict[str, Any]
    metrics: list[dict[str, Any]]
    state: dict[str, Any] | None  # the final model's tensors


class Run:
    """With no executor, it is timing-only."""

    def __init__(
        self,
        blueprint: Blueprint,
        scheduler: Scheduler,
        executor: Executor | None,
        log: Log,
        show_progress: Callable[[float], None] = lambda share: None,
    ) -> None:
        scenario = blueprint.scenario
        self._scheduler, self._executor = scheduler, executor
        self._fleet, self._world = blueprint.build(scenario.training.overridden_by(scheduler.training), log)
        first_model = executor.first_model if executor else Blank()
        self._recorder = Recorder(self._world, len(self._fleet.devices), first_model, executor)
        self._fleet._start(first_model, self._recorder)
        self._referee = Referee(
            self._world, self._recorder, scenario.budget, scenario.evaluate, blueprint.peak_power_w, show_progress
        )

    def questions(self) -> Generator[list[Any], list[Any], None]:
        """Drive the clock, pausing wherever the protocol asks for something. Send in the answers."""
        self._referee.start()
        if not self._recorder.is_over:
            clock = self._world.clock
            yield from clock.drive(clock.process(self._scheduler.run(self._fleet)), self._world.network)

    def answer(self, questions: list[ScoreOf]) -> list[Any]:
        if self._executor is None:
            raise RunError(f"{self._scheduler.kind} reads a model's score, so it cannot run timing-only")
        return self._executor.score([question.model for question in questions])

    def finish(self) -> Outcome:
        """Cut what is still running, and evaluate the last model."""
        world, recorder = self._world, self._recorder
        recorder.evaluate()
        self._fleet._cut()
        recorder.compute()
        bytes_sent, radio_j = world.network.totals_at(world.clock.now)
        spent = world.meter.read(world.clock.now, radio_j)
        metrics = [_row(evaluation) for evaluation in recorder.evaluations]
        summary = {
            "time_s": world.clock.now,
            "rounds": recorder.round,
            **recorder.evaluations[-1].score._asdict(),
            **_costs(spent, bytes_sent),
            "empty_rounds": recorder.empty_rounds,
        }
        return Outcome(summary, metrics, self._executor.state(recorder.model) if self._executor else None)

    def complete(self) -> Outcome:
        questions, answers = self.questions(), None
        while True:
            try:
                answers = self.answer(questions.send(answers))  # type: ignore[arg-type]
            except StopIteration:
                return self.finish()


@contextmanager
def rare_collections() -> Iterator[None]:
    """Python's collector would double the time of a large run. A finished run's cycles are freed on leaving."""
    thresholds = gc.get_threshold()
    gc.set_threshold(200_000, 50, 1000)
    try:
        yield
    finally:
        gc.collect(1)
        gc.set_threshold(*thresholds)


def _row(evaluation: Evaluation) -> dict[str, Any]:
    return {
        "time_s": evaluation.time_s,
        "round": evaluation.round,
        **evaluation.score._asdict(),
        **_costs(evaluation.spent, evaluation.bytes_sent),
        "consensus": evaluation.consensus,
    }


def _costs(spent: Spent, bytes_sent: float) -> dict[str, float]:
    return {
        "energy_j": spent.total_j,
        "bytes_sent": bytes_sent,
        "compute_energy_j": spent.compute_j,
        "radio_energy_j": spent.radio_j,
        "idle_energy_j": spent.idle_j,
    }
