"""One seed's learning problem: the data, its split, the first model and the loss."""

import copy
from contextlib import nullcontext
from functools import cached_property
from typing import Any

import numpy as np
import torch
from torch import Tensor, nn
from torch.nn import functional

from emu import streams
from emu.errors import ScenarioError, under
from emu.learning.data.dataset import Dataset
from emu.learning.data.partitions import Shards
from emu.learning.models import build_model, seeded
from emu.learning.user_code import UserCode
from emu.scenario.task import Model, Training


class Task:
    def __init__(self, data: Dataset, shards: Shards, model: Model, training: Training, seed: int) -> None:
        self.shards, self.model, self.training, self.seed = shards, model, training, seed
        self.dtype: torch.dtype = getattr(torch, training.dtype)
        module, self.files = build_model(model, data.shape, data.outputs, seed)
        self.module = module.to("cpu", self.dtype).train()
        takes_tokens = any(isinstance(layer, nn.Embedding | nn.EmbeddingBag) for layer in module.modules())
        self.data = data.with_dtype(training.dtype, keep_integers=takes_tokens)
        with under("model"):
            self._try_out()

    def __reduce__(self) -> tuple[Any, ...]:
        """Another process makes the model again, so that users' classes need not be picklable."""
        return Task, (self.data, self.shards, self.model, self.training, self.seed)

    @cached_property
    def parameters(self) -> dict[str, nn.Parameter]:
        """What training changes. A tied weight appears once."""
        return {name: tensor for name, tensor in self.module.named_parameters() if tensor.requires_grad}

    @cached_property
    def buffers(self) -> dict[str, Tensor]:
        """What training tracks, such as BatchNorm's statistics and counter."""
        saved = self.module.state_dict()
        return {name: tensor for name, tensor in self.module.named_buffers() if name in saved}

    @property
    def parameter_count(self) -> int:
        return sum(tensor.numel() for tensor in self.parameters.values())

    @property
    def model_bytes(self) -> int:
        return sum(tensor.nbytes for tensor in (*self.parameters.values(), *self.buffers.values()))

    @cached_property
    def batch_keys(self) -> list[int]:
        return [streams.key(self.seed, "batches", device) for device in range(len(self.shards.sizes))]

    def flops(self) -> float:
        """Of one sample's forward and backward pass, as PyTorch counts them."""
        from torch.utils.flop_counter import FlopCounterMode

        x, y = self.example(2)
        with seeded(self.seed), FlopCounterMode(display=False) as counter:
            self.loss(copy.deepcopy(self.module)(x), y).backward()
        return counter.get_total_flops() / 2

    def example(self, count: int = 2) -> tuple[Tensor, Tensor]:
        rows = np.arange(count) % len(self.data.train.y)
        return torch.from_numpy(self.data.train.x[rows]), torch.from_numpy(self.data.train.y[rows])

    def loss(self, outputs: Tensor, y: Tensor, each: bool = False) -> Tensor:
        """The mean over samples, or with `each`, every sample's. With labels, `mse` aims at their one-hot vectors."""
        if self.training.loss == "cross-entropy":
            return functional.cross_entropy(outputs, y, reduction="none" if each else "mean")
        outputs = outputs.reshape(len(y), -1)
        if not y.is_floating_point():
            y = functional.one_hot(y, outputs.shape[1]).to(outputs.dtype)
        return (outputs - y).square().mean(1) if each else functional.mse_loss(outputs, y)

    def _try_out(self) -> None:
        """Meet a model's faults now, and learn what a trainer must allow for."""
        blame = UserCode(self.model.factory).blamed if self.model.factory else nullcontext
        x, _ = self.example(3)
        with seeded(self.seed), torch.no_grad():
            with blame(f"the model fails on a batch of shape {tuple(x.shape)}"):
                self.module.eval()(x)  # this also gives lazy layers their shapes
                trial = copy.deepcopy(self.module.train())
                before = torch.get_rng_state()
                outputs = trial(x)
            self.is_random = not torch.equal(before, torch.get_rng_state())
            try:
                trial(x[:1])
                self.least_batch = 1
            except ValueError:  # BatchNorm needs two samples
                self.least_batch = 2
        self._check(outputs)

    def _check(self, outputs: Any) -> None:
        if not self.parameters:
            raise ScenarioError("the model has no parameter to train")
        if self.training.batch_size < self.least_batch:
            raise ScenarioError("the model cannot train on one sample at a time; set batch_size to 2 or more")
        wanted = self.data.outputs
        if not isinstance(outputs, Tensor):
            raise ScenarioError(f"the model must return one tensor, but returns a {type(outputs).__name__}")
        if self.data.classes is None:
            if self.training.loss != "mse" or outputs.numel() != 3 * wanted:
                raise ScenarioError(f"float targets need loss: mse, and a model with {wanted} outputs a sample")
        elif outputs.ndim != 2 or len(outputs) != 3 or outputs.shape[1] < wanted:
            found = f"for 3 samples it returns shape {tuple(outputs.shape)}"
            fix = "; for regression, save y as floats" if self.training.loss == "mse" else ""
            raise ScenarioError(f"the model must score {wanted} labels a sample, but {found}{fix}")
