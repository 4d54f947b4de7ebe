"""A scenario with all its inputs read and checked, so that no mistake is left to surface mid-run."""

from collections.abc import Mapping, Sequence
from concurrent.futures import ThreadPoolExecutor
from importlib import import_module
from typing import TYPE_CHECKING, Any

from emu.errors import ScenarioError, suggest, under
from emu.learning.data.dataset import Dataset, load_dataset
from emu.learning.data.partitions import Shards, split
from emu.protocols.parts.scheduler import Scheduler, Setup, find_scheduler
from emu.scenario.document import Source, read_document
from emu.scenario.schema import Scenario
from emu.scenario.task import Training
from emu.studies.endings import check_that_runs_end
from emu.traces.library import TraceLibrary
from emu.world.builder import Blueprint
from emu.world.workload import Workload

if TYPE_CHECKING:
    from emu.learning.task import Task
    from emu.learning.trainers.base import Trainer


class Study:
    def __init__(
        self,
        source: Source,
        overrides: Mapping[str, Any] | None = None,
        only: Sequence[str] = (),
        timing_only: bool = False,
        device: str = "cpu",
    ) -> None:
        self.document = read_document(source, overrides)
        self.timing_only, self.device = timing_only, device
        self.traces = TraceLibrary()
        self._seed: int | None = None
        self._of_seed: dict[Any, Any] = {}
        with self.document.locating():
            self.scenario = self.document.validate(Scenario, self.document.content)
            self.schedulers = {label: self._scheduler(label) for label in self.scenario.schedulers}
            for label in only:
                if label not in self.schedulers:
                    raise ScenarioError(f"there is no {label}; {suggest(label, self.schedulers)}", "schedulers")
            self.labels = [label for label in self.schedulers if label in only or not only]
            self._data = self._load_data()
            self._check()

    @property
    def data(self) -> Dataset:
        return self._data_for(self.training(next(iter(self.schedulers))))

    @property
    def needs_model(self) -> bool:
        return not self.timing_only or self.scenario.payload is None

    def training(self, label: str) -> Training:
        return self.scenario.training.overridden_by(self.schedulers[label].training)

    def shards(self, seed: int) -> Shards:
        scenario = self.scenario
        return self._once(
            seed, "shards", lambda: split(self.data, scenario.data.partition, scenario.device_count, seed)
        )

    def task(self, label: str, seed: int) -> "Task":
        from emu.learning.task import Task

        training, model = self.training(label), self.scenario.model
        return self._once(
            seed, training, lambda: Task(self._data_for(training), self.shards(seed), model, training, seed)
        )

    def trainer(self, label: str, seed: int) -> tuple["Trainer", str]:
        from emu.learning.trainers.choice import choose_trainer

        task = self.task(label, seed)
        return self._once(seed, task, lambda: choose_trainer(task, self.device))

    def blueprint(self, label: str, seed: int) -> Blueprint:
        payload_bytes, shards = self.scenario.payload, self.shards(seed)
        size = float(self.task(label, seed).model_bytes if payload_bytes is None else payload_bytes)
        workload = Workload(
            shards.sizes, size, lambda: shards.label_counts(self.data), lambda: self.task(label, seed).flops()
        )
        return self._once(seed, size, lambda: Blueprint(self.scenario, self.traces, seed, workload))

    def _once(self, seed: int, key: Any, make: Any) -> Any:
        """The schedulers of a seed share its parts, which are dropped when the next seed begins."""
        if seed != self._seed:
            self._seed, self._of_seed = seed, {}
        if key not in self._of_seed:
            self._of_seed[key] = make()
        return self._of_seed[key]

    def _scheduler(self, label: str) -> Scheduler:
        typed = self.scenario.schedulers[label]
        with under("schedulers", label):
            return self.document.validate(find_scheduler(typed.get("kind")), typed)

    def _data_for(self, training: Training) -> Dataset:
        return self._data[training.loss, training.dtype]

    def _load_data(self) -> dict[tuple[str, str], Dataset]:
        forms: set[tuple[str, str]] = {
            (training.loss, training.dtype) for training in map(self.training, self.schedulers)
        }
        with ThreadPoolExecutor(1) as thread:  # importing torch takes seconds, in which the files can be read
            loading = thread.submit(lambda: {form: load_dataset(self.scenario.data, *form) for form in forms})
            if self.needs_model:
                import_module("torch")
            return loading.result()

    def _check(self) -> None:
        scenario, first_seed = self.scenario, self.scenario.seeds[0]
        may_differ = scenario.data.partition.kind == "dirichlet"  # only it may fail or leave a shard empty by chance
        for seed in reversed(scenario.seeds) if may_differ else [first_seed]:
            for label in self.labels:
                setup = Setup(scenario, self.shards(seed).sizes, self.data.classes, self.traces, self.training(label))
                with under("schedulers", label):
                    self.schedulers[label].check(setup)
        if scenario.budget.accuracy is not None and (self.timing_only or self.data.classes is None):
            why = "a timing-only run" if self.timing_only else "regression"
            raise ScenarioError(f"{why} has no accuracy; remove this budget", "budget", "accuracy")
        for label in self.labels:
            if self.timing_only and self.schedulers[label].reads_models:
                raise ScenarioError("it reads models, so it cannot run timing-only", "schedulers", label)
            check_that_runs_end(self.blueprint(label, first_seed))
            if not self.timing_only:
                self.trainer(label, first_seed)
