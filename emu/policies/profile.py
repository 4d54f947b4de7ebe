"""What a policy has learnt of the fleet's times and energies from the edges' reports."""

from collections.abc import Sequence

import numpy as np

from emu.policies.frequencies import EdgeReport

_LEAST_WEIGHT = 0.3  # of the newest report, so that estimates follow a drift


class Profile:
    """Running means. What has never reported is taken to be as slow as the slowest."""

    def __init__(self, devices: int, edges: int) -> None:
        self._devices, self._reports = np.zeros((devices, 3)), np.zeros(devices)
        self._edges, self._edge_reports = np.zeros(edges), np.zeros(edges)

    def observe(self, reports: Sequence[EdgeReport]) -> None:
        for edge, report in enumerate(reports):
            if report.duration_s or report.devices:
                _update(self._edges, self._edge_reports, edge, report.cloud_s)
            for device, found in report.devices.items():
                _update(self._devices, self._reports, device, found)
        self._devices[self._reports == 0] = self._devices.max(axis=0)
        self._edges[self._edge_reports == 0] = self._edges.max()

    @property
    def epoch_s(self) -> np.ndarray:
        return self._devices[:, 0]

    @property
    def epoch_j(self) -> np.ndarray:
        """Where energy is not measured, time stands in for it."""
        return self.epoch_s if np.isnan(self._devices[:, 1]).any() else self._devices[:, 1]

    @property
    def transfer_s(self) -> np.ndarray:
        return self._devices[:, 2]

    @property
    def cloud_s(self) -> np.ndarray:
        return self._edges

    def edge_round_s(self, members: np.ndarray, epochs: int) -> float:
        return float((self.transfer_s[members] + epochs * self.epoch_s[members]).max(initial=0.0))


def _update(means: np.ndarray, counts: np.ndarray, index: int, value: object) -> None:
    counts[index] += 1
    weight = max(1 / counts[index], _LEAST_WEIGHT)
    means[index] = weight * np.asarray(value) + (0 if weight == 1 else (1 - weight) * means[index])
