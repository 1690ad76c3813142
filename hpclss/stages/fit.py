"""The fit stage: sample, test the emulator on the posterior, and improve it until it passes."""

from collections.abc import Callable, Mapping
from dataclasses import dataclass, replace
from functools import cached_property
from typing import Any

import numpy as np

from hpclss.core import Array
from hpclss.cosmology import solve_once
from hpclss.emulator.choice import better_design, further_design
from hpclss.emulator.design import needs_class
from hpclss.emulator.exact import ExactModel
from hpclss.errors import InputError
from hpclss.inference.chain import Chain, resample
from hpclss.inference.optimiser import best_fit
from hpclss.inference.pilot import explore
from hpclss.inference.region import REACH, confined
from hpclss.inference.target import Target
from hpclss.likelihood.gaussian import Likelihood
from hpclss.numerics.chart import early_equation_of_state
from hpclss.numerics.surface import Surface
from hpclss.stages.calibrate import calibrate_tracers
from hpclss.stages.exact import exact_terms, linear_theories
from hpclss.stages.grid import build_emulator
from hpclss.stages.likelihoods import TheoryError, emulated_likelihood, nuisance_likelihood
from hpclss.stages.problems import DERIVED, Problem
from hpclss.stages.sampling import compute_together, sample
from hpclss.stages.self_calibration import settle
from hpclss.stages.workspace import Workspace
from hpclss.store.keys import key_of

EMULATOR_TOLERANCE = 0.1  # on the 95th percentile of the χ² between emulator and exact model
TEST_SAMPLES = 24
_MOST_ROUNDS = 12
_PRESSED = 0.95  # of the way to the wall, where samples are held by it and not by the data
_OPTIMISER_STARTS = 8
_CLASS_COST, _LOOPS_COST = 50_000, 400  # in emulated likelihoods of one tracer


@dataclass(frozen=True, eq=False)
class Fit:
    """A posterior whose emulator has passed its test.

    Attributes:
        evidence_check: ln Z and its error by importance sampling, unless only the pilot ran.
    """

    problem: Problem
    emulator: Surface
    errors: Mapping[str, TheoryError]
    likelihood: Likelihood
    chain: Chain
    emulator_chi2: float
    evidence_check: tuple[float, float] | None

    @cached_property
    def points(self) -> Array:
        """The chain's samples of `likelihood.names`."""
        return Target(self.likelihood, self.likelihood.priors).points(self.chain.z)

    @cached_property
    def widths(self) -> Array:
        """Their standard deviations."""
        return np.sqrt(self.chain.weights @ (self.points - self.chain.weights @ self.points) ** 2)

    @cached_property
    def peak(self) -> Array:
        """The best fit, from starts across the most likely tenth of the samples."""
        target = confined(self.likelihood, self.problem.exact.base, self.emulator, self.likelihood.profile)
        likely = np.argsort(target.likelihood(self.points))[::-1][: len(self.points) // 10]
        return best_fit(target, self.points[likely[:: -(-len(likely) // _OPTIMISER_STARTS)]], self.widths)


def _test_points(exact: ExactModel, points: Array, weights: Array, random: np.random.Generator) -> Array:
    """Posterior samples, with what CLASS needs moved by under one conditional σ, so that similar fits share runs."""
    chosen, costly = points[resample(weights, TEST_SAMPLES, random)], np.flatnonzero(needs_class(exact.names))
    if not costly.size:
        return chosen
    covariance = np.atleast_2d(np.cov(points[:, : len(exact.names)].T, aweights=weights))
    conditional = np.diag(np.linalg.inv(covariance)) ** -0.5
    moved = chosen.copy()
    for column in costly:
        step, (lower, upper) = 2 ** np.ceil(np.log2(conditional[column])), exact.priors[exact.names[column]].span
        rounded = np.round(chosen[:, column] / step) * step
        moved[:, column] = np.where((lower < rounded) & (rounded < upper), rounded, chosen[:, column])
    if exact.chart.size:
        return np.where(early_equation_of_state(moved, exact.chart)[:, None] < 0, moved, chosen)
    return moved


def _emulator_chi2(
    problem: Problem, workspace: Workspace, emulator: Surface, likelihood: Likelihood, points: Array, weights: Array
) -> float:
    """The 95th percentile, over posterior samples of all parameters, of the χ² of exact model less emulator.

    The derived parameters count too, in units of their spread over the samples.
    """
    random = np.random.default_rng(0)
    points = _test_points(problem.exact, points, weights, random)
    samples = likelihood.complete(points, random)
    terms = exact_terms(problem.exact, workspace, points[:, : len(problem.exact.names)])
    chi2 = np.zeros(len(points))
    if DERIVED in terms:
        emulated, exact = (
            problem.exact.split(emulator(points[:, : emulator.inputs]))[DERIVED][:, 0],
            terms[DERIVED][:, 0],
        )
        chi2 += np.sum(((emulated - exact) / np.maximum(exact.std(axis=0), 1e-4 * exact[0])) ** 2, axis=1)
    for n in range(len(points)):
        values = {name: column[n] for name, column in samples.items()}
        for block in likelihood.blocks:
            chi2[n] += block.chi2(block.model(values, terms[block.tracer][n]) - block.model(values))
    return float(np.percentile(chi2, 95))


def _exact_likelihood(problem: Problem, workspace: Workspace, emulated: Likelihood) -> Callable[[Array], Any]:
    """The same likelihood with the exact model computed at every call."""
    exact, inputs = problem.exact, len(problem.exact.names)
    references = linear_theories(workspace, exact.references, exact.redshifts)

    def at_point(x: Array) -> float:
        (cosmology,) = exact.class_runs(x[None, :inputs])
        try:
            terms = exact.split(exact.vector(x[:inputs], solve_once(cosmology, exact.redshifts), references))
        except InputError:  # far outside the posterior, beyond the walls of the target
            return emulated(x)
        return nuisance_likelihood(problem, {block.tracer: block.data for block in emulated.blocks}, terms)(x[inputs:])

    return lambda x: at_point(x) if x.ndim == 1 else np.array([at_point(point) for point in x])


def _exact_cost(exact: ExactModel) -> int:
    return _CLASS_COST * bool(needs_class(exact.names).any()) + _LOOPS_COST * len(exact.parts)


def _pilot(workspace: Workspace, target: Target, seed: int, key: str) -> Chain:
    return Chain(**compute_together(workspace, "pilot", key, target, lambda shared: vars(explore(shared, seed))))


def fit(problem: Problem, workspace: Workspace, analysis_key: str, pilot_only: bool = False) -> Fit:
    """Sample the posterior. The pilot alone is enough to test the emulator, but gives no evidence. Collective."""
    exact, inputs, sampler = problem.exact, len(problem.exact.names), problem.analysis.sampler
    design, tailored, inaccurate, first_errors = problem.design, False, 0, None
    for attempt in range(_MOST_ROUNDS):
        emulator = build_emulator(exact, workspace, design)
        first_errors = first_errors or calibrate_tracers(problem, workspace)
        errors = settle(problem, workspace, emulator, first_errors)
        likelihood = emulated_likelihood(problem, emulator, errors)
        target = confined(likelihood, exact.base, emulator)
        # Other analyses with this likelihood share its samples. A restart keeps them even on another kind of
        # processor, where the likelihood's last bits differ.
        step = key_of(analysis_key, likelihood.names, attempt)
        key = workspace.first_value("key", step, key_of(likelihood.identity, exact.base, sampler.seed))
        chain, check = _pilot(workspace, target, sampler.seed, key), None
        points = target.points(chain.z)

        if np.median(design.radii(points[:, :inputs])) > _PRESSED * REACH:
            workspace.say("The posterior lies far beyond the grid; moving towards it")
            design, tailored = further_design(exact, design, points[:, :inputs]), False
            continue
        if not design.covers(points[:, :inputs]):
            workspace.say("The posterior reaches beyond the grid; recentring it")
            design, tailored = better_design(exact, points[:, :inputs], inaccurate), True
            continue
        # The first grid of ΛCDM usually passes. Others are tested on the pilot before they are worth sampling.
        error = (
            _emulator_chi2(problem, workspace, emulator, likelihood, points, chain.weights)
            if attempt or exact.chart.size or pilot_only or problem.grid.design == "none"
            else 0.0
        )
        if error <= EMULATOR_TOLERANCE and not pilot_only:
            sampled = target
            if problem.grid.design == "none":
                sampled = confined(likelihood, exact.base, emulator, _exact_likelihood(problem, workspace, likelihood))
                sampled = replace(sampled, cost=_exact_cost(exact))
            chain, check = sample(workspace, sampled, chain, sampler, key_of(key, sampled is target), checked_on=target)
            points = target.points(chain.z)
            error = _emulator_chi2(problem, workspace, emulator, likelihood, points, chain.weights)
        if error <= EMULATOR_TOLERANCE:
            return Fit(problem, emulator, errors, likelihood, chain, error, check)

        workspace.say(f"The emulator is off by chi2 = {error:.3g} on the posterior; improving it")
        inaccurate += tailored  # the degree is not to blame unless the grid was made for this posterior
        tailored = True
        design = better_design(
            exact, points[resample(chain.weights, 4000, np.random.default_rng(0)), :inputs], inaccurate
        )
    raise InputError(
        f"cosmology.vary: after {_MOST_ROUNDS} rounds no emulator is within chi2 = {EMULATOR_TOLERANCE} of the exact "
        "model on the posterior, so there is none to trust. Narrow the priors of parameters that the data do not "
        "constrain, move cosmology.fiducial nearer to the data, or check that the covariance is not far too small"
    )
