"""Problems small enough to solve by hand."""

import numpy as np

from emu import streams
from tests.helpers import factory, save_data


def starting_at(values):
    """A linear model with no bias. With `start: own`, device i holds values[i]; otherwise all hold 0."""
    rows = np.reshape(values, (len(values), -1)).tolist()
    own = {streams.key(0, "model", index): row for index, row in enumerate(rows)}
    return factory(f"""
        def make():
            layer = nn.Linear({len(rows[0])}, 1, bias=False).double()
            layer.weight.data[0] = torch.tensor({own}.get(torch.initial_seed(), 0.0), dtype=torch.float64)
            return layer
    """)


def quadratic(scenario, scheduler, a, b, lr, samples=None, starts=(0,), **keys):
    """Device i minimises a_i (x - b_i)^2 / 2, with exact gradients."""
    owner = np.repeat(range(len(a)), samples or 1)
    x = np.sqrt(np.array(a)[owner] / 2)
    inputs = np.repeat(x[:, None], np.size(starts[0]), axis=1)
    data = {"path": save_data("q.npz", inputs, x * np.array(b)[owner], device_train=owner), "partition": "given"}
    training = {"lr": lr, "batch_size": 1000, "loss": "mse", "dtype": "float64"}
    keys = {"devices": [{"count": len(a), "compute": {"epoch": "1 s"}}]} | keys
    return scenario(scheduler, data=data, model=starting_at(starts), training=training, **keys)


def problem_q(scenario, kind, lr, settings=None, **keys):
    """Four devices on a star. The optimum is 8."""
    scheduler = {"kind": kind, "graph": "star", "diagnostics": False} | (settings or {})
    return quadratic(scenario, scheduler, [1, 2, 3, 4], [0, 4, 8, 12], lr, **keys)


def averaging(scenario, scheduler, starts, **keys):
    """No gradients: the devices only mix what they start with."""
    scheduler = {"start": "own", "diagnostics": False} | scheduler
    return quadratic(scenario, scheduler, [1] * len(starts), [0] * len(starts), 0, starts=starts, **keys)


def schedule_s(**more):
    """Device i wakes every i seconds."""
    return [{"compute": {"epoch": f"{ticks} s"}, **more} for ticks in (1, 2, 3, 4)]


def mean_and_spread(results):
    return results.model("it", 0).weight.squeeze().tolist(), results.metrics.consensus.iloc[-1]
