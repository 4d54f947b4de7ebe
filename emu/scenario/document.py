"""A scenario as it was typed: YAML or a dict, with overrides, and the line of each key."""

import glob
import re
from collections.abc import Callable, Iterator, Mapping, Sequence
from contextlib import contextmanager
from dataclasses import dataclass, field, replace
from os import PathLike
from pathlib import Path
from typing import Any, TypeVar

from pydantic import ValidationError
from ruamel.yaml import YAML, MappingNode, SequenceNode, YAMLError
from ruamel.yaml.constructor import SafeConstructor

from emu import bundle
from emu.errors import Key, ScenarioError, suggest, under
from emu.scenario.fields import Settings, TypedInShell, is_known_trace

MAX_FILE_BYTES = 10_000_000
MAX_VALUES = 1_000_000
MAX_DEPTH = 30
_PATH_KEYS = {"trace", "path", "file", "factory", "policy"}

Source = str | PathLike[str] | Mapping[str, Any]
S = TypeVar("S", bound=Settings)


@dataclass
class Document:
    content: dict[str, Any]
    path: Path | None = None
    overridden: list[Key] = field(default_factory=list)
    files: list[tuple[Path, str]] = field(default_factory=list)  # with their text: this one, then those it extends
    varied: dict[Key, Key] = field(default_factory=dict)  # the keys that a sweep has set, and where it lists them

    @property
    def name(self) -> str:
        return self.path.stem if self.path else "scenario"

    @property
    def folder(self) -> Path:
        return self.path.resolve().parent if self.path else Path.cwd()

    def validate(self, settings: type[S], content: Any) -> S:
        try:
            return settings.model_validate(content, context={"folder": self.folder})
        except ValidationError as errors:
            raise _first_mistake(errors) from None

    @contextmanager
    def locating(self) -> Iterator[None]:
        """Give the mistakes found inside this block their file, line and key."""
        try:
            yield
        except ScenarioError as error:
            if not error.key and self.path is None:
                raise
            key = next((at for changed, at in self.varied.items() if error.key[: len(changed)] == changed), error.key)
            parts = [self._place(key), format_key(error.key), str(error)]
            raise ScenarioError(": ".join(filter(None, parts))) from error.__cause__

    def _place(self, key: Key) -> str:
        if any(key[: len(changed)] == changed for changed in self.overridden):
            return "--set"
        found = [(*_find_key(text, key), path) for path, text in self.files]
        _, line, path = max(found, key=lambda place: place[0], default=(0, 0, None))
        return f"{path}:{line}" if path else ""

    def override(self, dotted: str, value: Any) -> None:
        """Set one key, as in `devices.0.count` or `devices[0].count`. None removes it."""
        try:
            self.overridden += self._set(dotted, _copy(value, text=TypedInShell), must_exist=True)
        except ScenarioError as error:
            raise ScenarioError(f"--set {dotted}: {error}") from None

    def with_values(self, values: Sequence[tuple[str, Any, Key]]) -> "Document":
        """A copy with these dotted keys set. Each comes with the key under which the scenario lists its values."""
        other = replace(self, content=_copy(self.content, text=None), varied=dict(self.varied))
        for dotted, value, origin in values:
            with under(*origin):
                other.varied |= dict.fromkeys(other._set(dotted, _copy(value, text=None), must_exist=False), origin)
        return other

    def _set(self, dotted: str, value: Any, must_exist: bool) -> list[Key]:
        """Gives the keys that are new or changed."""
        parts = split_key(dotted)
        parent: Any = self.content
        key: list[str | int] = []
        changed = []
        for depth, part in enumerate(parts):
            if isinstance(parent, list):
                if not part.isdecimal() or int(part) >= len(parent):
                    raise ScenarioError(f"{format_key(tuple(key))} has items 0 to {len(parent) - 1}, not {part}")
                key.append(int(part))
            else:
                key.append(part)
            child = parent[int(part)] if isinstance(parent, list) else parent.get(part)
            if child is None or depth == len(parts) - 1:
                changed.append(tuple(key))
            if depth < len(parts) - 1:
                if not isinstance(child, dict | list):
                    child = parent[key[-1]] = _spelled_out(tuple(key), child)
                parent = child
            elif value is not None:
                parent[key[-1]] = value
            elif child is not None:
                del parent[key[-1]]
            elif must_exist:
                raise ScenarioError("there is no such key to remove")
        return changed


def read_document(source: Source, overrides: Mapping[str, Any] | None = None) -> Document:
    document = _extended(Document(_copy(source)) if isinstance(source, Mapping) else _read(_find_scenario(source)), [])
    for dotted, value in (overrides or {}).items():
        document.override(dotted, value)
    return document


def _read(path: Path) -> Document:
    if path.stat().st_size > MAX_FILE_BYTES:
        raise ScenarioError(f"{path}: a scenario file is at most {MAX_FILE_BYTES:,} bytes")
    try:
        text = path.read_text(encoding="utf-8-sig")
    except UnicodeDecodeError:
        raise ScenarioError(f"{path}: this is not UTF-8 text; save it as UTF-8") from None
    content = _parse(text, str(path))
    if not isinstance(content, dict):
        raise ScenarioError(f"{path}:1: expected keys such as budget, devices and schedulers")
    return Document(content, path, files=[(path, text)])


def _extended(document: Document, below: list[Path]) -> Document:
    """The document laid over the one that it extends. `below` are the bases on the way here."""
    if (name := document.content.pop("extends", None)) is None:
        return document
    with document.locating(), under("extends"):
        if not isinstance(name, str | PathLike):
            raise ScenarioError(f"expected a file or a bundled name, but found {name!r}")
        beside = document.folder / Path(name).expanduser()
        is_itself = document.path is not None and beside.resolve() == document.path.resolve()
        path = _find_scenario(name if name in bundle.scenarios() and (is_itself or not beside.is_file()) else beside)
        if path.resolve() in below:
            raise ScenarioError(f"{path} extends itself, directly or through others; break the circle")
    base = _extended(_read(path), [*below, path.resolve()])
    content = _merged(anchored(base.content, base.folder), document.content, ())
    return replace(document, content=content, files=document.files + base.files)


def _merged(base: Any, own: Any, key: Key) -> Any:
    """Mappings merge key by key unless they name another kind. Null removes a key, and all else replaces."""
    if not isinstance(own, dict) or base is None:
        return own
    base = base if isinstance(base, dict) else _spelled_out(key, base)
    if any(own.get(name, base[name]) != base[name] for name in ("kind", "name") if isinstance(base.get(name), str)):
        return own
    merged = base | {name: _merged(base.get(name), value, (*key, name)) for name, value in own.items()}
    return {name: value for name, value in merged.items() if own.get(name, ...) is not None}


def with_paths(content: Any, change: Callable[[str, str], str], name: str = "") -> Any:
    """A copy with `change(key, path)` in place of each path, be it a trace's, the data's or a model's file."""
    if isinstance(content, dict):
        are_labels = name == "schedulers"
        return {
            key: with_paths(value, change, "" if are_labels else key.rpartition(".")[2])
            for key, value in content.items()
        }
    if isinstance(content, list):
        return [with_paths(item, change, name) for item in content]
    if name == "factory" and isinstance(content, str) and ":" in content:
        file, _, function = content.rpartition(":")
        return f"{change(name, type(content)(file))}:{function}"
    return change(name, content) if name in _PATH_KEYS and isinstance(content, str) else content


def anchored(content: Any, folder: Path) -> Any:
    """A copy whose paths mean the same from any folder."""

    def anchor(name: str, typed: str) -> str:
        is_bundled = name == "trace" and is_known_trace(typed) and not glob.glob(typed, root_dir=folder)
        if is_bundled or (name == "policy" and folder == bundle.SCENARIOS):
            return typed
        is_here = isinstance(typed, TypedInShell) and Path(typed).exists()
        return str((Path.cwd() if is_here else folder) / Path(typed).expanduser())

    return with_paths(content, anchor)


def split_key(dotted: str) -> list[str]:
    return re.sub(r"\[(\d+)\]", r".\1", dotted.strip()).split(".")


def parse_assignments(assignments: Sequence[str]) -> dict[str, Any]:
    """Read the KEY=VALUE of each `--set`; the value is YAML."""
    overrides = {}
    for assignment in assignments:
        key, _, value = assignment.partition("=")
        if not key or not value:
            raise ScenarioError(f"--set {assignment}: write KEY=VALUE, as in --set training.lr=0.1")
        overrides[key] = _parse(value, f"--set {key}")
    return overrides


def format_key(key: Key) -> str:
    return "".join(f"[{part}]" if isinstance(part, int) else f".{part}" for part in key).removeprefix(".")


def _find_scenario(source: str | PathLike[str]) -> Path:
    if Path(source).is_file():
        return Path(source)
    bundled = bundle.scenarios()
    if str(source) not in bundled:
        raise ScenarioError(f"{source}: no such file. For a bundled scenario, {suggest(source, bundled)}")
    return bundled[str(source)]


class _Constructor(SafeConstructor):
    """Refuses a repeated key also beside a `<<` merge, where ruamel.yaml lets it pass."""

    def flatten_mapping(self, node: Any) -> Any:
        if not getattr(node, "merge", None):  # else merged already, by an earlier alias
            lines: dict[str, int] = {}
            for key, _ in node.value:
                name, line = str(key.value), key.start_mark.line + 1
                if name in lines:
                    raise ScenarioError(f"{line}: {name}: given twice, first on line {lines[name]}; remove one")
                lines[name] = line
        return super().flatten_mapping(node)


def _parse(text: str, origin: str) -> Any:
    yaml = YAML(typ="safe", pure=True)
    yaml.Constructor = _Constructor
    try:
        content = yaml.load(text)
    except ScenarioError as error:
        raise ScenarioError(f"{origin}:{error}") from None
    except RecursionError:
        raise ScenarioError(f"{origin}: nested more than {MAX_DEPTH} deep") from None
    except (YAMLError, ValueError) as error:
        mark = getattr(error, "problem_mark", None)
        place = f"{origin}:{mark.line + 1}" if mark else origin
        problem = getattr(error, "problem", None) or error
        raise ScenarioError(f"{place}: not valid YAML: {problem}; check brackets and indentation") from None
    try:
        return _copy(content)
    except ScenarioError as error:
        raise ScenarioError(f"{origin}: {error}") from None


def _copy(content: Any, text: type[str] | None = str) -> Any:
    """Plain dicts and lists that share nothing, so that an override never reaches an alias or the caller."""
    values = 0

    def copy(value: Any, depth: int) -> Any:
        nonlocal values
        values += 1
        if values > MAX_VALUES or depth > MAX_DEPTH:
            raise ScenarioError(f"a scenario holds at most {MAX_VALUES:,} values, nested {MAX_DEPTH} deep")
        if isinstance(value, Mapping):
            return {str(key): copy(item, depth + 1) for key, item in value.items()}
        if isinstance(value, PathLike) or hasattr(value, "tolist"):  # as a dict may hold, with NumPy's arrays
            return copy(str(value) if isinstance(value, PathLike) else value.tolist(), depth)
        if isinstance(value, list | tuple | range):
            return [copy(item, depth + 1) for item in value]
        return text(value) if text and isinstance(value, str) else value

    return copy(content, 0)


def _spelled_out(key: Key, short: Any) -> dict[str, Any]:
    """The mapping behind a short form, so that `--set model.hidden=[8]` keeps `model: mlp`."""
    field_of = {"model": "name", "data": "dataset", "partition": "kind", "graph": "kind"}
    field_of |= {"link": "bandwidth", "lan": "bandwidth"}
    name = "kind" if key[0] == "schedulers" and len(key) == 2 else field_of.get(str(key[-1]))
    return {name: short} if name and short is not None else {}


def _find_key(text: str, key: Key) -> tuple[int, int]:
    """How many parts of a key the file holds, and the line of the last of them."""
    node = YAML(typ="safe", pure=True).compose(text)
    depth, line = 0, node.start_mark.line
    for part in key:
        if isinstance(node, SequenceNode) and isinstance(part, int) and part < len(node.value):
            marked = node = node.value[part]
        elif isinstance(node, MappingNode) and (pair := [p for p in node.value if p[0].value == str(part)]):
            marked, node = pair[0]
        else:
            break
        depth, line = depth + 1, marked.start_mark.line
    return depth, line + 1


def _first_mistake(errors: ValidationError) -> ScenarioError:
    first = errors.errors()[0]
    cause = first.get("ctx", {}).get("error")
    if isinstance(cause, ScenarioError):
        return ScenarioError(str(cause), *first["loc"], *cause.key)
    if first["type"] == "missing":
        return ScenarioError("this key is needed; add it", *first["loc"])
    expected = first["msg"].replace("Input should be", "expected").replace("a valid tuple", "a list")
    expected = expected.replace("Tuple", "the list").replace(" after validation", "")
    return ScenarioError(f"{expected}, but found {first['input']!r}", *first["loc"])
