"""What a trace's name stands for: a file, a folder, a glob, a bundled trace or part of the catalogue."""

import fnmatch
import glob
import re
from pathlib import Path

from emu import bundle
from emu.errors import ScenarioError, suggest

_SUFFIXES = (".csv", ".tsv", ".txt", ".parquet")


def entry_of(name: str) -> str | None:
    entry = name.partition("/")[0]
    return entry if entry in bundle.catalogue() else None


def entry_folder(entry: str) -> Path:
    from emu.traces import catalogue

    return catalogue.get(entry)


def path_of(name: str) -> Path:
    if entry := entry_of(name):
        return entry_folder(entry) / f"{name.partition('/')[2]}.csv"
    return Path(name) if Path(name).is_absolute() else bundle.traces()[name]


def members(name: str) -> list[str] | None:
    """The names of a set's traces, in natural order; None if `name` is one trace."""
    if Path(name).is_absolute():
        if Path(name).is_file():
            return None
        if Path(name).is_dir():
            files = [path for path in Path(name).iterdir() if path.suffix.lower() in _SUFFIXES]
        else:
            files = list(map(Path, glob.glob(name)))
        found = [str(path) for path in files if path.is_file() and not path.name.startswith(".")]
        if not found:
            raise ScenarioError(f"{name} holds no trace; expected files that end in {', '.join(_SUFFIXES)}")
        return sorted(found, key=natural_order)
    known = list(bundle.traces())
    if entry := entry_of(name):
        folder = entry_folder(entry)
        known = [f"{entry}/{path.relative_to(folder).as_posix()[:-4]}" for path in folder.rglob("*.csv")]
    if name in known:
        return None
    found = fnmatch.filter(known, name) or fnmatch.filter(known, name.rstrip("/") + "/*")
    if not found:
        raise ScenarioError(f"there is no trace {name}; {suggest(name, sorted(known)[:100])}")
    return sorted(found, key=natural_order)


def natural_order(name: str) -> tuple[list[str | int], str]:
    """pi2 before pi10."""
    parts = re.split(r"([0-9]+)", name)
    return [int(part) if index % 2 else part.casefold() for index, part in enumerate(parts)], name
