"""Turns a scenario's settings of compute and links into each node's processor and links."""

import math
from collections import Counter
from collections.abc import Callable, Iterator
from functools import lru_cache

import numpy as np

from emu import streams
from emu.errors import ScenarioError, under
from emu.scenario import fleet as settings
from emu.scenario import units
from emu.scenario.fields import Settings, Traced, Varying
from emu.scenario.schema import Scenario
from emu.traces.library import TraceLibrary
from emu.traces.series import Constant, Replay, Series, Signal
from emu.traces.summaries import LoadCurve, TransferTable
from emu.world.links import INSTANT_LINK, Channels, Link
from emu.world.processor import Processor
from emu.world.workload import Workload

_MINUTES = 2**14  # a table's spread repeats after 11 days


class Hardware:
    """The hardware of one seed. Every draw is keyed by the node, so it is the same for all schedulers."""

    def __init__(self, scenario: Scenario, traces: TraceLibrary, seed: int, workload: Workload) -> None:
        self.channels = Channels()
        self._traces, self._seed, self._payload_bytes = traces, seed, workload.payload_bytes
        self._users: Counter[str] = Counter()
        for group in (*scenario.devices, *scenario.edges, scenario.cloud):
            self._users.update(dict.fromkeys(_files_in(group), getattr(group, "count", 1)))

    def processor(self, compute: settings.Compute, node: str, mean_shard: float) -> Processor:
        stretch: Callable[[int, float], float] | None = None
        power = self._signal(compute, "power", units.POWER, node)
        if compute.trace is not None:
            with under("trace"):
                curve = self._traces.load_curve(compute.trace)
            load = self._signal(compute, "load", units.LOAD, node) or Constant(0.0)
            speed: Signal | None = _through(curve.speed, load)
            if power is None and curve.energy_j is not None:
                power = _through(curve.power, load)
            if curve.has_spread:
                stretch = self._sampled_stretch(curve, load, node)
        elif isinstance(compute.epoch, float):
            speed = Constant(mean_shard / compute.epoch if compute.epoch else math.inf)
        elif compute.epoch is not None:
            with under("epoch"):
                listed_s = self._traces.durations(compute.epoch) if isinstance(compute.epoch, Traced) else compute.epoch
            mean_s = float(np.mean(listed_s))
            speed, stretch = (Constant(mean_shard / mean_s), lambda k, _: float(listed_s[k % len(listed_s)]) / mean_s)
        else:
            speed = self._signal(compute, "speed", units.SPEED, node)
        if power is None and compute.idle_power is not None:
            raise ScenarioError("idle_power needs power beside it, as in power: 5 W", "idle_power")
        assert speed is not None
        return Processor(speed, stretch, power, self._signal(compute, "idle_power", units.POWER, node))

    def link(self, link: settings.Link | None, node: str) -> Link:
        if link is None:
            return INSTANT_LINK
        latencies = [self._signal(link, "latency", units.TIME, node)]
        both = self._signal(link, "bandwidth", units.BANDWIDTH, node)
        table = None
        if link.trace is not None:
            with under("trace"):
                if self._traces.is_series(link.trace):
                    both = self._replay(Traced.model_construct(trace=link.trace), units.BANDWIDTH, node)
                else:
                    table = self._traces.transfer_table(link.trace)
                    pace, latency = _spread(table, self._seed, self._payload_bytes)
                    offset_s = 60.0 * (streams.key(self._seed, "minute", node) % _MINUTES)
                    both = Replay(pace, offset_s)
                    latencies.append(Replay(latency, offset_s))
        up = self.channels.add(both or self._signal(link, "up", units.BANDWIDTH, node))
        down = up
        if link.duplex == "full":
            down = self.channels.add(both or self._signal(link, "down", units.BANDWIDTH, node))
        radio = None
        if isinstance(link, settings.DeviceLink):
            radio = self.channels.add(self._signal(link, "power", units.POWER, node), is_radio=True)
        return Link(up, down, radio, tuple(filter(None, latencies)), table, link.loss)

    def availability(self, group: settings.Devices, node: str) -> Replay | settings.Spells | None:
        """A trace is above 0 while the device is up."""
        if not isinstance(group.availability, Traced):
            return group.availability
        return self._replay(group.availability, units.AVAILABILITY, node)

    def _signal(self, owner: Settings, key: str, dimension: units.Dimension, node: str) -> Signal | None:
        value: Varying | None = getattr(owner, key)
        if not isinstance(value, Traced):
            return None if value is None else Constant(value)
        with under(key):
            return self._replay(value, dimension, node)

    def _replay(self, traced: Traced, dimension: units.Dimension, node: str) -> Replay:
        series = self._traces.series(traced, dimension)
        if traced.offset is not None:
            return Replay(series, traced.offset)
        is_shared = self._users[traced.trace] != 1  # peer links are not counted, and always share
        return Replay(
            series, series.period_s * streams.uniform(streams.key(self._seed, "offset", node)) if is_shared else 0.0
        )

    def _sampled_stretch(self, curve: LoadCurve, load: Signal, node: str) -> Callable[[int, float], float]:
        key = streams.key(self._seed, "epoch time", node)
        return lambda epoch, start_s: _whiskers(curve, load.at(start_s)).draw(streams.uniform(key, epoch))


_whiskers = lru_cache(maxsize=1024)(LoadCurve.whiskers)


@lru_cache(maxsize=256)
def _map(curve: Callable[[np.ndarray], np.ndarray], load: Series | float) -> Series | float:
    return Series(load.times_s, curve(load.values)) if isinstance(load, Series) else float(curve(np.array(load)))


def _through(curve: Callable[[np.ndarray], np.ndarray], load: Signal) -> Signal:
    """The speed or the power that a load leads to."""
    mapped = _map(curve, load.series if isinstance(load, Replay) else load.peak)
    if isinstance(mapped, Series):
        assert isinstance(load, Replay)
        return Replay(mapped, load.offset_s)
    return Constant(mapped)


@lru_cache(maxsize=16)
def _spread(table: TransferTable, seed: int, payload_bytes: float) -> tuple[Series, Series]:
    """A table's pace and latency, minute by minute. Each link enters them at a minute of its own."""
    uniforms = streams.generator(seed, "transfer time").random(_MINUTES).tolist()
    multiples = np.array(list(map(table.whiskers(payload_bytes).draw, uniforms)))
    times_s = 60.0 * np.arange(_MINUTES + 1)
    return Series(times_s, 1 / multiples), Series(times_s, table.latency_s * multiples)


def _files_in(group: Settings) -> Iterator[str]:
    for key, value in group:
        if isinstance(value, Settings):
            yield from _files_in(value)
        elif key == "trace" and value is not None:
            yield value
