"""Runs of a scenario that pause at each decision of their policy."""

from collections.abc import Generator, Mapping, Sequence
from dataclasses import dataclass
from typing import Any, Generic, TypeVar

from emu.errors import ScenarioError, suggest, under
from emu.handles import Handle
from emu.learning.executor import WaveExecutor, compute_together
from emu.learning.workers import Workers, one_thread
from emu.policies.selection import Reading
from emu.protocols.parts.learned import Learned
from emu.protocols.parts.scheduler import Scheduler, Setup, find_scheduler
from emu.runner.run import Outcome, Run
from emu.scenario.document import Document, Source, read_document
from emu.studies.study import Study
from emu.world.clock import Process
from emu.world.fleet import Decision, Fleet, Read
from emu.world.log import Log

T = TypeVar("T")
L = TypeVar("L", bound=Learned)
Steps = Generator[tuple[WaveExecutor, Sequence[Handle]], None, T]  # it yields the models that it needs next
_LABEL = "agent"


def learned_schedulers(document: Document) -> dict[str, Learned]:
    found = {}
    with document.locating():
        schedulers = document.content.get("schedulers")
        for label, typed in schedulers.items() if isinstance(schedulers, dict) else ():
            typed = typed if isinstance(typed, dict) else {"kind": typed}
            with under("schedulers", label):
                if issubclass(kind := find_scheduler(typed.get("kind")), Learned):
                    found[label] = document.validate(kind, typed)
    return found


class Arena(Generic[L]):
    """A scenario, prepared once for many episodes of one learned method.

    Its settings are those of the scenario's scheduler with this label, or of its first of this kind, or the defaults.
    """

    def __init__(
        self,
        source: Source,
        kind: str,
        label: str | None = None,
        overrides: Mapping[str, Any] | None = None,
        settings: Mapping[str, Any] | None = None,
        workers: int | None = None,
        device: str = "cpu",
    ) -> None:
        document = read_document(source, overrides)
        labels = [own for own, method in learned_schedulers(document).items() if method.kind == kind]
        if label is not None and label not in labels:
            raise ScenarioError(f"the scenario has no {kind} scheduler {label}; {suggest(label, labels)}")
        self.label = label or next(iter(labels), kind)
        typed = document.content["schedulers"][self.label] if labels else {}
        typed = {"kind": kind, **(typed if isinstance(typed, dict) else {}), **(settings or {})}
        with document.locating(), under("schedulers", self.label):
            self.method: L = document.validate(find_scheduler(kind), typed)  # type: ignore[assignment]

        # The study's own scheduler stands in for the method, which may have no policy yet.
        stand_in = {"kind": "vanilla-fl"} | {key: typed[key] for key in typed.keys() & {"training"}}
        more = {"schedulers": {_LABEL: stand_in}, "evaluate": {"every": "1000000000 rounds"}}
        self.study = study = Study(source, {**(overrides or {}), **more}, device=device)
        self.scenario = study.scenario
        shards = study.shards(self.scenario.seeds[0]).sizes
        with document.locating(), under("schedulers", self.label):
            self.method.check_task(
                Setup(self.scenario, shards, study.data.classes, study.traces, study.training(_LABEL))
            )
        self.workers = Workers(workers)

    def start(self, seed: int, reads: Reading, **changes: Any) -> "Episode":
        study = self.study
        with study.document.locating():
            executor = WaveExecutor(study.task(_LABEL, seed), study.trainer(_LABEL, seed)[0], self.workers)
        own = self.method.model_copy(update=changes)
        method = _Steered(kind=own.kind, training=own.training, method=own, agent=_Agent(reads))
        return Episode(Run(study.blueprint(_LABEL, seed), method, executor, _no_log()), executor)

    def timed(self, scheduler: Scheduler, seed: int) -> Outcome:
        """A timing-only run of another method on this scenario."""
        return Run(self.study.blueprint(_LABEL, seed), scheduler, None, _no_log()).complete()


class Episode:
    def __init__(self, run: Run, executor: WaveExecutor) -> None:
        self.run, self._executor, self._questions = run, executor, run.questions()
        self._answers: list[Any] | None = None

    def advance(self, decision: Any = None) -> Steps[Any]:
        """Go on with this decision. Gives the policy's next observation, or None once the run is over."""
        answers = self._answers and [decision]
        while True:
            try:
                questions = self._questions.send(answers)  # type: ignore[arg-type]
            except StopIteration:
                return None
            if isinstance(questions[0], Decision):
                self._answers = questions
                return questions[0].observation
            yield self._executor, [model for read in questions if isinstance(read, Read) for model in read.models]
            answers = self.run.answer(questions)


def together(all_steps: Sequence[Steps[T]]) -> list[T]:
    """Drive several episodes side by side, computing what they all need in shared waves."""
    results: dict[int, T] = {}
    with one_thread():
        while len(results) < len(all_steps):
            needs = []
            for index, steps in enumerate(all_steps):
                if index not in results:
                    try:
                        needs.append(next(steps))
                    except StopIteration as end:
                        results[index] = end.value
            compute_together(needs)
    return [results[index] for index in range(len(all_steps))]


@dataclass(frozen=True)
class _Agent:
    """Stands in for a policy whose decisions come from outside."""

    reads: Reading
    decide = select = None


class _Steered(Scheduler):
    method: Any
    agent: Any

    def run(self, fleet: Fleet) -> Process:
        return self.method.run(fleet, self.agent)


def _no_log() -> Log:
    return Log(lambda name, rows: None)
