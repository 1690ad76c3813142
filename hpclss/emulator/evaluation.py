"""The exact model at any points, as tasks: CLASS runs first, and then the observables' terms."""

from collections.abc import Iterable, Iterator, Sequence
from functools import lru_cache, partial

import numpy as np

from hpclss.core import Array, Record
from hpclss.cosmology import LinearTheory, solve
from hpclss.cosmology.parameters import CosmologyParameters, checked_cosmology
from hpclss.cosmology.parametrisation import Coordinates, coordinates_of
from hpclss.emulator.exact import ExactModel, References
from hpclss.errors import error_context
from hpclss.observables.base import Theory
from hpclss.runner.keys import key_of
from hpclss.runner.runner import Runner
from hpclss.runner.tasks import Task

_ANY_SPECTRUM = {"ln10As": 3.0, "n_s": 1.0}
_MOST_POINTS_A_TASK = 100
_RUNS_A_RANK = 256  # in one wave of tasks, so that memory does not grow with the grid


@lru_cache(maxsize=16)
def solve_run(run: Coordinates, redshifts: tuple[float, ...]) -> LinearTheory:
    """Run CLASS in this process, unless it has just done that `run`. One with no ln10As is of the background alone."""
    with error_context("cosmology.vary"):
        cosmology = checked_cosmology(_ANY_SPECTRUM | dict(run))
    return solve(cosmology, redshifts, spectra="ln10As" in dict(run))


def _class_record(run: Coordinates, redshifts: tuple[float, ...]) -> Record:
    return solve_run(run, redshifts).to_record()


def class_task(run: Coordinates, redshifts: tuple[float, ...]) -> Task:
    """Return the task of one CLASS run."""
    return Task(key_of(run, redshifts), f"CLASS at {dict(run)}", partial(_class_record, run, redshifts))


def class_tasks(exact: ExactModel, runs: Iterable[Coordinates]) -> list[Task]:
    """Return the tasks of `runs`, after those of the model's fixed cosmologies."""
    fixed = [coordinates_of(cosmology) for cosmology in [exact.cosmology.fiducial, *exact.references]]
    return [class_task(run, exact.redshifts) for run in dict.fromkeys([*fixed, *runs])]


def linear_theories(
    runner: Runner, cosmologies: Sequence[CosmologyParameters], redshifts: tuple[float, ...]
) -> dict[CosmologyParameters, LinearTheory]:
    """Return the linear theory of each of a few cosmologies."""
    records = runner.map("linear", [class_task(coordinates_of(cosmology), redshifts) for cosmology in cosmologies])
    return dict(zip(cosmologies, map(LinearTheory.from_record, records), strict=True))


def theory_at(exact: ExactModel, runner: Runner, point: Array) -> Theory:
    """Return what the observables are computed from at one `point`."""
    (run,) = exact.class_runs(point[None])
    (record,) = runner.map("linear", [class_task(run, exact.redshifts)])
    return exact.theory(
        point, LinearTheory.from_record(record), linear_theories(runner, exact.references, exact.redshifts)
    )


def _vectors(exact: ExactModel, points: Array, run: LinearTheory, references: References) -> Record:
    return {"vectors": np.array([exact.vector(point, run, references) for point in points], np.float32)}


def exact_batches(exact: ExactModel, runner: Runner, points: Array) -> Iterator[tuple[Array, Array]]:
    """Yield the exact vectors at `points` one batch at a time, each with its rows of `points`."""
    rows_by_run, model_key = exact.class_runs(points), key_of(exact.identity)
    runner.map("linear", class_tasks(exact, rows_by_run))
    references = linear_theories(runner, exact.references, exact.redshifts)
    runs, wave = list(rows_by_run), _RUNS_A_RANK * runner.ranks
    for start in range(0, len(runs), wave):
        records = runner.map("linear", [class_task(run, exact.redshifts) for run in runs[start : start + wave]])
        batches, tasks = [], []
        for run, theory in zip(runs[start : start + wave], map(LinearTheory.from_record, records), strict=True):
            for rows in np.array_split(rows_by_run[run], -(-len(rows_by_run[run]) // _MOST_POINTS_A_TASK)):
                compute = partial(_vectors, exact, points[rows], theory, references)
                tasks.append(Task(key_of(model_key, points[rows]), f"one-loop terms at {dict(run)}", compute))
                batches.append(rows)
        yield from zip(batches, (record["vectors"] for record in runner.map("loops", tasks)), strict=True)


def exact_terms(exact: ExactModel, runner: Runner, points: Array) -> dict[str, Array]:
    """Return each observable's terms at a few `points`, shape (points, monomials, size)."""
    rows, vectors = zip(*exact_batches(exact, runner, points), strict=True)
    return exact.split(np.concatenate(vectors, dtype=float)[np.argsort(np.concatenate(rows))])
