"""The fit stage: sample, test the emulator on the posterior, and improve it until it passes."""

from collections.abc import Callable, Mapping
from dataclasses import dataclass, replace
from functools import cached_property
from typing import Any

import numpy as np

from hpclss.config.analysis import SamplerSettings
from hpclss.core import Array
from hpclss.cosmology import solve_once
from hpclss.emulator.choice import better_design, further_design
from hpclss.emulator.design import needs_class
from hpclss.emulator.exact import ExactModel
from hpclss.errors import InputError
from hpclss.inference.chain import Chain, resample
from hpclss.inference.optimiser import best_fit
from hpclss.inference.pilot import explore, outgrew
from hpclss.inference.region import REACH, confined
from hpclss.inference.target import Target
from hpclss.likelihood.gaussian import Likelihood
from hpclss.numerics.surface import Surface
from hpclss.pipeline.accuracy import emulator_chi2
from hpclss.pipeline.calibrate import calibrate_tracers
from hpclss.pipeline.exact import linear_theories
from hpclss.pipeline.grid import build_emulator
from hpclss.pipeline.likelihoods import TheoryError, emulated_likelihood, nuisance_likelihood
from hpclss.pipeline.problems import Problem
from hpclss.pipeline.sampling import compute_together, sample, with_runs
from hpclss.pipeline.self_calibration import settle
from hpclss.pipeline.workspace import Workspace
from hpclss.store.keys import key_of

EMULATOR_TOLERANCE = 0.1  # on the 95th percentile of the χ² between emulator and exact model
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


def _sampled(found: Fit, workspace: Workspace, emulated: Target, sampler: SamplerSettings, key: str) -> Fit:
    """From a pilot's fit to the sampler's, whose runs are aimed again if they follow a degeneracy much further."""
    problem, emulator, likelihood, target = found.problem, found.emulator, found.likelihood, emulated
    if problem.grid.design == "none":
        target = confined(likelihood, problem.exact.base, emulator, _exact_likelihood(problem, workspace, likelihood))
        target = replace(target, cost=_exact_cost(problem.exact))
    for again in (False, True):
        aim, runs_key = found.chain, key_of(key, target is emulated, again)
        chain, check = sample(workspace, target, aim, sampler, runs_key, checked_on=emulated)
        error = emulator_chi2(problem, workspace, emulator, likelihood, chain)
        found = replace(found, chain=chain, emulator_chi2=error, evidence_check=check)
        if again or error > EMULATOR_TOLERANCE or not outgrew(target, chain, aim):
            break
        workspace.say("The posterior reaches further than its pilot; sampling it again")
    return found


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
        step = key_of(analysis_key, likelihood.priors, pilot_only, attempt)
        key = workspace.first_value("key", step, key_of(likelihood.identity, exact.base, sampler.seed))
        chain = _pilot(workspace, target, sampler.seed, key)
        cloud = target.points(chain.z)[:, :inputs]

        if np.median(design.radii(cloud)) > _PRESSED * REACH:
            workspace.say("The posterior lies far beyond the grid; moving towards it")
            design, tailored = further_design(exact, design, cloud), False
            continue
        covered = design.covers(cloud)
        # The first grid of ΛCDM usually passes. Others are tested on the pilot before they are worth sampling.
        doubtful = attempt or exact.chart.size or pilot_only or problem.grid.design == "none"
        error = emulator_chi2(problem, workspace, emulator, likelihood, chain) if doubtful and covered else 0.0
        found = Fit(problem, emulator, errors, likelihood, chain, error, None)
        if covered and error <= EMULATOR_TOLERANCE and not pilot_only:
            sampler = with_runs(workspace, sampler, key)
            found = _sampled(found, workspace, target, sampler, key)
            cloud = found.points[resample(found.chain.weights, 4000, np.random.default_rng(0)), :inputs]

        if found.emulator_chi2 > EMULATOR_TOLERANCE:
            workspace.say(f"The emulator is off by chi2 = {found.emulator_chi2:.3g} on the posterior; improving it")
            inaccurate += tailored  # the degree is not to blame unless the grid was made for this posterior
        elif not design.covers(cloud):
            workspace.say("The posterior reaches beyond the grid; recentring it")
        else:
            return found
        design, tailored = better_design(exact, cloud, inaccurate), True
    raise InputError(
        f"cosmology.vary: after {_MOST_ROUNDS} rounds no emulator is within chi2 = {EMULATOR_TOLERANCE} of the exact "
        "model on the posterior, so there is none to trust. Narrow the priors of parameters that the data do not "
        "constrain, move cosmology.fiducial nearer to the data, or check that the covariance is not far too small"
    )
