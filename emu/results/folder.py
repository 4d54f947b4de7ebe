"""A folder of results: its manifest, its resolved scenario and one folder for each finished run."""

import json
import os
import uuid
from pathlib import Path
from typing import Any

from ruamel.yaml import YAML

from emu.errors import EmuError
from emu.results.records import OnDisk, Record

FORMAT = 1
MANIFEST, SCENARIO, RUNS, PLOT = "manifest.json", "scenario.yaml", "runs", "accuracy.png"

Manifest = dict[str, Any]


class Folder:
    def __init__(self, path: Path) -> None:
        self.path = path
        try:
            self.manifest: Manifest = json.loads((path / MANIFEST).read_bytes())
            version = self.manifest["format"]
        except (FileNotFoundError, NotADirectoryError):
            raise EmuError(f"{path} holds no results: it has no {MANIFEST}") from None
        except (ValueError, KeyError, TypeError):
            raise EmuError(f"{path / MANIFEST} is damaged, or was not written by emu") from None
        if version != FORMAT:
            raise EmuError(f"{path} holds results of format {version}, which need a newer emu")

    @classmethod
    def claim(cls, path: Path, manifest: Manifest) -> "Folder":
        """Start a folder, or go on with one that holds runs of exactly this study."""
        refusal = EmuError(f"{path} holds other results, which emu never overwrites; choose another folder")
        if not (path / MANIFEST).exists():
            if any((path / name).exists() for name in (SCENARIO, RUNS, PLOT)):
                raise refusal
            path.mkdir(parents=True, exist_ok=True)
            draft = path / f".unfinished-{uuid.uuid4().hex}"
            draft.write_text(json.dumps({"format": FORMAT, **manifest}, indent=2) + "\n", encoding="utf-8")
            os.replace(draft, path / MANIFEST)
        folder = cls(path)
        if folder.manifest["fingerprint"] != manifest["fingerprint"]:
            raise refusal
        if not (path / SCENARIO).exists():
            yaml = YAML(typ="safe", pure=True)
            yaml.sort_base_mapping_type_on_output = False  # type: ignore[assignment]
            yaml.dump(manifest["scenario"], path / SCENARIO)
        return folder

    def run_path(self, label: str, seed: int) -> Path:
        """Named by the scheduler's place in the scenario, so that a label never becomes a path."""
        position = list(self.manifest["scenario"]["schedulers"]).index(label)
        return self.path / RUNS / f"scheduler-{position}-seed-{seed}-{self.manifest['fingerprint'][:8]}"

    def finished(self) -> dict[tuple[str, int], Record]:
        scenario = self.manifest["scenario"]
        paths = {
            (label, seed): self.run_path(label, seed) for label in scenario["schedulers"] for seed in scenario["seeds"]
        }
        return {key: OnDisk(path) for key, path in paths.items() if path.is_dir()}


def unused_path(stem: Path) -> Path:
    """Make the first of `stem`, `stem-2`, `stem-3`... that is not there yet."""
    number = 1
    while True:
        path = stem if number == 1 else stem.with_name(f"{stem.name}-{number}")
        try:
            path.mkdir(parents=True)
        except FileExistsError:
            number += 1
        else:
            return path
