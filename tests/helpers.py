import sys
import textwrap
from pathlib import Path

import numpy as np
import torch

from emu import cli
from emu.protocols.parts.scheduler import Scheduler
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
