"""`emu traces`."""

from pathlib import Path
from typing import TYPE_CHECKING, Annotated, Any

import typer

from emu import bundle
from emu.cli.options import Assignments, ScenarioName
from emu.errors import EmuError, ScenarioError

if TYPE_CHECKING:
    from emu.traces.draft import Drafts

app = typer.Typer(no_args_is_help=True, rich_markup_mode=None, help="List, show, fetch, import and record traces.")

_SHOWN = 10  # traces of a set
Force = Annotated[bool, typer.Option("--force", help="Replace files that are there already.")]


def _option(metavar: str, help: str, *names: str) -> Any:
    return typer.Option(*names, metavar=metavar, help=help, show_default=False)


@app.command("list")
def list_traces() -> None:
    """List the bundled traces and the catalogue."""
    from emu.traces.catalogue import folder_of
    from emu.traces.overview import overview

    print("Bundled")
    for found in map(overview, bundle.traces()):
        hardware = f", on {found.about['hardware']}" if "hardware" in found.about else ""
        print(f"  {found.name:26}{found.provenance[0]}{hardware}")
    print("Catalogue: replayed, and downloaded on first use")
    for entry, about in bundle.catalogue().items():
        print(f"  {entry:26}{about['holds']} (licence: {about['licence']}{'; cached' * folder_of(entry).is_dir()})")


@app.command()
def show(
    name: Annotated[str, typer.Argument(metavar="TRACE", help="A file, a folder, a glob or a listed name.")],
    plot: Annotated[Path | None, _option("FILE", "By default, a new PNG file here.")] = None,
    no_plot: Annotated[bool, typer.Option("--no-plot", help="Print the summary alone.")] = False,
    force: Force = False,
) -> None:
    """Summarise and plot a trace, with its source and licence."""
    from emu.traces.draft import file_name, refuse_to_overwrite
    from emu.traces.overview import overview, resolve

    if plot and plot.suffix.lower() not in (".png", ".pdf", ".svg"):
        raise EmuError("--plot names a .png, .pdf or .svg file")
    refuse_to_overwrite([plot] if plot else [], force, "--plot")
    names = resolve(name)
    overviews, credited = [overview(member) for member in names[:_SHOWN]], None
    for found in overviews:
        _print_block(found.name, [*(found.provenance if found.provenance != credited else []), *found.facts])
        credited = found.provenance
    if len(names) > _SHOWN:
        print(f"and {len(names) - _SHOWN:,} more")
    if not no_plot:
        from emu.report.trace_plot import plot_traces

        stem = file_name(Path(name.replace("*", "")).stem or "trace").removesuffix(".csv")
        unused = (Path(f"{stem}{f'-{number}' * (number > 1)}.png") for number in range(1, 10**9))
        plot = plot or next(path for path in unused if not path.exists())
        plot_traces(name, overviews, plot)
        print(f"The plot is in {plot}")


@app.command()
def get(names: Annotated[list[str], typer.Argument(metavar="NAME...", help="Entries of the catalogue.")]) -> None:
    """Download entries of the catalogue, check their hashes and convert them."""
    from emu.traces import catalogue

    for name in names:
        entry = name.partition("/")[0]
        if any(known.startswith(f"{entry}/") for known in bundle.traces()):
            print(f"{name} is bundled, and needs no download")
            continue
        folder, about = catalogue.get(entry), bundle.catalogue()[entry]
        count = sum(1 for _ in folder.rglob("*.csv"))
        _print_block(
            f"{entry}: {count:,} traces in {folder}", [f"{key}: {about[key]}" for key in ("source", "licence")]
        )


@app.command("import")
def import_trace(
    file: Annotated[Path, typer.Argument(metavar="FILE", help="A delimited table, Parquet, or one of the formats.")],
    out: Annotated[Path, _option("TRACE.csv", "Where to write; a folder if there is a trace for each device.")],
    form: Annotated[
        str, _option("NAME", "table, mahimahi, iperf3, rounds, intervals or regions.", "--format")
    ] = "table",
    time: Annotated[
        str | None, _option("COLUMN", "Seconds, Unix time or dates. A COLUMN is a name or a number.")
    ] = None,
    time_unit: Annotated[str | None, _option("UNIT", "Of --time, if that is not in seconds.")] = None,
    dates: Annotated[str | None, _option("dmy|mdy", "Whether day or month comes first in 01/02/2025.")] = None,
    period: Annotated[str | None, _option("TIME", "The step between rows, in place of --time.")] = None,
    value: Annotated[str | None, _option("COLUMN", "The measurements.")] = None,
    unit: Annotated[str | None, _option("UNIT", "Of --value; by default the header's, in brackets.", "--unit")] = None,
    by: Annotated[str | None, _option("COLUMN", "Write a trace for each device that it names.")] = None,
    where: Annotated[list[str] | None, _option("COLUMN=TEXT", "Take only these rows.")] = None,
    missing: Annotated[list[str] | None, _option("MARK", "A further mark of a missing value, such as -1.")] = None,
    decimal: Annotated[str | None, _option(".|,", "The decimal mark, where the file leaves it open.")] = None,
    drop_spikes: Annotated[bool, typer.Option("--drop-spikes", help="Leave out values far above the rest.")] = False,
    round_trip: Annotated[bool, typer.Option("--round-trip", help="Halve a latency, as ping's needs.")] = False,
    busy: Annotated[list[str] | None, _option("START..END", "A spell of training in a power log.")] = None,
    series: Annotated[bool, typer.Option("--series", help="Keep power as a series, pauses and all.")] = False,
    end: Annotated[str | None, _option("COLUMN", "For intervals: the ends, with --time the starts.")] = None,
    origin: Annotated[str | None, _option("COLUMN", "For regions: the sender.")] = None,
    destination: Annotated[str | None, _option("COLUMN", "For regions: the receiver.")] = None,
    measured_with: Annotated[str | None, _option("SCENARIO", "The one whose model a speed was measured with.")] = None,
    source: Annotated[str | None, _option("TEXT", "Whom to credit.")] = None,
    licence: Annotated[str | None, _option("TEXT", "The data's licence.")] = None,
    force: Force = False,
) -> None:
    """Convert a log into a trace, and say what was understood."""
    from emu.traces.draft import save
    from emu.traces.importers import Request, import_file

    request = Request(
        time=time,
        time_unit=time_unit,
        dates=dates,
        period=None if period is None else _seconds("--period", period),
        value=value,
        unit=unit,
        by=by,
        where=where or (),
        missing=missing or (),
        decimal=decimal,
        drop_spikes=drop_spikes,
        round_trip=round_trip,
        series=series,
        busy=[_spell(typed) for typed in busy or ()],
        end=end,
        origin=origin,
        destination=destination,
    )
    drafts = import_file(file, form, request)
    about = {"source": source or f"imported from {file.name}"} | ({"licence": licence} if licence else {})
    first = next(iter(drafts.values()))
    kinds = {header.partition(" ")[0] for header in first.columns}
    if measured_with:
        from emu.studies.lone_task import task_of
        from emu.studies.recording import model_credit

        if not kinds & {"speed", "epoch"}:
            raise EmuError("--measured-with is for speeds and durations; remove it")
        about |= model_credit(task_of(measured_with))
    elif kinds & {"speed", "epoch"}:
        first.remarks.append("it names no model, so it is never scaled to another; --measured-with names one")
    for draft in drafts.values():
        draft.about |= about
    _report(drafts, save(drafts, out, force, file))


@app.command()
def record(
    scenario: ScenarioName,
    out: Annotated[Path, _option("TRACE.csv", "Where to write.")],
    duration: Annotated[str, typer.Option(metavar="TIME", help="How long to train.")] = "60 s",
    period: Annotated[str, typer.Option(metavar="TIME", help="The step between rows.")] = "1 s",
    threads: Annotated[int | None, typer.Option(metavar="N", min=1, help="By default, PyTorch's choice.")] = None,
    assignments: Assignments = None,
    force: Force = False,
) -> None:
    """Train a scenario's model on this machine, and write its speed and power."""
    from emu.cli import screen
    from emu.scenario.document import parse_assignments
    from emu.studies import recording
    from emu.studies.lone_task import task_of
    from emu.traces.draft import refuse_to_overwrite, save
    from emu.traces.sensors import find_sensors

    times_s = _seconds("--duration", duration), _seconds("--period", period)
    refuse_to_overwrite([out], force)
    out.parent.mkdir(parents=True, exist_ok=True)
    task = task_of(scenario, parse_assignments(assignments or []))
    with screen.progress_bar() as progress:
        draft = recording.record(task, *times_s, threads, find_sensors(), lambda share: progress("recording", share))
    _report({None: draft}, save({None: draft}, out, force))


def _seconds(option: str, typed: str) -> float:
    from emu.scenario import units

    try:
        return units.TIME.parse(typed)
    except ScenarioError as error:
        raise ScenarioError(f"{option}: {error}") from None


def _spell(typed: str) -> tuple[float, float]:
    from emu.traces.moments import parse_moment

    if typed.count("..") != 1:
        raise EmuError(f"--busy {typed}: write START..END, in seconds or as dates, on the log's own clock")
    start_s, end_s = map(parse_moment, typed.split(".."))
    if not start_s < end_s:
        raise EmuError(f"--busy {typed}: the end must come after the start")
    return start_s, end_s


def _report(drafts: "Drafts", paths: list[Path]) -> None:
    """The facts are read back from the files, so they are those that a run will meet."""
    from emu.traces.overview import overview

    for path, draft in list(zip(paths, drafts.values(), strict=True))[:_SHOWN]:
        found = overview(str(path.resolve()))
        _print_block(f"Wrote {path}: {found.kind}", [*found.facts, *draft.remarks])
    if len(paths) > _SHOWN:
        print(f"and {len(paths) - _SHOWN:,} more in {paths[0].parent}")
    for path, draft in list(zip(paths, drafts.values(), strict=True))[_SHOWN:]:
        if repairs := [remark for remark in draft.remarks if "first on line" in remark]:
            print(f"  {path.name}: {'; '.join(repairs)}")
    for draft in drafts.values():
        for warning in draft.warnings:
            print(f"warning: {warning}")


def _print_block(title: str, lines: list[str]) -> None:
    print("\n  ".join([title, *lines]))
