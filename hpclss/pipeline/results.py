"""Turn fits into `posterior.h5` and `summary.json`."""

import json
from collections.abc import Mapping, Sequence
from dataclasses import dataclass
from importlib.metadata import version

import numpy as np

from hpclss.config.analysis import Analysis
from hpclss.core import Array, Record
from hpclss.emulator.parts import Quantities
from hpclss.inference.chain import resample
from hpclss.inference.summary import summarise
from hpclss.parameters import own_name
from hpclss.pipeline.exact import exact_terms
from hpclss.pipeline.fit import Fit
from hpclss.pipeline.problems import DERIVED, DERIVED_NAMES, Problem
from hpclss.pipeline.published import FORMAT_VERSION, POSTERIOR, SUMMARY, write_json
from hpclss.pipeline.stored_error import as_records, write_errors
from hpclss.pipeline.workspace import Workspace
from hpclss.store.files import to_hdf5, write_atomically
from hpclss.store.keys import file_hash, key_of
from hpclss.theory.model import DAMPING

_PACKAGES = ("hpclss", "classy", "emcee", "h5py", "mpi4py", "numba", "numpy", "pymultinest", "scipy")


@dataclass(frozen=True, eq=False)
class _Outcome:
    """One fit with every parameter by name."""

    fit: Fit
    samples: dict[str, Array]
    best: dict[str, float]
    parameters: dict[str, Record]


def _with_derived(problem: Problem, inputs: Array, derived: Array | None) -> dict[str, Array]:
    """The emulator's inputs by name, then what follows from them. Both arrays have a row a point."""
    values = dict(zip(problem.exact.names, inputs.T, strict=True))
    if derived is not None and problem.analysis.cosmology.vary:
        values |= dict(zip(DERIVED_NAMES, derived[:, 0].T, strict=True))
        values["S8"] = values["sigma8"] * np.sqrt(values["Omega_m"] / 0.3)
    if "ln10As" in values:
        values["A"] = np.exp(values["ln10As"] - problem.exact.base.ln10As)
    return values


def _all_parameters(fit: Fit, points: Array, random: np.random.Generator | None) -> dict[str, Array]:
    inputs, derived = (
        points[:, : len(fit.problem.exact.names)],
        fit.problem.exact.split(fit.emulator.coefficients).get(DERIVED),
    )
    values = _with_derived(
        fit.problem, inputs, None if derived is None else fit.emulator.with_coefficients(derived)(inputs)
    )
    nuisance = fit.likelihood.complete(points, random)
    return values | {
        name: nuisance[name] for block in fit.likelihood.blocks for name in map(block.full_name, block.priors)
    }


def _outcome(fit: Fit) -> _Outcome:
    points, weights = fit.points, fit.chain.weights
    best = {name: float(column[0]) for name, column in _all_parameters(fit, fit.peak[None], None).items()}
    samples = _all_parameters(fit, points, np.random.default_rng(fit.problem.analysis.sampler.seed))
    return _Outcome(fit, samples, best, summarise(samples, weights, best))


def fiducial_values(problem: Problem, workspace: Workspace) -> dict[str, float]:
    """The fiducial value of each cosmological, derived or ShapeFit parameter. Collective."""
    centre = problem.exact.centre[None]
    values = _with_derived(problem, centre, exact_terms(problem.exact, workspace, centre).get(DERIVED))
    return {name: float(column[0]) for name, column in values.items() if own_name(name) != DAMPING}


def _statistics(outcomes: Sequence[_Outcome]) -> Record:
    """The figures of independent fits taken together."""
    fits = [outcome.fit for outcome in outcomes]
    chi2 = {name: value for outcome in outcomes for name, value in outcome.fit.likelihood.chi2(outcome.best).items()}
    sizes = {block.tracer: len(block.data.values) for fit in fits for block in fit.likelihood.blocks}
    parameters = sum(len(fit.likelihood.names + fit.likelihood.linear_names) for fit in fits)
    evidence = np.array(
        [(fit.chain.log_evidence, fit.chain.log_evidence_error, *(fit.evidence_check or ())) for fit in fits]
    ).T
    return {
        "chi2": sum(chi2.values()),
        "n_data": sum(sizes.values()),
        "n_parameters": parameters,
        "dof": sum(sizes.values()) - parameters,
        "log_evidence": evidence[0].sum(),
        "log_evidence_error": np.linalg.norm(evidence[1]),
        "importance_log_evidence": evidence[2].sum(),
        "importance_log_evidence_error": np.linalg.norm(evidence[3]),
        "evidence_confirmed": all(fit.chain.log_evidence != (fit.evidence_check or (None,))[0] for fit in fits),
        "effective_samples": min(fit.chain.effective_samples for fit in fits),
        "emulator_chi2": max(fit.emulator_chi2 for fit in fits),
        "tracers": {name: {"chi2": chi2[name], "n_data": sizes[name]} for name in chi2},
    }


def _joint_samples(outcomes: Sequence[_Outcome], of_data: int) -> Record:
    """One table. Several fits are resampled to equal weights and shuffled, so that their columns are independent."""
    if len(outcomes) == 1:
        rows, weights = [np.arange(len(outcomes[0].fit.chain.weights))], outcomes[0].fit.chain.weights
    else:
        random, count = np.random.default_rng(0), max(len(outcome.fit.chain.weights) for outcome in outcomes)
        rows = [random.permutation(resample(outcome.fit.chain.weights, count, random)) for outcome in outcomes]
        weights = np.full(count, 1 / count)
    pairs = list(zip(outcomes, rows, strict=True))
    return {
        "samples": {name: column[chosen] for outcome, chosen in pairs for name, column in outcome.samples.items()},
        "weights": weights,
        "log_likelihood": sum(
            outcome.fit.likelihood(outcome.fit.points[chosen]) for outcome, chosen in pairs[-of_data:]
        ),
    }


def _for_report(outcomes: Sequence[_Outcome]) -> Record:
    """The priors, each independent run's means, and the data that are not spectra with their best fit."""
    priors: Record = {}
    run_means, quantities = {}, {}
    for outcome in outcomes:
        likelihood, chain = outcome.fit.likelihood, outcome.fit.chain
        assert chain.run is not None
        priors |= likelihood.priors
        for name in likelihood.names:
            totals = np.bincount(chain.run, chain.weights * outcome.samples[name])
            run_means[name] = totals / np.bincount(chain.run, chain.weights)
        for block in likelihood.blocks:
            priors |= {block.full_name(name): block.priors[name] for name in block.linear}
            if isinstance(part := outcome.fit.problem.exact.parts[block.tracer], Quantities):
                quantities[block.tracer] = {
                    "names": json.dumps([name if z is None else f"{name}({z:g})" for name, z in part.entries]),
                    "values": block.data.values,
                    "covariance": block.data.covariance,
                    "best_fit": block.model(outcome.best),
                }
    described = {name: prior.model_dump(exclude_defaults=True) for name, prior in priors.items()}
    return {"priors": json.dumps(described), "run_means": run_means, "quantities": quantities}


def publish(
    analysis: Analysis,
    fits: Sequence[Fit],
    conversion: Fit | None,
    fiducial: Mapping[str, float],
    profiles: Record,
    key: str,
    file_hashes: Mapping[str, str],
) -> Record:
    """Write the results and return the summary. It is written last, so that it marks a finished run."""
    of_data, converted = list(map(_outcome, fits)), [_outcome(conversion)] if conversion else []
    errors = {name: error for fit in fits for name, error in as_records(fit.problem, fit.errors).items()}
    write_errors(analysis.output, errors)

    tracers = {
        block.tracer: vars(block.data)
        | {
            "observable": given.data.observable,
            "measured": given.data.poles.ravel(),
            "best_fit": block.model(outcome.best),
            "statistical_covariance": given.covariance,
            "envelope": np.array(error["curves"][error["envelope"]]) if (error := errors.get(block.tracer)) else None,
        }
        for outcome in of_data
        for block in outcome.fit.likelihood.blocks
        if (given := outcome.fit.problem.tracers.get(block.tracer))
    }
    hashes = {f"tracers.{name}": key_of(given) for fit in fits for name, given in fit.problem.tracers.items()}
    posterior = _joint_samples(converted + of_data, len(of_data)) | {
        "format_version": FORMAT_VERSION,
        "settings": analysis.model_dump_json(),
        "input_hashes": json.dumps({**file_hashes, **hashes}),
        "package_versions": json.dumps({name: version(name) for name in _PACKAGES}),
        "tracers": tracers,
        **_for_report(converted + of_data),
    }
    write_atomically(analysis.output / POSTERIOR, to_hdf5(posterior))

    brief = ("envelope", "k_fid", "calibrated_on_fitted_data", "iterated", "stored", "cosmology", "profile")
    summary = {
        "parameters": {name: found for outcome in converted + of_data for name, found in outcome.parameters.items()},
        "fiducial": fiducial,
        "profiles": profiles,
        **_statistics(of_data),
        "emulator_chi2": max(outcome.fit.emulator_chi2 for outcome in converted + of_data),
        "sampler": analysis.sampler.name,
        "conversion": _statistics(converted) if converted else None,
        "theory_error": {name: {key: error[key] for key in brief} for name, error in errors.items()} or None,
        "posterior_sha256": file_hash(analysis.output / POSTERIOR),
        "key": key,
    }
    write_json(analysis.output / SUMMARY, summary)
    return summary
