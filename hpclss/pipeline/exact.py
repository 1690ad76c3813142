"""The exact model at any points, through the farm: CLASS runs first, then one-loop terms."""

from collections.abc import Iterator
from functools import partial

import numpy as np

from hpclss.config.cosmology import CosmologyParameters
from hpclss.core import Array, Record
from hpclss.cosmology import LinearTheory, solve
from hpclss.emulator.exact import ExactModel
from hpclss.pipeline.workspace import Task, Workspace
from hpclss.store.keys import key_of

_MOST_POINTS_A_TASK = 100


def class_task(cosmology: CosmologyParameters, redshifts: tuple[float, ...]) -> Task:
    return Task(key_of(cosmology, redshifts), f"CLASS at {cosmology}", lambda: solve(cosmology, redshifts).to_record())


def class_tasks(exact: ExactModel, points: Array) -> list[Task]:
    """The CLASS runs that `points` need, and those of the fixed cosmologies."""
    tasks = [
        class_task(cosmology, exact.redshifts)
        for cosmology in [exact.base, *exact.references, *exact.class_runs(points)]
    ]
    return list({task.key: task for task in tasks}.values())


def linear_theories(
    workspace: Workspace, cosmologies: list[CosmologyParameters], redshifts: tuple[float, ...]
) -> list[LinearTheory]:
    """The linear theory of a few cosmologies. Collective."""
    tasks = [class_task(cosmology, redshifts) for cosmology in cosmologies]
    shelf = workspace.complete("linear", tasks)
    return [LinearTheory.from_record(shelf[task.key]) for task in tasks]


def exact_batches(exact: ExactModel, workspace: Workspace, points: Array) -> Iterator[tuple[Array, Array]]:
    """Compute the vectors at `points`, which is collective, and return (rows, vectors) to read one batch at a time."""
    linear, model_key = workspace.complete("linear", class_tasks(exact, points)), key_of(exact.identity)

    def theory_of(cosmology: CosmologyParameters) -> LinearTheory:
        return LinearTheory.from_record(linear[class_task(cosmology, exact.redshifts).key])

    def terms(cosmology: CosmologyParameters, rows: Array) -> Record:
        run = theory_of(cosmology)
        return {"vectors": np.array([exact.vector(point, run, references) for point in points[rows]], np.float32)}

    references = [theory_of(cosmology) for cosmology in exact.references]
    batches = [
        (cosmology, batch)
        for cosmology, rows in exact.class_runs(points).items()
        for batch in np.array_split(rows, -(-len(rows) // _MOST_POINTS_A_TASK))
    ]
    tasks = [
        Task(key_of(model_key, points[rows]), f"one-loop terms at {c}", partial(terms, c, rows)) for c, rows in batches
    ]
    shelf = workspace.complete("loops", tasks)
    return ((rows, shelf[task.key]["vectors"]) for (_, rows), task in zip(batches, tasks, strict=True))


def exact_terms(exact: ExactModel, workspace: Workspace, points: Array) -> dict[str, Array]:
    """Each part's terms at a few `points`, shape (points, monomials, size). Collective."""
    rows, vectors = zip(*exact_batches(exact, workspace, points), strict=True)
    return exact.split(np.concatenate(vectors, dtype=float)[np.argsort(np.concatenate(rows))])
