"""Favor's state (Wang et al. 2020), and acting on a trained Q-network."""

from collections.abc import Sequence

import numpy as np

from emu.policies.projection import Projection
from emu.policies.saved import SavedPolicy
from emu.policies.selection import FleetObservation, Reading

READS = Reading.ACCURACY | Reading.MODELS


class StateMaker:
    """The projections of the cloud's model and of each device's latest, by a PCA fitted on the first round's."""

    def __init__(self, components: int) -> None:
        self._components = components
        self._projection: Projection | None = None

    def __call__(self, observation: FleetObservation) -> np.ndarray:
        assert observation.model is not None
        is_first = self._projection is None
        models = {
            device: visit.model
            for device, visit in observation.visits.items()
            if visit.model is not None and (is_first or visit.round == observation.round - 1)
        }
        if self._projection is None:
            self._centre = observation.model  # the mean of the first round's models
            self._projection = Projection(np.array([*models.values(), self._centre]) - self._centre, self._components)
            self._state = np.zeros((len(observation.samples) + 1, self._components), np.float32)
        for row, model in {-1: observation.model, **models}.items():
            self._state[row + 1] = self._projection(model - self._centre)
        return self._state.copy()


class FavorSelector:
    reads = READS

    def __init__(self, saved: SavedPolicy) -> None:
        self._saved, self._state = saved, StateMaker(saved.facts["components"])

    def select(self, observation: FleetObservation) -> Sequence[int]:
        values = self._saved.act(self._state(observation))
        return sorted(sorted(observation.present, key=lambda device: -values[device])[: observation.slots])
