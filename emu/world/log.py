"""The log of activities, handed on in pieces so that a long run does not hold it."""

from collections.abc import Callable

COMPUTE, TRANSMIT, AGGREGATE = range(3)
KINDS = ("compute", "transmit", "aggregate")
NO_PEER = -1

# kind, node, peer, start_s, end_s, bytes, energy_j, completed
Row = tuple[int, int, int, float, float, float, float, bool]
_PIECE_ROWS = 16_384


class Log:
    def __init__(self, write: Callable[[list[Row]], None]) -> None:
        self._write = write
        self._rows: list[Row] = []

    def add(self, row: Row) -> None:
        self._rows.append(row)
        if len(self._rows) >= _PIECE_ROWS:
            self.flush()

    def flush(self) -> None:
        rows, self._rows = self._rows, []
        self._write(rows)
