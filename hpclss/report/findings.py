"""What a reader should know before trusting a posterior."""

from dataclasses import dataclass

import numpy as np
from scipy.special import chdtrc

from hpclss.core import Record
from hpclss.inference.wording import origin
from hpclss.report.run import Run

LARGE_PROJECTION = 0.5  # standard deviations
_UNLIKELY = 0.01  # the probability of so high, or so low, a χ²
_NEAR_BOUND = 2.5  # standard deviations from the mean
_LARGEST_SCATTER = 0.01  # R − 1
_FEWEST_SAMPLES = 400  # effective; they give a mean to 0.05σ


@dataclass(frozen=True)
class Finding:
    title: str
    text: str
    warning: bool


def _goodness(title: str, figures: Record) -> Finding:
    chi2, dof = figures["chi2"], figures["dof"]
    if dof <= 0:
        return Finding(title, f"χ² = {chi2:.1f} with no degree of freedom, so the fit cannot be tested.", False)
    chance = chdtrc(dof, chi2)
    shown = "> 0.99" if chance > 0.99 else f"= {chance:.2g}"
    text = f"χ² = {chi2:.1f} for {dof} degrees of freedom (p {shown})."
    if chance < _UNLIKELY:
        text += " The model does not describe the data within these errors."
    elif chance > 1 - _UNLIKELY:
        text += " So low a χ² is expected of a mean of mocks or noiseless data; otherwise the errors are too large."
    return Finding(title, text, chance < _UNLIKELY)


def _projection(run: Run) -> Finding:
    shifts = {name: run.parameters[name]["projection"] for name in run.main}
    large = [f"{name} ({shift:+.2f}σ)" for name, shift in shifts.items() if abs(shift) > LARGE_PROJECTION]
    text = (
        f"The mean is far from the best fit in {', '.join(large)}. Compare with a profile or a Jeffreys prior."
        if large
        else f"The main parameters' means lie within {max(map(abs, shifts.values())):.2f}σ of the best fit."
    )
    return Finding("Projection", text, bool(large))


def _bounds(run: Run) -> Finding:
    near = [
        name
        for name, bounds in run.bounds.items()
        if np.abs(np.subtract(bounds, run.parameters[name]["mean"])).min() < _NEAR_BOUND * run.parameters[name]["std"]
    ]
    text = (
        f"A bound of the prior is within {_NEAR_BOUND}σ of the mean of {', '.join(near)}, and shapes the result."
        if near
        else f"No bound of a prior is within {_NEAR_BOUND}σ of a mean."
    )
    return Finding("Prior bounds", text, bool(near))


def run_scatter(run: Run) -> float | None:
    """Gelman and Rubin's R − 1: the largest variance of the runs' means, over the posterior's. None for one run."""
    shifts = np.array(list(run.run_shifts().values()))
    return float(shifts.var(axis=1, ddof=1).max()) if shifts.shape[1] > 1 else None


def _convergence(run: Run) -> Finding:
    samples, scatter = run.effective_samples, run_scatter(run)
    text = f"{samples:.0f} effective samples; "
    text += "one run, with none to compare it with." if scatter is None else f"R − 1 = {scatter:.2g} between runs."
    poor = samples < _FEWEST_SAMPLES or (scatter or 0) > _LARGEST_SCATTER
    return Finding("Convergence", text + " Raise sampler.runs or sampler.live_points." * poor, poor)


def _theory_error(errors: Record) -> Finding:
    tracers: dict[str, list[str]] = {}
    for name, error in errors.items():
        tracers.setdefault(origin(error), []).append(name)
    text = " ".join(f"{', '.join(names)}: {source}." for source, names in tracers.items())
    flattered = any(error["calibrated_on_fitted_data"] and not error["iterated"] for error in errors.values())
    return Finding("Theoretical error", text, flattered)


def findings(run: Run) -> list[Finding]:
    """The checks that apply to this run."""
    conversion, errors = run.summary["conversion"], run.summary["theory_error"]
    return [
        _goodness("Goodness of fit", run.summary),
        *([_goodness("Conversion", conversion)] if conversion else []),
        _projection(run),
        _bounds(run),
        _convergence(run),
        *([_theory_error(errors)] if errors else []),
    ]
