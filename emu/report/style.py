"""How figures look and are saved."""

import io
import textwrap
import warnings
from collections.abc import Iterable, Iterator
from contextlib import contextmanager
from itertools import count
from typing import Any, NamedTuple

from matplotlib import rc_context
from matplotlib.axes import Axes
from matplotlib.figure import Figure
from matplotlib.lines import Line2D

# Okabe and Ito's palette, which colour-blind readers can tell apart. Dashes and markers do that in grey print.
COLOURS = ("#0072B2", "#E69F00", "#009E73", "#D55E00", "#CC79A7", "#56B4E9", "#000000")
_DASHES = ("-", "--", "-.", ":")
_MARKERS = "osD^v"
_WIDTH_IN = 9.0
_SETTINGS: Any = {
    "text.parse_math": False,  # labels are the user's text
    "text.usetex": False,
    "font.size": 9,
    "axes.titlesize": 9.5,
    "axes.spines.top": False,
    "axes.spines.right": False,
    "grid.alpha": 0.25,
    "legend.frameon": False,
    "svg.fonttype": "none",
    "svg.hashsalt": "emu",
    "pdf.fonttype": 42,
}


class Look(NamedTuple):
    color: str
    linestyle: str
    marker: str


Looks = dict[str, Look]


def looks_of(labels: Iterable[str]) -> Looks:
    return {
        label: Look(COLOURS[index % len(COLOURS)], _DASHES[index % len(_DASHES)], _MARKERS[index % len(_MARKERS)])
        for label, index in zip(dict.fromkeys(labels), count())
    }


@contextmanager
def styled() -> Iterator[None]:
    """Figures are both made and saved inside this block."""
    with rc_context(_SETTINGS), warnings.catch_warnings():
        warnings.filterwarnings("ignore", "Glyph .* missing from")  # in SVG, the reader's own fonts draw it
        yield


def panels(number: int, columns: int, height_in: float, **shared: Any) -> tuple[Figure, list[Axes]]:
    columns = min(columns, number)
    rows = -(-number // columns)
    figure = Figure(figsize=(_WIDTH_IN, 0.5 + rows * height_in), layout="constrained")
    grid = list(figure.subplots(rows, columns, squeeze=False, **shared).flat)
    for unused in grid[number:]:
        unused.set_visible(False)
    return figure, grid[:number]


def add_legend(figure: Figure, looks: Looks) -> None:
    lines, labels = [Line2D([], [], **look._asdict(), markersize=4) for look in looks.values()], [*map(wrapped, looks)]
    columns = max(1, min(len(labels), 110 // (10 + min(max(map(len, labels)), 30))))
    figure.set_figheight(figure.get_figheight() + 0.2 * (len(labels) // columns))
    figure.legend(lines, labels, loc="outside upper center", ncols=columns, handlelength=3)


def wrapped(label: str) -> str:
    return textwrap.fill(label, 30, max_lines=3, break_on_hyphens=False)


def saved(figure: Figure, kind: str) -> bytes:
    stream = io.BytesIO()
    figure.savefig(stream, format=kind, dpi=150)
    return stream.getvalue()
