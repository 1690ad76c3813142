"""The exact model of an analysis at any cosmologies, through the farm: CLASS runs first, then one-loop terms."""

from collections import defaultdict
from collections.abc import Iterator, Mapping, Sequence
from dataclasses import dataclass
from functools import cached_property, partial

import numpy as np

from hpclss.config.analysis import Analysis
from hpclss.config.cosmology import CosmologyParameters, Prior
from hpclss.core import Array, Record
from hpclss.cosmology import LinearTheory, solve
from hpclss.emulator.design import PRIMORDIAL
from hpclss.stages.workspace import Task, Workspace
from hpclss.store.keys import key_of
from hpclss.theory.bases import BASES
from hpclss.theory.geometry import in_bins
from hpclss.theory.model import Model

DERIVED = ("Omega_m", "sigma8")


def nuisance_priors(analysis: Analysis, tracer: str) -> dict[str, Prior]:
    """The priors of a tracer's free nuisance parameters."""
    return {name: rule for name, rule in _rules(analysis, tracer).items() if isinstance(rule, Prior)}


def _rules(analysis: Analysis, tracer: str) -> dict:
    return BASES[analysis.model.basis].priors[analysis.model.priors](analysis.tracers[tracer].ells)


@dataclass(frozen=True, eq=False)
class ExactModel:
    """From a point in the varied cosmological parameters to one vector: every tracer's terms, then `DERIVED`.

    Attributes:
        bins: Each tracer's fitted bins, shape (n, 2).
    """

    analysis: Analysis
    bins: Mapping[str, Array]

    @property
    def names(self) -> tuple[str, ...]:
        return tuple(self.analysis.cosmology.vary)

    @property
    def fiducial_point(self) -> Array:
        return np.array([getattr(self.analysis.cosmology.fiducial, name) for name in self.names])

    @cached_property
    def redshifts(self) -> list[float]:
        return sorted({tracer.z for tracer in self.analysis.tracers.values()})

    @cached_property
    def models(self) -> dict[str, Model]:
        settings, models = self.analysis.model, {}
        for name, tracer in self.analysis.tracers.items():
            tied = {key: rule for key, rule in _rules(self.analysis, name).items() if not isinstance(rule, Prior)}
            bands = in_bins(self.bins[name])
            models[name] = Model(
                bands, tracer.ells, settings.basis, settings.resummation, settings.km, settings.kr, tied=tied
            )
        return models

    @cached_property
    def key(self) -> str:
        """Everything but the point that the vector depends on."""
        tracers = [(tracer.z, tracer.ells, self.bins[name]) for name, tracer in self.analysis.tracers.items()]
        return key_of(self.analysis.cosmology.fiducial, self.names, self.analysis.model, tracers)

    def cosmology(self, point: Sequence[float]) -> CosmologyParameters:
        return self.analysis.cosmology.fiducial.model_copy(update=dict(zip(self.names, point, strict=True)))

    def vector(self, theory: LinearTheory, fiducial: LinearTheory) -> Array:
        """The vector for one cosmology's linear theory."""
        terms = [
            self.models[name].terms(theory.spectrum(tracer.z), *theory.distortion(fiducial, tracer.z)).ravel()
            for name, tracer in self.analysis.tracers.items()
        ]
        return np.concatenate([*terms, [getattr(theory, name) for name in DERIVED]])

    def split(self, vectors: Array) -> tuple[dict[str, Array], Array]:
        """Cut the last axis into each tracer's terms, of shape (…, monomials, data), and `DERIVED`."""
        sizes = [len(model.monomials) * len(model.ells) * len(self.bins[name]) for name, model in self.models.items()]
        *parts, derived = np.split(vectors, np.cumsum(sizes), axis=-1)
        named = zip(self.models.items(), parts, strict=True)
        return {
            name: part.reshape(*part.shape[:-1], len(model.monomials), -1) for (name, model), part in named
        }, derived


def _sharing_class_runs(exact: ExactModel, points: Array) -> dict[CosmologyParameters, list[int]]:
    """The rows of `points` by the CLASS run that serves them, which has the fiducial primordial spectrum."""
    groups = defaultdict(list)
    for row, point in enumerate(np.where(np.isin(exact.names, PRIMORDIAL), exact.fiducial_point, points).tolist()):
        groups[tuple(point)].append(row)
    return {exact.cosmology(point): rows for point, rows in groups.items()}


def _class_task(cosmology: CosmologyParameters, redshifts: list[float]) -> Task:
    return Task(key_of(cosmology, redshifts), f"CLASS at {cosmology}", lambda: vars(solve(cosmology, redshifts)))


def class_tasks(exact: ExactModel, points: Array) -> list[Task]:
    """The CLASS runs that `points` need, after the fiducial one."""
    cosmologies = dict.fromkeys([exact.analysis.cosmology.fiducial, *_sharing_class_runs(exact, points)])
    return [_class_task(cosmology, exact.redshifts) for cosmology in cosmologies]


def exact_batches(exact: ExactModel, workspace: Workspace, points: Array) -> Iterator[tuple[Array, Array]]:
    """Compute the vectors at `points`, which is collective, and return (rows, vectors) to read one run at a time."""
    runs = class_tasks(exact, points)
    linear = workspace.complete("linear", runs)
    fiducial = LinearTheory(**linear[runs[0].key])

    def terms(run: Task, rows: list[int]) -> Record:
        theory, cosmologies = LinearTheory(**linear[run.key]), map(exact.cosmology, points[rows].tolist())
        vectors = [exact.vector(theory.with_primordial(c.ln10As, c.n_s), fiducial) for c in cosmologies]
        return {"vectors": np.array(vectors, np.float32)}

    groups, tasks = _sharing_class_runs(exact, points), []
    for cosmology, rows in groups.items():
        run = _class_task(cosmology, exact.redshifts)
        tasks.append(Task(key_of(exact.key, points[rows]), f"one-loop terms at {cosmology}", partial(terms, run, rows)))
    shelf = workspace.complete("loops", tasks)
    return ((np.array(rows), shelf[task.key]["vectors"]) for rows, task in zip(groups.values(), tasks, strict=True))


def exact_vectors(exact: ExactModel, workspace: Workspace, points: Array) -> Array:
    """The vectors at a few `points`, one a row. Collective."""
    rows, vectors = zip(*exact_batches(exact, workspace, points), strict=True)
    return np.concatenate(vectors, dtype=float)[np.argsort(np.concatenate(rows))]
