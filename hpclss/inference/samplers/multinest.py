"""MultiNest (Feroz, Hobson & Bridges 2009) through pymultinest, set up so that its evidence can be trusted.

It samples a `UnitCube`, whose small volume pays for the low sampling efficiency that an unbiased evidence needs.
"""

import ctypes
import errno
import io
import os
import sys
import tempfile
from collections.abc import Callable, Iterator
from concurrent.futures import ThreadPoolExecutor
from contextlib import chdir, contextmanager, redirect_stdout
from dataclasses import replace
from functools import cache, partial
from importlib.util import find_spec, module_from_spec, spec_from_file_location
from math import ceil
from pathlib import Path
from types import ModuleType
from typing import Any

import numpy as np
from scipy.special import logsumexp

from hpclss.core import Array, Record
from hpclss.inference.chain import Chain
from hpclss.inference.settings import SamplerSettings
from hpclss.inference.unit_cube import UnitCube, unit_cube
from hpclss.likelihood.posterior import Posterior

_ITERATIONS_PER_LIVE_POINT = 3  # in one advance
_USUAL_COST = 64  # of a likelihood; a dearer one takes fewer, so that an advance still lasts about a second
_TOLERANCE = 0.5  # on ln Z; the live points left at the end are counted in
_LIVE_SHARE = 0.25  # of Z, which also ends a run: the library would chase the noise of a collapsed likelihood
_SEEDS = 30_000  # MultiNest's generator has no more
_RESUME_FILES = ("resume.dat", "ev.dat", "live.points", "phys_live.points")
_RESUME_LINES = 7  # of resume.dat, with one mode


@cache
def _serial_binding() -> ModuleType | None:
    """A private copy of `pymultinest.run`. The whole package would import pyplot, which takes as long as all else."""
    package = find_spec("pymultinest")
    spec = package and package.origin and spec_from_file_location("run", Path(package.origin).with_name("run.py"))
    if not spec or not spec.loader:
        return None
    # Once it sees mpi4py it also demands libmultinest_mpi, which may be missing or of another MPI.
    binding, mpi4py = module_from_spec(spec), sys.modules.get("mpi4py")
    sys.modules["mpi4py"] = None  # type: ignore[assignment]
    try:
        with redirect_stdout(io.StringIO()):
            spec.loader.exec_module(binding)
    except SystemExit:  # it installs without MultiNest's library
        return None
    finally:
        del sys.modules["mpi4py"]
        sys.modules.update({"mpi4py": mpi4py} if mpi4py else {})
    return binding


def why_missing() -> str | None:
    """See `Sampler`."""
    if _serial_binding() is None:
        return "libmultinest does not load. Install conda-forge's multinest, or build it and set LD_LIBRARY_PATH"
    return None


@contextmanager
def _supervised(binding: ModuleType) -> Iterator[None]:
    """Hide what the library prints, and turn its fatal errors, which exit with status 0, into failures."""
    running = True
    flush_fortran = getattr(binding.lib, "_gfortran_flush_i4", lambda _: None)

    @ctypes.CFUNCTYPE(None, ctypes.c_void_p)
    def at_exit(_: int) -> None:
        flush_fortran(None)
        if running:
            log.seek(0)
            os.write(2, b"MultiNest stopped the process:\n" + log.read())
            os._exit(1)

    libc, handle = ctypes.CDLL(None), ctypes.c_int()
    sys.stdout.flush()
    with tempfile.TemporaryFile() as log:
        standard_output = os.dup(1)
        os.dup2(log.fileno(), 1)
        libc["__cxa_atexit"](at_exit, None, ctypes.byref(handle))
        try:
            yield
        finally:
            running = False
            libc["__cxa_finalize"](ctypes.byref(handle))  # calls the handler, and forgets it
            os.dup2(standard_output, 1)
            os.close(standard_output)


def _callback(problem: UnitCube, errors: list[BaseException]) -> Callable[..., float]:
    """MultiNest prints and ignores exceptions, so they go to `errors`; the largest float then makes it return."""
    cube = np.empty(problem.dimensions)
    address, size = cube.ctypes.data, cube.nbytes

    def log_likelihood(pointer: Any, _dimensions: int, _parameters: int) -> float:
        try:
            ctypes.memmove(address, pointer, size)
            value = problem.log_likelihood(cube)
        except BaseException as error:
            errors.append(error)
        return sys.float_info.max if errors else value

    return log_likelihood


def run_library(
    binding: ModuleType, problem: UnitCube, settings: SamplerSettings, seed: int, iterations: int, **options: Any
) -> Chain | None:
    """Call MultiNest once, for so many `iterations` at most, with its files in the working directory.

    The chain is of points in the cube. Under the library's own MPI, only rank 0 gets one.
    """
    errors: list[BaseException] = []
    dump: list[Array] = []

    def keep_dump(_samples: int, _live: int, _size: int, _points: Array, samples: Array, *_: Any) -> None:
        dump[:] = [samples.copy()]  # rows of the cube, ln L and a weight

    call = partial(
        binding.run,
        _callback(problem, errors),
        None,
        problem.dimensions,
        importance_nested_sampling=False,  # its evidence drifts with each resume
        multimodal=False,
        n_live_points=settings.live_points,
        evidence_tolerance=_TOLERANCE,
        sampling_efficiency=settings.efficiency,
        n_iter_before_update=iterations + 1,  # it allocates so many rows, and writes its files anyway when it returns
        max_iter=iterations,
        outputfiles_basename="",  # MultiNest cuts paths at 100 characters
        seed=seed % _SEEDS,
        dump_callback=keep_dump,
        **options,
    )
    # Signals are handled in the main thread. There pymultinest would replace the handler of Ctrl-C, and the library
    # would swallow whatever a handler raises.
    with _supervised(binding), ThreadPoolExecutor(1) as thread:
        thread.submit(lambda: None).result()  # a pool never waits for a thread whose start Ctrl-C interrupted
        try:
            thread.submit(call).result()
        except BaseException as error:
            errors.append(error)
    if errors:
        raise errors[0]
    if not dump:
        return None
    ordered = dump[0][np.argsort(dump[0][:, -2], kind="stable")]
    return _weighted(ordered[:, :-2], ordered[:, -2], _lines(np.fromfile("ev.dat", np.uint8)), settings.live_points)


def _weighted(cubes: Array, log_likelihood: Array, dead: int, live: int) -> Chain:
    """The last points of a run, in order of likelihood, with their weights and evidence (Skilling 2006).

    The library's own miss one shrinking of the volume at each resume.
    """
    deaths = np.arange(dead + live - len(cubes), dead)
    log_volumes = np.append(np.log(-np.expm1(-1 / live)) - deaths / live, np.full(live, -dead / live - np.log(live)))
    log_evidence = float(logsumexp(log_likelihood + log_volumes))
    weights = np.exp(log_likelihood + log_volumes - log_evidence)
    information = weights @ (log_likelihood - log_evidence)
    return Chain(cubes, weights, 1 / np.sum(weights**2), log_evidence, np.sqrt(max(information, 0) / live))


def _lines(contents: Array) -> int:
    return int(np.count_nonzero(contents == ord("\n")))


def _check_complete(files: Record, live_points: int, folder: str) -> None:
    """The library ignores a failed write, and a run whose files were cut short would look converged."""
    resume, dead, *live = (_lines(files[name]) for name in _RESUME_FILES)
    whole = resume == _RESUME_LINES and live == [live_points] * 2
    if not whole or dead + live_points != int(files["resume.dat"].tobytes().split()[1]):
        raise OSError(errno.ENOSPC, "MultiNest's scratch files were cut short (TMPDIR chooses their place)", folder)


def advance(
    posterior: Posterior, pilot: Chain, settings: SamplerSettings, seed: int, state: Record | None
) -> Record | Chain:
    """Take more iterations; see `Sampler`. The state is MultiNest's own resume files, at a consistent moment."""
    if (binding := _serial_binding()) is None:
        raise RuntimeError(why_missing())
    problem = unit_cube(posterior, pilot)
    iterations = ceil(_ITERATIONS_PER_LIVE_POINT * settings.live_points * min(1, _USUAL_COST / problem.cost))
    with tempfile.TemporaryDirectory(prefix="hpclss-") as folder, chdir(folder):
        for name, contents in (state or {}).items():
            Path(name).write_bytes(contents.tobytes())
        chain = run_library(binding, problem, settings, seed, iterations, resume=bool(state))
        files = {name: np.fromfile(name, np.uint8) for name in _RESUME_FILES}
        _check_complete(files, settings.live_points, folder)
    assert chain
    # Stopping at `max_iter` looks just like converging, so count the iterations that were taken.
    taken = _lines(files["ev.dat"]) - (_lines(state["ev.dat"]) if state else 0)
    if taken >= iterations and chain.weights[-settings.live_points :].sum() > _LIVE_SHARE:
        return files
    points = np.array([problem.point(cube) for cube in chain.z.copy()])
    return replace(chain, z=posterior.coordinates(points), noise=problem.noise)
