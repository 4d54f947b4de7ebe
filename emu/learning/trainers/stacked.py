"""Trains many devices at once, as one model with a leading axis of devices. It runs on any torch device."""

import warnings
from collections import defaultdict
from collections.abc import Iterator

import torch
from torch import Tensor
from torch.func import functional_call, vmap

from emu.learning.task import Task
from emu.learning.trainers.base import Job, Outcome, Unsuited, Weights
from emu.learning.trainers.loop import LoopTrainer

_STACK_PARAMETERS = {"cpu": 1_000_000, "cuda": 100_000_000}
_LEAST_STACK = 4  # below it, vmap costs more than it saves


class StackedTrainer(LoopTrainer):
    name = "stacked"

    def __init__(self, task: Task, device: str) -> None:
        if task.buffers or task.is_random:
            raise Unsuited("it has buffers" if task.buffers else "it draws random numbers")
        super().__init__(task, device)
        self.least_block = min(max(_STACK_PARAMETERS[device] // self.parameter_size, _LEAST_STACK), 256)
        try:
            with warnings.catch_warnings():
                warnings.simplefilter("error")  # vmap warns where it falls back to a loop of its own
                x, y = (part.to(device).expand(2, *part.shape) for part in task.example())
                self._step(self._flat.repeat(2, 1), None, None, x.clone(), y, Job(1.0, Weights(self._flat)))
        except Exception as error:
            raise Unsuited(f"vmap cannot stack it ({type(error).__name__})") from error

    def _train_all(self, jobs: list[Job]) -> Iterator[Outcome]:
        for first in range(0, len(jobs), self.least_block):
            stack = jobs[first : first + self.least_block]
            yield from self._train_stack(stack) if len(stack) >= _LEAST_STACK else map(self._train, stack)

    def _train_stack(self, jobs: list[Job]) -> Iterator[Outcome]:
        flats = torch.stack([job.start.flat for job in jobs])
        velocities = [velocity for job in jobs if (velocity := self._first_velocity(job)) is not None]
        velocity = torch.stack(velocities) if velocities else None
        anchors = flats.clone() if any(job.proximal for job in jobs) else None
        for rows, samples in self._alike_steps(jobs):
            x, y = self._x[samples], self._y[samples]
            if len(rows) == len(jobs):
                self._step(flats, velocity, anchors, x, y, jobs[0])
                continue
            some_flats, some_velocity = flats[rows], None if velocity is None else velocity[rows]
            self._step(some_flats, some_velocity, None if anchors is None else anchors[rows], x, y, jobs[rows[0]])
            flats[rows] = some_flats
            if velocity is not None and some_velocity is not None:
                velocity[rows] = some_velocity
        for row, job in enumerate(jobs):
            yield Outcome(
                Weights(flats[row]), velocity[row].clone() if velocity is not None and job.keeps_velocity else None
            )

    def _alike_steps(self, jobs: list[Job]) -> Iterator[tuple[list[int], Tensor]]:
        """Groups of jobs whose next steps have one batch size and step size. Short batches wait for each other."""
        left = [self._batches(job)[::-1] for job in jobs]
        while any(left):
            groups: dict[tuple[int, float, float], list[int]] = defaultdict(list)
            for row, batches in enumerate(left):
                if batches:
                    groups[len(batches[-1]), jobs[row].lr, jobs[row].proximal].append(row)
            _, rows = max(groups.items())
            yield rows, torch.stack([left[row].pop() for row in rows])

    def _step(
        self, flats: Tensor, velocity: Tensor | None, anchors: Tensor | None, x: Tensor, y: Tensor, job: Job
    ) -> None:
        parameters = [view.detach().requires_grad_() for view in self._views(flats)]
        named = dict(zip(self._floats, parameters, strict=True))
        outputs = vmap(lambda own, inputs: functional_call(self._module, own, (inputs,)))(named, x)
        loss = self.task.loss(outputs.flatten(0, 1), y.flatten(0, 1)) * len(flats)
        velocities = None if velocity is None else self._views(velocity)
        self._descend(loss, parameters, velocities, [] if anchors is None else self._views(anchors), job)
