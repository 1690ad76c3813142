"""A covariance against the Gaussian one of the data, and against the number of mocks behind it."""

from dataclasses import dataclass

import numpy as np

from hpclss.cautions import Caution
from hpclss.consistency.amplitudes import SIGNIFICANT, Observed, fit_amplitudes
from hpclss.consistency.linear import bias_from_monopole, power_at
from hpclss.core import Array, LinearSpectrum, Measurement, correlation_of
from hpclss.covariance.gaussian import correlation_covariance, cross_covariance, kaiser_multipoles, power_covariance
from hpclss.data import hartlap_factor, percival_factor

_GAUSSIAN_K = 0.2  # h/Mpc
_GAUSSIAN_S = 25.0  # Mpc/h
_FEWEST_BINS = 4
_USUAL_VOLUMES = (3e7, 1e13)  # (Mpc/h)³, from a small box to the mean of a thousand large ones
_LARGEST_VOLUME = 1e15  # a million boxes of 1 Gpc/h
_MOST_SCATTER = 3.0
_FEWEST_DEVIATIONS = 100  # from which a scatter is known well enough, even in the correlated bins of ξ
_LINEAR_K = 0.1  # h/Mpc
_SAME_CORRELATION = 0.1  # of P0 with P2; the AbacusSummit tracers agree with their EZmocks to 0.01
_UNMIXED = 0.04  # the correlation of neighbouring bins on linear scales, which is 0 in a box
_MIXED = 0.12
_MOST_AVERAGED = 2.5  # the variance of P2 over that of P0, where one line of sight gives 5 to 8
_LEAST_AVERAGED = 0.3  # the same in units of (P2 / P0)², which is above what swapped multipoles give
_AVERAGED_CORRELATION = 0.6  # of P0 with P2, at least; one line of sight needs f / b1 > 0.7 for that
USUAL_MOCKS = 1000  # for the noise of a covariance that does not say
_MOST_INFLATION = 5.0
_NOTABLE_INFLATION = 1.3


@dataclass(frozen=True)
class GaussianMatch:
    """The Gaussian covariance nearest to some variances: its volume in (Mpc/h)³, and the rms of ln(their ratio)."""

    volume: float
    misfit: float


def smallest_volume(data: Measurement) -> float:
    """Return the volume, in (Mpc/h)³, below which a box cannot hold the largest scale of `data`."""
    return float(data.bins.max() if data.observable == "xi" else np.pi / data.bins[..., 1].min()) ** 3


def check_layout(covariance: Array, data: Measurement) -> None:
    """Refuse a correlation matrix, and a matrix whose rows are not in the order of the multipoles of `data`."""
    ln_variances = np.log(np.diag(covariance)).reshape(data.poles.shape)
    if ln_variances.size >= _FEWEST_BINS and np.ptp(ln_variances) < 1e-3:
        raise ValueError("every variance is the same: is it a correlation matrix? Give the covariance")
    if len(data.scale) < _FEWEST_BINS:
        return
    # A multipole's variance is about 2ℓ + 1 times the monopole's, so interleaved multipoles make a saw.
    curvature = np.diff(ln_variances, 2)
    if np.median(np.abs(curvature)) > 1.8 and curvature.min() < -1:
        raise ValueError(
            "the variances jump up and down from row to row: is it in k-major order, with the multipoles of a bin "
            "together? It must hold every bin of the first multipole, then of the next"
        )


def check_not_errors(data: Measurement, covariance: Array) -> None:
    """Refuse data whose first multipole is its own column of standard deviations."""
    values = data.poles[0]
    errors = np.sqrt(np.diag(covariance))[: len(values)]
    if len(values) >= 2 * _FEWEST_BINS and np.allclose(values, errors, rtol=0.1):
        raise ValueError("each value equals its standard deviation: do the 'columns' name the errors as the data?")


def check_multipole_variances(covariance: Array, data: Measurement) -> None:
    """Refuse a quadrupole or hexadecapole that is known better than the monopole."""
    if data.ells[0] != 0 or len(data.scale) < _FEWEST_BINS:
        return
    variances = np.diag(covariance).reshape(data.poles.shape)
    half = len(data.scale) // 2
    large = variances[:, half:] if data.observable == "xi" else variances[:, :half]
    for ell, ratio in zip(data.ells[1:], np.median(large[1:] / large[0], axis=1), strict=True):
        if ratio < 0.8:
            raise ValueError(
                f"the variance of ℓ = {ell} is {ratio:.2g} times the monopole's, where about {2 * ell + 1} is "
                "expected: are the multipoles swapped, is it in k-major order, or is it a precision matrix?"
            )


def _smooth_monopole(data: Measurement, linear: LinearSpectrum) -> Array:
    """Return the monopole without its noise, as linear theory's times a line in ln k."""
    k = data.k
    shape = power_at(linear, k)
    line = np.polyval(np.polyfit(np.log(k), data.poles[0] / shape, 1, w=k), np.log(k))
    return shape * line.clip(min=0.2 * np.abs(line).max())


def _gaussian_variances(data: Measurement, linear: LinearSpectrum, b1: float, shot_noises: Array) -> Array:
    """Return the Gaussian variances in unit volume for each of `shot_noises`, shape (shot noises, n)."""

    def variances(noise: float) -> Array:
        if data.observable == "xi":
            return np.diag(correlation_covariance(data.ells, data.bins, linear, b1, noise, 1.0))
        monopole = _smooth_monopole(data, linear)
        if data.observable == "Pgm":
            return np.diag(cross_covariance(data.bins, b1 * monopole + noise, monopole / b1, monopole, 1.0))
        power = kaiser_multipoles(monopole, b1, linear.f if data.observable == "multipoles" else 0.0)
        power *= monopole / power[0]
        power[0] += noise
        return np.diag(power_covariance(data.ells, data.bins, (0, 2, 4), power, 1.0))

    nodes = np.array([0, 1e3, 1e4])  # three are enough, since a variance is quadratic in the shot noise
    return np.vander(shot_noises, 3) @ np.linalg.solve(np.vander(nodes), [variances(noise) for noise in nodes])


def rough_covariance(data: Measurement, linear: LinearSpectrum, shot_noise: float, volume: float) -> Array:
    """Return generous Gaussian errors for `data` in `volume`, (Mpc/h)³, to stand in for mocks not measured yet."""
    variances = _gaussian_variances(data, linear, _bias(data, linear), np.array([shot_noise]))[0]
    bins_in_step = len(data.scale) if data.observable == "xi" else 1  # those of ξ are strongly correlated
    return np.diag(2 * bins_in_step * variances / volume)


def _bias(data: Measurement, linear: LinearSpectrum) -> float:
    """Return a rough b1 that does not depend on the covariance, which is what is in doubt."""
    boost = fit_amplitudes(Observed(data, np.eye(data.poles.size)), linear)[0][0]
    return max(0.5, boost if data.observable == "Pgm" else bias_from_monopole(boost, linear.f))


def _match(variances: Array, gaussian: Array) -> GaussianMatch:
    ln_ratios = np.log(gaussian / variances)
    best = ln_ratios[ln_ratios.std(axis=1).argmin()]
    return GaussianMatch(float(np.exp(best.mean())), float(best.std()))


def match_gaussian(observed: Observed, linear: LinearSpectrum, shot_noise: float | None) -> GaussianMatch | None:
    """Compare a covariance with the Gaussian one, and refuse it if its inverse, square or root is far more like that.

    Args:
        shot_noise: The nominal one, (Mpc/h)³, within a factor of two of which it is fitted; None if it is unknown.

    Returns:
        The match, or None if the data have too few bins on large scales.
    """
    in_s = observed.data.observable == "xi"
    cut = observed.between(_GAUSSIAN_S, np.inf) if in_s else observed.between(0, _GAUSSIAN_K)
    if len(cut.data.scale) < _FEWEST_BINS:
        return None
    b1 = _bias(cut.data, linear)
    if shot_noise:
        shot_noises = shot_noise * np.geomspace(0.5, 2, 7)
    else:
        most = 0.3 if cut.data.observable == "Pmm" else 10  # times the power at 0.1 h/Mpc
        shot_noises = b1**2 * power_at(linear, np.array(0.1)) * np.geomspace(1e-3, most, 30)
    gaussian = _gaussian_variances(cut.data, linear, b1, shot_noises)
    if not gaussian.min() > 0:
        return None
    variances = np.diag(cut.covariance)
    match = _match(variances, gaussian)

    monopole = cut.data.poles[0]
    if monopole.all() and np.log(cut.errors[0] / np.abs(monopole)).std() < 0.025:
        return match  # a forecast's errors, which are a fixed fraction of the data

    readings = {
        "is it a precision matrix? Give its inverse": np.diag(np.linalg.inv(cut.covariance)),
        "does it hold standard deviations in place of variances?": variances**2,
        "were variances taken for standard deviations, and squared?": np.sqrt(variances),
    }
    unusual = not smallest_volume(observed.data) < match.volume < _USUAL_VOLUMES[1]
    for cause, reading in readings.items():
        other = _match(reading, gaussian)
        plausible = _USUAL_VOLUMES[0] < other.volume < _USUAL_VOLUMES[1] and other.misfit < 0.7
        better = match.misfit > max(0.25, 1.5 * other.misfit)
        if plausible and (better or (unusual and other.misfit < match.misfit + 0.1)):
            raise ValueError(
                f"its variances are unlike the Gaussian ones of these data, and as large as those of "
                f"{match.volume:.2g} (Mpc/h)³: {cause}"
            )
    return match


def check_match(match: GaussianMatch, data: Measurement, rescaling: float) -> list[Caution]:
    """Refuse a covariance that is that of no possible volume, either with or without the user's `rescaling` of it."""
    volumes = (match.volume, match.volume * rescaling)
    if not any(smallest_volume(data) < volume < _LARGEST_VOLUME for volume in volumes):
        raise ValueError(
            f"its variances are the Gaussian ones of {match.volume:.2g} (Mpc/h)³, which cannot be the volume of these "
            "data: is it in other units, a precision matrix, or that of the data times a power of k or s?"
        )
    if match.misfit > 1:
        factor = np.exp(match.misfit)
        message = f"its variances depart from the Gaussian shape by a factor of {factor:.1f}: is it of these data?"
        return [Caution("covariance_shape", message)]
    return []


def check_noise_level(observed: Observed, linear: LinearSpectrum, match: GaussianMatch) -> list[Caution]:
    """Give a caution if some other shot noise explains the variances far better than that of `match` does."""
    if match.misfit < 0.25:
        return []
    free = match_gaussian(observed, linear, None)
    if free is None or 2 * free.misfit > match.misfit:
        return []
    return [Caution("covariance_shape", "its variances have another shot noise than the data: is it another tracer's?")]


def _correlations(covariance: Array, offset: int) -> Array:
    """Return the correlation of each value with the one `offset` rows further on."""
    return np.diag(correlation_of(covariance), offset)


def is_averaged_over_axes(observed: Observed) -> bool:
    """Say whether a covariance is of boxes whose multipoles were each averaged over three lines of sight.

    That cancels most of the quadrupole's variance, and what is left follows the monopole (Smith et al. 2021,
    arXiv:2007.11417).
    """
    large = observed.between(0, _LINEAR_K)
    size = len(large.data.scale)
    if large.data.observable != "multipoles" or large.data.ells != (0, 2) or not size:
        return False
    ratio = np.median(large.errors[1] / large.errors[0]) ** 2
    monopole, quadrupole = large.data.poles @ large.data.k**2
    is_precise = ratio < _MOST_AVERAGED and ratio * monopole**2 > _LEAST_AVERAGED * quadrupole**2
    return bool(is_precise and _correlations(large.covariance, size).mean() > _AVERAGED_CORRELATION)


def check_anisotropy(observed: Observed, linear: LinearSpectrum, shot_noise: float | None, mocks: int) -> None:
    """Refuse a covariance from `mocks` boxes whose tracer has another f / b1 than that of the data, which are of a box.

    In a box, the correlation of P0 with P2 follows from their ratio and the `shot_noise`, whatever the volume. A window
    changes it, so a covariance that correlates neighbouring bins is not judged. An unknown noise can only lower it.
    """
    large = observed.between(0.02, _LINEAR_K)
    data, size = large.data, len(large.data.scale)
    if data.ells != (0, 2) or size < _FEWEST_BINS or is_averaged_over_axes(observed):
        return
    sampling = 1 / np.sqrt(mocks * size)
    found = _correlations(large.covariance, size)
    mixing = _correlations(large.monopole().covariance, 1).mean()
    if not found.any() or abs(mixing) > _UNMIXED + 2 * sampling:
        return

    def implied(poles: Array) -> Array:
        power = poles + np.array([[shot_noise or 0], [0]])
        return _correlations(power_covariance(data.ells, data.bins, data.ells, power, 1.0), size)

    shape = power_at(linear, data.k)
    smooth = shape * [np.polyval(np.polyfit(data.k**2, pole / shape, 1, w=data.k), data.k**2) for pole in data.poles]
    expected = implied(smooth)
    sign = np.sign(np.mean(found - expected)) if shot_noise else 1
    excess = sign * (found - expected)
    step = np.outer([0, sign * np.sqrt(fit_amplitudes(large, linear)[1][1, 1])], shape)
    error = np.hypot(np.mean(implied(smooth + step) - expected), sampling)
    is_on_all_scales = excess[: size // 2].mean() > 0.75 * excess.mean()  # as other fingers of God would not be
    if is_on_all_scales and excess.mean() > _SAME_CORRELATION + SIGNIFICANT * error:
        bound = "" if shot_noise else "at most "
        raise ValueError(
            f"it correlates P0 with P2 by {found.mean():.2f} on large scales, where these data imply "
            f"{bound}{expected.mean():.2f}: is it another tracer's?"
        )


def check_mixing(observed: Observed, mocks: int | None, has_window: bool) -> list[Caution]:
    """Give a caution if the covariance contradicts whether the model `has_window`.

    A window correlates neighbouring bins, and an estimator that removes it anticorrelates them. This is never refused,
    since the mean of boxes is often fitted with a survey's errors.
    """
    large = observed.monopole().between(0.02, _LINEAR_K)
    size = len(large.data.scale)
    if size < _FEWEST_BINS:
        return []
    neighbours = _correlations(large.covariance, 1).mean()
    distant = max(0, _correlations(large.covariance, size // 2).mean())
    notable = _MIXED + SIGNIFICANT / np.sqrt((mocks or USUAL_MOCKS) * size)
    evidence = f"it correlates neighbouring bins by {neighbours:.2f} on large scales"
    if has_window and neighbours < -notable:
        return [Caution("window", f"{evidence}, as an estimator that removes the window does: is 'window' needed?")]
    if not has_window and neighbours - distant > notable:
        remedy = "Give the survey's, or else the data's 'box_size'"
        return [Caution("window", f"{evidence}, as a survey's window does, but there is no 'window'. {remedy}")]
    return []


def check_scatter(members: Array, covariance: Array) -> None:
    """Refuse a covariance far smaller than that of the mean of `members`, which have shape (mocks, n)."""
    if len(members) < 3 or (len(members) - 1) * members.shape[1] < _FEWEST_DEVIATIONS:
        return
    ratio = np.median(members.var(axis=0, ddof=1) / len(members) / np.diag(covariance))
    if ratio > _MOST_SCATTER:
        raise ValueError(
            f"the {len(members)} mocks of the data scatter so much that their mean has {ratio:.2g} times this "
            "variance: is it for a larger volume or for more mocks?"
        )


def _inflation(mocks: int, size: int, parameters: int) -> float:
    return percival_factor(mocks, size, min(parameters, size)) / hartlap_factor(mocks, size)


def check_mock_count(mocks: int, size: int, parameters: int) -> list[Caution]:
    """Refuse a sample covariance of `size` values that Hartlap's and Percival's factors inflate over five times."""
    inflation = _inflation(mocks, size, parameters)
    if inflation <= _NOTABLE_INFLATION:
        return []
    limit = _MOST_INFLATION if inflation > _MOST_INFLATION else _NOTABLE_INFLATION
    enough = next(count for count in range(mocks, 100 * (size + 5)) if _inflation(count, size, parameters) <= limit)
    fewer = next((count for count in range(size, parameters, -1) if _inflation(mocks, count, parameters) <= limit), 0)
    remedy = f"{enough} mocks" + (f", or wider or fewer bins with {fewer} values in all," if fewer else "")
    message = (
        f"with {mocks} mocks for {size} fitted values, the Hartlap and Percival factors inflate the covariance "
        f"{inflation:.3g} times; {remedy} would bring that under {limit:g}"
    )
    if inflation > _MOST_INFLATION:
        raise ValueError(f"too few mocks: {message}")
    return [Caution("few_mocks", message)]
