"""One run's tables and model: kept in memory, or written to a folder that appears whole or not at all."""

import os
import shutil
import uuid
from collections.abc import Mapping, Sequence
from contextlib import ExitStack
from functools import cached_property
from pathlib import Path
from typing import TYPE_CHECKING, Any, NamedTuple, Protocol

import numpy as np

if TYPE_CHECKING:
    import pyarrow as pa

_LOGGED = {
    "events": np.dtype(
        [
            *((name, "i4") for name in ("kind", "node", "peer")),
            *((name, "f8") for name in ("start_s", "end_s", "bytes", "energy_j")),
            ("completed", "?"),
        ]
    ),
    "values": np.dtype([("time_s", "f8"), ("node", "i4"), ("name", "O"), ("value", "f8")]),
}


class RunKey(NamedTuple):
    """The first columns of every table. `budget_s` is NaN without a time budget."""

    scheduler: str
    seed: int
    budget_s: float


class Record(Protocol):
    def table(self, name: str) -> "pa.Table": ...

    def state(self) -> dict[str, Any] | None: ...


class RecordWriter(ExitStack):
    """The log numbers kinds and nodes by their place in these lists, and has -1 for no peer."""

    def __init__(self, key: RunKey, kinds: Sequence[str], nodes: Sequence[str], folder: Path | None) -> None:
        super().__init__()
        self._key, self._kinds, self._nodes, self._folder = key, kinds, nodes, folder
        self._pieces: dict[str, list[np.ndarray]] = {name: [] for name in _LOGGED}
        self._files: dict[str, Any] = {}
        if folder is not None:
            self._draft = folder.with_name(f".unfinished-{uuid.uuid4().hex}")
            self._draft.mkdir(parents=True)
            self.callback(shutil.rmtree, self._draft, ignore_errors=True)

    def add(self, name: str, rows: list[Any]) -> None:
        piece = np.array(rows, _LOGGED[name])
        if self._folder is None:
            self._pieces[name].append(piece)
            return
        table = self._named(piece)
        if name not in self._files:
            import pyarrow.parquet as pq

            texts = ["scheduler", "seed", "budget_s", "kind", "node", "peer", "name"]
            file = pq.ParquetWriter(self._draft / f"{name}.parquet", table.schema, use_dictionary=texts)
            self._files[name] = self.enter_context(file)
        if rows:
            self._files[name].write_table(table)

    def finish(self, summary: Mapping[str, Any], metrics: list[dict[str, Any]], state: dict[str, Any] | None) -> Record:
        import pyarrow.parquet as pq

        tables = {
            "summary": self._table({name: np.array([value]) for name, value in summary.items()}),
            "metrics": self._table({name: np.array([row[name] for row in metrics]) for name in metrics[0]}),
        }
        if self._folder is None:
            return _InMemory(tables, self, state)
        for parquet in self._files.values():
            parquet.close()
        for name, table in tables.items():
            pq.write_table(table, self._draft / f"{name}.parquet")
        if state is not None:
            from safetensors.torch import save

            (self._draft / "model.safetensors").write_bytes(save(state))
        for path in self._draft.iterdir():
            with path.open("rb+") as file:
                os.fsync(file)
        try:
            self._draft.rename(self._folder)
        except OSError:
            if not self._folder.is_dir():  # else another command has just finished the same run
                raise
        return OnDisk(self._folder)

    @cached_property
    def _names(self) -> dict[str, "pa.Array"]:
        import pyarrow as pa

        nodes = pa.array(self._nodes)
        return {"kind": pa.array(self._kinds), "node": nodes, "peer": nodes}

    def _named(self, piece: np.ndarray) -> "pa.Table":
        import pyarrow as pa

        columns: dict[str, Any] = {name: piece[name] for name in piece.dtype.names or ()}
        for name, column in columns.items():
            if name in self._names:
                columns[name] = self._names[name].take(pa.array(column, mask=column < 0))
            elif column.dtype == object:
                columns[name] = pa.array(column, pa.string())
        return self._table(columns)

    def _table(self, columns: dict[str, Any]) -> "pa.Table":
        import pyarrow as pa

        rows = len(next(iter(columns.values())))
        return pa.table({name: pa.repeat(value, rows) for name, value in self._key._asdict().items()} | columns)


class _InMemory:
    """Events stay as numbers until they are asked for."""

    def __init__(self, tables: dict[str, "pa.Table"], writer: RecordWriter, state: dict[str, Any] | None) -> None:
        self._tables, self._writer, self._state = tables, writer, state

    def table(self, name: str) -> "pa.Table":
        return (
            self._writer._named(np.concatenate(self._writer._pieces[name])) if name in _LOGGED else self._tables[name]
        )

    def state(self) -> dict[str, Any] | None:
        return self._state


class OnDisk:
    def __init__(self, folder: Path) -> None:
        self._folder = folder.resolve()

    def table(self, name: str) -> "pa.Table":
        import pyarrow.parquet as pq

        with pq.ParquetFile(self._folder / f"{name}.parquet") as file:
            return file.read()

    def state(self) -> dict[str, Any] | None:
        from safetensors.torch import load

        path = self._folder / "model.safetensors"
        return load(path.read_bytes()) if path.exists() else None
