"""What `emu.run` and `emu.load` return."""

from collections.abc import Callable, Mapping
from functools import cached_property
from pathlib import Path
from typing import TYPE_CHECKING, Any

from emu.errors import EmuError, suggest
from emu.results.records import Record

if TYPE_CHECKING:
    import pandas as pd
    from torch import nn


class Results:
    """`summary` has a row for each run, `metrics` for each evaluation and `events` for each activity."""

    def __init__(
        self,
        manifest: Mapping[str, Any],
        records: Mapping[tuple[str, int], Record],
        folder: Path | None,
        make_module: Callable[[str, int], "nn.Module"],
    ) -> None:
        self.manifest, self.folder = manifest, folder
        self._records, self._make_module = records, make_module

    @cached_property
    def summary(self) -> "pd.DataFrame":
        return self._joined("summary")

    @cached_property
    def metrics(self) -> "pd.DataFrame":
        return self._joined("metrics")

    @cached_property
    def events(self) -> "pd.DataFrame":
        return self._joined("events")

    @cached_property
    def values(self) -> "pd.DataFrame":
        """What protocols log as they go, such as each update's staleness and each edge's frequencies."""
        return self._joined("values")

    @property
    def notes(self) -> list[str]:
        """What a reader must know: which inputs were sampled, what stands in for what, which energy is counted."""
        return self.manifest["notes"]

    def state(self, scheduler: str, seed: int) -> dict[str, Any]:
        """A run's final `state_dict`."""
        if (scheduler, seed) not in self._records:
            seeds = [str(known) for label, known in self._records if label == scheduler]
            fix = f"its seeds are {', '.join(seeds)}" if seeds else suggest(scheduler, {k[0] for k in self._records})
            raise EmuError(f"there is no run of {scheduler!r} on seed {seed}; {fix}")
        state = self._records[scheduler, seed].state()
        if state is None:
            raise EmuError("a timing-only run has no model")
        return state

    def model(self, scheduler: str, seed: int) -> "nn.Module":
        """A run's final model, in evaluation mode. For a `factory` model, this runs that function again."""
        state = self.state(scheduler, seed)
        module = self._make_module(scheduler, seed)
        module.load_state_dict(state)
        return module.eval()

    def _joined(self, name: str) -> "pd.DataFrame":
        import pyarrow as pa

        try:
            return pa.concat_tables([record.table(name) for record in self._records.values()]).to_pandas()
        except (OSError, pa.ArrowInvalid) as error:
            raise EmuError(f"{self.folder}: a run's {name}.parquet is missing or damaged: {error}") from None
