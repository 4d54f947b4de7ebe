"""Numba's settings for emu's compiled code.

Compiled functions allocate nothing, so they run without reference counting, and they release the GIL.
"""

import inspect
from collections.abc import Callable
from functools import cache
from hashlib import sha256
from pathlib import Path
from typing import Any, TypeVar, cast

import numba
import numpy as np

F = TypeVar("F", bound=Callable[..., Any])
_OPTIONS = {"nogil": True, "error_model": "numpy", "_nrt": False, "no_cfunc_wrapper": True}

# Numba compiles a function again for each literal that it is called with. These make a literal a plain value.
integer = cast(Callable[[Any], int], np.int64)
flag = cast(Callable[[Any], bool], np.bool_)


def inner(function: F) -> F:
    """Compile a function that only compiled code calls."""
    return cast(F, numba.njit(function, no_cpython_wrapper=True, **_OPTIONS))


def entry(function: F) -> F:
    """Compile a function that Python calls, and keep the result on disk."""
    # Numba watches only the function's own file. The name ties the cache to the files of its callees too.
    function.__qualname__ += "_" + _digest(Path(inspect.getfile(function)).parent)
    return cast(F, numba.njit(function, cache=True, **_OPTIONS))


def bound_to(function: F, *arguments: Any) -> F:
    """An entry fixed to the types of these arguments, which saves inferring them at every call."""
    return cast(F, cast(Any, function).compile(tuple(map(numba.typeof, arguments))))


@cache
def _digest(folder: Path) -> str:
    sources = [Path(__file__), *sorted(folder.glob("*.py"))]
    return sha256(b"".join(path.read_bytes() for path in sources)).hexdigest()[:12]
