"""What is stored beside the results: all that is needed to read them rightly and to make them again."""

import hashlib
import json
import platform
from importlib import metadata
from pathlib import Path
from typing import Any

import emu
from emu.results.folder import Manifest
from emu.studies.study import Study

_LIBRARIES = ("torch", "numpy", "numba", "simpy", "networkx", "pandas", "pyarrow", "scikit-learn")


def make_manifest(study: Study) -> Manifest:
    scenario, data = study.scenario, study.data
    return {
        "name": study.document.name,
        "timing_only": study.timing_only,
        "device": study.device,
        "devices": scenario.device_count,
        "energy": energy_counted(study),
        "sample_shape": list(data.shape),
        "outputs": data.outputs,
        "notes": notes(study),
        "traces": {name: {"how": use.how, "source": use.source} for name, use in study.traces.used.items()},
        "scenario": _resolved(study),
    }


def with_provenance(manifest: Manifest, study: Study) -> Manifest:
    """Add hashes and versions, and a fingerprint that changes with anything that could change a result."""
    files = [*study.data.files, *(use.path for use in study.traces.used.values())]
    files += [file for scheduler in study.schedulers.values() for file in scheduler.files()]
    if study.needs_model:
        files += study.task(study.labels[0], study.scenario.seeds[0]).files
    sources = sorted(Path(emu.__file__).parent.rglob("*.py"))
    complete = manifest | {
        "inputs": {str(path): _sha256(path) for path in sorted(files)},
        "versions": {"emu": emu.__version__, "python": platform.python_version()}
        | {name: metadata.version(name) for name in _LIBRARIES},
        "emu_sha256": hashlib.sha256(b"".join(path.read_bytes() for path in sources)).hexdigest(),
    }
    return complete | {"fingerprint": hashlib.sha256(json.dumps(complete).encode()).hexdigest()}


def energy_counted(study: Study) -> str:
    computes = [group.compute for group in study.scenario.devices]
    blueprint = study.blueprint(study.labels[0], study.scenario.seeds[0])
    if any(plan.processor.power is None for plan in blueprint.devices):
        return "missing"
    return "total" if all(compute.idle_power is not None for compute in computes) else "active"


def notes(study: Study) -> list[str]:
    scenario, lines = study.scenario, []
    samples, dealt = len(study.data.train.y), sum(study.shards(scenario.seeds[0]).sizes)
    if scenario.data.timed_as:
        lines.append(f"Stand-in: {dealt:,} samples of {study.data.name} are timed as {scenario.data.timed_as:,}.")
    if scenario.payload is not None:
        lines.append(f"Stand-in: a model is sent as {scenario.payload:,.0f} B, whatever its own size.")
    if dealt < samples:
        lines.append(
            f"Equal parts of each label leave {samples - dealt:,} of {samples:,} samples out on the first seed."
        )
    for how, lead in {
        "sampled": "Sampled from published summaries",
        "interpolated": "Interpolated from tables",
        "replayed": "Replayed",
    }.items():
        if names := [
            Path(name).name if use.path == Path(name) else name
            for name, use in study.traces.used.items()
            if use.how == how
        ]:
            lines.append(f"{lead}: {', '.join(names[:8])}{f' and {len(names) - 8:,} more' * (len(names) > 8)}.")
    some_idle = any(group.compute.idle_power is not None for group in scenario.devices)
    energy = energy_counted(study)
    if energy == "missing":
        lines.append("Energy is missing, as a device has no compute.power.")
    elif energy == "active":
        lines.append(
            f"Energy is active energy{' on the devices with no' if some_idle else ': no device has an'} idle_power."
        )
    if study.timing_only:
        lines.append("Timing only: nothing was trained.")
    return lines


def _resolved(study: Study) -> dict[str, Any]:
    """The scenario with every default filled in and every path absolute. It can be run again."""
    resolved = study.scenario.model_dump(mode="json", exclude_none=True, exclude={"schedulers"})
    resolved["schedulers"] = {
        label: scheduler.model_dump(mode="json", exclude_none=True, exclude={"training"})
        | ({"training": scheduler.training.model_dump(exclude_unset=True)} if scheduler.training else {})
        for label, scheduler in study.schedulers.items()
    }
    return resolved


def _sha256(path: Path) -> str:
    if path.is_dir():
        files = sorted(file for file in path.rglob("*") if file.is_file())
        return hashlib.sha256(
            "".join(f"{file.relative_to(path)}{_sha256(file)}" for file in files).encode()
        ).hexdigest()
    with path.open("rb") as file:
        return hashlib.file_digest(file, "sha256").hexdigest()
