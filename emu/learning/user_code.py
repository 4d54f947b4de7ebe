"""Runs functions from users' files, and reports their errors at their own line."""

import runpy
import sys
import traceback
from collections.abc import Iterator
from contextlib import contextmanager
from pathlib import Path
from typing import Any

from emu.errors import EmuError, ScenarioError, suggest


class UserCode:
    """A name in a file, given as `path:name`. `files` are that file and the ones beside it that it imports."""

    def __init__(self, reference: str) -> None:
        file, _, self._name = reference.rpartition(":")
        self._path = Path(file)
        self.files = [self._path]

    def call(self) -> Any:
        with self._folder_on_path(), self.blamed("it failed"):
            names = runpy.run_path(str(self._path), run_name=f"emu_user_{self._path.stem}")
            if not callable(names.get(self._name)):
                functions = [name for name, value in names.items() if callable(value) and name[0] != "_"]
                raise ScenarioError(f"{self._path} has no function {self._name}; {suggest(self._name, functions)}")
            return names[self._name]()

    @contextmanager
    def blamed(self, what: str) -> Iterator[None]:
        try:
            yield
        except EmuError:
            raise
        except Exception as error:
            own = [f for f in traceback.extract_tb(error.__traceback__) if Path(f.filename) in self.files]
            place = f"{own[-1].filename}:{own[-1].lineno}" if own else self._path
            raise ScenarioError(f"{place}: {what}: {type(error).__name__}: {error}") from error

    @contextmanager
    def _folder_on_path(self) -> Iterator[None]:
        """Let the file import its neighbours, and forget them after, so that an edit is never missed."""
        folder, known = self._path.parent, set(sys.modules)
        sys.path.insert(0, str(folder))
        try:
            yield
        finally:
            sys.path.remove(str(folder))
            for name in set(sys.modules) - known:
                file = Path(vars(sys.modules[name]).get("__file__") or "")
                if file.is_relative_to(folder) and file.relative_to(folder).parts[0] in (
                    top := name.partition(".")[0],
                    f"{top}.py",
                ):
                    self.files.append(file)
                    del sys.modules[name]
