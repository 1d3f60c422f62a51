"""Numba's compilation options for the engine, and its on-disk cache."""

import contextlib
import hashlib
import warnings
from collections.abc import Callable
from pathlib import Path
from typing import Protocol

from numba import njit
from numba.core.registry import cpu_target
from numba.extending import register_jitable


class Decorator(Protocol):
    def __call__[**P, R](self, function: Callable[P, R], /) -> Callable[P, R]: ...


def hash_sources(directory: Path) -> str:
    """Return a hash of all Python files under `directory`."""
    sources = b"".join(path.read_bytes() for path in sorted(directory.rglob("*.py")))
    return hashlib.sha256(sources).hexdigest()[:16]


ENGINE_VERSION = hash_sources(Path(__file__).parents[1])
_TARGET, _, _FEATURES = cpu_target.target_context.codegen().magic_tuple()
CPU_FEATURES = _FEATURES.split(",")
if _TARGET.startswith("x86") and "+fma" not in CPU_FEATURES:
    warnings.warn(
        "l2lab will be tens of times slower than usual: this CPU, or the emulator or virtual machine that it runs "
        "in, has no fused multiply-add (FMA) instruction. The results are the same",
        RuntimeWarning,
        stacklevel=1,
    )

# Functions that only compiled code calls need no Python wrapper. They allocate nothing, so they also need no
# reference counting (_nrt).
compiled: Decorator = register_jitable(_nrt=False, no_cfunc_wrapper=True, error_model="numpy")
inlined: Decorator = register_jitable(
    _nrt=False, no_cfunc_wrapper=True, error_model="numpy", forceinline=True
)


def entry_point[**P, R](function: Callable[P, R]) -> Callable[P, R]:
    """Compile a function that Python calls. It releases the GIL, and is cached if a directory is writable."""
    # Numba names the cache file after the function, and would miss edits to the files of its callees.
    function.__qualname__ += f"_{ENGINE_VERSION}"
    dispatcher = njit(nogil=True, no_cfunc_wrapper=True, error_model="numpy")(function)
    with contextlib.suppress(RuntimeError):
        dispatcher.enable_caching()
    return dispatcher
