"""What one run's events say: where the devices' time went, and who kept others waiting."""

import numpy as np
import pandas as pd

_INSTANT_S = 2e-9
_KINDS_OF_NODE = ("cloud", "edge", "device")


def node_order(name: str) -> tuple[int, int]:
    kind, _, number = name.partition("-")
    return _KINDS_OF_NODE.index(kind), int(number or 0)


def time_shares(events: pd.DataFrame, devices: int, end_s: float) -> dict[str, float]:
    """The shares of all devices' time in which they computed, else sent or received, else waited."""
    is_transfer = events.kind == "transmit"
    received = events[is_transfer].assign(node=events.peer[is_transfer])
    spans = pd.concat([events, received], ignore_index=True)
    spans = spans[spans.node.str.startswith("device")]
    total_s = devices * end_s or 1.0
    computing, busy = _covered_s(spans[spans.kind == "compute"]) / total_s, _covered_s(spans) / total_s
    return {"computing": computing, "communicating": busy - computing, "waiting": max(1 - busy, 0.0)}


def _covered_s(spans: pd.DataFrame) -> float:
    """The length of the union of each node's spans, summed."""
    spans = spans.sort_values("start_s")
    reached_s = spans.end_s.groupby(spans.node).cummax().groupby(spans.node).shift().fillna(0.0)
    return float((spans.end_s - np.maximum(spans.start_s, reached_s)).clip(lower=0).sum())


def holdups(events: pd.DataFrame) -> pd.DataFrame:
    """A row for each step that began only when the last of its messages came.

    The steps are a server's aggregation of two models or more, and a device's computation after its neighbours'
    models. `straggler` sent that message, and `delay_s` is how long all else had been ready.
    """
    kinds = {column: events[column].str.partition("-")[0] for column in ("node", "peer") if len(events)}
    columns = ["waiter", "round", "time_s", "straggler", "delay_s"]
    if not kinds:
        return pd.DataFrame(columns=columns)
    is_upward = (kinds["node"] == "device") | (kinds["peer"] == "cloud")
    messages = events[(events.kind == "transmit") & events.completed & is_upward].sort_values("end_s", kind="stable")
    inboxes, found = dict(iter(messages.groupby("peer"))), []
    for waiter, steps in events[events.kind != "transmit"].sort_values("start_s", kind="stable").groupby("node"):
        if waiter not in inboxes:
            continue
        arrivals_s, senders = inboxes[waiter].end_s.to_numpy(), inboxes[waiter].node.to_numpy()
        starts_s = steps.start_s.to_numpy()
        arrived = np.searchsorted(arrivals_s, starts_s + _INSTANT_S)
        last, new = np.maximum(arrived - 1, 0), np.diff(arrived, prepend=0)
        ready_s = np.concatenate([[0.0], steps.end_s.to_numpy()[:-1]])
        ready_s = np.maximum(ready_s, np.where(new > 1, arrivals_s[np.maximum(last - 1, 0)], 0.0))
        least = 1 if str(waiter).startswith("device") else 2
        is_held = (new >= least) & (starts_s - arrivals_s[last] <= _INSTANT_S) & (starts_s - ready_s > _INSTANT_S)
        table = waiter, np.arange(1, len(steps) + 1), starts_s, senders[last], starts_s - ready_s
        found.append(pd.DataFrame(dict(zip(columns, table, strict=True)))[is_held])
    return pd.concat(found, ignore_index=True) if found else pd.DataFrame(columns=columns)
