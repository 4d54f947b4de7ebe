"""Trains one device after another with PyTorch's autograd. It takes any model, and is the reference."""

import copy
from collections.abc import Iterator, Mapping

import torch
from torch import Tensor, nn

from emu import streams
from emu.learning.kernels.batches import batches
from emu.learning.task import Task
from emu.learning.trainers.base import Job, Outcome, Sum, Weights

_SCORE_BATCH = 250


class LoopTrainer:
    """The module's tensors are views of one flat vector, so loading a model is a single copy."""

    name = "loop"
    is_thread_safe = False
    least_block = 1
    score_chunk = 10 * _SCORE_BATCH

    def __init__(self, task: Task, device: str) -> None:
        self.task, self.device = task, device
        self._module = copy.deepcopy(task.module).to(device)
        self._x, self._y = (torch.as_tensor(array, device=device) for array in (task.data.train.x, task.data.train.y))
        self._test = [torch.as_tensor(array, device=device) for array in (task.data.test.x, task.data.test.y)]
        self._choose_memory_format()
        own = dict(self._module.named_parameters()) | dict(self._module.named_buffers())
        self._parameters = [own[name] for name in task.parameters]
        self._counters = {name: own[name] for name, kind in task.buffers.items() if not kind.is_floating_point()}
        self._floats = {name: own[name] for name in (*task.parameters, *task.buffers) if name not in self._counters}
        self.parameter_size = task.parameter_count
        size = sum(tensor.numel() for tensor in self._floats.values())
        self._flat = torch.empty(size, dtype=task.dtype, device=device)
        for tensor, view in zip(self._floats.values(), self._views(self._flat), strict=True):
            tensor.data = view.copy_(tensor.detach())

    def cost_s(self, job: Job) -> float:
        return 5e-10 * self.parameter_size + job.steps * 2e-4 * (1 + self.parameter_size / 1e5)

    def pack(self, tensors: Mapping[str, Tensor]) -> Weights:
        flat = torch.empty_like(self._flat)
        for name, view in zip(self._floats, self._views(flat), strict=True):
            view.copy_(tensors[name].detach())
        return Weights(flat, _joined([tensors[name].to(self.device) for name in self._counters]))

    def tensors(self, weights: Weights) -> dict[str, Tensor]:
        tensors = dict(zip(self._floats, self._views(weights.flat), strict=True))
        if weights.counters is not None:
            parts = weights.counters.split([counter.numel() for counter in self._counters.values()])
            for (name, counter), part in zip(self._counters.items(), parts, strict=True):
                tensors[name] = part.reshape(counter.shape).to(counter.dtype)
        return tensors

    def run(self, sums: list[Sum]) -> list[Outcome]:
        self._module.train()
        trained = self._train_all([job for total in sums for job in total.jobs if job.steps])
        outcomes, split = [], self.parameter_size
        with torch.random.fork_rng(devices=[] if self.device == "cpu" else None, enabled=self.task.is_random):
            for total in sums:
                flat, counters, velocity = torch.zeros_like(self._flat), None, None
                for job in total.jobs:
                    term, velocity = next(trained) if job.steps else Outcome(job.start)
                    if split == len(flat):
                        flat.add_(term.flat, alpha=job.weight)
                    else:
                        flat[:split].add_(term.flat[:split], alpha=job.weight)
                        flat[split:].add_(term.flat[split:], alpha=max(job.weight, 0) * total.buffer_scale)
                    if term.counters is not None:
                        counters = term.counters if counters is None else counters.maximum(term.counters)
                outcomes.append(Outcome(Weights(flat, counters), velocity))
        return outcomes

    def score(self, weights: Weights, first: int, count: int) -> tuple[float, int]:
        self._load(weights)
        self._module.eval()
        loss, right = 0.0, 0
        with torch.no_grad(), torch.random.fork_rng(devices=[]):
            torch.default_generator.manual_seed(streams.key(self.task.seed, "evaluation", first))
            for x, y in zip(*(part[first : first + count].split(_SCORE_BATCH) for part in self._test), strict=True):
                outputs = self._module(x.clone())
                loss += self.task.loss(outputs, y).item() * len(y)
                if not y.is_floating_point():
                    right += int(((outputs.argmax(1) == y) & ~outputs.isnan().any(1)).sum())
        return loss, right

    def _train_all(self, jobs: list[Job]) -> Iterator[Outcome]:
        """Each job's trained model, which is valid until the next one is asked for."""
        return map(self._train, jobs)

    def _train(self, job: Job) -> Outcome:
        self._load(job.start)
        velocity = self._first_velocity(job)
        velocities = None if velocity is None else self._views(velocity)
        anchors = self._views(job.start.flat) if job.proximal else []
        if self.task.is_random:
            torch.manual_seed(streams.key(self.task.seed, "dropout", f"{job.device}/{job.first_step}"))
        for batch in self._batches(job):
            if len(batch) >= self.task.least_batch:
                loss = self.task.loss(self._module(self._x.index_select(0, batch)), self._y.index_select(0, batch))
                self._descend(loss, self._parameters, velocities, anchors, job)
        return Outcome(
            Weights(self._flat, _joined(list(self._counters.values()))), velocity if job.keeps_velocity else None
        )

    def _descend(
        self, loss: Tensor, parameters: list[Tensor], velocities: list[Tensor] | None, anchors: list[Tensor], job: Job
    ) -> None:
        """A step of `torch.optim.SGD`, without its bookkeeping, and with a pull towards the anchors."""
        found = torch.autograd.grad(loss, parameters, allow_unused=True)
        used = [index for index, gradient in enumerate(found) if gradient is not None]
        parameters, steps = [parameters[index] for index in used], [found[index] for index in used]
        training = self.task.training
        with torch.no_grad():
            if training.weight_decay:
                steps = list(torch._foreach_add(steps, parameters, alpha=training.weight_decay))
            if job.proximal:
                drifts = torch._foreach_sub(parameters, [anchors[index] for index in used])
                steps = list(torch._foreach_add(steps, drifts, alpha=job.proximal))
            if velocities is not None:
                gradients, steps = steps, [velocities[index] for index in used]
                torch._foreach_mul_(steps, training.momentum)
                torch._foreach_add_(steps, gradients)
            torch._foreach_add_(parameters, steps, alpha=-job.lr)

    def _batches(self, job: Job) -> list[Tensor]:
        task = self.task
        rows = batches(
            task.shards[job.device], task.batch_keys[job.device], job.first_step, job.steps, task.training.batch_size
        )
        return [torch.as_tensor(row, device=self.device) for row in rows]

    def _first_velocity(self, job: Job) -> Tensor | None:
        if job.velocity is not None:
            return job.velocity.clone()
        return torch.zeros_like(self._flat) if self.task.training.momentum else None

    def _views(self, flat: Tensor) -> list[Tensor]:
        """Each tensor inside a flat vector, or inside each row of a stack of them."""
        views, start = [], flat.storage_offset()
        for tensor in self._floats.values():
            shape, strides = (*flat.shape[:-1], *tensor.shape), (*flat.stride()[:-1], *tensor.stride())
            views.append(flat.as_strided(shape, strides, start))
            start += tensor.numel()
        return views

    def _load(self, weights: Weights) -> None:
        self._flat.copy_(weights.flat)
        if self._counters:
            tensors = self.tensors(weights)
            for name, counter in self._counters.items():
                counter.copy_(tensors[name])

    def _choose_memory_format(self) -> None:
        """Convolutions are faster with channels last, which a model that calls `view` may not allow."""
        for tensor in (*self._module.parameters(), *self._module.buffers()):
            tensor.data = tensor.data.contiguous()
        if self.name == "loop" and any(isinstance(layer, nn.Conv2d) for layer in self._module.modules()):
            try:
                trial = copy.deepcopy(self._module).to(memory_format=torch.channels_last)  # type: ignore[call-overload]
                with torch.random.fork_rng(devices=[]):
                    trial(self.task.example()[0].to(self.device)).sum().backward()
            except RuntimeError:
                return
            self._module.to(memory_format=torch.channels_last)  # type: ignore[call-overload]


def _joined(counters: list[Tensor]) -> Tensor | None:
    return torch.cat([counter.flatten().long() for counter in counters]) if counters else None
