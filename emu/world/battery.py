"""A device's battery, which ends the device when it is empty."""

import math
from collections.abc import Callable

from emu.traces.series import Signal
from emu.world.clock import INSTANT_S, Activity
from emu.world.nodes import Device, World

_LEAST_STEP_S = 1e-3  # between looks that find almost nothing drawn, as while a message waits out its latency


class Battery:
    """It is looked at whenever the device's state changes, and as soon as it could be empty in that state."""

    def __init__(self, world: World, device: Device, capacity_j: float, on_empty: Callable[[], None]) -> None:
        self.has_messages = False
        self._world, self._device, self._capacity_j, self._on_empty = world, device, capacity_j, on_empty
        radio = device._link.radio
        self._radio_w = 0.0 if radio is None else world.network.channels.signals[radio].peak
        self._power: Signal | None = None
        self._since_s = self._drawn_j = 0.0
        self._timer: Activity | None = None
        self._timer_s = math.inf

    def look(self, least_step_s: float = 0.0) -> None:
        device, clock = self._device, self._world.clock
        left_j, processor = self._left_j(), device._processor
        is_computing = device.index in self._world.meter.running
        self._power = None if device._is_down else processor.power if is_computing else processor.idle_power
        peak_w = (self._power.peak if self._power else 0.0) + self._radio_w * self.has_messages
        if peak_w > 0 and (look_s := clock.now + max(left_j / peak_w, least_step_s)) < self._timer_s:
            if self._timer:
                self._timer.cancel()
            self._timer_s, self._timer = look_s, clock.call_at(look_s, lambda: self._on_timer(left_j, peak_w))

    def _on_timer(self, earlier_left_j: float, peak_w: float) -> None:
        self._timer_s, left_j = math.inf, self._left_j()
        if left_j <= peak_w * 2 * INSTANT_S + self._capacity_j * 1e-14:
            self._on_empty()
        else:
            self.look(_LEAST_STEP_S if left_j > 0.99 * earlier_left_j else 0.0)

    def _left_j(self) -> float:
        now_s = self._world.clock.now
        self._drawn_j += self._power.integral(self._since_s, now_s) if self._power else 0.0
        self._since_s = now_s
        return self._capacity_j - self._drawn_j - self._world.network.radio_j(self._device)
