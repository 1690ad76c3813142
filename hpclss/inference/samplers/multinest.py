"""MultiNest (Feroz, Hobson & Bridges 2009) through pymultinest, set up so that its evidence can be trusted.

It samples a `UnitCube`, whose small volume pays for the low sampling efficiency that an unbiased evidence needs.

The library writes no files. Its draws follow from its seed and the likelihoods that it was given, so a run resumes by
starting again, and being told those likelihoods from a record.

The closer the cube's proposal is to the posterior, the sooner a descent through the likelihood ends, and the fewer
effective samples it leaves. So a run adds further descents, with fewer live points, until it has `wanted_samples`.
"""

import ctypes
import io
import os
import sys
import tempfile
from collections.abc import Iterator
from concurrent.futures import ThreadPoolExecutor
from contextlib import contextmanager, redirect_stdout
from dataclasses import dataclass, field, replace
from functools import cache, partial
from importlib.util import find_spec, module_from_spec, spec_from_file_location
from math import ceil, sqrt
from pathlib import Path
from types import ModuleType
from typing import Any

import numpy as np
from scipy.special import logsumexp

from hpclss.core import Array, Record
from hpclss.inference.chain import Chain, pool
from hpclss.inference.settings import SamplerSettings
from hpclss.inference.unit_cube import UnitCube, unit_cube
from hpclss.likelihood.posterior import Posterior

_ITERATIONS_PER_LIVE_POINT = 2.3  # in one advance at most; a posterior close to the proposal needs no more
_USUAL_COST = 64  # of a likelihood; a dearer one takes fewer, so that an advance still lasts about a second
_TOLERANCE = 0.5  # on ln Z; the live points left at the end are counted in
_LIVE_SHARE = 0.25  # of Z, which also ends a descent: the library would chase the noise of a collapsed likelihood
_SAMPLES_PER_LIVE_POINT = 2.0  # effective; with fewer, a few live points hold too much weight, and a descent goes on
_MOST_TO_EVEN_OUT = 6.0  # iterations a live point, after which it does not
_SPARE = 1.15  # times the live points that a further descent seems to need, so that it is usually the last
_FEWEST_FURTHER = 100  # live points of a further descent, unless the first had fewer
_MOST_DESCENTS = 4
_SEEDS = 30_000  # MultiNest's generator has no more
_SAME_PLACE = 1e-9  # in the cube; another kind of processor rounds the library's ellipsoids differently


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


@dataclass(eq=False)
class Calls:
    """The library's calls of the likelihood, the first of which are answered from the record of an earlier step.

    Attributes:
        places, values: The first coordinate and ln L of each call.
        points: The `UnitCube.samples` by the number of the call, which the library carries after the cube.
        errors: MultiNest prints and ignores exceptions, so they go here; the largest float then makes it return.
    """

    cube: UnitCube
    places: list[float] = field(default_factory=list)
    values: list[float] = field(default_factory=list)
    points: dict[int, Array] = field(default_factory=dict)
    errors: list[BaseException] = field(default_factory=list)
    count: int = 0

    def answer(self, pointer: Any, dimensions: int, _parameters: int) -> float:
        try:
            number = pointer[dimensions] = self.count
            self.count += 1
            if number < len(self.places) and abs(self.places[number] - pointer[0]) > _SAME_PLACE:
                del self.places[number:], self.values[number:]
            if number == len(self.places):
                sample = self.points[number] = self.cube.samples(np.array([pointer[:dimensions]]))[0]
                self.places.append(pointer[0])
                self.values.append(sample.item(-1))
        except BaseException as error:
            self.errors.append(error)
        return sys.float_info.max if self.errors else self.values[number]


def run_library(
    binding: ModuleType, calls: Calls, settings: SamplerSettings, seed: int, iterations: int
) -> tuple[Chain, int] | None:
    """Call MultiNest once, for so many `iterations` at most, and return its samples and the iterations that it took.

    Each sample is a point of the cube, and then the number of its call. Under the library's own MPI, only rank 0 gets
    any.
    """
    dump: list[tuple[Array, float]] = []

    def keep_dump(_samples: int, _live: int, _size: int, _points: Array, samples: Array, *figures: Any) -> None:
        dump[:] = [(samples.copy(), figures[2])]  # rows that end with ln L and a weight; and ln Z

    call = partial(
        binding.run,
        calls.answer,
        None,
        calls.cube.dimensions,
        calls.cube.dimensions + 1,
        importance_nested_sampling=False,  # it takes far longer than the likelihood
        multimodal=False,
        n_live_points=settings.live_points,
        evidence_tolerance=_TOLERANCE,
        sampling_efficiency=settings.efficiency,
        n_iter_before_update=iterations + 1,  # it allocates so many rows, and dumps anyway when it returns
        max_iter=iterations,
        outputfiles_basename="",
        write_output=False,
        resume=False,
        seed=seed % _SEEDS,
        dump_callback=keep_dump,
    )
    # Signals are handled in the main thread. There pymultinest would replace the handler of Ctrl-C, and the library
    # would swallow whatever a handler raises.
    with _supervised(binding), ThreadPoolExecutor(1) as thread:
        thread.submit(lambda: None).result()  # a pool never waits for a thread whose start Ctrl-C interrupted
        try:
            thread.submit(call).result()
        except BaseException as error:
            calls.errors.append(error)
    if calls.errors:
        raise calls.errors[0]
    if not dump:
        return None
    samples, log_evidence = dump[0]
    ordered, live = samples[np.argsort(samples[:, -2], kind="stable")], settings.live_points
    # It leaves out the samples of no weight, but the best one's volume has shrunk at each death after the first.
    dead = 1 + round(-live * (np.log(ordered[-1, -1] * live) + log_evidence - ordered[-1, -2]))
    return _weighted(ordered[:, :-2], ordered[:, -2], dead, live), dead


def _weighted(positions: Array, log_likelihood: Array, dead: int, live: int) -> Chain:
    """The last points of a descent, in order of likelihood, with their weights and evidence (Skilling 2006)."""
    deaths = np.arange(dead + live - len(positions), dead)
    log_volumes = np.append(np.log(-np.expm1(-1 / live)) - deaths / live, np.full(live, -dead / live - np.log(live)))
    log_evidence = float(logsumexp(log_likelihood + log_volumes))
    weights = np.exp(log_likelihood + log_volumes - log_evidence)
    information = weights @ (log_likelihood - log_evidence)
    return Chain(positions, weights, 1 / np.sum(weights**2), log_evidence, np.sqrt(max(information, 0) / live))


def _iterations_left(weights: Array, live: int, taken: int) -> int:
    """Return how many more iterations a descent needs, given its samples' `weights`, of which the last are live."""
    if 1 / np.sum(weights**2) < _SAMPLES_PER_LIVE_POINT * live and taken < _MOST_TO_EVEN_OUT * live:
        return ceil(0.5 * live)
    if weights[-live:].sum() <= _LIVE_SHARE:
        return 0
    surviving = int(np.searchsorted(np.cumsum(weights[::-1]), 0.95 * _LIVE_SHARE))
    return ceil(live * np.log(live / max(surviving, 1)))


def _descend(cube: UnitCube, settings: SamplerSettings, seed: int, record: Record | None) -> Record | Chain:
    """Take more iterations of one descent, and return the record of it so far, or its chain once it has converged."""
    if (binding := _serial_binding()) is None:
        raise RuntimeError(why_missing())
    calls = Calls(cube)
    step = ceil(_ITERATIONS_PER_LIVE_POINT * settings.live_points * min(1, _USUAL_COST / cube.cost))
    iterations = step
    if record:
        seed, iterations = record["seed"], record["iterations"]
        known = dict(zip(record["numbers"].tolist(), record["points"], strict=True))
        calls = Calls(cube, record["places"].tolist(), record["values"].tolist(), known)
    outcome = run_library(binding, calls, settings, seed, iterations)
    assert outcome
    chain, taken = outcome
    numbers = chain.z[:, -1].astype(int)
    points = np.array([calls.points[number] for number in numbers.tolist()])
    # Stopping at `max_iter` looks just like converging, so count the iterations that were taken.
    if taken >= iterations and (left := _iterations_left(chain.weights, settings.live_points, taken)):
        iterations += min(step, left)
        answers = {"places": np.array(calls.places), "values": np.array(calls.values)}
        return answers | {"numbers": numbers, "points": points, "seed": seed, "iterations": iterations}
    return replace(chain, z=cube.posterior.coordinates(points[:, :-1]), noise=cube.noise)


def wanted_samples(live_points: int, dimensions: int) -> float:
    """Return the fewest effective samples of a run, in a cube of so many `dimensions`.

    Nested sampling gives about twice its live points times the posterior's spread in ln(volume). The variance of that
    is 1 for a flat likelihood, and a Gaussian inside a proposal 1.4 times as wide adds about ½ for each dimension.
    """
    return 2 * live_points * sqrt(1 + dimensions / 2)


def advance(
    posterior: Posterior, pilot: Chain, settings: SamplerSettings, seed: int, state: Record | None
) -> Record | Chain:
    """Take more iterations; see `Sampler`.

    The state has the live points of each descent, the pooled chain of those that are finished, and the last's record.
    """
    cube = unit_cube(posterior, pilot)
    state = state or {"live_points": [settings.live_points], "finished": None, "record": None}
    *earlier, live = state["live_points"]
    outcome = _descend(cube, settings.model_copy(update={"live_points": live}), seed, state["record"])
    if not isinstance(outcome, Chain):
        return state | {"record": outcome}

    chain = pool([Chain(**state["finished"]), outcome], [sum(earlier), live]) if earlier else outcome
    shortfall = wanted_samples(settings.live_points, cube.dimensions) / chain.effective_samples - 1
    if shortfall <= 0 or len(state["live_points"]) == _MOST_DESCENTS:
        return chain
    needed = ceil(_SPARE * shortfall * sum(state["live_points"]))
    further = min(max(needed, _FEWEST_FURTHER), settings.live_points)
    return {"live_points": [*state["live_points"], further], "finished": vars(chain), "record": None}
