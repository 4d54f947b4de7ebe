"""Other people's measurements: fetched from pinned addresses, converted, and kept in the cache."""

import csv
from collections.abc import Callable, Iterator
from pathlib import Path
from tempfile import TemporaryDirectory
from urllib.parse import quote

import numpy as np

from emu import bundle
from emu.errors import ScenarioError, suggest
from emu.traces.cleaning import POWER, Log
from emu.traces.draft import Draft, file_name
from emu.traces.fetching import cache_folder, fetch
from emu.traces.importers import Request, import_file
from emu.traces.levels import power_levels
from emu.traces.moments import read_moments
from emu.traces.sheet import Sheet

_CONVERSION = 1  # raise it when a recipe's result changes, so that no cache holds the old one
_Converted = Iterator[tuple[str, Draft]]


def folder_of(entry: str) -> Path:
    return cache_folder() / f"traces-{_CONVERSION}" / entry


def files_of(entry: str) -> list[tuple[str, str, str]]:
    """Each file's place in a mirror, its address and its hash."""
    about = bundle.catalogue()[entry]
    base = f"https://raw.githubusercontent.com/{about['repository']}/{about['commit']}/"
    with (bundle.TRACES / "catalogue-files.tsv").open(encoding="utf-8") as file:
        rows = [row for row in csv.DictReader(file, delimiter="\t") if row["file"].startswith(f"{entry}/")]
    return [(row["file"], base + quote(row["path"]), f"sha256:{row['sha256']}") for row in rows]


def get(entry: str) -> Path:
    """The folder of an entry's traces. It appears whole or not at all."""
    if entry not in bundle.catalogue():
        raise ScenarioError(f"the catalogue has no {entry}; {suggest(entry, bundle.catalogue())}")
    folder = folder_of(entry)
    if folder.is_dir():
        return folder
    cache_folder().mkdir(parents=True, exist_ok=True)
    credit = {key: bundle.catalogue()[entry][key] for key in ("source", "licence")}
    with TemporaryDirectory(dir=cache_folder()) as scratch:
        _download(entry, Path(scratch))
        converted = Path(scratch, "converted")
        for name, draft in _RECIPES[entry](Path(scratch, entry)):
            (converted / name).parent.mkdir(parents=True, exist_ok=True)
            draft.about |= credit
            draft.write(converted / name)
        folder.parent.mkdir(exist_ok=True)
        try:
            converted.rename(folder)
        except OSError:
            if not folder.is_dir():  # else another process was quicker
                raise
    return folder


def _download(entry: str, folder: Path) -> None:
    import pooch

    logger = pooch.get_logger()
    was_disabled, logger.disabled = logger.disabled, True  # it would print a line for each of 60 small files
    try:
        for file, url, known_hash in files_of(entry):
            fetch(url, file, known_hash, folder / file, "set EMU_MIRROR to a folder or URL that holds a copy")
    finally:
        logger.disabled = was_disabled


def _one(path: Path, form: str = "table", **request: object) -> Draft:
    return import_file(path, form, Request(**request))[None]  # type: ignore[arg-type]


def _solis(raw: Path) -> _Converted:
    for path in raw.iterdir():
        yield file_name(path.stem.removeprefix("wifi_")), _one(path, time="1", value="2", unit="Mbit/s")


def _mahimahi(raw: Path) -> _Converted:
    for path in raw.iterdir():
        yield f"{path.stem}-{path.suffix[1:]}.csv", _one(path, "mahimahi")


def _planetlab(raw: Path) -> _Converted:
    for path in raw.glob("*/*"):
        yield file_name(path.name.replace(" ", "")), _one(path, period=300.0, unit="%")


def _alibaba(raw: Path) -> _Converted:
    for path in raw.iterdir():
        days, _, period = path.stem.removeprefix("machine_usage_").partition("_grouped_")
        yield f"{days}.csv", _one(path, period=float(period.split("_")[0]), value="cpu_util_percent", unit="%")


def _skyplane(raw: Path) -> _Converted:
    where = ["src_tier=PREMIUM", "dst_tier=PREMIUM"]
    pairs = {"origin": "src_region", "destination": "dst_region", "where": where}
    yield "latency.csv", _one(raw / "latency.csv", "regions", value="avg_rtt", unit="ms", round_trip=True, **pairs)
    yield "throughput.csv", _one(raw / "throughput.csv", "regions", value="throughput_received", unit="bit/s", **pairs)


def _pi_power(raw: Path) -> _Converted:
    for folder in raw.iterdir():
        threads = Sheet(folder / "mulX_bench_1.csv")
        busy = [(threads.numbers(0).min(), threads.numbers(1).max())]
        draft = _one(folder / "powerspy_1.log", time="1", value="4", unit="W", drop_spikes=True, busy=busy)
        yield f"{folder.name}.csv", draft


def _pi4_rounds(raw: Path) -> _Converted:
    for folder in raw.iterdir():
        for device, draft in import_file(folder / "time_consuming.csv", "rounds", Request(unit="s")).items():
            yield f"{folder.name.partition('_')[0]}/{device}.csv", draft


def _pi5_power(raw: Path) -> _Converted:
    """One pair of levels for all three training steps. The logs are in W, whatever their header says."""
    events = Sheet(raw / "fl_20250328_RPi5.csv")
    starts_s, ends_s = (read_moments(events, 0)[events.texts(1) == name] for name in ("fit_init", "fit_end"))
    yield "epochs.csv", Draft({"epoch (s)": (ends_s - starts_s).round(6)})
    training = [Sheet(path) for path in sorted(raw.glob("power_*.csv"))[::2]]  # the others are of evaluation
    parts = [(sheet.lines, sheet.numbers(1), read_moments(sheet, 0)) for sheet in training]
    log = Log(raw, POWER, "W", *map(np.concatenate, zip(*parts, strict=True)))
    yield "power.csv", power_levels(log, list(zip(starts_s, ends_s, strict=True)))


def _skype(raw: Path) -> _Converted:
    for device, draft in import_file(raw / "SKYPE.avt", "intervals", Request()).items():
        yield f"{device}.csv", draft


_RECIPES: dict[str, Callable[[Path], _Converted]] = {
    "solis-wifi": _solis,
    "mahimahi-lte": _mahimahi,
    "planetlab-cpu": _planetlab,
    "alibaba2018-cpu": _alibaba,
    "skyplane": _skyplane,
    "pi-power": _pi_power,
    "pi4-fedavg-rounds": _pi4_rounds,
    "pi5-flower-power": _pi5_power,
    "skype-availability": _skype,
}
