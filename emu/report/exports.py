"""The report's parts as files for other programs. Files are named by what they hold, and never by a label."""

import heapq
import json
import math
import re
from collections import defaultdict
from collections.abc import Callable, Iterator
from functools import partial
from pathlib import Path
from typing import Any

import pandas as pd

from emu.report.activity import node_order
from emu.report.contents import Report
from emu.report.sheets import Sheet
from emu.report.style import saved
from emu.results.comparison import as_table
from emu.results.tables import name_of

_FORMULA = re.compile(r"\s*[=+\-@]|[\t\r]")
_LATEX = str.maketrans(
    {character: f"\\{character}" for character in "&%$#_{}"}
    | {character: f"{{{character}}}" for character in "[]*`"}  # after a line's end, they would be read as its options
    | {"\\": r"\textbackslash{}", "~": r"\textasciitilde{}", "^": r"\textasciicircum{}", '"': "''"}
    | {"<": r"\textless{}", ">": r"\textgreater{}", "|": r"\textbar{}", "±": r"$\pm$", "\n": " ", "\r": " "}
)


def _figures(kind: str, report: Report, folder: Path) -> None:
    for drawing in report.drawings:
        (folder / f"{drawing.name}.{kind}").write_bytes(saved(drawing.figure, kind))


def _csv(report: Report, folder: Path) -> None:
    results = report.results
    tables = {"summary": results.summary, "metrics": results.metrics, "tuning": results.tuning}
    tables["comparison"] = as_table(report.conditions)
    if held := [run.holdups.assign(scheduler=run.label, seed=run.entry["seed"]) for run in report.runs]:
        tables["holdups"] = pd.concat(held)
    for name, table in tables.items():
        if len(table):
            texts = table.select_dtypes(exclude=["number", "bool"]).columns
            table = table.assign(**{column: table[column].map(_as_text) for column in texts})
            table.rename(columns=_as_text).to_csv(folder / f"{name}.csv", index=False)


def _as_text(cell: Any) -> Any:
    """A spreadsheet would run a cell that begins like a formula, unless an apostrophe leads it."""
    return f"'{cell}" if isinstance(cell, str) and _FORMULA.match(cell) else cell


def _latex(report: Report, folder: Path) -> None:
    for name, sheet in report.sheets.items():
        (folder / f"{name}.tex").write_text(_tabular(sheet), encoding="utf-8")


def _tabular(sheet: Sheet) -> str:
    def line(cells: list[str]) -> str:
        return " & ".join(cell.translate(_LATEX) for cell in cells) + r" \\"

    columns = "l" * sheet.texts + "r" * (len(sheet.header) - sheet.texts)
    lines = [f"% {sheet.title.translate(_LATEX)}. It needs booktabs.", rf"\begin{{tabular}}{{{columns}}}", r"\toprule"]
    lines += [line(sheet.header), r"\midrule", *map(line, sheet.rows), r"\bottomrule", r"\end{tabular}"]
    return "\n".join(lines) + "\n"


def _perfetto(report: Report, folder: Path) -> None:
    """Each scheduler's first finished run in the detailed setting, whole, in the Trace Event format."""
    for place, label in enumerate(report.detailed.runs, 1):
        for run in report.detailed.finished(label)[:1]:
            events = report.results.table("events", [run.entry])
            with (folder / f"timeline-{place}.json").open("w", encoding="utf-8") as file:
                file.write(f'{{"otherData": {json.dumps({"run": name_of(run.entry)})}, "traceEvents": [\n')
                file.writelines(f"{',' * (n > 0)}{json.dumps(e)}\n" for n, e in enumerate(_trace(label, events)))
                file.write("]}\n")


def _trace(label: str, events: pd.DataFrame) -> Iterator[dict[str, Any]]:
    """A node is a process. Slices on one thread must not overlap, so its transfers get as many as they need."""
    process_of = {node: place for place, node in enumerate(sorted(events.node.unique(), key=node_order), 1)}
    for node, pid in process_of.items():
        yield {"ph": "M", "name": "process_name", "pid": pid, "args": {"name": f"{label}: {node}"}}
    free: dict[tuple[str, str], list[tuple[int, int]]] = defaultdict(list)  # threads, by when each is next free
    next_thread = len(process_of) + 1
    row: Any
    for row in events.sort_values(["start_s", "end_s"]).itertuples():
        start_us, end_us, pid = round(row.start_s * 1e6), round(row.end_s * 1e6), process_of[row.node]
        threads = free[row.node, row.kind]
        if threads and threads[0][0] <= start_us:
            tid = heapq.heappop(threads)[1]
        else:
            tid, next_thread = next_thread, next_thread + 1
            yield {"ph": "M", "name": "thread_name", "pid": pid, "tid": tid, "args": {"name": row.kind}}
        heapq.heappush(threads, (end_us, tid))
        amounts = {name: value for name in ("bytes", "energy_j") if math.isfinite(value := getattr(row, name))}
        name = f"to {row.peer}" if row.kind == "transmit" else row.kind
        span = {"ph": "X", "name": name, "cat": row.kind, "pid": pid, "tid": tid, "ts": start_us}
        yield span | {"dur": end_us - start_us, "args": amounts | {"completed": bool(row.completed)}}


def _tensorboard(report: Report, folder: Path) -> None:
    """The step is the round, and the wall time is the simulated time."""
    from tensorboard.compat.proto.event_pb2 import Event
    from tensorboard.compat.proto.summary_pb2 import Summary
    from tensorboard.summary.writer.record_writer import RecordWriter

    for place, condition in enumerate(report.conditions, 1):
        for turn, label in enumerate(condition.runs, 1):
            for run in condition.finished(label):
                plain = re.sub(r"[^A-Za-z0-9]+", "-", label)[:40]
                own = folder / f"setting-{place}_{turn}-{plain}_seed-{run.entry['seed']}"
                own.mkdir()
                with (own / "events.out.tfevents.0.emu").open("wb") as file:
                    writer = RecordWriter(file)
                    writer.write(Event(file_version="brain.Event:2").SerializeToString())
                    for row in pd.DataFrame(run.curve).to_dict("records"):
                        step, time_s = int(row.pop("round")), row["time_s"]
                        values = [Summary.Value(tag=k, simple_value=v) for k, v in row.items() if not math.isnan(v)]
                        event = Event(wall_time=time_s, step=step, summary=Summary(value=values))
                        writer.write(event.SerializeToString())


EXPORTS: dict[str, Callable[[Report, Path], None]] = {
    "pdf": partial(_figures, "pdf"),
    "svg": partial(_figures, "svg"),
    "csv": _csv,
    "latex": _latex,
    "perfetto": _perfetto,
    "tensorboard": _tensorboard,
}
