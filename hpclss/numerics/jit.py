"""The one way a function becomes a Numba kernel."""

import fcntl
import hashlib
import os
from collections.abc import Callable
from contextlib import ExitStack, suppress
from pathlib import Path
from typing import Any

import numba
from numba.core.caching import FunctionCache
from numba.core.compiler_lock import global_compiler_lock
from platformdirs import user_cache_path

# Reordering lets sums vectorise. NaN and infinity keep their meaning, which full fastmath would take away.
_OPTIONS: dict[str, Any] = {"nogil": True, "fastmath": {"reassoc", "contract", "arcp", "nsz"}, "error_model": "numpy"}
_fingerprints: dict[str, str] = {}


def _fingerprint(function: Any) -> str:
    """Return a hash of the function's file, and of the numbers, kernels and intrinsics that its module imports."""
    if function.__module__ not in _fingerprints:
        digest = hashlib.sha256(Path(function.__code__.co_filename).read_bytes() + Path(__file__).read_bytes())
        _fingerprints[function.__module__] = ""
        for name, value in list(function.__globals__.items()):
            if isinstance(value, int | float) and name.isupper():
                digest.update(repr(value).encode())
            elif type(value).__module__.startswith("numba.") and (callee := getattr(value, "__wrapped__", None)):
                digest.update(_fingerprint(callee).encode())
        _fingerprints[function.__module__] = digest.hexdigest()[:16]
    return _fingerprints[function.__module__]


class _SharedCache(FunctionCache):
    """Numba's cache, filled by one process while the others wait. A damaged or full cache only costs a compilation."""

    def __init__(self, function: Callable[..., Any], folder: Path) -> None:
        chosen = numba.config.CACHE_DIR  # type: ignore[attr-defined]
        vars(numba.config)["CACHE_DIR"] = str(folder)
        try:
            super().__init__(function)
        finally:
            vars(numba.config)["CACHE_DIR"] = chosen
        self._lock_path = Path(self.cache_path) / f"{function.__name__}.lock"
        self.turn = ExitStack()  # holds the lock from a miss until the compilation ends

    def _load(self, signature: Any, context: Any) -> Any:
        try:
            return super().load_overload(signature, context)
        except Exception:
            self.flush()
            return None

    def load_overload(self, signature: Any, context: Any) -> Any:
        with suppress(OSError):
            while (overload := self._load(signature, context)) is None:
                lock = self.turn.enter_context(self._lock_path.open("a+b"))
                with suppress(BlockingIOError):
                    fcntl.flock(lock, fcntl.LOCK_EX | fcntl.LOCK_NB)
                    return self._load(signature, context)
                fcntl.flock(lock, fcntl.LOCK_SH)  # all who wait wake together
                self.turn.close()
            return overload

    def save_overload(self, signature: Any, result: Any) -> None:
        with suppress(OSError):
            super().save_overload(signature, result)


def kernel(function: Callable[..., Any]) -> Callable[..., Any]:
    """Compile `function` on first call, without the GIL, once for all ranks, and keep the machine code between runs.

    Numba alone keeps a cached caller when a callee in another file changes, so the cache folder is keyed by both.
    Import kernels by name (`from module import callee`) for that to be seen.
    """
    compiled: Any = numba.njit(function, **_OPTIONS)
    if numba.config.DISABLE_JIT:  # type: ignore[attr-defined]
        return function
    folder = Path(os.environ.get("NUMBA_CACHE_DIR") or user_cache_path("hpclss")).absolute() / _fingerprint(function)
    with suppress(OSError):
        folder.mkdir(parents=True, exist_ok=True)
    if not os.access(folder, os.W_OK):  # each process compiles; Numba would fall back on a cache that can be stale
        return compiled
    with suppress(RuntimeError):  # the disk is full
        cache = compiled._cache = _SharedCache(function, folder)
        load_or_compile = compiled.compile

        def compile_in_turn(signature: Any) -> Any:
            with global_compiler_lock, cache.turn:
                return load_or_compile(signature)

        compiled.compile = compile_in_turn
    return compiled
