"""Waiting for many tasks at once."""

from collections.abc import Iterable
from typing import Any

from simpy.events import Event

from emu.world.clock import Clock, Process


class Gathering(Event):
    """Fires with the tasks' results, in order.

    It steps generators itself: as SimPy processes, each would cost two more events, a fifth of a large run.
    """

    def __init__(self, clock: Clock, tasks: Iterable[Process | Event]) -> None:
        super().__init__(clock)
        self.results: list[Any] = []
        self.left = 1
        for task in tasks:
            self.results.append(None)
            self.left += 1
            _Task(self, len(self.results) - 1, _await(task) if isinstance(task, Event) else task).resume(None)
        self.count_down()

    def count_down(self) -> None:
        self.left -= 1
        if self.left == 0:
            self.succeed(self.results)


class _Task:
    __slots__ = ("gathering", "generator", "position")

    def __init__(self, gathering: Gathering, position: int, generator: Process) -> None:
        self.gathering, self.position, self.generator = gathering, position, generator

    def resume(self, event: Event | None) -> None:
        try:
            while True:
                if event is None or event._ok:
                    event = self.generator.send(event and event._value)
                else:
                    event.defused = True
                    event = self.generator.throw(event._value)
                if not isinstance(event, Event):
                    self.generator.throw(TypeError(f"a task must yield events, not {event!r}"))
                elif event.callbacks is not None:
                    event.callbacks.append(self.resume)
                    return
        except StopIteration as end:
            self.gathering.results[self.position] = end.value
            self.gathering.count_down()


def _await(event: Event) -> Process:
    return (yield event)
