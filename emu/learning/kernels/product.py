"""The one matrix product behind dense layers and convolutions, forwards and backwards."""

import numpy as np

from emu.jit import inner, integer
from emu.learning.kernels.simd import multiply_tiles

ADD = integer(-1)  # in place of a bias: add to what the target holds
Operand = tuple[int, int, int]  # where it starts in `work`, and where its two tables of offsets start

_ROW_BLOCK = 160
_PANEL_VECTORS = 768  # of b, which stay in the first cache while the rows pass


@inner
def multiply(
    work: np.ndarray,
    table: np.ndarray,
    sizes: tuple[int, int, int],
    a: Operand,
    b: Operand,
    c: Operand,
    scale: float,
    bias: int,
) -> None:
    """c[row, column] = (c[row, column] or bias[column]) + scale x the sum over depth of a[row, depth] b[depth, column]

    Each index goes through a table of offsets, so the patches of an image are never copied out, and a transposed
    or sparse operand is just another table. A column is one vector wide.
    """
    rows, depth, columns = sizes
    depth_block = max(_PANEL_VECTORS // columns, 96)
    depth_block = -(-depth // max(-(-depth // depth_block), 1))
    widest = 10 if rows == 1 else 2 if rows == 5 or rows == 10 else 3
    for first_depth in range(0, depth, max(depth_block, 1)):
        steps = min(depth_block, depth - first_depth)
        for first_row in range(0, rows, _ROW_BLOCK):
            last_row, column = min(first_row + _ROW_BLOCK, rows), 0
            while column < columns:
                width = 2 if widest == 3 and columns - column == 4 else min(widest, columns - column)
                row = first_row
                while row < last_row:
                    height = min(8 if width == 1 else 5 if width == 2 else 4, last_row - row)
                    count = integer(np.uint32(last_row - row) // np.uint32(height))
                    a_tile = a[0], a[1] + row, a[2] + first_depth
                    b_tile = b[0], b[1] + first_depth, b[2] + column
                    c_tile = c[0], c[1] + row, c[2] + column, bias if first_depth == 0 else ADD
                    operands = (count, steps) + a_tile + b_tile + c_tile  # noqa: RUF005 (Numba cannot unpack)
                    multiply_tiles(work, table, height, width, operands, scale)
                    row += count * height
                column += width
