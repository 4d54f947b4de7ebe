"""Policies that choose the devices of each round of flat federated learning."""

from collections.abc import Mapping, Sequence
from dataclasses import dataclass
from typing import NamedTuple, Protocol

import numpy as np


class Visit(NamedTuple):
    """A device's latest part in a round."""

    round: int
    duration_s: float  # from the round's start until the cloud had its model
    energy_j: float  # its training


@dataclass(frozen=True)
class FleetObservation:
    round: int  # the one to be decided, from 1
    now_s: float
    time_left_s: float  # infinite without a time budget
    samples: tuple[int, ...]  # the size of each device's shard
    visits: Mapping[int, Visit]  # of the devices that have taken part
    accuracy: float | None  # of the cloud's model, if the selector reads it


class Selector(Protocol):
    @property
    def reads_accuracy(self) -> bool: ...

    def select(self, observation: FleetObservation) -> Sequence[int]:
        """The indices of the devices that take part."""


@dataclass(frozen=True)
class UniformSelector:
    """`count` devices drawn without replacement, or all of them."""

    count: int | None
    random: np.random.Generator
    reads_accuracy = False

    def select(self, observation: FleetObservation) -> Sequence[int]:
        devices = len(observation.samples)
        if self.count is None:
            return range(devices)
        return sorted(self.random.choice(devices, self.count, replace=False).tolist())
