"""The fit: sample, test the emulator on the posterior, and improve it until it passes."""

from collections.abc import Sequence
from dataclasses import dataclass, replace
from functools import cached_property
from math import ceil

import numpy as np

from hpclss.core import Array, Record
from hpclss.data import DataVector
from hpclss.emulator.anchors import Anchors
from hpclss.emulator.choice import training_set_around, training_set_towards
from hpclss.emulator.evaluation import linear_theories
from hpclss.emulator.polynomial import Emulator
from hpclss.emulator.training import TrainingSet, train
from hpclss.errors import InputError
from hpclss.inference.accuracy import EMULATOR_TOLERANCE, EmulatorError, emulator_error
from hpclss.inference.chain import Chain, resample
from hpclss.inference.exact_likelihood import ExactLikelihood, ExactTerms, GuardedLikelihood
from hpclss.inference.region import REACH, profiled_posterior, restrict_to_emulator
from hpclss.inference.sampling import check_evidence, sample, with_run_count
from hpclss.inference.settings import SamplerSettings
from hpclss.inference.smc import outgrew, run_smc
from hpclss.inference.theory_errors import errors_under
from hpclss.likelihood.gaussian import Likelihood
from hpclss.likelihood.optimiser import best_fit
from hpclss.likelihood.posterior import Posterior
from hpclss.problem import Problem
from hpclss.runner.keys import key_of
from hpclss.runner.runner import Runner
from hpclss.runner.splitting import split_over_ranks
from hpclss.theory_error.error import Errors, inferred_among, with_theory_errors
from hpclss.theory_error.estimate import starting_errors

_MOST_ROUNDS = 12
_PRESSED = 0.95  # of the samplers' reach, where samples are held by the penalty and not by the data
_PILOT_MARGIN = 0.08  # of the emulator's radius
_UNTESTED = EmulatorError()
_OPTIMISER_STARTS = 8
_RANKED_SAMPLES = 1000  # from which those are chosen
_TYPICAL_SAMPLES = 4000
_CLASS_COST, _LOOPS_COST = 50_000, 400  # in emulated likelihoods of one tracer


@dataclass(frozen=True, eq=False)
class Fit:
    """Samples of a problem's posterior under one emulator.

    Attributes:
        data: The data as the likelihood uses them, with the `errors`.
        posterior: The `likelihood` with its priors, restricted to the emulator's reach.
        key: Identifies that posterior.
        chain: The sampler's, or until that has run the pilot's.
        is_pilot: Whether the chain is still the pilot's.
        emulator_error: The emulator's error on the chain, once it is tested.
        evidence_check: ln Z and its error by importance sampling, once the sampler has given a chain that is kept.
    """

    problem: Problem
    training: TrainingSet
    emulator: Emulator
    errors: Errors
    data: Sequence[DataVector]
    likelihood: Likelihood
    posterior: Posterior
    key: str
    chain: Chain
    is_pilot: bool = True
    emulator_error: EmulatorError = _UNTESTED
    evidence_check: tuple[float, float] | None = None

    @cached_property
    def points(self) -> Array:
        """The chain's samples of `likelihood.names`."""
        return self.posterior.points(self.chain.z)

    @cached_property
    def widths(self) -> Array:
        """Their standard deviations."""
        return np.sqrt(self.chain.weights @ (self.points - self.chain.weights @ self.points) ** 2)

    @cached_property
    def typical_inputs(self) -> Array:
        """Equally weighted samples of the emulator's inputs."""
        inputs = self.points[:, : self.emulator.inputs]
        if self.is_pilot:
            return inputs
        return inputs[resample(self.chain.weights, _TYPICAL_SAMPLES, np.random.default_rng(0))]

    @cached_property
    def profiled(self) -> Posterior:
        """The posterior with the linear parameters at their best values, in place of marginalised."""
        return profiled_posterior(self.likelihood, self.problem.exact, self.emulator)

    @cached_property
    def peak(self) -> Array:
        """The best fit, from starts across the most likely tenth of the samples."""
        points = self.points[:: ceil(len(self.points) / _RANKED_SAMPLES)]
        likely = np.argsort(self.profiled.likelihood(points))[::-1][: len(points) // 10]
        return best_fit(self.profiled, points[likely[:: ceil(len(likely) / _OPTIMISER_STARTS)]], self.widths)

    @cached_property
    def fitted_errors(self) -> Errors:
        """The `errors`, the inferred ones with the posterior of their sizes."""
        samples = dict(zip(self.likelihood.names, self.points.T, strict=True))
        inferred = inferred_among(self.errors).items()
        return {**self.errors, **{name: error.given_samples(samples, self.chain.weights) for name, error in inferred}}

    @property
    def is_accurate(self) -> bool:
        """Whether the emulator has passed its test on the chain, or has yet to take it."""
        return self.emulator_error.chi2 <= EMULATOR_TOLERANCE

    @property
    def is_covered(self) -> bool:
        """Whether the chain lies where the emulator was trained. A pilot needs a margin, as it is only rough."""
        return self.emulator.covers(self.typical_inputs, _PILOT_MARGIN if self.is_pilot else 0.0)

    @property
    def is_sound(self) -> bool:
        """Whether the emulator covers the chain, and has failed no test on it."""
        return self.is_covered and self.is_accurate

    @property
    def is_pressed(self) -> bool:
        """Whether the chain lies against the edge of the samplers' reach, with the true posterior far beyond."""
        return bool(np.median(self.emulator.radii(self.typical_inputs)) > _PRESSED * REACH)


def _exact_terms(problem: Problem, runner: Runner, data: Sequence[DataVector]) -> ExactTerms:
    return ExactTerms(problem, data, linear_theories(runner, problem.exact.references, problem.exact.redshifts))


def _pilot(posterior: Posterior, runner: Runner, seed: int) -> Chain:
    with split_over_ranks(runner, posterior.blocks.by_block) as by_block:
        return run_smc(replace(posterior, structure=replace(posterior.blocks, by_block=by_block)), seed)


def _pilot_fit(problem: Problem, runner: Runner, training: TrainingSet, seed: int, step: object) -> Fit:
    """Take a first look at the posterior under the emulator of `training`. `step` tells this round from the others."""
    emulator = train(problem.exact, runner, training)
    errors = errors_under(problem, runner, emulator, training.anchors)
    data = with_theory_errors(problem, errors)
    likelihood = problem.emulated_likelihood(data, emulator)
    posterior = restrict_to_emulator(likelihood, problem.exact, emulator)
    # Other analyses with this likelihood share its samples. A restart keeps them even on another kind of processor,
    # where the likelihood's last bits differ.
    key = key_of(likelihood.identity, problem.exact.cosmology, seed)
    if problem.key:
        key = runner.first_value("key", key_of(problem.key, step), key)
    pilot = Chain(**runner.compute("pilot", key, lambda: vars(_pilot(posterior, runner, seed))))
    return Fit(problem, training, emulator, errors, data, likelihood, posterior, key, pilot)


def _tested(fit: Fit, runner: Runner) -> Fit:
    weights = fit.chain.weights
    error = emulator_error(fit.problem, runner, fit.training, fit.emulator, fit.likelihood, fit.points, weights)
    return replace(fit, emulator_error=error)


def _exact_posterior(fit: Fit, runner: Runner) -> Posterior:
    exact = fit.problem.exact
    twin = ExactLikelihood(fit.likelihood, [_exact_terms(fit.problem, runner, fit.data)])
    posterior = restrict_to_emulator(fit.likelihood, exact, fit.emulator, twin, twin.by_block)
    class_cost = _CLASS_COST if exact.needs_class.any() else 0
    return replace(posterior, cost=class_cost + _LOOPS_COST * len(exact.observables))


def _sampled(pilot: Fit, runner: Runner, settings: SamplerSettings) -> Fit:
    """Run the sampler, and once more if it follows a degeneracy much further than the `pilot` that aimed it.

    The evidence is checked last, and only for a chain that nothing else has ruled out.
    """
    is_emulated = pilot.problem.grid.design != "none"
    posterior = pilot.posterior if is_emulated else _exact_posterior(pilot, runner)
    settings = with_run_count(runner, settings, pilot.key)
    key = key_of(pilot.key, is_emulated)

    def tested(chain: Chain) -> Fit:
        return _tested(replace(pilot, chain=chain, is_pilot=False), runner)

    def needs_aiming_again(candidate: Fit, aim: Fit) -> bool:
        return aim is pilot and outgrew(posterior, candidate.chain, pilot.chain)

    def aimed_by(aim: Fit) -> Fit:
        candidate = tested(sample(runner, posterior, aim.chain, settings, key))
        if candidate.is_sound and not needs_aiming_again(candidate, aim):
            chain, check = check_evidence(runner, posterior, candidate.chain, settings, key, checked_on=pilot.posterior)
            was_repeated = chain.z is not candidate.chain.z
            candidate = replace(tested(chain) if was_repeated else candidate, chain=chain, evidence_check=check)
        if candidate.is_sound and needs_aiming_again(candidate, aim):
            runner.say("The posterior reaches further than its pilot; sampling it again")
            return aimed_by(candidate)
        return candidate

    return aimed_by(pilot)


def _proven_key(problem: Problem, pilot_only: bool) -> str:
    return key_of(problem.key, pilot_only)


def fit(problem: Problem, runner: Runner, sampler: SamplerSettings, pilot_only: bool = False) -> Fit:
    """Return the posterior under an emulator that covers it, and has passed its test on it.

    Args:
        sampler: It must name one, unless `pilot_only`.
        pilot_only: Stop at the pilot's samples, which are enough to test the emulator but give no evidence.
    """
    exact, training = problem.exact, problem.first_training_set
    is_tailored = False  # whether the training set was made for this posterior, so that its degree is to blame
    failures = 0
    interpolated = True
    for number in range(_MOST_ROUNDS):
        candidate = _pilot_fit(problem, runner, training, sampler.seed, (pilot_only, number))
        if candidate.is_pressed:
            runner.say("The posterior lies far beyond the grid; moving towards it")
            training = training_set_towards(exact, training, candidate.typical_inputs)
            is_tailored = False
            continue

        # The first grid of ΛCDM usually passes. Others are tested on the pilot before they are worth sampling.
        is_doubtful = number > 0 or exact.history is not None or problem.grid.design == "none"
        if candidate.is_covered and (is_doubtful or pilot_only):
            candidate = _tested(candidate, runner)
        if candidate.is_sound and not pilot_only:
            candidate = _sampled(candidate, runner, sampler)

        if not candidate.is_accurate:
            error = candidate.emulator_error
            runner.say(f"The emulator is off by chi2 = {error.chi2:.3g} on the posterior; improving it")
            if is_tailored and error.of_interpolation > EMULATOR_TOLERANCE / 2:
                interpolated = False
            elif is_tailored:
                failures += 1
        elif not candidate.is_covered:
            runner.say("The posterior reaches beyond the grid; recentring it")
        else:
            proven: Record = {"emulator": vars(candidate.emulator), "samples": candidate.typical_inputs}
            proven["anchors"] = training.anchors and training.anchors.to_record()
            runner.store("proven", _proven_key(problem, pilot_only), proven)
            return candidate
        training = training_set_around(exact, candidate.typical_inputs, failures, interpolated)
        is_tailored = True
    raise InputError(
        f"cosmology.vary: after {_MOST_ROUNDS} rounds no emulator is within chi2 = {EMULATOR_TOLERANCE} of the exact "
        "model on the posterior, so there is none to trust. Narrow the priors of parameters that the data do not "
        "constrain, move cosmology.fiducial nearer to the data, or check that the covariance is not far too small"
    )


def final_errors(problem: Problem, runner: Runner, sampler: SamplerSettings) -> Errors:
    """Return the theoretical errors that a fit would use, with as little of the fit as they need."""
    if any(recipe.follows_best_fit for recipe in problem.theory_errors.values()) or problem.inferred:
        return fit(problem, runner, sampler, pilot_only=True).fitted_errors
    return starting_errors(problem, runner)


def exact_terms_of(problem: Problem, runner: Runner, sampler: SamplerSettings) -> ExactTerms:
    """Return what another code's sampler needs to compute the exact likelihood."""
    return _exact_terms(problem, runner, with_theory_errors(problem, final_errors(problem, runner, sampler)))


def proven_likelihood(problems: Sequence[Problem], runner: Runner, sampler: SamplerSettings) -> GuardedLikelihood:
    """Return the joint likelihood of independent `problems`, with the emulators of their finished fits or of pilots."""
    parts = []
    for problem in problems:
        is_finished = bool(problem.key) and _proven_key(problem, pilot_only=False) in runner.cache.keys("proven")
        key = _proven_key(problem, pilot_only=not is_finished)
        if not problem.key or key not in runner.cache.keys("proven"):
            fit(problem, runner, sampler, pilot_only=True)
        proven = runner.cache.read("proven", key)
        emulator = Emulator(**proven["emulator"])
        anchors = proven["anchors"] and Anchors.from_record(proven["anchors"])
        data = with_theory_errors(problem, errors_under(problem, runner, emulator, anchors))
        parts.append((_exact_terms(problem, runner, data), emulator, proven["samples"]))
    return GuardedLikelihood(parts)
