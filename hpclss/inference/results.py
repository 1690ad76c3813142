"""From fits to a `Result`, in the forms that the manual gives for `posterior.h5` and `summary.json`."""

import hashlib
import json
from collections.abc import Mapping, Sequence
from dataclasses import dataclass, field, replace

import numpy as np
from scipy.special import logsumexp

from hpclss.cautions import UNTRUSTWORTHY, Caution
from hpclss.core import Array, Record
from hpclss.cosmology.derived import s8
from hpclss.data import DataVector
from hpclss.emulator.evaluation import exact_terms
from hpclss.inference.chain import resample
from hpclss.inference.diagnostics import cautions_of
from hpclss.inference.fit import Fit
from hpclss.inference.profiles import profile
from hpclss.inference.summary import summarise
from hpclss.observables.base import TracerSample
from hpclss.observables.bispectrum import TreeLevel
from hpclss.observables.compressed import Quantities
from hpclss.parameters import own_name
from hpclss.prediction import sample_record
from hpclss.problem import DERIVED, Problem
from hpclss.result import FORMAT_VERSION, Result, to_json
from hpclss.runner.keys import library_version
from hpclss.runner.runner import Runner
from hpclss.storage import read_record, to_hdf5
from hpclss.theory.model import DAMPING
from hpclss.theory.ties import evaluate
from hpclss.theory_error.error import with_theory_errors
from hpclss.theory_error.stored import to_records

_PACKAGES = ("hpclss", "classy", "emcee", "h5py", "mpi4py", "numba", "numpy", "pymultinest", "scipy")
_IN_SUMMARY = (
    "envelope",
    "k_fid",
    "calibrated_on_fitted_data",
    "iterated",
    "stored",
    "cosmology",
    "profile",
    "observable",
    "sizes",
    "overtakes_at",
)


@dataclass(frozen=True, eq=False)
class Provenance:
    """What a result says of where it came from.

    Attributes:
        settings: The parameter file with its defaults filled in, as JSON.
        samples: What each tracer's model was built from.
        hashes: That of each input.
        keys: Fields of the summary by which a later job tells whether the result is current.
        cautions: Those about the inputs.
        surveys: The footprint and n(z) of each observable that was measured on the sky.
    """

    settings: str
    samples: Mapping[str, TracerSample]
    sampler: str
    hashes: Mapping[str, str]
    keys: Mapping[str, str]
    cautions: tuple[Caution, ...] = ()
    surveys: Mapping[str, Record] = field(default_factory=dict)


@dataclass(frozen=True, eq=False)
class _Outcome:
    """One fit with every parameter by name, and ln L at each sample.

    `fitted` has each observable's data, and its model at the `best` fit.
    """

    fit: Fit
    samples: dict[str, Array]
    log_likelihood: Array
    best: dict[str, float]
    fitted: dict[str, tuple[DataVector, Array]]


def _with_derived(problem: Problem, inputs: Array, derived: Array | None) -> dict[str, Array]:
    """Return the emulator's inputs by name, and then what follows from them. Both arrays have a row a point."""
    values = dict(zip(problem.exact.names, inputs.T, strict=True))
    if derived is not None and problem.exact.varied:
        observable = problem.exact.observables[DERIVED]
        assert isinstance(observable, Quantities)
        values |= dict(zip(observable.labels, derived[:, 0].T, strict=True))
    if derived is not None and "sigma8" in values:
        values["S8"] = s8(values["sigma8"], values["Omega_m"])
    if "ln10As" in values:
        values["A"] = np.exp(values["ln10As"] - problem.exact.cosmology.fiducial.ln10As)
    return values


def _all_parameters(fit: Fit, points: Array, random: np.random.Generator | None) -> dict[str, Array]:
    inputs = points[:, : fit.emulator.inputs]
    coefficients = fit.problem.exact.split(fit.emulator.coefficients).get(DERIVED)
    derived = None if coefficients is None else fit.emulator.with_coefficients(coefficients)(inputs)
    nuisance = fit.likelihood.complete(points, random)
    in_order = {name: nuisance[name] for block in fit.likelihood.blocks for name in block.priors}
    values = in_order | fit.problem.exact.scales(fit.emulator, inputs)
    ties = [observable.ties for observable in fit.problem.exact.observables.values() if observable.ties]
    in_basis = {name: evaluate(rule, values) for each in ties for name, rule in each.rules.items()}
    return _with_derived(fit.problem, inputs, derived) | in_basis | in_order


def _outcome(fit: Fit, seed: int) -> _Outcome:
    best = {name: float(column[0]) for name, column in _all_parameters(fit, fit.peak[None], None).items()}
    fitted = {
        name: (block.data.at_sizes(best).of(name), block.model(best)[block.data.observable == name])
        for block in fit.likelihood.blocks
        for name in block.data.names
    }
    samples = _all_parameters(fit, fit.points, np.random.default_rng(seed))
    return _Outcome(fit, samples, fit.likelihood(fit.points), best, fitted)


def _fiducial_values(problem: Problem, runner: Runner) -> dict[str, float]:
    """Return the fiducial value of each cosmological, derived or ShapeFit parameter."""
    centre = problem.exact.centre[None]
    values = _with_derived(problem, centre, exact_terms(problem.exact, runner, centre).get(DERIVED))
    return {name: float(column[0]) for name, column in values.items() if own_name(name) != DAMPING}


def _without_percival(outcome: _Outcome) -> tuple[float, float]:
    """Return the change of ln Z, and its error, when the covariances lose Percival's factor.

    That factor counts the model's parameters, so with it two models would not be judged on the same errors.
    """
    fit = outcome.fit
    if not any(vector.mocks for vector in fit.problem.data):
        return 0.0, 0.0
    problem = replace(fit.problem, percival=False)
    likelihood = problem.emulated_likelihood(with_theory_errors(problem, fit.errors), fit.emulator)
    log_ratios = likelihood(fit.points) - outcome.log_likelihood
    change = float(logsumexp(log_ratios, b=fit.chain.weights))
    variance = fit.chain.weights @ np.expm1(log_ratios - change) ** 2
    return change, float(np.sqrt(variance / fit.chain.effective_samples))


def _has_evidence(problem: Problem) -> bool:
    """Return False under Jeffreys's prior, which has no normalisation, and if the errors follow the best fit."""
    return not (problem.jeffreys or any(recipe.follows_best_fit for recipe in problem.theory_errors.values()))


def _evidence(outcomes: Sequence[_Outcome]) -> Record:
    """Return ln Z of independent fits, and its check. Both are None where models cannot be compared by it."""
    fits = [outcome.fit for outcome in outcomes]
    reported = np.array([(fit.chain.log_evidence, fit.chain.log_evidence_error) for fit in fits], float)
    checks = np.array([fit.evidence_check for fit in fits], float)
    changes = np.array([_without_percival(outcome) for outcome in outcomes])
    samplers_own = np.array([fit.chain.refuted_log_evidence or fit.chain.log_evidence for fit in fits], float)
    is_refuted = any(fit.chain.refuted_log_evidence is not None for fit in fits)
    figures: Record = {}
    for key, values in (("log_evidence", reported), ("importance_log_evidence", checks)):
        figures[key] = values[:, 0].sum() + changes[:, 0].sum()
        figures[f"{key}_error"] = np.linalg.norm([values[:, 1], changes[:, 1]])
    if not all(_has_evidence(fit.problem) for fit in fits):
        figures = dict.fromkeys(figures)
    return figures | {
        "evidence_confirmed": bool(np.all(reported[:, 0] != checks[:, 0])),
        "refuted_log_evidence": samplers_own.sum() + changes[:, 0].sum() if is_refuted else None,
    }


def _statistics(outcomes: Sequence[_Outcome]) -> Record:
    """Return the figures of independent fits taken together."""
    fits = [outcome.fit for outcome in outcomes]
    by_observable = {
        name: {"chi2": data.chi2(data.values - model), "n_data": len(model)}
        for outcome in outcomes
        for name, (data, model) in outcome.fitted.items()
    }
    size = sum(figures["n_data"] for figures in by_observable.values())
    parameters = sum(len(fit.likelihood.names + fit.likelihood.linear_names) for fit in fits)
    parameters -= sum(len(fit.problem.error_sizes(fit.problem.inferred)) for fit in fits)  # which move no model
    return {
        "chi2": sum(outcome.fit.likelihood.chi2(outcome.best) for outcome in outcomes),
        "n_data": size,
        "n_parameters": parameters,
        "dof": size - parameters,
        **_evidence(outcomes),
        "likelihood_noise": max(fit.chain.noise for fit in fits),
        "effective_samples": min(fit.chain.effective_samples for fit in fits),
        "emulator_chi2": max(fit.emulator_error.chi2 for fit in fits),
        "tracers": by_observable,
    }


def _joint_samples(outcomes: Sequence[_Outcome], of_data: Sequence[_Outcome]) -> Record:
    """Return one table. Several fits are resampled to equal weights and shuffled, to make their columns independent."""
    if len(outcomes) == 1:
        weights = outcomes[0].fit.chain.weights
        rows = {outcomes[0]: np.arange(len(weights))}
    else:
        random, count = np.random.default_rng(0), max(len(outcome.fit.chain.weights) for outcome in outcomes)
        weights = np.full(count, 1 / count)
        rows = {outcome: random.permutation(resample(outcome.fit.chain.weights, count, random)) for outcome in outcomes}
    return {
        "samples": {name: column[rows[each]] for each in outcomes for name, column in each.samples.items()},
        "weights": weights,
        "log_likelihood": sum(each.log_likelihood[rows[each]] for each in of_data),
    }


def _priors(outcomes: Sequence[_Outcome]) -> str:
    priors: Record = {}
    for outcome in outcomes:
        priors |= outcome.fit.likelihood.priors
        for block in outcome.fit.likelihood.blocks:
            priors |= {name: block.priors[name] for name in block.linear}
    return json.dumps({name: prior.model_dump(exclude_defaults=True) for name, prior in priors.items()})


def _run_means(outcome: _Outcome) -> dict[str, Array]:
    chain = outcome.fit.chain
    assert chain.run is not None
    totals = np.bincount(chain.run, chain.weights)
    return {
        name: np.bincount(chain.run, chain.weights * outcome.samples[name]) / totals
        for name in outcome.fit.likelihood.names
    }


def _quantities(outcome: _Outcome) -> Record:
    return {
        name: {
            "names": json.dumps(observable.labels),
            "values": data.values,
            "covariance": data.covariance,
            "best_fit": model,
        }
        for name, (data, model) in outcome.fitted.items()
        if isinstance(observable := outcome.fit.problem.exact.observables[name], Quantities)
    }


def _tracer(outcome: _Outcome, name: str, sample: TracerSample) -> Record:
    problem, (data, model) = outcome.fit.problem, outcome.fitted[name]
    measured = problem.data_of(name)
    record = {
        "observable": sample.data.observable,
        "ell": data.ell,
        "centre": data.centre,
        "measured": measured.values,
        "values": data.values,
        "best_fit": model,
        "statistical_covariance": measured.covariance,
        "covariance": data.covariance,
        "sample": sample_record(sample),
    }
    if isinstance(observable := problem.exact.observables[name], TreeLevel):
        record["sides"] = problem.exact.on_fitted(name, observable.sides.T).T
    if error := outcome.fit.fitted_errors.get(name):
        kind = problem.theory_errors[name].envelope
        record |= {"envelope": error.curves[kind], "envelopes": error.envelopes(kind)}
    return record


def _joint_vectors(outcome: _Outcome) -> Record:
    """Return the covariance of each set of observables that share one, under the name of the first."""
    used = {vector.names: vector.at_sizes(outcome.best) for vector in outcome.fit.data}
    return {
        part.names[0]: {
            "names": json.dumps(part.names),
            "statistical_covariance": part.covariance,
            "covariance": used[part.names].covariance,
        }
        for vector in outcome.fit.problem.data
        for part in vector.independent_parts()
        if len(part.names) > 1
    }


def result_of(
    fits: Sequence[Fit],
    conversion: Fit | None,
    runner: Runner,
    provenance: Provenance,
    seed: int,
    profiled: Sequence[str] = (),
) -> Result:
    """Return the result of independent `fits` to the data, and of any `conversion` of them to cosmology.

    Args:
        seed: Seeds the draws of the marginalised parameters.
        profiled: The sampled parameters whose profile likelihoods are wanted.
    """
    of_data = [_outcome(fit, seed) for fit in fits]
    converted = [_outcome(conversion, seed)] if conversion else []
    outcomes = converted + of_data
    errors = {name: record for fit in fits for name, record in to_records(fit.problem, fit.fitted_errors).items()}
    posterior_file = to_hdf5(
        _joint_samples(outcomes, of_data)
        | {
            "format_version": FORMAT_VERSION,
            "settings": provenance.settings,
            "input_hashes": json.dumps(provenance.hashes),
            "package_versions": json.dumps({name: library_version(name) for name in _PACKAGES}),
            "priors": _priors(outcomes),
            "theory_errors": json.dumps(errors),
            "run_means": {name: means for each in outcomes for name, means in _run_means(each).items()},
            "quantities": {name: record for each in outcomes for name, record in _quantities(each).items()},
            "surveys": dict(provenance.surveys),
            "joint": {name: record for each in of_data for name, record in _joint_vectors(each).items()},
            "tracers": {
                name: _tracer(each, name, provenance.samples[name])
                for each in of_data
                for name in each.fitted
                if name in provenance.samples
            },
        }
    )

    parameters: Record = {}
    fiducial: Record = {}
    profiles: Record = {}
    for outcome in outcomes:
        parameters |= summarise(outcome.samples, outcome.fit.chain.weights, outcome.best)
    for fit in [outcome.fit for outcome in of_data + converted]:
        fiducial |= _fiducial_values(fit.problem, runner)
        profiles |= {name: profile(fit, runner, name) for name in profiled if name in fit.likelihood.names}
    summary = {
        "parameters": parameters,
        "fiducial": fiducial,
        "profiles": profiles,
        **_statistics(of_data),
        "emulator_chi2": max(outcome.fit.emulator_error.chi2 for outcome in outcomes),
        "sampler": provenance.sampler,
        "conversion": _statistics(converted) if converted else None,
        "theory_error": {name: {key: error[key] for key in _IN_SUMMARY} for name, error in errors.items()} or None,
        "posterior_sha256": hashlib.sha256(posterior_file).hexdigest(),
        **provenance.keys,
    }
    result = Result(json.loads(to_json(summary)), read_record(posterior_file), posterior_file, (), errors)
    cautions = sorted(provenance.cautions + cautions_of(result), key=lambda caution: caution.kind not in UNTRUSTWORTHY)
    listed = [vars(caution) for caution in cautions]
    return replace(result, summary=result.summary | {"cautions": listed}, cautions=tuple(cautions))
