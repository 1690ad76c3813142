"""The one way a function becomes a Numba kernel."""

import hashlib
from collections.abc import Callable
from contextlib import suppress
from pathlib import Path
from typing import Any

import numba
from numba.extending import is_jitted
from platformdirs import user_cache_path

# Reordering lets sums vectorise. NaN and infinity keep their meaning, which full fastmath would take away.
_FASTMATH = {"reassoc", "contract", "arcp", "nsz"}
_fingerprints: dict[str, str] = {}


def _fingerprint(function: Any) -> str:
    """A hash of the function's file and of every file that its module takes kernels from."""
    module = function.__module__
    if module not in _fingerprints:
        callees = {value.__module__ for value in function.__globals__.values() if is_jitted(value)}
        inherited = "".join(_fingerprints.get(callee, "") for callee in sorted(callees))
        source = Path(function.__code__.co_filename).read_bytes() + Path(__file__).read_bytes()
        _fingerprints[module] = hashlib.sha256(source + inherited.encode()).hexdigest()[:16]
    return _fingerprints[module]


def kernel(function: Callable[..., Any]) -> Callable[..., Any]:
    """Compile `function` on first call, without the GIL, and keep the machine code between runs.

    Numba alone keeps a cached caller when a callee in another file changes, so the cache folder is keyed by both.
    Import kernels by name (`from module import callee`) for that to be seen.
    """
    compiled = numba.njit(function, nogil=True, fastmath=_FASTMATH, error_model="numpy")
    chosen = numba.config.CACHE_DIR
    numba.config.CACHE_DIR = str(Path(chosen or user_cache_path("hpclss")) / _fingerprint(function))
    with suppress(RuntimeError):  # nowhere to write: compile in each run
        compiled.enable_caching()
    numba.config.CACHE_DIR = chosen
    return compiled
