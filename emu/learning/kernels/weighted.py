"""Dense layers and convolutions, with the max-pool that follows. A dense layer is a convolution of one patch."""

import numpy as np

from emu.jit import inner, integer
from emu.learning.kernels.product import ADD, multiply
from emu.learning.kernels.records import PICK_FLOATS, POOL_CHUNK
from emu.learning.kernels.simd import lanes_of, pool_vector, transpose_block
from emu.learning.kernels.vectors import clear, part


@inner
def _find_live_inputs(work: np.ndarray, table: np.ndarray, program: np.void, layer: np.void, samples: int) -> None:
    """List a dense layer's inputs that are not 0 all through the batch. The others add nothing either way."""
    sizes = part(work, program["scratch"], layer["x_size"])
    clear(sizes)
    for sample in range(samples):
        x = part(work, layer["x"] + sample * layer["x_size"], layer["x_size"])
        for index in range(len(sizes)):
            sizes[index] += abs(x[index])
    offsets, rows = (part(table, layer["offsets"], layer["depth"]), part(table, layer["weight_rows"], layer["depth"]))
    live_offsets, live_rows = table[layer["live_offsets"] :], table[layer["live_rows"] :]
    live = np.uint64(0)
    for index in range(len(offsets)):
        offset = offsets[index]
        live_offsets[live], live_rows[live] = offset, rows[index]
        live += np.uint64(sizes[np.uint64(offset)] != 0)
    layer["live_depth"] = max(integer(live), 1)


@inner
def forward(work: np.ndarray, table: np.ndarray, program: np.void, layer: np.void, samples: int) -> None:
    if layer["live_offsets"] != layer["offsets"]:
        _find_live_inputs(work, table, program, layer, samples)
    lanes, pitch, window = lanes_of(work), layer["pitch"], layer["window"]
    positions = samples * layer["positions"]
    chunk = POOL_CHUNK if window > 1 else positions
    for first in range(0, positions, chunk):
        count = min(chunk, positions - first)
        multiply(
            work,
            table,
            (count * window, layer["live_depth"], layer["column_count"]),
            (layer["x"], layer["origins"] + first * window, layer["live_offsets"]),
            (layer["weights"], layer["live_rows"], layer["columns"]),
            (program["scratch"] if window > 1 else layer["y"], layer["y_rows"], layer["columns"]),
            np.float64(1),
            layer["bias"],
        )
        for position in range(count if window > 1 else 0):
            for column in range(0, layer["channels"], lanes):
                source, place = (program["scratch"] + position * window * pitch, (first + position) * pitch + column)
                pool_vector(work, source + column, pitch, window, layer["y"] + place, layer["choices"] + place)


@inner
def backward(
    work: np.ndarray, table: np.ndarray, program: np.void, layer: np.void, samples: int, sink: int, scale: float
) -> None:
    """Pass the gradient back, and add `scale` x the weights' gradient to the weights' places after `sink`."""
    lanes, pitch, positions = lanes_of(work), layer["pitch"], samples * layer["positions"]
    span, transposed = layer["span"], program["transposed"]
    if layer["passes_back"]:
        clear(part(work, layer["dx"], samples * layer["x_size"]))
        for row in range(0, layer["cover_count"] * lanes, lanes):
            for column in range(0, layer["channels"], lanes):
                transpose_block(
                    work, layer["weights"] + row * pitch + column, pitch, transposed + column * span + row, span
                )
    if layer["window"] > 1:
        _backward_through_pool(work, table, program, layer, samples, sink, scale)
    else:
        if layer["passes_back"]:
            multiply(
                work,
                table,
                (positions, layer["channels"], layer["cover_count"]),
                (layer["dy"], layer["y_rows"], layer["channel_offsets"]),
                (transposed, layer["transposed_rows"], layer["cover_columns"]),
                (layer["dx"], layer["origins"], layer["covers"]),
                np.float64(1),
                ADD,
            )
        multiply(
            work,
            table,
            (layer["live_depth"], positions, layer["column_count"]),
            (layer["x"], layer["live_offsets"], layer["origins"]),
            (layer["dy"], layer["y_rows"], layer["columns"]),
            (sink + layer["weights"], layer["live_rows"], layer["columns"]),
            scale,
            ADD,
        )
    if layer["has_bias"]:
        multiply(
            work,
            table,
            (integer(1), positions, layer["column_count"]),
            (program["one"], program["zeros"], program["zeros"]),
            (layer["dy"], layer["y_rows"], layer["columns"]),
            (sink + layer["bias"], program["zeros"], layer["columns"]),
            scale,
            ADD,
        )


@inner
def _backward_through_pool(
    work: np.ndarray, table: np.ndarray, program: np.void, layer: np.void, samples: int, sink: int, scale: float
) -> None:
    """Behind a max-pool and a ReLU most gradients are 0, so each channel works on a list of the patches it picked."""
    pitch, window, covers = layer["pitch"], layer["window"], layer["cover_count"]
    span, zeros, one = layer["span"], program["zeros"], integer(1)
    gradient = part(work, program["scratch"], layer["channels"] * span)
    clear(gradient)
    dy, choices, origins = work[layer["dy"] :], work[layer["choices"] :], table[layer["origins"] :]
    picks, pick_origins = table[program["picks"] :], table[program["pick_origins"] :]
    group = max(PICK_FLOATS // layer["x_size"], 1) * layer["positions"]
    for first in range(0, samples * layer["positions"], group):
        for channel in range(layer["channels"]):
            picked = np.uint64(0)
            for position in range(first, min(first + group, samples * layer["positions"])):
                place = np.uint64(position * pitch + channel)
                picks[picked] = place
                pick_origins[picked] = origins[np.uint64(position * window + integer(choices[place]))]
                picked += np.uint64(dy[place] != 0)
            multiply(
                work,
                table,
                (one, integer(picked), covers),
                (layer["dy"], zeros, program["picks"]),
                (layer["x"], program["pick_origins"], layer["covers"]),
                (program["scratch"] + channel * span, zeros, layer["cover_columns"]),
                np.float64(1),
                ADD,
            )
            if layer["passes_back"]:
                multiply(
                    work,
                    table,
                    (integer(picked), one, covers),
                    (layer["dy"], program["picks"], zeros),
                    (program["transposed"] + channel * span, zeros, layer["cover_columns"]),
                    (layer["dx"], program["pick_origins"], layer["covers"]),
                    np.float64(1),
                    ADD,
                )
    factor = work.dtype.type(scale)
    for row in part(table, layer["weight_rows"], layer["depth"]):
        weights, column = (part(work, sink + layer["weights"] + row, layer["channels"]), gradient[row // pitch :])
        for channel in range(len(weights)):
            weights[channel] += factor * column[np.uint64(channel * span)]
