"""`emu.train`: train the learned schedulers of a scenario."""

from collections.abc import Callable, Mapping, Sequence
from pathlib import Path
from typing import Any

from emu.errors import ScenarioError, suggest
from emu.learning.models import seeded
from emu.rl.course import Course, Progress
from emu.rl.dqn import train_favor
from emu.rl.episodes import Arena, learned_schedulers
from emu.rl.ppo import train_hwamei
from emu.runner.run import rare_collections
from emu.scenario.document import Source, read_document

_TRAINERS: dict[str, Callable[[Arena[Any], Course, int], None]] = {"hwamei": train_hwamei, "favor": train_favor}


def train(
    scenario: Source,
    only: str | Sequence[str] = (),
    episodes: int | None = None,
    seed: int = 0,
    *,
    overrides: Mapping[str, Any] | None = None,
    workers: int | None = None,
    device: str = "cpu",
    progress: Progress | None = None,
) -> dict[str, Path]:
    """Train each up to its number of episodes, going on from where it was stopped. Returns each one's folder."""
    methods = learned_schedulers(read_document(scenario, overrides))
    if not methods:
        raise ScenarioError("no scheduler of this scenario learns; add one, as in agent: {kind: hwamei}")
    labels = ([only] if isinstance(only, str) else only) or list(methods)
    for label in labels:
        if label not in methods:
            raise ScenarioError(f"no learned scheduler is called {label}; {suggest(label, methods)}")
    for label in labels:
        kind, settings = methods[label].kind, {} if episodes is None else {"episodes": episodes}
        arena: Arena[Any] = Arena(scenario, kind, label, overrides, settings, workers, device)
        # Stable-Baselines3 seeds the global generators, so the host gets its own states back.
        with arena.workers, seeded(seed), rare_collections():
            course = Course(arena, progress)
            try:
                if course.done < course.episodes:
                    _TRAINERS[kind](arena, course, seed)
            finally:
                if course.done and course.folder.is_dir():
                    course.plot()
    return {label: methods[label].policy.own for label in labels}
