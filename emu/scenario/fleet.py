"""Settings of the devices, the edges, the cloud and their links."""

from collections.abc import Mapping
from typing import Annotated, Any, Literal, Self

from pydantic import Field, PlainValidator, ValidationInfo, model_validator

from emu.errors import ScenarioError, under
from emu.scenario import units
from emu.scenario.fields import (
    Bandwidth,
    Count,
    Fraction,
    Index,
    Joules,
    Latency,
    Load,
    Power,
    Seconds,
    Settings,
    Speed,
    Traced,
    TraceName,
    at_most_one,
    written_as,
)


def _durations(typed: Any, info: ValidationInfo) -> float | tuple[float, ...] | Traced:
    if isinstance(typed, Mapping):
        traced = Traced.model_validate(typed, context=info.context)
        if traced.offset is not None:
            raise ScenarioError("a list of durations follows the work, not the clock; remove offset", "offset")
        return traced
    if not isinstance(typed, list | tuple):
        return units.TIME.parse(typed)
    durations_s = []
    for index, item in enumerate(typed):
        with under(index):
            durations_s.append(units.TIME.parse(item))
    if not durations_s or min(durations_s) == 0:
        raise ScenarioError("a list of durations needs at least one, and each must be above 0 s")
    return tuple(durations_s)


Durations = Annotated[float | tuple[float, ...] | Traced, PlainValidator(_durations), written_as(units.TIME)]


class Compute(Settings):
    epoch: Durations | None = None
    speed: Speed | None = None
    trace: TraceName | None = None  # a curve of epoch time and energy against load
    load: Load | None = None
    power: Power | None = None
    idle_power: Power | None = None

    @model_validator(mode="after")
    def _check(self) -> Self:
        if at_most_one(self, "epoch", "speed", "trace") is None:
            raise ScenarioError("say how fast the device is, with epoch, speed or trace, as in epoch: 4 s")
        if self.speed == 0:
            raise ScenarioError("at a speed of 0 no work ever ends; give one above 0", "speed")
        if self.load is not None and self.trace is None:
            raise ScenarioError("load needs a load curve, as in trace: hwamei/pi-mnist", "load")
        if isinstance(self.load, float) and self.load > 100:
            raise ScenarioError("a load is at most 100 %", "load")
        return self


class Link(Settings):
    """`up` is what the node sends and `down` what it receives. For a `lan`, the node is a device."""

    bandwidth: Bandwidth | None = None
    up: Bandwidth | None = None
    down: Bandwidth | None = None
    trace: TraceName | None = None  # a table of transfer time against size or of regions, or a series
    latency: Latency | None = None
    duplex: Literal["full", "half"] = "full"
    loss: Annotated[Fraction, Field(lt=1)] = 0.0  # the share of messages that never get across

    @classmethod
    def expand(cls, short: Any) -> Any:
        return {"bandwidth": short} if isinstance(short, str | int | float) else short

    @model_validator(mode="after")
    def _check(self) -> Self:
        for direction in ("up", "down"):
            at_most_one(self, "bandwidth", "trace", direction)
            if self.duplex == "half" and getattr(self, direction) is not None:
                raise ScenarioError("a half-duplex link has one capacity; give it as bandwidth", direction)
        for name in ("bandwidth", "up", "down"):
            if getattr(self, name) == 0:
                raise ScenarioError("at a bandwidth of 0 no message ever arrives; give one above 0", name)
        return self


class DeviceLink(Link):
    power: Power | None = None


class Spells(Settings):
    """The mean times that a device stays up and down."""

    up: Annotated[Seconds, Field(gt=0)]
    down: Seconds


def _availability(typed: Any, info: ValidationInfo) -> Spells | Traced:
    kind = Traced if isinstance(typed, Mapping) and "trace" in typed else Spells
    return kind.model_validate(typed, context=info.context)


Availability = Annotated[Spells | Traced, PlainValidator(_availability), written_as(units.TIME)]


class Devices(Settings):
    count: Count = 1
    compute: Compute
    link: DeviceLink | None = None
    edge: Index | None = None
    availability: Availability | None = None
    battery: Annotated[Joules, Field(gt=0)] | None = None


class Edges(Settings):
    count: Count = 1
    link: Link | None = None
    lan: Link | None = None
    region: str | None = None  # in the table of regions that its link names
    aggregate: Seconds = 0.0


class Cloud(Settings):
    link: Link | None = None
    region: str | None = None
    aggregate: Seconds = 0.0
