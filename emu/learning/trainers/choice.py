"""Picks the fastest trainer that a model's layers allow."""

from collections.abc import Callable

import torch
from torch import nn

from emu.errors import EmuError, ScenarioError
from emu.learning.task import Task
from emu.learning.trainers.base import Trainer, Unsuited
from emu.learning.trainers.compiled import CompiledTrainer
from emu.learning.trainers.loop import LoopTrainer
from emu.learning.trainers.stacked import StackedTrainer

TRAINERS: dict[str, Callable[[Task, str], Trainer]] = {
    "compiled": CompiledTrainer,
    "stacked": StackedTrainer,
    "loop": LoopTrainer,
}
_MOST_STACKED_ON_CPU = 60_000  # parameters


def choose_trainer(task: Task, device: str) -> tuple[Trainer, str]:
    """The trainer, and why it is that one."""
    if device not in ("cpu", "cuda"):
        raise EmuError(f"unknown device {device!r}; choose cpu or cuda")
    if device == "cuda" and not torch.cuda.is_available():
        raise EmuError("PyTorch finds no CUDA GPU here; use --device cpu")
    asked = task.training.executor
    if asked != "auto":
        try:
            return TRAINERS[asked](task, device), "as training.executor asks"
        except Unsuited as why:
            raise ScenarioError(f"the model cannot run {asked}: {why}; use auto", "training", "executor") from None
    try:
        return CompiledTrainer(task, device), "it is a chain of the usual layers"
    except Unsuited as why:
        reason = f"not compiled, as {why}"
    try:
        has_convolutions = any(isinstance(layer, nn.modules.conv._ConvNd) for layer in task.module.modules())
        if device == "cpu" and (has_convolutions or task.parameter_count > _MOST_STACKED_ON_CPU):
            raise Unsuited("on a CPU that pays only for small dense models")
        return StackedTrainer(task, device), reason
    except Unsuited as why:
        return LoopTrainer(task, device), f"{reason}; not stacked, as {why}"
