"""The one way a function becomes a Numba kernel."""

import fcntl
import hashlib
import os
import pickle
import sys
import time
import uuid
from collections.abc import Callable
from contextlib import ExitStack, suppress
from functools import partial
from pathlib import Path
from pkgutil import resolve_name
from typing import Any

import numba
from numba.core.caching import NullCache
from numba.core.compiler import CompileResult
from numba.core.compiler_lock import global_compiler_lock
from numba.core.serialize import dumps
from numba.core.sigutils import normalize_signature
from platformdirs import user_cache_path

from hpclss.core import Record
from hpclss.numerics import linking

# Reordering lets sums vectorise. NaN and infinity keep their meaning, which full fastmath would take away.
_OPTIONS: dict[str, Any] = {
    "nogil": True,
    "fastmath": {"reassoc", "contract", "arcp", "nsz"},
    "error_model": "numpy",
    "no_cfunc_wrapper": True,
}
_CALLEE_OPTIONS: dict[str, Any] = _OPTIONS | {"no_cpython_wrapper": True}
_OWN_SOURCE = Path(__file__).read_bytes() + Path(linking.__file__).read_bytes()
_LONGEST_WAIT = 30.0  # seconds for another process's compilation; that process may have been stopped
_DIGEST_BYTES = 32
_fingerprints: dict[str, str] = {}
expected: dict[str, tuple[Any, tuple[Any, ...]]] = {}  # kernels by their full names, with their arguments' types


def _fingerprint(function: Any) -> str:
    """Return a hash of the function's file, and of the numbers, kernels and intrinsics that its module imports."""
    if function.__module__ not in _fingerprints:
        digest = hashlib.sha256(Path(function.__code__.co_filename).read_bytes() + _OWN_SOURCE)
        _fingerprints[function.__module__] = ""
        for name, value in list(function.__globals__.items()):
            if isinstance(value, int | float) and name.isupper():
                digest.update(repr(value).encode())
            elif type(value).__module__.startswith("numba.") and (callee := getattr(value, "__wrapped__", None)):
                digest.update(_fingerprint(callee).encode())
        _fingerprints[function.__module__] = digest.hexdigest()[:16]
    return _fingerprints[function.__module__]


class _SharedCache(NullCache):
    """One file for each compiled kernel, written by one process while the others wait.

    Numba's own cache probes its folder with a temporary file for every kernel that a module defines, on every rank.
    This one opens one file for each kernel that is called. A damaged, full or read-only cache costs a compilation.
    """

    def __init__(self, function: Callable[..., Any], folder: Path) -> None:
        self._function = function
        self._folder = folder
        self.turn = ExitStack()  # holds the lock from a miss until the compilation ends

    def _path(self, signature: Any, codegen: Any) -> Path:
        closure = [cell.cell_contents for cell in self._function.__closure__ or ()]
        arguments = [str(argument) for argument in normalize_signature(signature)[0]]
        compiler = (sys.version_info[:2], numba.__version__, codegen.magic_tuple())
        place = (self._function.__module__, self._function.__code__.co_firstlineno)
        identity = repr((place, arguments, compiler)).encode() + dumps(closure)
        return self._folder / f"{self._function.__name__}-{hashlib.sha256(identity).hexdigest()[:16]}.nbc"

    def holds(self, signature: Any, context: Any) -> bool:
        """Return whether some process has compiled the kernel for this `signature`."""
        return os.access(self._path(signature, context.codegen()), os.R_OK)

    def _read(self, path: Path, context: Any) -> Any:
        with suppress(Exception):  # it is missing, or names a class that has moved
            contents = path.read_bytes()
            digest, pickled = contents[:_DIGEST_BYTES], contents[_DIGEST_BYTES:]
            if hashlib.sha256(pickled).digest() == digest:
                return CompileResult._rebuild(context, *pickle.loads(pickled))
        return None

    def load_overload(self, signature: Any, context: Any) -> Any:
        context.refresh()
        path = self._path(signature, context.codegen())
        start = time.monotonic()
        with suppress(OSError):  # where there are no locks, each process compiles
            if (overload := self._read(path, context)) is not None:
                return overload
            self._folder.mkdir(parents=True, exist_ok=True)
            lock = self.turn.enter_context(path.with_suffix(".lock").open("ab"))
            while (waited := time.monotonic() - start) < _LONGEST_WAIT and not path.exists():
                with suppress(BlockingIOError):
                    fcntl.flock(lock, fcntl.LOCK_EX | fcntl.LOCK_NB)
                    break
                time.sleep(0.02 + waited / 10)
        return self._read(path, context)

    def save_overload(self, signature: Any, result: Any) -> None:
        if result.library.has_dynamic_globals:  # addresses in this process
            return
        path = self._path(signature, result.codegen)
        unfinished = path.with_suffix(f".{uuid.uuid4().hex}")
        pickled = dumps(result._reduce())
        with suppress(OSError):
            try:
                unfinished.write_bytes(hashlib.sha256(pickled).digest() + pickled)
                unfinished.replace(path)
            finally:
                unfinished.unlink(missing_ok=True)


def kernel(function: Callable[..., Any]) -> Callable[..., Any]:
    """Compile `function` on first call, without the GIL, once for all ranks, and keep the machine code between runs.

    Numba alone keeps a cached caller when a callee in another file changes, so the cache folder is keyed by both.
    Import kernels by name (`from module import callee`) for that to be seen.
    """
    if numba.config.DISABLE_JIT:  # type: ignore[attr-defined]
        return function
    compiled: Any = numba.njit(function, **_OPTIONS)
    folder = Path(os.environ.get("NUMBA_CACHE_DIR") or user_cache_path("hpclss")).absolute() / _fingerprint(function)
    cache = compiled._cache = _SharedCache(function, folder)
    load_or_compile = compiled.compile
    compile_afresh = compiled._compiler.compile

    def compile_in_turn(signature: Any) -> Any:
        with global_compiler_lock, cache.turn:
            return load_or_compile(signature)

    def compile_lazily(arguments: Any, return_type: Any) -> Any:
        with linking.lazy_machine_code(compiled.targetctx.codegen()):
            return compile_afresh(arguments, return_type)

    compiled.compile = compile_in_turn
    compiled._compiler.compile = compile_lazily

    # Other kernels call a twin that Python cannot, which therefore needs no machine code of its own.
    callee: Any = numba.njit(function, **_CALLEE_OPTIONS)
    compile_callee = callee._compiler.compile

    def compile_for_linking(arguments: Any, return_type: Any) -> Any:
        result = compile_callee(arguments, return_type)
        is_in_a_hurry = any(name.startswith(f"{function.__module__}:") for name in expected)
        if hasattr(result.library, "optimise") and not is_in_a_hurry:  # a program's own Numba has done so already
            result.library.optimise()
        return result

    callee._compiler.compile = compile_for_linking
    compiled.get_call_template = callee.get_call_template
    compiled.get_overload = callee.get_overload
    return compiled


def reals(axes: int, kind: Any = numba.float64) -> Any:
    """Return Numba's type of a contiguous array with so many `axes`, or with none of a number."""
    return numba.types.Array(kind, axes, "C") if axes else kind


integers = partial(reals, kind=numba.int64)
singles = partial(reals, kind=numba.float32)


def expecting(*arguments: Any) -> Callable[[Any], Any]:
    """Declare the types with which a fit calls a kernel, so that another rank can compile it before it is needed.

    A tuple has the types of a starred argument. A first run waits for such a kernel, so the other kernels of its module
    are optimised only as part of their callers. That is a third quicker, but one that is given arrays then counts their
    references at each call: keep such calls out of the innermost loops.
    """
    signature = tuple(numba.types.Tuple(each) if isinstance(each, tuple) else each for each in arguments)

    def declare(compiled: Any) -> Any:
        if hasattr(compiled, "compile"):  # unless Numba is switched off
            expected[f"{compiled.__module__}:{compiled.__name__}"] = compiled, signature
        return compiled

    return declare


def yet_to_compile() -> list[str]:
    """Return the names of the `expected` kernels that neither this process nor the cache has."""
    return [
        name
        for name, (compiled, signature) in expected.items()
        if signature not in compiled.overloads and not compiled._cache.holds(signature, compiled.targetctx)
    ]


def compile_expected(name: str) -> Record:
    """Compile one of the `expected` kernels into the cache, as a task with no result."""
    resolve_name(name).compile(expected[name][1])
    return {}
