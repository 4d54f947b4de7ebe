"""Layers without weights: padding and average pools, activations and dropout."""

import math

import numpy as np

from emu.jit import inner, integer
from emu.learning.kernels.batches import mix
from emu.learning.kernels.product import ADD, multiply
from emu.learning.kernels.records import DROPOUT, GELU, RELU, SIGMOID, TANH
from emu.learning.kernels.vectors import clear, part


@inner
def gather(work: np.ndarray, table: np.ndarray, program: np.void, layer: np.void, samples: int, back: bool) -> None:
    source, source_size, sources = layer["x"], layer["x_size"], layer["sources"]
    target, target_size, targets = layer["y"], layer["y_size"], layer["y_rows"]
    if back:
        source, target = layer["dy"], layer["dx"]
        source_size, sources, target_size, targets = target_size, targets, source_size, sources
    zeros, one, factor = program["zeros"], integer(1), work.dtype.type(layer["factor"])
    for _ in range(samples):
        clear(part(work, target, target_size))
        if layer["by_vectors"]:
            ones, sizes = (program["one"], zeros, zeros), (one, one, layer["depth"])
            multiply(work, table, sizes, ones, (source, zeros, sources), (target, zeros, targets), layer["factor"], ADD)
        else:
            for pair in range(layer["depth"]):
                value = work[np.uint64(source + table[np.uint64(sources + pair)])]
                work[np.uint64(target + table[np.uint64(targets + pair)])] += factor * value
        source, target = source + source_size, target + target_size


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
        kept, threshold = work.dtype.type(1 / (1 - layer["factor"])), integer(layer["factor"] * 2**62) * 2
        draws = part(table, layer["sources"], size)
        for sample in range(samples if key >= 0 else 0):
            sample_key = mix(key, sample)
            row, mask = part(values, sample * size, size), part(slopes, sample * size, size)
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
