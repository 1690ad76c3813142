"""The exact model at any points, as tasks: CLASS runs first, and then the observables' terms."""

from collections.abc import Iterable, Iterator, Sequence
from functools import lru_cache, partial
from math import ceil

import numpy as np

from hpclss.core import Array, Record
from hpclss.cosmology import LinearTheory, solve
from hpclss.cosmology.boltzmann import acoustic_angle, rough_acoustic_angle
from hpclss.cosmology.parameters import CosmologyParameters
from hpclss.cosmology.parametrisation import AcousticAngle, Coordinates, coordinates_of, cosmology_of_run
from hpclss.emulator.anchors import Anchors, anchors_around
from hpclss.emulator.exact import ExactModel, References
from hpclss.emulator.interpolation import LinearInterpolator, anchor_redshifts, interpolator_of
from hpclss.errors import error_context
from hpclss.observables.base import Theory
from hpclss.runner.keys import key_of
from hpclss.runner.runner import Runner
from hpclss.runner.tasks import Task

_MOST_POINTS_A_TASK = 100
_TERMS_A_TASK = 48  # where linear theory is interpolated, one task computes about so many observables
_RUNS_A_RANK = 256  # in one wave of tasks, so that memory does not grow with the grid


def _cosmology(run: Coordinates, angle: AcousticAngle = acoustic_angle) -> CosmologyParameters:
    with error_context("cosmology.vary"):
        return cosmology_of_run(run, angle)


@lru_cache(maxsize=16)
def solve_run(run: Coordinates, redshifts: tuple[float, ...]) -> LinearTheory:
    """Run CLASS in this process, unless it has just done that `run`. One with no ln10As is of the background alone."""
    return solve(_cosmology(run), redshifts, spectra="ln10As" in dict(run))


def _class_record(run: Coordinates, redshifts: tuple[float, ...]) -> Record:
    return solve_run(run, redshifts).to_record()


def class_task(run: Coordinates, redshifts: tuple[float, ...]) -> Task:
    """Return the task of one CLASS run."""
    return Task(key_of(run, redshifts), f"CLASS at {dict(run)}", partial(_class_record, run, redshifts))


def _class_tasks(exact: ExactModel, runs: Iterable[Coordinates]) -> list[Task]:
    """Return the tasks of `runs`, after those of the model's fixed cosmologies."""
    fixed = [coordinates_of(cosmology) for cosmology in [exact.cosmology.fiducial, *exact.references]]
    return [class_task(run, exact.redshifts) for run in dict.fromkeys([*fixed, *runs])]


def anchors_for(exact: ExactModel, points: Array) -> Anchors:
    """Return anchors from which the linear theory at `points` can be interpolated."""
    fiducial, runs = exact.cosmology.fiducial, list(exact.class_runs(points))
    if not {"Omega_m", "Omega_b"} & dict(runs[0]).keys():  # the densities then need no h, so no search for one
        runs = [tuple(("h", fiducial.h) if each[0] == "theta_star" else each for each in run) for run in runs]
    return anchors_around(fiducial, [_cosmology(run, rough_acoustic_angle) for run in runs])


def _anchor_tasks(exact: ExactModel, anchors: Anchors) -> list[Task]:
    """Return the CLASS run of each anchor."""
    runs = [coordinates_of(each, exact.needs_spectrum) for each in anchors.cosmologies]
    return [class_task(run, anchor_redshifts(exact.redshifts)) for run in runs]


def class_tasks_at(exact: ExactModel, points: Array, anchors: Anchors | None = None) -> list[Task]:
    """Return all the CLASS runs that `exact_batches` needs for the same arguments."""
    if anchors:
        return _class_tasks(exact, []) + _anchor_tasks(exact, anchors)
    return _class_tasks(exact, exact.class_runs(points))


def _interpolator(exact: ExactModel, runner: Runner, anchors: Anchors) -> LinearInterpolator:
    tasks = _anchor_tasks(exact, anchors)

    def compute() -> Record:
        interpolator = interpolator_of(anchors, list(map(LinearTheory.from_record, runner.map("linear", tasks))))
        return {"spectra": interpolator.spectra, "epochs": interpolator.epochs}

    return LinearInterpolator(anchors, **runner.compute("interpolator", key_of([each.key for each in tasks]), compute))


def _interpolated(interpolator: LinearInterpolator, run: Coordinates, redshifts: Sequence[float]) -> LinearTheory:
    return interpolator.solve(_cosmology(run, interpolator.acoustic_angle), redshifts)


def linear_theories(
    runner: Runner, cosmologies: Sequence[CosmologyParameters], redshifts: tuple[float, ...]
) -> dict[CosmologyParameters, LinearTheory]:
    """Return the linear theory of each of a few cosmologies."""
    records = runner.map("linear", [class_task(coordinates_of(cosmology), redshifts) for cosmology in cosmologies])
    return dict(zip(cosmologies, map(LinearTheory.from_record, records), strict=True))


def theory_at(exact: ExactModel, runner: Runner, point: Array, anchors: Anchors | None = None) -> Theory:
    """Return what the observables are computed from at one `point`: by CLASS, or else from the `anchors`."""
    (run,) = exact.class_runs(point[None])
    if anchors:
        linear = _interpolated(_interpolator(exact, runner, anchors), run, exact.redshifts)
    else:
        (linear,) = map(LinearTheory.from_record, runner.map("linear", [class_task(run, exact.redshifts)]))
    return exact.theory(point, linear, linear_theories(runner, exact.references, exact.redshifts))


def _vectors(exact: ExactModel, points: Array, run: LinearTheory, references: References) -> Record:
    return {"vectors": np.array([exact.vector(point, run, references) for point in points], np.float32)}


def _interpolated_vectors(
    exact: ExactModel, points: Array, interpolator: LinearInterpolator, references: References
) -> Record:
    vectors: dict[int, Array] = {}
    for run, rows in exact.class_runs(points).items():
        linear = _interpolated(interpolator, run, exact.redshifts)
        vectors |= {row: exact.vector(points[row], linear, references) for row in rows}
    return {"vectors": np.array([vectors[row] for row in range(len(points))], np.float32)}


def _interpolated_batches(
    exact: ExactModel, runner: Runner, points: Array, anchors: Anchors
) -> Iterator[tuple[Array, Array]]:
    references = linear_theories(runner, exact.references, exact.redshifts)
    interpolator, model_key = _interpolator(exact, runner, anchors), key_of(exact.identity, anchors)
    even_count = 2 * ceil(len(points) * len(exact.observables) / _TERMS_A_TASK / 2)
    batches = np.array_split(np.arange(len(points)), min(even_count, len(points)))
    tasks = [
        Task(
            key_of(model_key, points[rows]),
            f"one-loop terms at {len(rows)} points",
            partial(_interpolated_vectors, exact, points[rows], interpolator, references),
        )
        for rows in batches
    ]
    return zip(batches, (record["vectors"] for record in runner.map("loops", tasks)), strict=True)


def _solved_batches(exact: ExactModel, runner: Runner, points: Array) -> Iterator[tuple[Array, Array]]:
    rows_by_run = exact.class_runs(points)
    references, model_key = linear_theories(runner, exact.references, exact.redshifts), key_of(exact.identity)
    runs, wave = list(rows_by_run), _RUNS_A_RANK * runner.ranks
    for start in range(0, len(runs), wave):
        records = runner.map("linear", [class_task(run, exact.redshifts) for run in runs[start : start + wave]])
        batches, tasks = [], []
        for run, theory in zip(runs[start : start + wave], map(LinearTheory.from_record, records), strict=True):
            for rows in np.array_split(rows_by_run[run], ceil(len(rows_by_run[run]) / _MOST_POINTS_A_TASK)):
                compute = partial(_vectors, exact, points[rows], theory, references)
                tasks.append(Task(key_of(model_key, points[rows]), f"one-loop terms at {dict(run)}", compute))
                batches.append(rows)
        yield from zip(batches, (record["vectors"] for record in runner.map("loops", tasks)), strict=True)


def exact_batches(
    exact: ExactModel, runner: Runner, points: Array, anchors: Anchors | None = None
) -> Iterator[tuple[Array, Array]]:
    """Return the exact vectors at `points` one batch at a time, each with its rows of `points`.

    Their linear theory is interpolated between the `anchors`, or without those is CLASS's at each point.
    """
    runner.map("linear", class_tasks_at(exact, points, anchors))  # all at once, so that no rank waits
    if anchors:
        return _interpolated_batches(exact, runner, points, anchors)
    return _solved_batches(exact, runner, points)


def exact_terms(exact: ExactModel, runner: Runner, points: Array, anchors: Anchors | None = None) -> dict[str, Array]:
    """Return each observable's terms at a few `points`, shape (points, monomials, size). See `exact_batches`."""
    rows, vectors = zip(*exact_batches(exact, runner, points, anchors), strict=True)
    return exact.split(np.concatenate(vectors, dtype=float)[np.argsort(np.concatenate(rows))])
