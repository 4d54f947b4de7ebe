"""What the commands print. Users' text is never read as markup."""

from collections.abc import Callable, Iterator
from contextlib import contextmanager

from rich.console import Console
from rich.progress import BarColumn, Progress, TaskProgressColumn, TextColumn, TimeElapsedColumn

from emu.results.tables import Results


def _console(stderr: bool = False) -> Console:
    return Console(stderr=stderr, markup=False, emoji=False, highlight=False)


@contextmanager
def progress_bar() -> Iterator[Callable[[str, float], None]]:
    console = _console(stderr=True)
    columns = (TextColumn("{task.description}", markup=False), BarColumn(), TaskProgressColumn(), TimeElapsedColumn())
    with Progress(
        *columns, console=console, transient=True, disable=not console.is_terminal, refresh_per_second=4
    ) as bar:
        task = bar.add_task("preparing", total=1)
        yield lambda name, share: bar.update(task, description=name, completed=share)


def show_results(results: Results, baseline: str | None, target: float | None) -> None:
    from emu.report.terminal import comparison

    console = _console()
    for part in comparison(results, baseline, target):
        console.print(part)
    for line in (*results.notes, f"Results are in {results.folder}; emu report draws them."):
        console.print(line, soft_wrap=True)


def show_sections(sections: dict[str, list[str]]) -> None:
    console = _console()
    for title, lines in sections.items():
        if lines:
            console.print(title, style="bold")
        for line in lines:
            console.print(f"  {line}", soft_wrap=True)
