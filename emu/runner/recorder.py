"""Follows a run's newest model, and makes the rows of its metrics."""

import math
from collections import Counter
from collections.abc import Callable
from dataclasses import dataclass

from emu.errors import ScenarioError
from emu.handles import Executor, Handle, Score, weighted_mean
from emu.world.meter import Spent
from emu.world.nodes import World

_MOST_ROUNDS_AN_INSTANT = 1000


@dataclass(slots=True)
class Evaluation:
    """A model as of the time that it was made."""

    time_s: float
    round: int
    spent: Spent
    bytes_sent: float
    score: Score = Score(math.nan, math.nan)  # noqa: RUF009 (it is immutable)
    consensus: float = math.nan


class Recorder:
    """Evaluations wait until the graph is next computed, so that they do not narrow its waves."""

    def __init__(self, world: World, devices: int, first_model: Handle, executor: Executor | None) -> None:
        self.is_over = False
        self.round = self.empty_rounds = 0
        self.evaluations: list[Evaluation] = []
        self.after_round: Callable[[bool], None] = lambda has_server: None
        self.may_stand_still = False
        self._world, self._executor = world, executor
        self._cloud_model = self._round_model = first_model
        self._device_models, self._is_gossip = [first_model] * devices, False
        self._updates, self._devices_at = [0] * devices, Counter({0: devices})
        self._made = 0.0, 0, 0.0, 0.0  # time, round, bytes and radio energy when the newest model was made
        self._is_evaluated = False
        self._waiting: list[tuple[Evaluation, Handle, list[Handle] | None]] = []
        self._last_round_s, self._rounds_this_instant = -1.0, 0

    def publish(self, model: Handle, ends_round: bool) -> None:
        self.round += ends_round
        if model is not self._cloud_model:
            self._cloud_model = model
            self._note_new_model()
        if ends_round:
            self.empty_rounds += model is self._round_model
            self._round_model = model
            self._end_round()

    def hold(self, device: int, model: Handle) -> None:
        self._device_models[device], self._is_gossip = model, True
        self._devices_at[self._updates[device]] -= 1
        self._updates[device] += 1
        self._devices_at[self._updates[device]] += 1
        ends_round = self._devices_at[self.round] == 0
        if ends_round:
            del self._devices_at[self.round]
            self.round += 1
        self._note_new_model()
        if ends_round:
            self._end_round()

    @property
    def model(self) -> Handle:
        """The newest cloud model or, with no server, the plain mean of the devices' models."""
        if not self._is_gossip:
            return self._cloud_model
        return weighted_mean(self._device_models, [1] * len(self._device_models)) or self._cloud_model

    def evaluate(self) -> None:
        """Add a row for the newest model, unless it has one."""
        if self._is_evaluated:
            return
        self._is_evaluated = True
        time_s, number, bytes_sent, radio_j = self._made
        self.evaluations.append(Evaluation(time_s, number, self._world.meter.read(time_s, radio_j), bytes_sent))
        if self._executor is not None:
            self._waiting.append(
                (self.evaluations[-1], self.model, self._device_models[:] if self._is_gossip else None)
            )

    def compute(self) -> None:
        """Compute the graph as far as the newest models, and fill in the rows that wait."""
        if self._executor is None:
            return
        waiting, self._waiting = self._waiting, []
        self._world.backlog.trainings = self._world.backlog.samples = 0
        models = [model for _, model, _ in waiting]
        self._executor.compute([*models, *(self._device_models if self._is_gossip else [self._cloud_model])])
        for (evaluation, model, parts), score in zip(waiting, self._executor.score(models), strict=True):
            evaluation.score = score
            if self._is_gossip:  # the first row was made before that was known, when all held one model
                evaluation.consensus = self._executor.spread(parts, model) if parts else 0.0

    def _note_new_model(self) -> None:
        world = self._world
        self._made = world.clock.now, self.round, *world.network.totals_at(world.clock.now)
        self._is_evaluated = False
        world.meter.mark()
        if self._executor is not None and self._executor.is_due(world.backlog.trainings, world.backlog.samples):
            self.compute()

    def _end_round(self) -> None:
        now_s = self._world.clock.now
        self._rounds_this_instant = self._rounds_this_instant + 1 if now_s == self._last_round_s else 0
        self._last_round_s = now_s
        if self._rounds_this_instant > _MOST_ROUNDS_AN_INSTANT and not self.may_stand_still:
            raise ScenarioError(
                f"rounds take no time at {now_s:g} s, so the run could never end; add a budget of rounds", "budget"
            )
        self.after_round(not self._is_gossip)
