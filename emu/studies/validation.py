"""The split on which schedulers are tuned."""

from dataclasses import replace

import numpy as np

from emu import streams
from emu.errors import ScenarioError
from emu.learning.data.dataset import Dataset, Samples


def held_out(data: Dataset, share: float) -> Dataset:
    """The test set is put away, and this share of the training set takes its place, the same for every seed."""
    total = len(data.train.y)
    count = round(share * total)
    if not 0 < count < total:
        raise ScenarioError(f"{total:,} samples cannot be split in this way; change it", "tuning", "validation")
    is_held = np.zeros(total, bool)
    is_held[streams.generator(0, "validation").permutation(total)[:count]] = True
    train, test = (Samples(data.train.x[rows], data.train.y[rows]) for rows in (~is_held, is_held))
    devices = None if data.device_of_sample is None else data.device_of_sample[~is_held]
    return replace(data, train=train, test=test, device_of_sample=devices)
