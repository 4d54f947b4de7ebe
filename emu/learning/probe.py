"""Measures a model on the training set, through autograd and in evaluation mode."""

import copy

import numpy as np
import torch
from torch import Tensor

from emu.learning.task import Task

_BATCH = 1000


class Probe:
    def __init__(self, task: Task) -> None:
        self._task, self._module = task, copy.deepcopy(task.module).eval()
        sizes = np.array(task.shards.sizes)
        self._weights = torch.from_numpy(1 / np.repeat(sizes * np.count_nonzero(sizes), sizes))

    def root_mean_square_loss(self, tensors: dict[str, Tensor], device: int) -> float:
        self._module.load_state_dict(tensors, strict=False)
        with torch.no_grad():
            losses = [self._losses(rows) for rows in torch.from_numpy(self._task.shards[device]).split(_BATCH)]
        return torch.cat(losses).square().mean().sqrt().item()

    def objective(self, tensors: dict[str, Tensor]) -> tuple[float, float]:
        self._module.load_state_dict(tensors, strict=False)
        self._module.zero_grad()
        total, samples = 0.0, torch.from_numpy(self._task.shards.samples)
        for rows, weights in zip(samples.split(_BATCH), self._weights.split(_BATCH), strict=True):
            loss = self._losses(rows).double() @ weights
            loss.backward()
            total += loss.item()
        gradients = [parameter.grad.flatten() for parameter in self._module.parameters() if parameter.grad is not None]
        return total, torch.cat(gradients).norm().item()

    def _losses(self, rows: Tensor) -> Tensor:
        train = self._task.data.train
        return self._task.loss(
            self._module(torch.from_numpy(train.x)[rows]), torch.from_numpy(train.y)[rows], each=True
        )
