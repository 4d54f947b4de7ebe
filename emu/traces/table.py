"""A CSV file whose headers carry units, read into columns in base units."""

import csv
import re
from collections.abc import Iterator
from itertools import islice
from pathlib import Path

import numpy as np

from emu.errors import ScenarioError
from emu.scenario.units import Dimension

FORMAT = 1
_HEADER = re.compile(r"\s*(.*?)\s*(?:[(\[]\s*(.*?)\s*[)\]])?\s*", re.DOTALL)


class Table:
    """Lines that start with # are comments; above the header, `# key: value` ones go to `about`."""

    def __init__(self, path: Path) -> None:
        self.path = path
        self.about: dict[str, str] = {}
        try:
            self._header_line, header = next(self._lines(), (1, ""))
        except UnicodeDecodeError:
            raise ScenarioError(f"{path}: this is not UTF-8 text; save it as CSV in UTF-8") from None
        except IsADirectoryError:
            raise ScenarioError(f"{path} is a folder; name a CSV file") from None
        if self.about.get("format", str(FORMAT)) != str(FORMAT):
            raise ScenarioError(f"{path}: trace format {self.about['format']} needs a newer emu")
        if not header:
            raise self._header_mistake("the file is empty")
        if re.search(r"[)\]]\"?\s*[;\t]", header):
            raise self._header_mistake("the columns are not separated by commas; save it as plain CSV")
        fields = [_HEADER.fullmatch(field) for field in next(csv.reader([header]))]
        self._columns = [(field[1].lower(), field[2] or "") for field in fields if field]
        self._cells: np.ndarray | None = None

    def has(self, name: str) -> bool:
        return any(name == given for given, _ in self._columns)

    def only(self, dimension: Dimension, besides: str = "") -> str:
        """The name of the one column that holds this kind of quantity."""
        names = [name for name, unit in self._columns if name != besides and dimension.factor(unit)]
        if len(names) > 1:
            raise self._header_mistake(f"several columns hold a {dimension.name}; add column: {names[0]}")
        if not names:
            example = f"{dimension.name} ({dimension.example.split()[1]})"
            raise self._header_mistake(f'no header like "{example}"; for its unit, {dimension.advice}')
        return names[0]

    def column(self, name: str, dimension: Dimension | None = None) -> np.ndarray:
        """Finite values that are not negative. With no dimension, they are plain numbers."""
        name = name.lower()
        matches = [index for index, (given, _) in enumerate(self._columns) if given == name]
        if len(matches) != 1:
            example = f"{name} ({dimension.example.split()[1]})" if dimension else name
            raise self._header_mistake(f'expected one header like "{example}", but found {len(matches)}')
        factor = dimension.factor(self._columns[matches[0]][1]) if dimension else 1.0
        if factor is None:
            assert dimension is not None
            raise self._header_mistake(f"{name} needs a unit of {dimension.name} in brackets; {dimension.advice}")
        if self._cells is None:
            self._cells = self._read_cells()
        values = self._cells[:, matches[0]] * factor
        self.require(np.isfinite(values) & (values >= 0), f"{name} must be a finite number, not below 0")
        return values

    def require(self, holds: np.ndarray, rule: str) -> None:
        """Name the line of the first row where a rule does not hold."""
        if not holds.all():
            number, text = next(islice(self._lines(), int(holds.argmin()) + 1, None))
            raise ScenarioError(f"{self.path}:{number}: {rule}, but the line reads {text!r}")

    def require_rising(self, values: np.ndarray, name: str) -> None:
        self.require(np.append(True, values[1:] > values[:-1]), f"{name} must rise from row to row")

    def _header_mistake(self, message: str) -> ScenarioError:
        return ScenarioError(f"{self.path}:{self._header_line}: {message}")

    def _lines(self) -> Iterator[tuple[int, str]]:
        """The header and the rows, each with its line number."""
        with self.path.open(encoding="utf-8-sig") as file:
            for number, line in enumerate(file, 1):
                if line.startswith("#"):
                    key, _, value = line[1:].partition(":")
                    self.about.setdefault(key.strip(), value.strip())
                elif line.strip(", \t\n"):
                    yield number, line.strip()

    def _read_cells(self) -> np.ndarray:
        """Every cell as a number, with NaN where it is none."""
        import pandas as pd

        width = len(self._columns)
        try:
            frame = pd.read_csv(
                self.path,
                header=None,
                skiprows=self._header_line,
                comment="#",
                encoding="utf-8-sig",
                skipinitialspace=True,
                keep_default_na=False,
                na_values=[""],
                low_memory=False,
            ).dropna(how="all")
        except pd.errors.EmptyDataError:
            frame = pd.DataFrame()
        except (pd.errors.ParserError, UnicodeDecodeError) as error:
            raise ScenarioError(f"{self.path}: {str(error).strip()}") from None
        if frame.empty:
            raise self._header_mistake("there are no rows below the header")
        self.require(frame.iloc[:, width:].isna().all(axis=1).to_numpy(), f"a row has {width} values")
        frame = frame.reindex(columns=range(width))
        return frame.apply(pd.to_numeric, errors="coerce").to_numpy(float)
