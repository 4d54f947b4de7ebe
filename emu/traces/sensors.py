"""The power that this machine draws, where Linux exposes it through powercap or hwmon."""

import platform
import re
from dataclasses import dataclass
from pathlib import Path


@dataclass
class Sensor:
    """An energy counter in microjoules that wraps at `wrap_uj`, or with none, a gauge in microwatts."""

    name: str
    path: Path
    wrap_uj: float | None = None
    _last_uj: float = 0.0

    def joules_in(self, elapsed_s: float) -> float:
        """Since the last call, which was that long ago."""
        reading = float(self.path.read_text())
        if self.wrap_uj is None:
            return 1e-6 * reading * elapsed_s
        spent_uj, self._last_uj = reading - self._last_uj, reading
        return 1e-6 * (spent_uj if spent_uj >= 0 else spent_uj + self.wrap_uj)


def find_sensors(root: Path = Path("/sys/class")) -> list[Sensor]:
    """Sensors that do not overlap: the whole platform, else its CPU packages, else one hwmon chip's first channel."""
    zones = [
        Sensor(f"powercap {_read(zone / 'name')}", zone / "energy_uj", float(_read(zone / "max_energy_range_uj") or 0))
        for zone in sorted(root.glob("powercap/*"))
        if re.fullmatch(r"[\w-]+(?<!-mmio):\d+", zone.name) and _read(zone / "energy_uj").isdecimal()
    ]
    if zones:
        return [zone for zone in zones if zone.name.endswith("psys")] or zones
    for chip in sorted(root.glob("hwmon/*")):
        name = _read(chip / "name")
        if re.match("amdgpu|nouveau|i915|xe$|BAT|ucsi", name):  # a graphics card's or a charger's, not the training's
            continue
        for file, wrap_uj in (("energy1_input", 2.0**64), ("power1_input", None), ("power1_average", None)):
            if _read(chip / file).isdecimal():
                return [Sensor(f"hwmon {name}", chip / file, wrap_uj)]
    return []


def hardware_name() -> str:
    cpu = re.search(r"^model name\s*: (.+)", _read(Path("/proc/cpuinfo")), re.MULTILINE)
    return _read(Path("/proc/device-tree/model")) or (cpu[1] if cpu else platform.processor() or platform.machine())


def _read(path: Path) -> str:
    """Empty where the file is missing, or is for root alone, as energy counters often are."""
    try:
        return path.read_text().strip("\0\n ")
    except OSError:
        return ""
