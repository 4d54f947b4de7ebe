"""A discrete-event emulator for federated and decentralized learning."""

from importlib import import_module
from typing import Any

__version__ = "0.1.0"

# Imported on first use, so that `emu --help` loads no numerical library.
_HOMES = {
    "run": "emu.studies.api",
    "load": "emu.studies.api",
    "Results": "emu.results.tables",
    "EmuError": "emu.errors",
    "ScenarioError": "emu.errors",
}
__all__ = list(_HOMES)


def __getattr__(name: str) -> Any:
    if name not in _HOMES:
        raise AttributeError(f"module 'emu' has no attribute {name!r}")
    return getattr(import_module(_HOMES[name]), name)
