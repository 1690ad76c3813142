"""What a reader should know before trusting a posterior."""

from collections.abc import Iterator
from dataclasses import dataclass

import numpy as np
from scipy.special import chdtrc

from hpclss.cautions import Caution
from hpclss.core import Record
from hpclss.inference.chain import MOST_NOISE
from hpclss.parameters import own_name, tracer_of
from hpclss.result import Result
from hpclss.theory.settings import SHAPEFIT_PRIORS
from hpclss.wording import extent, origin

LARGE_PROJECTION = 0.5  # standard deviations
_UNLIKELY, _IMPOSSIBLE = 0.01, 1e-6  # probabilities of so high a χ²
_NEAR_BOUND = 2.5  # standard deviations from the mean
_ON_BOUND = 0.01  # standard deviations from the best fit
_DARK_ENERGY_LIMIT = -0.008  # of w0 + wa; the samplers' penalty starts just above
_FAR_FROM_PRIOR = 3.5  # of a normal prior's standard deviations
_LARGEST_SCATTER = 0.01  # R − 1
_FEWEST_SAMPLES = 400  # effective; they give a mean to 0.05σ
_HIGH_PLATEAU = 2.5  # χ²/dof at the lowest cuts of a calibration
_PLATEAU_CUTS = 3
_VITAL = ("b1", "b1_s", "b1p", "b1_scaled", "n", *SHAPEFIT_PRIORS)  # of a tracer's parameters
_LARGE_SIZE = 15  # half the end of the prior of an inferred error's λ


@dataclass(frozen=True)
class Finding:
    """The outcome of one check. It has a `kind` if it is a caution."""

    title: str
    text: str
    kind: str | None = None


def _goodness(title: str, figures: Record, dof: float) -> Finding:
    chi2 = figures["chi2"]
    if dof < 1:
        return Finding(title, f"χ² = {chi2:.1f} with no degree of freedom, so the fit cannot be tested.")
    probability = chdtrc(dof, chi2)
    shown = "> 0.99" if probability > 0.99 else f"= {probability:.2g}"
    text = f"χ² = {chi2:.1f} for {dof:.0f} effective degrees of freedom (p {shown})."
    if probability < _IMPOSSIBLE:
        return Finding(title, f"{text} The model does not describe the data: check the inputs and the range.", "misfit")
    if probability < _UNLIKELY:
        return Finding(title, f"{text} The model describes the data poorly within these errors.", "high_chi2")
    if probability > 1 - _UNLIKELY:
        text += " So low a χ² is expected of a mean of mocks or noiseless data; otherwise the errors are too large."
    return Finding(title, text)


def _diluted_misfits(figures: Record, dof: float) -> Iterator[Finding]:
    """Yield each data set that is not fitted, where the others' χ² hides that in the total."""
    if dof >= 1 and chdtrc(dof, figures["chi2"]) < _IMPOSSIBLE:
        return
    for name, own in figures["tracers"].items():
        if chdtrc(own["n_data"], own["chi2"]) < _IMPOSSIBLE:
            text = (
                f"χ² = {own['chi2']:.1f} for the {own['n_data']} values of {name}, which the model does not describe."
            )
            yield Finding("Goodness of fit", text, "misfit")


def _projection(result: Result) -> Finding:
    shifts = {name: result.parameters[name]["projection"] for name in result.main}
    if large := [f"{name} ({shift:+.2f}σ)" for name, shift in shifts.items() if abs(shift) > LARGE_PROJECTION]:
        text = f"The mean is far from the best fit in {', '.join(large)}. Compare with a profile or a Jeffreys prior."
        return Finding("Projection", text, "projection")
    largest = max(map(abs, shifts.values()))
    return Finding("Projection", f"The main parameters' means lie within {largest:.2f}σ of the best fit.")


def _distance_to_bound(result: Result, name: str, figure: str) -> float:
    """Return it in standard deviations. A massless neutrino is physics, and no choice of prior."""
    figures = result.parameters[name]
    bounds = [bound for bound in result.bounds[name] if (name, bound) != ("m_nu", 0)]
    return min(abs(bound - figures[figure]) for bound in bounds) / figures["std"]


def _held_by_bounds(result: Result) -> list[str]:
    vital = [name for name in result.bounds if not tracer_of(name) or own_name(name) in _VITAL]
    held = [name for name in vital if _distance_to_bound(result, name, "best_fit") < _ON_BOUND]
    best = result.settings["cosmology"]["fiducial"] | result.best_fit
    if {"w0", "wa"} & set(result.priors) and best["w0"] + best["wa"] > _DARK_ENERGY_LIMIT:
        held.append("w0 + wa")
    return held


def _bounds(result: Result) -> Finding:
    title = "Prior bounds"
    if held := _held_by_bounds(result):
        text = f"A bound of the prior, not the data, holds the best fit of {', '.join(held)}."
        return Finding(title, f"{text} Check the inputs, or widen the prior.", "held_by_prior")
    bounded = [name for name in result.bounds if not own_name(name).startswith("log_")]  # an error may well be small
    if near := [name for name in bounded if _distance_to_bound(result, name, "mean") < _NEAR_BOUND]:
        text = f"A bound of the prior is within {_NEAR_BOUND}σ of the mean of {', '.join(near)}, and shapes the result."
        return Finding(title, text, "near_bound")
    return Finding(title, f"No bound of a prior is within {_NEAR_BOUND}σ of a mean.")


def _prior_tension(result: Result) -> Iterator[Finding]:
    best = result.best_fit
    pulls = {name: (best[name] - p.normal[0]) / p.normal[1] for name, p in result.priors.items() if p.normal}
    if far := [f"{name} ({pull:+.1f}σ)" for name, pull in pulls.items() if abs(pull) > _FAR_FROM_PRIOR]:
        text = f"The best fit is far from the prior's centre in {', '.join(far)}, which χ² does not show."
        yield Finding("Prior tension", text, "prior_tension")


def run_scatter(result: Result) -> float | None:
    """Return Gelman and Rubin's R − 1, the largest variance of the runs' means over the posterior's, or None."""
    shifts = np.array(list(result.run_shifts().values()))
    return float(shifts.var(axis=1, ddof=1).max()) if shifts.shape[1] > 1 else None


def _convergence(result: Result) -> Finding:
    samples, scatter = result.effective_samples, run_scatter(result)
    text = f"{samples:.0f} effective samples; "
    text += "one run, with none to compare it with." if scatter is None else f"R − 1 = {scatter:.2g} between runs."
    if samples < _FEWEST_SAMPLES or (scatter or 0) > _LARGEST_SCATTER:
        return Finding("Convergence", f"{text} Raise sampler.runs or sampler.live_points.", "convergence")
    return Finding("Convergence", text)


def _sampler_faults(figures: Record) -> Iterator[Finding]:
    if figures.get("refuted_log_evidence") is not None:
        text = (
            "The sampler's ln Z failed its check, so any that is given is that of importance sampling. "
            "The posterior's tails may be cut: compare with sampler.name=emcee."
        )
        yield Finding("Evidence", text, "evidence")
    if (noise := figures.get("likelihood_noise", 0)) >= MOST_NOISE:
        text = (
            f"With the most draws allowed, the integral over the biases still has a variance of {noise:.2g} in ln L, "
            "so the samples' weights are uneven. Compare with sampler.name=emcee."
        )
        yield Finding("Integral over the biases", text, "pseudo_marginal")


def _theory_error(errors: Record) -> Iterator[Finding]:
    tracers: dict[str, list[str]] = {}
    for name, error in errors.items():
        tracers.setdefault(origin(error), []).append(name)
    text = " ".join(f"{', '.join(names)}: {source}." for source, names in tracers.items())
    is_flattered = any(error["calibrated_on_fitted_data"] and not error["iterated"] for error in errors.values())
    yield Finding("Theoretical error", text, "calibrated_on_data" if is_flattered else None)

    for name, error in errors.items():
        if sizes := error.get("sizes"):
            text = f"{name}: {extent(error)}."
            if is_large := any(size["median"] > _LARGE_SIZE for size in sizes.values()):
                text += " That is far more than two loops explain: check the inputs, and what the model holds fixed."
            yield Finding("Size of the theoretical error", text, "large_theory_error" if is_large else None)
        if error["profile"] and (plateau := min(error["profile"]["chi2_per_dof"][:_PLATEAU_CUTS])) > _HIGH_PLATEAU:
            text = (
                f"{name}'s calibration has χ²/dof = {plateau:.3g} even on the largest scales. Its cosmology, "
                "number of mocks or covariance is probably not what is said, and that is taken for theoretical error."
            )
            yield Finding("Calibration", text, "calibration")


def findings(result: Result) -> list[Finding]:
    """Return the outcome of each check that applies to a result."""
    checks = []
    for title, figures in (("Goodness of fit", result.summary), ("Conversion", result.summary["conversion"])):
        if figures:
            dof = result.effective_dof(of_conversion=figures is not result.summary)
            checks += [_goodness(title, figures, dof), *_diluted_misfits(figures, dof), *_sampler_faults(figures)]
    checks += [_projection(result), _bounds(result), *_prior_tension(result), _convergence(result)]
    if errors := result.summary["theory_error"]:
        checks += _theory_error(errors)
    return checks


def cautions_of(result: Result) -> tuple[Caution, ...]:
    """Return the findings that are cautions."""
    return tuple(Caution(finding.kind, finding.text) for finding in findings(result) if finding.kind)
