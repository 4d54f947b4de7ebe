"""Messages on the tree of devices, edges and the cloud."""

import math
from typing import TYPE_CHECKING, Any

from emu.errors import RunError
from emu.world.clock import INSTANT_S, Activity, Clock
from emu.world.links import Channels, Link, Path
from emu.world.log import TRANSMIT, Log

if TYPE_CHECKING:
    from emu.world.flows.engine import Engine


class Station:
    """A place in the tree. `link` joins it to the outside, and `lan` is shared by all below it."""

    def __init__(self, name: str, rank: int, link: Link, lan: Link) -> None:
        self.name = name
        self._rank = rank
        self._link, self._lan = link, lan
        self._parent: Station | None = None

    def __repr__(self) -> str:
        return self.name


class Transfer(Activity):
    def __init__(self, network: "Network", sender: Station, receiver: Station, size_bytes: float, content: Any) -> None:
        self.env, self.callbacks, self.result = network.clock, [], content
        self.network, self.sender, self.receiver, self.size_bytes = network, sender, receiver, size_bytes
        self.start_s = network.clock._now
        self.order = (receiver._rank << 32) + sender._rank
        self.energy_j = network.no_energy_j

    def end(self) -> None:
        del self.network.in_flight[self]
        self.record(self.size_bytes, True)

    def record(self, moved_bytes: float, completed: bool) -> None:
        network, sender, receiver = self.network, self.sender._rank, self.receiver._rank
        network.ended_bytes += moved_bytes
        network.log.add(
            (TRANSMIT, sender, receiver, self.start_s, self.env._now, moved_bytes, self.energy_j, completed)
        )


class Network:
    def __init__(self, clock: Clock, log: Log, channels: Channels, has_energy: bool) -> None:
        self.clock, self.log = clock, log
        self.no_energy_j = 0.0 if has_energy else math.nan
        self.ended_bytes = 0.0
        self.next_s = math.inf
        self.in_flight: dict[Transfer, int | None] = {}
        self._flows: dict[int, Transfer] = {}
        self._paths: dict[tuple[Station, Station, float], Path] = {}
        self._has_radios = any(channels.is_radio)
        self._engine: Engine | None = None
        if not all(channels.is_radio):
            from emu.world.flows import engine  # Numba takes half a second, which instant links can do without

            self._engine = engine.Engine(channels.signals, channels.is_radio, INSTANT_S)

    def attach(self, station: Station, parent: Station) -> None:
        station._parent = parent
        self._paths.clear()

    def send(self, sender: Station, receiver: Station, size_bytes: float, value: Any) -> Transfer:
        path = self._paths.get((sender, receiver, size_bytes)) or self._find_path(sender, receiver, size_bytes)
        transfer = Transfer(self, sender, receiver, size_bytes, value)
        start_s = transfer.start_s + path.latency_s
        for latency in path.traced_latencies:
            start_s += latency.at(transfer.start_s + INSTANT_S)
        if path.route is None:
            self.in_flight[transfer] = None
            self.clock.at(start_s, transfer)
        else:
            assert self._engine is not None
            flow = self.in_flight[transfer] = self._engine.launch(path.route, float(size_bytes), start_s)
            self._flows[flow] = transfer
            if start_s < self.next_s:
                self.next_s = start_s
        return transfer

    def advance(self, limit_s: float) -> tuple[float, list[Transfer]]:
        engine = self._engine
        assert engine is not None
        while True:
            reached_s, self.next_s, arrived = engine.advance(limit_s)
            if arrived:
                break
            if self.next_s > limit_s + INSTANT_S:
                return limit_s, []
            if limit_s == math.inf and not engine.has_moved:
                raise self.clock.deadlock(
                    f"{stuck.receiver} waits for a message from {stuck.sender}, whose links are never all up at once"
                    for stuck in self.in_flight
                )
        if self._has_radios:
            for flow in arrived:
                self._flows[flow].energy_j += engine.energy_j.item(flow)
        return reached_s, list(map(self._flows.pop, arrived))

    def totals_at(self, time_s: float) -> tuple[float, float]:
        """Bytes through and radio energy, at a time between now and the next event."""
        in_flight_bytes, radio_j = self._engine.totals_at(time_s) if self._engine else (0.0, 0.0)
        return self.ended_bytes + (max(in_flight_bytes, 0.0) if self._flows else 0.0), radio_j

    def cut(self) -> None:
        """Log what is still on its way, with what has got through."""
        if self._engine:
            self._engine.cut(self.clock.now)
        for transfer, flow in self.in_flight.items():
            moved_bytes = 0.0
            if self._engine and flow is not None:
                moved_bytes = self._engine.moved_bytes(flow)
                transfer.energy_j += self._engine.energy_j.item(flow)
            if transfer.start_s < self.clock.now - INSTANT_S:
                transfer.record(moved_bytes, completed=False)
        self.in_flight, self._flows = {}, {}

    def _find_path(self, sender: Station, receiver: Station, size_bytes: float) -> Path:
        if not 0 <= size_bytes < math.inf:
            raise RunError(f"{sender} sends {size_bytes} bytes to {receiver}, but a size is finite and not negative")
        rising, falling = _line_to_root(sender), _line_to_root(receiver)
        while rising and falling and rising[-1] is falling[-1]:
            del rising[-1], falling[-1]
        hops = [(link, True) for station in rising for link in _links_above(station)]
        hops += [(link, False) for station in reversed(falling) for link in reversed(_links_above(station))]
        path = self._paths[sender, receiver, size_bytes] = Path(hops, size_bytes)
        if self._engine and path.weights:
            path.route = self._engine.add_route(path.weights, path.radios)
        return path


def _line_to_root(station: Station) -> list[Station]:
    return [station] if station._parent is None else [station, *_line_to_root(station._parent)]


def _links_above(station: Station) -> tuple[Link, Link]:
    assert station._parent is not None
    return station._link, station._parent._lan
