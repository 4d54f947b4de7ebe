"""`gymnasium.make("emu/Hwamei-v0", scenario=...)`: the Hwamei protocol, paused at each cloud round's decision."""

import math
from collections.abc import Mapping
from typing import Any

import gymnasium
import numpy as np
from gymnasium import spaces

from emu.errors import ScenarioError
from emu.policies.frequencies import CloudObservation, Frequencies
from emu.policies.hwamei import READS, STATE_LIMIT, StateMaker, frequencies_of
from emu.policies.saved import TRAINING_SEEDS
from emu.protocols.hwamei import Hwamei
from emu.protocols.vanilla_hfl import VanillaHFL
from emu.rl.episodes import Arena, Episode, Steps, together
from emu.scenario.document import Source
from emu.scenario.units import JOULES_PER_MAH

ARENA_BASE = 64
_COST_OF_ENERGY = 0.04  # in accuracy, of what Vanilla-HFL at (5, 4) spends in an episode

Transition = tuple[np.ndarray, float, bool, bool, dict[str, Any]]


class HwameiEnv(gymnasium.Env):
    """`reset` profiles the fleet and runs the first round. Further keywords are settings of the `hwamei` scheduler.

    Each episode draws a seed of its own; `options={"seed": s}` plays the scenario's seed s instead.
    """

    def __init__(
        self,
        scenario: Source | Arena[Hwamei] = "hwamei-small",
        label: str | None = None,
        overrides: Mapping[str, Any] | None = None,
        workers: int | None = None,
        device: str = "cpu",
        **settings: Any,
    ) -> None:
        self._owns_arena = not isinstance(scenario, Arena)
        if not isinstance(scenario, Arena):
            scenario = Arena[Hwamei](scenario, "hwamei", label, overrides, settings, workers, device)
        self.arena, method, edges = scenario, scenario.method, scenario.scenario.edge_count
        self.budget_s = scenario.scenario.budget.time or math.inf
        self.most = method.max_local_epochs, method.max_edge_rounds
        self.observation_space = spaces.Box(-STATE_LIMIT, STATE_LIMIT, (edges + 1, method.components + 3), np.float32)
        self.action_space = spaces.Box(-1, 1, (2 * edges,), np.float32)
        self.epsilon = self._calibrate() if method.epsilon is None else method.epsilon
        self._episode: Episode | None = None
        self._state: np.ndarray = np.zeros(0)
        self._accuracy = self._energy_mah = self._time_s = 0.0

    def reset(self, *, seed: int | None = None, options: dict[str, Any] | None = None) -> tuple[np.ndarray, dict]:
        return together([self.reset_steps(seed, options)])[0]

    def step(self, action: np.ndarray) -> Transition:
        return together([self.step_steps(action)])[0]

    def action_for(self, frequencies: Any) -> np.ndarray:
        """The action that means this (gamma1, gamma2) at every edge, or this pair for each."""
        pairs = np.broadcast_to(frequencies, (self.arena.scenario.edge_count, 2))
        return (2 * np.log(pairs) / np.log(np.maximum(self.most, 2)) - 1).ravel().astype(np.float32)

    def close(self) -> None:
        if self._owns_arena:
            self.arena.workers.close()

    def reset_steps(self, seed: int | None, options: dict[str, Any] | None) -> Steps[tuple[np.ndarray, dict]]:
        super().reset(seed=seed)
        drawn = int(self.np_random.integers(TRAINING_SEEDS.start, TRAINING_SEEDS.stop))
        self._seed = (options or {}).get("seed", drawn)
        self._episode = episode = self.arena.start(self._seed, READS)
        self._make_state = StateMaker(self.arena.method.components, self.budget_s)
        first = yield from episode.advance()
        observation = first and (yield from episode.advance([Frequencies(1, 1)] * first.edge_count))
        if observation is None:
            raise ScenarioError("the budget ends before profiling and the first round do; raise budget.time")
        self._observe(observation)
        return self._state, self._info()

    def step_steps(self, action: np.ndarray) -> Steps[Transition]:
        if self._episode is None:
            raise gymnasium.error.ResetNeeded("call reset() to begin an episode")
        if not np.isfinite(action).all() or np.size(action) != 2 * self.arena.scenario.edge_count:
            raise ValueError(f"an action is two finite numbers for each edge, not {action}")
        plan, accuracy, energy_mah = frequencies_of(action, self.most), self._accuracy, self._energy_mah
        observation = yield from self._episode.advance(plan)
        if observation is not None:
            self._observe(observation)
        is_over = observation is None or observation.time_left_s <= 1e-9
        if is_over:  # a round that the deadline cut has cost its energy, and made no model
            summary = self._episode.run.finish().summary
            self._accuracy, self._energy_mah, self._time_s = (
                summary["accuracy"],
                self._mah(summary["energy_j"]),
                summary["time_s"],
            )
            self._state, self._episode = self._state.copy(), None
            self._state[0, -2:] = 1 - self._time_s / self.budget_s, self._accuracy
        reward = self._value(self._accuracy) - self._value(accuracy) - self.epsilon * (self._energy_mah - energy_mah)
        return self._state, float(reward), is_over, False, self._info() | {"frequencies": [tuple(p) for p in plan]}

    def _observe(self, observation: CloudObservation) -> None:
        assert self._episode is not None
        self._state, self._time_s = self._make_state(observation), observation.now_s
        self._accuracy, self._energy_mah = observation.accuracy or 0.0, self._mah(self._episode.run.spent().total_j)

    def _info(self) -> dict[str, Any]:
        return {"seed": self._seed, "time_s": self._time_s, "accuracy": self._accuracy, "energy_mah": self._energy_mah}

    def _mah(self, energy_j: float) -> float:
        """For each device. Energy that is not measured costs nothing."""
        return 0.0 if math.isnan(energy_j) else energy_j / JOULES_PER_MAH / self.arena.scenario.device_count

    def _value(self, accuracy: float) -> float:
        return ARENA_BASE**accuracy if self.arena.method.reward == "arena" else accuracy

    def _calibrate(self) -> float:
        vanilla = VanillaHFL(kind="vanilla-hfl", training=self.arena.method.training)
        energy_mah = self._mah(self.arena.timed(vanilla, TRAINING_SEEDS.start).summary["energy_j"])
        return _COST_OF_ENERGY * (self._value(1.0) - self._value(0.0)) / energy_mah if energy_mah else 0.0
