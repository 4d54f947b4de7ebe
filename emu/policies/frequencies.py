"""Policies that set each edge's frequencies, once a cloud round."""

from collections.abc import Sequence
from dataclasses import dataclass
from typing import NamedTuple, Protocol


class Frequencies(NamedTuple):
    """Hwamei's gamma1 and gamma2."""

    local_epochs: int
    edge_rounds: int


@dataclass(frozen=True)
class EdgeReport:
    """One edge's part in a cloud round. An edge with no devices reports zeros."""

    frequencies: Frequencies
    devices: int = 0
    samples: int = 0
    epoch_s: float = 0.0  # its slowest device's mean epoch
    cloud_s: float = 0.0  # the download from the cloud and the upload to it
    duration_s: float = 0.0  # from the round's start until the cloud had its model
    energy_j: float = 0.0  # its devices' training


@dataclass(frozen=True)
class CloudObservation:
    round: int  # the one to be decided, from 1
    now_s: float
    time_left_s: float  # infinite without a time budget
    edge_count: int
    last_round: tuple[EdgeReport, ...]  # empty before the first round
    accuracy: float | None  # of the cloud's model, if the policy reads it


class FrequencyPolicy(Protocol):
    @property
    def reads_accuracy(self) -> bool: ...

    def decide(self, observation: CloudObservation) -> Sequence[Frequencies]:
        """One pair for each edge."""


@dataclass(frozen=True)
class FixedFrequencies:
    frequencies: Sequence[Frequencies]
    reads_accuracy = False

    def decide(self, observation: CloudObservation) -> Sequence[Frequencies]:
        return self.frequencies
