"""Layers without weights: padding and average pools, activations and dropout."""

import math

import numpy as np

from emu.jit import inner
from emu.learning.kernels.batches import mix
from emu.learning.kernels.records import DROPOUT, GELU, RELU, SIGMOID, TANH
from emu.learning.kernels.vectors import clear, part


@inner
def gather(work: np.ndarray, table: np.ndarray, layer: np.void, samples: int, backwards: bool) -> None:
    x_size, y_size, factor = layer["x_size"], layer["y_size"], work.dtype.type(layer["factor"])
    outputs, inputs = (
        part(table, layer["y_rows"], layer["depth"]),
        part(table, layer["sources"], layer["depth"]),
    )
    for sample in range(samples):
        if backwards:
            target, source = (
                part(work, layer["dx"] + sample * x_size, x_size),
                work[layer["dy"] + sample * y_size :],
            )
            targets, sources = inputs, outputs
        else:
            target, source = (
                part(work, layer["y"] + sample * y_size, y_size),
                work[layer["x"] + sample * x_size :],
            )
            targets, sources = outputs, inputs
        clear(target)
        for pair in range(len(targets)):
            target[np.uint64(targets[pair])] += factor * source[np.uint64(sources[pair])]


@inner
def activate(work: np.ndarray, table: np.ndarray, layer: np.void, samples: int, key: int) -> None:
    """Apply the layer in place, and keep its slopes. A negative key turns dropout off."""
    kind, size = layer["kind"], layer["y_size"]
    values, slopes = part(work, layer["y"], samples * size), part(work, layer["slopes"], samples * size)
    one, factor = work.dtype.type(1), work.dtype.type(layer["factor"])
    if kind == RELU:
        for index in range(len(values)):
            slopes[index] = one if values[index] > 0 else factor
            values[index] *= slopes[index]
    elif kind == DROPOUT:
        kept, threshold = work.dtype.type(1 / (1 - layer["factor"])), np.int64(layer["factor"] * 2**62) * 2
        draws = part(table, layer["sources"], size)
        for sample in range(samples if key >= 0 else 0):
            sample_key, row, mask = mix(key, sample), values[sample * size :], slopes[sample * size :]
            for index in range(size):
                mask[index] = kept * work.dtype.type(mix(sample_key, draws[index]) >= threshold)
                row[index] *= mask[index]
    else:
        for index in range(len(values)):
            x = values[index]
            if kind == GELU:
                below = (one + math.erf(x * work.dtype.type(math.sqrt(0.5)))) / 2
                y, slope = x * below, below + x * math.exp(-x * x / 2) / math.sqrt(2 * math.pi)
            elif kind == TANH:
                y = math.tanh(x)
                slope = one - y * y
            else:
                gate = one / (one + math.exp(-x))
                y = gate if kind == SIGMOID else x * gate
                slope = gate * (one - gate) if kind == SIGMOID else gate + y * (one - gate)
            values[index], slopes[index] = y, slope


@inner
def apply_slopes(work: np.ndarray, layer: np.void, samples: int) -> None:
    count = samples * layer["y_size"]
    gradients, slopes = part(work, layer["dy"], count), part(work, layer["slopes"], count)
    for index in range(count):
        gradients[index] *= slopes[index]
