"""Graphs in files: GraphML, or a list of edges with two devices a line."""

import re
from pathlib import Path
from xml.etree.ElementTree import ParseError

import networkx as nx

from emu.errors import ScenarioError

_DEVICE = re.compile(r"(?:device-|n)?(\d+)(?:\.0+)?", re.IGNORECASE)
_COMMENT = re.compile(r"#(?![A-Z]+[/!?]).*")  # a spreadsheet's #N/A is none


def read_links(path: Path) -> tuple[list[tuple[int, int]], bool]:
    """The links between devices by number, and whether the file says that they are directed."""
    try:
        if path.suffix.lower() == ".graphml":
            graph = nx.read_graphml(path)
            return [_link(list(pair), str(path)) for pair in graph.edges()], graph.is_directed()
        lines = path.read_text(encoding="utf-8-sig").splitlines()
    except (OSError, ValueError, ParseError, nx.NetworkXError) as error:
        raise ScenarioError(
            str(error) if isinstance(error, ScenarioError) else f"cannot read {path}: {error}"
        ) from None
    rows = [(number, re.findall(r'[^\s,;"]+', _COMMENT.sub("", line))) for number, line in enumerate(lines, 1)]
    rows = [(number, cells) for number, cells in rows if cells]
    order = 1
    while rows and not any(cell[0].isdigit() or _DEVICE.fullmatch(cell) for cell in rows[0][1][:2]):  # a header
        order = -1 if rows.pop(0)[1][0].lower() in ("target", "to", "dst") else 1
    kept = [(number, [cell for cell in cells if cell != "{}"]) for number, cells in rows]
    return [_link(cells[::order], f"{path}:{number}") for number, cells in kept], False


def _link(names: list[str], place: str) -> tuple[int, int]:
    found = [_DEVICE.fullmatch(name) for name in names]
    if len(found) != 2 or not (found[0] and found[1]):
        raise ScenarioError(f"{place}: expected two devices and no weight, as in 0 1, but found {' '.join(names)}")
    return int(found[0][1]), int(found[1][1])
