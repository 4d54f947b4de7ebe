import sys
import textwrap
import time
from pathlib import Path

import numpy as np
import pandas as pd
import torch

from emu import cli
from emu.protocols.parts.scheduler import Scheduler
from emu.runner.run import Run
from emu.studies.api import run_plan
from emu.studies.plan import Plan


def save_data(path, x, y, x_test=None, y_test=None, **more):
    test = {"x_test": x if x_test is None else x_test, "y_test": y if y_test is None else y_test}
    np.savez(path, x_train=x, y_train=y, **test, **more)
    return str(path)


def write(name, text):
    Path(name).write_text(textwrap.dedent(text).lstrip("\n"), encoding="utf-8")
    return str(Path(name).resolve())


def series(name, header, rows):
    return {"trace": write(name, "\n".join([f"time (s),{header}", *(f"{time},{value}" for time, value in rows)]))}


def factory(source, name="net.py"):
    header = "import torch\nfrom torch import nn\nfrom torch.nn import functional as F\n"
    return {"factory": write(name, header + textwrap.dedent(source)) + ":make"}


def flat(state):
    return torch.cat([tensor.detach().double().flatten() for tensor in state.values()])


def assert_same(one, other, **tolerance):
    """The four tables are equal: exactly, unless a tolerance is given."""
    for name in ("summary", "metrics", "events", "values"):
        pd.testing.assert_frame_equal(getattr(one, name), getattr(other, name), check_exact=not tolerance, **tolerance)


def count_runs(monkeypatch):
    """A list that gains the scheduler's kind whenever a run starts in this process."""
    started, complete = [], Run.complete
    monkeypatch.setattr(Run, "complete", lambda run: started.append(run._scheduler.kind) or complete(run))
    return started


def run_protocol(scenario, protocol, timing_only=True):
    """Run a generator function of the fleet in place of the scenario's scheduler."""

    class Own(Scheduler):
        def run(self, fleet):
            return protocol(fleet)

    plan = Plan(scenario, timing_only=timing_only)
    plan.studies[0].schedulers["it"] = Own(kind="own")
    return run_plan(plan)


def command(capsys, *arguments):
    """The exit status, output and errors of the `emu` command."""
    argv, sys.argv = sys.argv, ["emu", *map(str, arguments)]
    try:
        cli.main()
    except SystemExit as stop:
        return stop.code, *capsys.readouterr()
    finally:
        sys.argv = argv


def finished_runs(folder):
    return {path.name for path in Path(folder).glob("runs/[!.]*") if path.is_dir()}


def wait_until(is_so, most_s=120):
    deadline_s = time.monotonic() + most_s
    while not is_so():
        assert time.monotonic() < deadline_s, "it never came to that"
        time.sleep(0.005)
