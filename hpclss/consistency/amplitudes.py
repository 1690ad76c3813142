"""The large-scale amplitudes of the monopole and quadrupole, and what linear theory allows them to be."""

from collections.abc import Sequence
from dataclasses import dataclass, replace

import numpy as np

from hpclss.cautions import Caution
from hpclss.consistency.linear import power_at, templates
from hpclss.core import Array, LinearSpectrum, Measurement
from hpclss.covariance.gaussian import kaiser_multipoles

SIGNIFICANT = 4.0  # standard deviations
_LINEAR_K = 0.1  # h/Mpc
_LINEAR_S = (25.0, 80.0)  # Mpc/h
_FEWEST_BINS = 3
_HIGHEST_QUADRUPOLE = 1.1  # over the monopole; matter at high redshift has 1.02
_MOST_POWER = 2.0  # over linear theory's: σ8 = 1.15, where the usual is 0.81
_NOTABLE_POWER = 1.6
_LEAST_POWER = 0.2
_BOOSTS = (0.03, 300.0)  # the monopole over the linear spectrum of matter
_DAMPING_LENGTHS = np.linspace(1, 8, 29)  # Mpc/h
_BETAS = np.geomspace(1e-3, 30, 200)  # f / b1
_KAISER = np.hstack([kaiser_multipoles(np.ones(1), 1.0, beta) for beta in _BETAS])


@dataclass(frozen=True, eq=False)
class Observed:
    """A monopole, and a quadrupole where there is one, with their covariance of shape (n, n)."""

    data: Measurement
    covariance: Array

    def between(self, lower: float, upper: float) -> "Observed":
        """Return the bins whose k or s lies between `lower` and `upper`."""
        data = self.data
        rows = (data.scale >= lower) & (data.scale <= upper)
        kept = np.tile(rows, len(data.ells))
        cut = Measurement(data.observable, data.ells, data.bins[rows], data.scale[rows], data.poles[:, rows])
        return Observed(cut, self.covariance[np.ix_(kept, kept)])

    def large_scales(self) -> "Observed | None":
        """Return the bins in which linear theory holds, or None if they are too few."""
        cut = self.between(*_LINEAR_S) if self.data.observable == "xi" else self.between(0, _LINEAR_K)
        return cut if len(cut.data.scale) >= _FEWEST_BINS else None

    def monopole(self) -> "Observed":
        """Return the monopole alone."""
        size = len(self.data.scale)
        return Observed(replace(self.data, ells=(0,), poles=self.data.poles[:1]), self.covariance[:size, :size])

    @property
    def errors(self) -> Array:
        """The standard deviations, shape (ells, bins)."""
        return np.sqrt(np.diag(self.covariance)).reshape(self.data.poles.shape)


def fit_amplitudes(observed: Observed, linear: LinearSpectrum, damped: bool = False) -> tuple[Array, Array]:
    """Fit each multipole as a multiple of linear theory's shape.

    Args:
        damped: Also fit a term in k² or 1/s², as fingers of God add, and extrapolate to the largest scales.

    Returns:
        The multiples, which are the Kaiser factors where `linear` is right, shape (ells,); and their covariance.
    """
    data = observed.data
    shapes = templates(linear, data)
    correction = data.scale ** (-2 if data.observable == "xi" else 2)
    weights = np.zeros((len(data.ells), *data.poles.shape))
    errors = observed.errors[0]
    for row, shape in enumerate(shapes):
        design = np.column_stack([shape, shape * correction] if damped else [shape])
        weights[row, row] = np.linalg.pinv(design / errors[:, None])[0] / errors
    weights = weights.reshape(len(data.ells), -1)
    return weights @ data.poles.ravel(), weights @ observed.covariance @ weights.T


def _kaiser_amplitude(monopole: float, quadrupole: float, f: float) -> float:
    """Return the factor on the linear spectrum that gives both Kaiser factors, for the b1 that gives their ratio."""
    of_monopole, of_quadrupole, _ = _KAISER
    beta = np.interp(quadrupole / monopole, of_quadrupole / of_monopole, _BETAS)
    return float(monopole / np.interp(beta, _BETAS, of_monopole) * (beta / f) ** 2)


def matter_amplitude(observed: Observed, linear: LinearSpectrum, shift: float = 0, damped: bool = False) -> float:
    """Return the power of matter that P_mm, or a monopole and quadrupole, imply, over that of `linear`.

    Args:
        shift: Move the estimate by this many standard deviations.
        damped: As in `fit_amplitudes`.
    """
    factors, covariance = fit_amplitudes(observed, linear, damped)
    if len(factors) == 1:
        return float(factors[0] + shift * np.sqrt(covariance[0, 0]))
    monopole = max(factors[0], 1e-9)
    gradient = np.array([-factors[1] / (2 * monopole), 1])  # the amplitude goes nearly as P2² / P0
    return _kaiser_amplitude(monopole, factors[1] + shift * np.sqrt(gradient @ covariance @ gradient), linear.f)


def _check_boost(boost: float) -> None:
    if not _BOOSTS[0] < boost < _BOOSTS[1]:
        raise ValueError(
            f"the monopole is {boost:.2g} times the linear one of matter, as no tracer's is: check its units, and its "
            "normalisation by the volume and (2π)³"
        )


def check_not_multiplied(data: Measurement, linear: LinearSpectrum, flattest: LinearSpectrum) -> None:
    """Refuse a monopole that was multiplied by a power of k or s, as for a plot, or by a huge or tiny number.

    The evidence is a slope that no cosmology in the priors has, with an amplitude that no tracer has. The errors come
    from the data's own scatter, since the covariance may or may not have been multiplied too.

    Args:
        linear: The expected spectrum.
        flattest: The one that falls most slowly with k, among those that the priors allow.
    """
    in_s = data.observable == "xi"
    rows = (data.scale >= 20) & (data.scale <= 55) if in_s else data.scale <= 0.25
    rows &= data.poles[0] > 0
    if rows.sum() < _FEWEST_BINS + 2:
        return
    monopole = Measurement(data.observable, (0,), data.bins[rows], data.scale[rows], data.poles[:1, rows])
    shape = templates(linear, monopole)[0]
    if shape.min() <= 0:
        return
    ln_scale = np.log(monopole.scale / (40 if in_s else 0.025))
    (slope, ln_boost), covariance = np.polyfit(ln_scale, np.log(monopole.poles[0] / shape), 1, cov=True)
    least_slope = slope - 2 * np.sqrt(covariance[0, 0])
    if in_s:
        multiplied = least_slope > 0.5 and ln_boost > np.log(80)
    else:
        allowed = np.polyfit(ln_scale, np.log(power_at(flattest, monopole.k) / shape), 1)[0]
        multiplied = least_slope > max(0.6, allowed + 0.15) and ln_boost < np.log(0.5)
    if multiplied:
        scale, value = ("s", "ξ") if in_s else ("k", "P")
        raise ValueError(
            f"the monopole over linear theory's rises as {scale}^{slope:.1f}: is it {value} times a power of {scale}, "
            f"such as {scale}{value} or {scale}²{value}? Give {value} itself"
        )
    smooth = (data.poles[0] > 0).mean() > 0.9 and np.sqrt(covariance[1, 1]) < 0.1
    if smooth and abs(slope) < 0.5:
        _check_boost(float(np.median(monopole.poles[0] / shape)))


def check_order(observed: Observed, references: Sequence[LinearSpectrum]) -> list[Caution]:
    """Refuse a monopole and quadrupole that have changed places.

    A tracer with b1 below f has the larger quadrupole too, so the exchanged reading must also come nearer to the
    amplitude of the `references`.
    """
    large = observed.large_scales()
    if large is None:
        return []
    factors, covariance = fit_amplitudes(large, references[0])
    names = "xi0 and xi2" if observed.data.observable == "xi" else "P0 and P2"
    may_be_negative = observed.data.observable == "Pgm"  # as that of voids is
    if factors[0] < -SIGNIFICANT * np.sqrt(covariance[0, 0]) and not may_be_negative:
        raise ValueError(f"the monopole is negative on large scales: are {names} swapped, or is its sign wrong?")
    if len(factors) == 1 or observed.data.observable == "xi":
        return []

    factors, covariance = fit_amplitudes(observed.between(0, 0.2), references[0])
    excess = np.array([-_HIGHEST_QUADRUPOLE, 1])
    significance = excess @ factors / np.sqrt(excess @ covariance @ excess)
    exchanged = replace(large, data=replace(large.data, poles=large.data.poles[::-1]))
    as_read, as_exchanged = (
        min(abs(np.log(matter_amplitude(reading, linear))) for linear in references) for reading in (large, exchanged)
    )
    message = f"the quadrupole is larger than the monopole: are {names} swapped, or is too much shot noise taken off?"
    if significance > SIGNIFICANT and as_read > as_exchanged + 0.3:
        raise ValueError(message)
    return [Caution("multipole_order", message)] if significance > 3 and as_read > as_exchanged else []


def check_amplitude(
    observed: Observed, references: Sequence[LinearSpectrum], h: float, fits_quadrupole: bool
) -> list[Caution]:
    """Refuse data whose amplitude is far from that of every one of the `references`.

    A factor on a tracer's monopole passes for b1. P_mm has no b1, and in redshift space the quadrupole fixes it.
    """
    large = observed.large_scales()
    if large is None:
        return []
    factors, covariance = fit_amplitudes(large, references[0])
    if factors[0] < SIGNIFICANT * np.sqrt(covariance[0, 0]):
        return [Caution("amplitude", "no clustering is detected on large scales: check the units, and the covariance")]
    _check_boost(factors[0])
    if len(factors) == 1 and large.data.observable != "Pmm":
        return []

    best = matter_amplitude(large, references[0])
    evidence = "the data imply" if len(factors) == 1 else "the monopole and quadrupole together imply"
    summary = f"{evidence} {best:.2g} times the fiducial power of matter"
    remedy = "If the data are right, move cosmology.fiducial nearer to them"
    if large.data.observable == "xi":
        too_high = f"{summary}: check their normalisation, and z. {remedy}"
    else:
        too_high = f"{summary}: is P in Mpc³, which is {h**-3:.1f} times P in (Mpc/h)³, or z wrong? {remedy}"
    # Fingers of God lower the plain estimate, and allowing for them widens its error, so either may say more.
    lowest = min(max(matter_amplitude(large, each, -3, damped) for damped in (False, True)) for each in references)
    if lowest > _MOST_POWER:
        raise ValueError(too_high)
    if lowest > 1 and min(matter_amplitude(large, linear) for linear in references) > _NOTABLE_POWER:
        return [Caution("amplitude", too_high)]

    if len(factors) == 1:
        too_low = f"{summary}: is P multiplied by h³ once too often, or z wrong? {remedy}"
    else:
        too_low = f"{summary}: are they in real space, or is the quadrupole's sign, factor 5 or line of sight wrong?"
    highest = max(matter_amplitude(large, linear, SIGNIFICANT, damped=True) for linear in references)
    if highest < _LEAST_POWER and (fits_quadrupole or len(factors) == 1):
        raise ValueError(too_low)
    return [Caution("amplitude", too_low)] if highest < 1 / _MOST_POWER else []


def fit_constant(observed: Observed, linear: LinearSpectrum) -> tuple[float, float]:
    """Fit a monopole as linear theory's shape plus a constant.

    Returns:
        The constant, and the least that its size may be, over the other term at k = 0.25 h/Mpc.
    """
    k = observed.data.k
    design = np.column_stack([power_at(linear, k), np.ones(len(k))])
    weights = np.linalg.pinv(design / observed.errors[0][:, None]) / observed.errors[0]
    boost, constant = weights @ observed.data.poles[0]
    error = np.sqrt(weights[1] @ observed.covariance @ weights[1])
    clustering = boost * power_at(linear, np.array(0.25))
    return constant, ((abs(constant) - 3 * error) / clustering if boost > 0 else 0.0)


def _is_damping(observed: Observed, linear: LinearSpectrum) -> bool:
    """Say whether fingers of God explain a monopole's fall about as well as a negative constant does."""
    k = observed.data.k
    errors = observed.errors[0]
    shape = power_at(linear, k)

    def chi2(*columns: Array) -> float:
        design = np.column_stack(columns) / errors[:, None]
        values = observed.data.poles[0] / errors
        return float(np.sum((values - design @ np.linalg.pinv(design) @ values) ** 2))

    damped = min(chi2(shape * np.exp(-((k * length) ** 2))) for length in _DAMPING_LENGTHS)
    return damped < chi2(shape, np.ones(len(k))) + SIGNIFICANT**2


def check_shot_noise(
    observed: Observed, references: Sequence[LinearSpectrum], flattest: LinearSpectrum, nbar: float | None
) -> list[Caution]:
    """Refuse an auto spectrum that still holds the shot noise 1/`nbar`, or has lost it twice.

    Nonlinear clustering and a flatter spectrum look like a constant too, so this can be told only where the noise
    exceeds the clustering of all the `references`, and the `flattest` spectrum allowed does not absorb it.
    """
    cut = observed.monopole().between(0.03, 0.3)
    k = cut.data.k
    if len(k) < 5 or k[-1] < 0.14 or k[0] > 0.08:
        return []
    constant, excess = min((fit_constant(cut, linear) for linear in references), key=lambda fit: fit[1])
    cause = "is the shot noise left in?" if constant > 0 else "is the shot noise taken off twice?"
    message = f"the monopole tends to the constant {constant:.0f}" + (f", and 1/nbar is {1 / nbar:.0f}" if nbar else "")
    matches = nbar is not None and 0.7 < abs(constant) * nbar < 1.6
    if matches and excess > 1.5 and fit_constant(cut, flattest)[0] / constant > 0.5:
        raise ValueError(f"{message}: {cause}")
    if excess <= (0.7 if matches else 1.5) or (constant < 0 and any(_is_damping(cut, each) for each in references)):
        return []
    return [Caution("shot_noise", f"{message}: {cause}")]


def check_same_tracer(
    observed: Observed, mocks: Measurement, linear: LinearSpectrum, tolerance: float, damped: bool = False
) -> list[Caution]:
    """Refuse mocks that do not cluster as the data do.

    Args:
        observed: The data, with the covariance of their difference from the mocks.
        mocks: The mean of the mocks, in the same bins.
        tolerance: The largest factor between the two monopoles. Its square root gives a caution.
        damped: Let them differ on small scales, as in `fit_amplitudes`.
    """
    if mocks.ells != observed.data.ells:
        observed = observed.monopole()
    simulated = replace(observed, data=replace(observed.data, poles=mocks.poles[: len(observed.data.ells)]))
    limits = _LINEAR_S if observed.data.observable == "xi" else (0, 0.15)
    cut = observed.between(*limits)
    if len(cut.data.scale) < _FEWEST_BINS:
        return []
    of_data, covariance = fit_amplitudes(cut, linear, damped)
    of_mocks, _ = fit_amplitudes(simulated.between(*limits), linear, damped)
    errors = np.sqrt(np.diag(covariance))
    # Each difference, less what noise can make, over the smaller monopole.
    excess = (np.abs(of_mocks - of_data) - SIGNIFICANT * errors) / max(min(of_data[0], of_mocks[0]), 1e-9)
    row = excess.argmax()
    message = (
        f"the {('monopole', 'quadrupole')[row]} of these mocks is {of_mocks[row] / of_data[row]:.3g} times the data's "
        "on large scales: are they of another tracer or redshift, or in other units?"
    )
    if excess[row] > tolerance - 1:
        raise ValueError(message)
    return [Caution("mocks_differ", message)] if excess[row] > np.sqrt(tolerance) - 1 else []
