"""Computes handles: wave by wave, each cut into blocks for the cores."""

import copy
import math
from collections.abc import Iterator, Sequence
from typing import Any

import torch

from emu.handles import Combined, Handle, Score, Trained
from emu.learning.task import Task
from emu.learning.trainers.base import Job, Outcome, Sum, Trainer, Weights
from emu.learning.waves import plan_waves
from emu.learning.workers import Workers

# Blocks follow from the work alone, so the number of workers never changes the order of a sum.
_BLOCKS_A_WAVE = 64
_BLOCK_COST_S = 4e-4, 0.5

_PENDING_TRAININGS = 1024
_PENDING_BYTES = 200_000_000
_PENDING_MULTIPLIES = 4_000_000_000


class WaveExecutor:
    def __init__(self, task: Task, trainer: Trainer, workers: Workers) -> None:
        self._task, self._trainer, self._workers = task, trainer, workers
        self.first_model = Handle(trainer.first_weights())
        self._devices = len(task.shards.sizes)
        self._most_trainings = min(_PENDING_TRAININGS, _PENDING_BYTES // task.model_bytes)
        self._most_samples = _PENDING_MULTIPLIES // task.parameter_count

    def is_due(self, trainings: int, samples: int) -> bool:
        return trainings >= self._devices and (trainings >= self._most_trainings or samples >= self._most_samples)

    def compute(self, models: Sequence[Handle]) -> None:
        waves = plan_waves(models)[::-1]
        while waves:  # a finished wave is dropped, and with it the models that nothing else needs
            self._run(waves.pop())

    def score(self, models: Sequence[Handle]) -> list[Score]:
        self.compute(models)
        total, chunk = len(self._task.data.test.y), self._trainer.score_chunk
        firsts = range(0, total, chunk)
        calls = [(model.value, first, min(chunk, total - first)) for model in models for first in firsts]
        parts = self._workers.map(self._trainer, "score", calls)
        scores = []
        for _ in models:
            loss, right = map(sum, zip(*(next(parts) for _ in firsts), strict=True))
            scores.append(Score(right / total if self._task.data.classes else math.nan, loss / total))
        return scores

    def spread(self, models: Sequence[Handle], mean: Handle) -> float:
        self.compute([*models, mean])
        size = self._trainer.parameter_size
        centre = mean.value.flat[:size]
        difference = torch.empty_like(centre)
        squares = [torch.sub(model.value.flat[:size], centre, out=difference).dot(difference) for model in models]
        return torch.stack(squares).double().mean().item()

    def state(self, model: Handle) -> dict[str, Any]:
        self.compute([model])
        module = copy.deepcopy(self._task.module)
        module.load_state_dict(self._trainer.tensors(model.value), strict=False)
        return {
            name: tensor.clone(memory_format=torch.contiguous_format) for name, tensor in module.state_dict().items()
        }

    def _run(self, wave: list[Handle]) -> None:
        owners: list[Handle] = []
        blocks = [(block,) for block in self._blocks(wave, owners)]
        outcomes = (outcome for block in self._workers.map(self._trainer, "run", blocks) for outcome in block)
        done: dict[Handle, Outcome] = {}
        for handle, outcome in zip(owners, outcomes, strict=True):
            done[handle] = Outcome(_added(done[handle].weights, outcome.weights)) if handle in done else outcome
        for handle, outcome in done.items():
            if isinstance(handle, Trained):
                handle.state = outcome.velocity
            handle.settle(outcome.weights)

    def _blocks(self, wave: list[Handle], owners: list[Handle]) -> Iterator[list[Sum]]:
        """Cut a wave into blocks of about equal cost. A sum may span blocks; `owners` gets the handle of each part."""
        trainer = self._trainer
        sums = [_jobs_of(handle) for handle in wave]
        costs_s = [[trainer.cost_s(job) for job in jobs] for jobs in sums]
        target_s = min(max(sum(map(sum, costs_s)) / _BLOCKS_A_WAVE, _BLOCK_COST_S[0]), _BLOCK_COST_S[1])
        block: list[Sum] = []
        cost_s, trainings = 0.0, 0
        for handle, jobs, job_costs_s in zip(wave, sums, costs_s, strict=True):
            part, buffer_scale = None, 1 / (sum(job.weight for job in jobs if job.weight > 0) or 1)
            for job, job_cost_s in zip(jobs, job_costs_s, strict=True):
                may_cut = part is None or (job.steps and trainings)
                if may_cut and cost_s >= target_s and not 0 < trainings < trainer.least_block:
                    yield block
                    block, part, cost_s, trainings = [], None, 0.0, 0
                if part is None:
                    block.append(part := Sum([], buffer_scale))
                    owners.append(handle)
                part.jobs.append(job)
                cost_s += job_cost_s
                trainings += job.steps > 0
        yield block


def _jobs_of(handle: Handle) -> list[Job]:
    terms = handle.terms if isinstance(handle, Combined) else {handle: 1.0}
    return [_job(weight, term) for term, weight in terms.items()]


def _job(weight: float, term: Handle) -> Job:
    if term.value is not None:
        return Job(weight, term.value)
    assert isinstance(term, Trained)
    velocity = term.previous.state if term.previous else None
    return Job(weight, term.start.value, term.device, term.first_step, term.steps, term.lr, velocity, term.keeps_state)


def _added(total: Weights, part: Weights) -> Weights:
    if total.counters is None or part.counters is None:
        return Weights(total.flat.add_(part.flat))
    return Weights(total.flat.add_(part.flat), total.counters.maximum(part.counters))
