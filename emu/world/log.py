"""The log of activities, handed on in pieces so that a long run does not hold it."""

from collections.abc import Callable
from typing import Any

COMPUTE, TRANSMIT, AGGREGATE = range(3)
KINDS = ("compute", "transmit", "aggregate")
NO_PEER = -1

# kind, node, peer, start_s, end_s, bytes, energy_j, completed
Row = tuple[int, int, int, float, float, float, float, bool]
Value = tuple[float, int, str, float]  # time_s, node, name, value
_PIECE_ROWS = 16_384


class Log:
    """`write` takes the name of a table, `events` or `values`, and some of its rows."""

    def __init__(self, write: Callable[[str, list[Any]], None]) -> None:
        self._write = write
        self._rows: list[Row] = []
        self._values: list[Value] = []

    def add(self, row: Row) -> None:
        self._rows.append(row)
        if len(self._rows) >= _PIECE_ROWS:
            self.flush()

    def add_value(self, value: Value) -> None:
        self._values.append(value)

    def flush(self) -> None:
        self._write("events", self._rows)
        self._write("values", self._values)
        self._rows, self._values = [], []
