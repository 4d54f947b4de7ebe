"""The fleet's energy, at the present or at the last marked moment."""

import math
from collections.abc import Sequence
from typing import NamedTuple

from emu.world.processor import Processor


class Spent(NamedTuple):
    compute_j: float
    radio_j: float
    idle_j: float

    @property
    def total_j(self) -> float:
        return self.compute_j + self.radio_j + self.idle_j


class Spell(NamedTuple):
    """A device computing, from start to end."""

    processor: Processor
    start_s: float
    end_s: float

    def compute_j(self, time_s: float) -> float:
        power = self.processor.power
        return math.nan if power is None else power.integral(self.start_s, self._until(time_s))

    def idle_saved_j(self, time_s: float) -> float:
        idle_power = self.processor.idle_power
        return 0.0 if idle_power is None else idle_power.integral(self.start_s, self._until(time_s))

    def _until(self, time_s: float) -> float:
        return max(min(time_s, self.end_s), self.start_s)


class Meter:
    """Marking is cheap and reading is not, so a run marks every new model and reads only the evaluated ones."""

    def __init__(self, processors: Sequence[Processor]) -> None:
        self.has_energy = all(processor.power is not None for processor in processors)
        self.running: dict[int, Spell] = {}
        self._idle_powers = [processor.idle_power for processor in processors if processor.idle_power]
        self._ended: list[Spell] = []
        self._compute_j = self._idle_saved_j = 0.0

    def end(self, device: int) -> Spell:
        spell = self.running.pop(device)
        if self.has_energy:
            self._ended.append(spell)
        return spell

    def mark(self) -> None:
        """Promise to read no time before the present again."""
        for spell in self._ended:
            self._compute_j += spell.compute_j(math.inf)
            self._idle_saved_j += spell.idle_saved_j(math.inf)
        self._ended.clear()

    def read(self, time_s: float, radio_j: float) -> Spent:
        """Energy up to a time between the last mark and the next event."""
        if not self.has_energy:
            return Spent(math.nan, math.nan, math.nan)
        spells = [*self._ended, *self.running.values()]
        compute_j = self._compute_j + sum(spell.compute_j(time_s) for spell in spells)
        idle_j = sum(idle_power.integral(0.0, time_s) for idle_power in self._idle_powers)
        if idle_j:
            idle_j -= self._idle_saved_j + sum(spell.idle_saved_j(time_s) for spell in spells)
        return Spent(compute_j, radio_j, max(idle_j, 0.0))
