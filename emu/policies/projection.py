"""PCA of models, with its signs and scale fixed by rule, so that a policy carries over from seed to seed."""

import numpy as np


class Projection:
    """Fitted once, on changes from a common model. Components beyond the rank are zero.

    A component's largest score is positive, and the fitted changes have a mean square length of 1. Later models
    travel far beyond that, so scores are squashed by asinh.
    """

    def __init__(self, changes: np.ndarray, components: int) -> None:
        changes = np.nan_to_num(changes.astype(float), posinf=0, neginf=0)
        squares, scores = np.linalg.eigh(changes @ changes.T)
        squares, scores = squares[::-1], scores[:, ::-1]
        rank = min(int((squares > 1e-9 * squares[0]).sum()), components) if squares[0] > 0 else 0
        signs = np.sign(scores[abs(scores).argmax(axis=0), range(len(squares))])
        self._axes = np.zeros((components, changes.shape[1]), np.float32)
        self._axes[:rank] = (scores * signs)[:, :rank].T @ changes / np.sqrt(squares[:rank, None] * squares.mean())

    def __call__(self, changes: np.ndarray) -> np.ndarray:
        return np.nan_to_num(np.arcsinh(changes @ self._axes.T), posinf=0, neginf=0) / 8
