"""Sending without waiting, for asynchronous gossip."""

from collections.abc import Callable
from functools import partial
from typing import Any

from emu.world.nodes import Device


class Pusher:
    """A device has at most one message on its way to each neighbour, so no queue grows behind a slow link."""

    def __init__(self, device: Device, deliver: Callable[[Device, Any], None], reliable: bool) -> None:
        self._device, self._deliver, self._reliable = device, deliver, reliable
        self._busy: set[Device] = set()

    def is_free(self, peer: Device) -> bool:
        return peer not in self._busy and not peer.missing

    def push(self, peer: Device, content: Any, size_bytes: float | None = None) -> None:
        self._busy.add(peer)
        self._device.send(peer, content, size_bytes, self._reliable).callbacks.append(partial(self._arrive, peer))

    def _arrive(self, peer: Device, message: Any) -> None:
        self._busy.remove(peer)
        if message.value is not None:
            self._deliver(peer, message.value)
