"""`emu.run` and `emu.load`."""

import math
from collections.abc import Callable, Mapping, Sequence
from contextlib import ExitStack
from functools import partial
from os import PathLike
from pathlib import Path
from typing import TYPE_CHECKING, Any

from emu.errors import EmuError
from emu.handles import Executor
from emu.results.folder import PLOT, Folder, Manifest
from emu.results.records import Record, RecordWriter, RunKey
from emu.results.tables import Results
from emu.runner.run import Run, rare_collections
from emu.scenario.document import Source
from emu.scenario.task import Model
from emu.studies.manifest import make_manifest, with_provenance
from emu.studies.study import Study
from emu.world.log import KINDS, Log

if TYPE_CHECKING:
    from torch import nn

Progress = Callable[[str, float], None]  # the run in hand, and the share of the study that is done


def run(
    scenario: Source,
    out: str | PathLike[str] | None = None,
    timing_only: bool = False,
    device: str = "cpu",
    *,
    only: str | Sequence[str] = (),
    overrides: Mapping[str, Any] | None = None,
    workers: int | None = None,
    progress: Progress | None = None,
) -> Results:
    """Run every scheduler of a scenario on every seed.

    `scenario` is a file, a bundled name or a dict, and `overrides` maps dotted keys to values. Without `out`,
    nothing is written. With it, the runs that the folder holds of this very study are kept.
    """
    with rare_collections():
        study = Study(scenario, overrides, [only] if isinstance(only, str) else only, timing_only, device)
    return run_study(study, None if out is None else Path(out), workers, progress)


def load(folder: str | PathLike[str]) -> Results:
    """The finished runs in a folder of results."""
    stored = Folder(Path(folder))
    records = stored.finished()
    if not records:
        raise EmuError(f"{folder} holds no finished run yet")
    return Results(stored.manifest, records, stored.path, partial(_make_module, stored.manifest))


def run_study(study: Study, out: Path | None, workers: int | None, progress: Progress | None) -> Results:
    if workers is not None and workers < 1:
        raise EmuError(f"workers must be 1 or more, not {workers}")
    manifest, seeds = make_manifest(study), study.scenario.seeds
    folder = None if out is None else Folder.claim(out, with_provenance(manifest, study))
    records = folder.finished() if folder else {}
    missing = [(label, seed) for seed in seeds for label in study.labels if (label, seed) not in records]

    def show(done: int, share: float) -> None:
        if progress:
            progress("{}, seed {}".format(*missing[done]), (done + min(share, 1)) / len(missing))

    with ExitStack() as stack, study.document.locating():
        executor_for = _executors(study, workers, stack)
        for done, (label, seed) in enumerate(missing):
            path = folder.run_path(label, seed) if folder else None
            with rare_collections():
                records[label, seed] = _run_one(
                    study, label, seed, executor_for(label, seed), path, partial(show, done)
                )
            show(done, 1)

    wanted = {(label, seed): records[label, seed] for label in study.labels for seed in seeds}
    results = Results(folder.manifest if folder else manifest, wanted, out, partial(_make_module, manifest))
    if out is not None and not study.timing_only:
        from emu.report.plot import plot_accuracy

        plot_accuracy(results if len(wanted) == len(records) else load(out), out / PLOT)
    return results


def _executors(study: Study, workers: int | None, stack: ExitStack) -> Callable[[str, int], Executor | None]:
    if study.timing_only:
        return lambda label, seed: None
    from emu.learning.executor import WaveExecutor
    from emu.learning.workers import Workers

    cores = stack.enter_context(Workers(workers))
    return lambda label, seed: WaveExecutor(study.task(label, seed), study.trainer(label, seed)[0], cores)


def _run_one(
    study: Study, label: str, seed: int, executor: Executor | None, path: Path | None, show: Callable[[float], None]
) -> Record:
    blueprint = study.blueprint(label, seed)
    key = RunKey(label, seed, study.scenario.budget.time or math.nan)
    with RecordWriter(key, KINDS, blueprint.node_names, path) as writer:
        outcome = Run(blueprint, study.schedulers[label], executor, Log(writer.add), show).complete()
        return writer.finish(outcome.summary, outcome.metrics, outcome.state)


def _make_module(manifest: Manifest, label: str, seed: int) -> "nn.Module":
    import torch

    from emu.learning.models import build_model

    scenario = manifest["scenario"]
    settings = Model.model_construct(**scenario["model"])
    if settings.factory and not Path(settings.factory.rpartition(":")[0]).exists():
        fix = "load results.state(scheduler, seed) into a model of your own"
        raise EmuError(f"the model's factory, {settings.factory}, is no longer there; {fix}")
    training = scenario["training"] | scenario["schedulers"][label].get("training", {})
    module, _ = build_model(settings, tuple(manifest["sample_shape"]), manifest["outputs"], seed)
    return module.to(getattr(torch, training["dtype"]))
