"""Regression problems whose constants are known, on which the theory of gossip can be checked."""

from itertools import product

import numpy as np

from emu import streams


def least_squares() -> dict[str, np.ndarray]:
    """y = x . (1, 1, 1, 1) + noise of +-1, with x every pattern of signs, each 64 times with each noise.

    A linear model's loss is 1 + |w - w*|^2, so L = 2, and the gradient's variance is 20 + 16 |w - w*|^2.
    """
    patterns = np.array(list(product((-1.0, 1.0), repeat=5)) * 64)
    x, y = patterns[:, :4], patterns.sum(axis=1)
    return {"x_train": x, "y_train": y, "x_test": x[:32], "y_test": y[:32]}


def unlike_least_squares() -> dict[str, np.ndarray]:
    """Eight agents with 50 samples each, whose inputs and true weights all differ."""
    random, owners = streams.generator(0, "unlike least squares"), np.arange(400) // 50
    x = random.normal(size=(400, 4)) * random.uniform(0.5, 1.5, (8, 4))[owners]
    y = (x * random.normal(size=(8, 4))[owners]).sum(axis=1)
    return {"x_train": x, "y_train": y, "x_test": x, "y_test": y, "device_train": owners}
