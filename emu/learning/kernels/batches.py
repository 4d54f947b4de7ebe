"""Each device's batch order and dropout, as pure functions of a key."""

import numpy as np

from emu.jit import entry, inner, integer


@inner
def mix(key: int, number: int) -> int:
    """A hash of both, by SplitMix64's finaliser."""
    bits = np.uint64(key) + np.uint64(number + 1) * np.uint64(0x9E3779B97F4A7C15)
    bits = (bits ^ (bits >> np.uint64(30))) * np.uint64(0xBF58476D1CE4E5B9)
    bits = (bits ^ (bits >> np.uint64(27))) * np.uint64(0x94D049BB133111EB)
    return integer((bits ^ (bits >> np.uint64(31))) >> np.uint64(1))


@inner
def fill_batch(batch: np.ndarray, shard: np.ndarray, key: int, step: int, batch_size: int) -> int:
    """Write the samples of a device's step to `batch`, and count them. Each epoch is a new shuffle of the shard.

    The shuffle is a Feistel network, so one batch costs the same however large the shard is.
    """
    batches = -(-len(shard) // batch_size)
    first, epoch_key = step % batches * batch_size, mix(key, step // batches)
    half_bits = 2
    while 1 << 2 * half_bits < len(shard):
        half_bits += 1
    mask = (1 << half_bits) - 1
    count = min(batch_size, len(shard) - first)
    for position in range(count):
        index = first + position
        while True:
            high, low = index >> half_bits, index & mask
            for turn in range(8):
                high, low = low, (high + mix(epoch_key, 8 * low + turn)) & mask
            index = high << half_bits | low
            if index < len(shard):
                break
        batch[position] = shard[index]
    return count


@entry
def _fill_batches(batches: np.ndarray, counts: np.ndarray, shard: np.ndarray, key: int, first_step: int) -> None:
    for row in range(len(batches)):
        counts[row] = fill_batch(batches[row], shard, key, first_step + row, batches.shape[1])


def batches(shard: np.ndarray, key: int, first_step: int, steps: int, batch_size: int) -> list[np.ndarray]:
    """The samples of each of these steps."""
    rows, counts = np.empty((steps, min(batch_size, len(shard))), np.int64), np.empty(steps, np.int64)
    _fill_batches(rows, counts, shard, key, first_step)
    return [row[:count] for row, count in zip(rows, counts.tolist(), strict=True)]
