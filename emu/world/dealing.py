"""Which file of a folder or a glob each node replays. The deal is the same on every seed."""

import glob
import re
from collections import Counter
from collections.abc import Iterator
from pathlib import PurePath

from emu import streams
from emu.errors import Key, ScenarioError, under
from emu.scenario.fields import Settings
from emu.scenario.schema import Scenario
from emu.traces.library import TraceLibrary
from emu.traces.names import natural_order

_LINK_WORDS = ("link", "bandwidth", "throughput")
_WORDS_OF_KEY = {
    "speed": ("speed",),
    "epoch": ("epoch", "epochs"),
    "trace": ("curve",),
    "load": ("load",),
    "power": ("power",),
    "idle_power": ("power",),
    "link": _LINK_WORDS,
    "bandwidth": _LINK_WORDS,
    "up": ("up", *_LINK_WORDS),
    "down": ("down", *_LINK_WORDS),
    "latency": ("latency",),
    "availability": ("availability",),
}
_WORD = "|".join(sorted({word for words in _WORDS_OF_KEY.values() for word in words}))
_LABELLED = re.compile(rf"(?P<device>.+)[-_. /](?P<word>{_WORD})|(?P<first>{_WORD})[-_. /](?P<rest>.+)", re.IGNORECASE)

_Use = tuple[str, str]  # a trace's name, and the key that it is given for


class Deal:
    """`users` counts the nodes on each file."""

    def __init__(self, scenario: Scenario, traces: TraceLibrary) -> None:
        self.users: Counter[str] = Counter()
        self._traces = traces
        self._files: dict[tuple[str, str, str], str] = {}
        self._turns: Counter[tuple[str, ...]] = Counter()
        for section, kind in (("devices", "device"), ("edges", "edge")):
            first = 0
            for position, group in enumerate(getattr(scenario, section)):
                with under(section, position):
                    self._deal(group, (f"{kind}-{first + index}" for index in range(group.count)), group.count)
                first += group.count
        with under("cloud"):
            self._deal(scenario.cloud, iter(["cloud"]), 1)

    def file(self, name: str, key: str, node: str) -> str:
        if self._traces.members(name) is None:
            return name
        if (name, key, node) in self._files:
            return self._files[name, key, node]
        files = list(self._by_device(name, key).values())  # a link between peers, which no group lists
        return files[streams.key(0, "file", node) % len(files)]

    def _deal(self, group: Settings, nodes: Iterator[str], count: int) -> None:
        sets: dict[_Use, dict[str, str]] = {}
        singles = set()
        for name, key, place in _traces_in(group):
            with under(*place):
                if self._traces.members(name) is None:
                    singles.add(name)
                else:
                    sets[name, key] = self._by_device(name, key)
        self.users.update(dict.fromkeys(singles, count))
        if not sets:
            return
        rosters = _rosters(sets)
        for node in nodes:
            own = {use: self._pick(use, files, rosters[use]) for use, files in sets.items()}
            self._files.update({(*use, node): file for use, file in own.items()})
            self.users.update(set(own.values()))
            self._turns.update(set(rosters.values()))

    def _pick(self, use: _Use, files: dict[str, str], roster: tuple[str, ...]) -> str:
        turn = self._turns[roster]
        device, shown = roster[turn % len(roster)], PurePath(use[0]).name if PurePath(use[0]).is_absolute() else use[0]
        if turn >= len(roster) > 1:
            self._traces.note(f"{shown} has fewer files than nodes, so some nodes share one.")
        if device in files:
            return files[device]
        self._traces.note(f"{shown} lacks the {use[1]} of some devices, which borrow another's.")
        return list(files.values())[turn % len(files)]

    def _by_device(self, name: str, key: str) -> dict[str, str]:
        """In a folder of `pi1-speed.csv` and `pi1-power.csv`, a key takes only the files with its word."""
        files = self._traces.members(name)
        assert files is not None
        labels = {file: _device_and_word(name, file) for file in files}
        kinds = {word for _, word in labels.values()} - {""}
        if key in ("link", "bandwidth") and kinds == {"up", "down"}:  # each is a recording of a bandwidth
            labels = {file: (f"{device}-{word}", "") for file, (device, word) in labels.items()}
        elif len(kinds) > 1:
            words = _WORDS_OF_KEY[key]
            word = next((word for word in words if any(word == own for _, own in labels.values())), None)
            if word is None:
                raise ScenarioError(f"{name} holds several kinds of trace, and no file is named like pi1-{words[0]}")
            labels = {file: label for file, label in labels.items() if label[1] == word}
        by_device = {device: file for file, (device, _) in labels.items()}
        if len(by_device) < len(labels):
            raise ScenarioError(f"two files of {name} have the same device's name; remove one, or use a narrower glob")
        if len(files if key == "link" else labels) > 1 and self._traces.table(next(iter(labels))).is_regions:
            raise ScenarioError("tables of regions are not dealt; name one for bandwidth, and one for latency")
        return by_device


def _device_and_word(name: str, file: str) -> tuple[str, str]:
    """A file's name without the words that its glob spells out, and without a word for its quantity."""
    stem, pattern = (re.sub(r"\.(csv|tsv|txt|parquet)$", "", text, flags=re.IGNORECASE) for text in (file, name))
    if stem.startswith(name + "/") or not glob.has_magic(pattern):
        stem = stem.removeprefix(name + "/")
    else:
        folders = next(index for index, part in enumerate(pattern.split("/")) if re.search(r"[*?]|\[[^[]", part))
        stem, pattern = (text.split("/", folders)[-1] for text in (stem, pattern))
        before, after = re.match(r"[^*?[]*[-_. /]", pattern), re.search(r"[-_. /][^*?\]]*$", pattern)
        if not _LABELLED.fullmatch(stem):
            stem = stem.removeprefix(before[0] if before else "").removesuffix(after[0] if after else "")
    if re.fullmatch(_WORD, stem.lower()):
        return "", stem.lower()
    if match := _LABELLED.fullmatch(stem):
        return match["device"] or match["rest"], (match["word"] or match["first"]).lower()
    return stem, ""


def _rosters(sets: dict[_Use, dict[str, str]]) -> dict[_Use, tuple[str, ...]]:
    """Sets that have a device's name in common are dealt from one list of names."""
    unions: list[set[str]] = []
    for files in sets.values():
        related = [union for union in unions if not union.isdisjoint(files)]
        unions = [*(union for union in unions if union.isdisjoint(files)), set(files).union(*related)]
    rosters = [tuple(sorted(union, key=natural_order)) for union in unions]
    return {use: next(own for own in rosters if next(iter(files)) in own) for use, files in sets.items()}


def _traces_in(settings: Settings, place: Key = ()) -> Iterator[tuple[str, str, Key]]:
    for key, value in settings:
        if isinstance(value, Settings):
            yield from _traces_in(value, (*place, key))
        elif key == "trace" and value is not None:
            owner = str(place[-1])
            yield value, {"compute": "trace", "lan": "link"}.get(owner, owner), (*place, key)
