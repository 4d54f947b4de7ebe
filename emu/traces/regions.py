"""Bandwidths and latencies between named regions."""

from collections.abc import Callable

from emu.errors import ScenarioError, suggest
from emu.scenario import units
from emu.traces.table import Table


class RegionTable:
    def __init__(self, table: Table) -> None:
        self._table = table
        ends = (table.texts(table.find(end)).tolist() for end in ("from", "to"))
        self._rows = {pair: row for row, pair in enumerate(zip(*ends, strict=True))}
        table.require(~table.frame.duplicated(list(table.as_text)).to_numpy(), "a pair of regions is given once")
        self.regions = sorted({region for pair in self._rows for region in pair})

    def both_ways(
        self, one: str, other: str, dimension: units.Dimension, column: str | None, note: Callable[[str], None]
    ) -> tuple[float, float]:
        """From `one` to `other`, and back. A way that was not measured takes the other's value."""
        table = self._table
        for region in (one, other):
            if region not in self.regions:
                raise ScenarioError(f"{table.path} has no region {region}; {suggest(region, self.regions)}")
        rows = [self._rows[pair] for pair in ((one, other), (other, one)) if pair in self._rows]
        if not rows:
            raise ScenarioError(f"{table.path} has no row between {one} and {other}; choose another region")
        if len(rows) == 1:
            note(f"{table.path.name} has one direction between {one} and {other}, which serves for both.")
        values = table.column(column or table.only(dimension), dimension)[rows]
        if dimension is units.BANDWIDTH and not values.all():
            raise ScenarioError(f"{table.path}: the bandwidth between {one} and {other} is 0; choose another region")
        return float(values[0]), float(values[-1])
