"""The shot noise that a power spectrum's covariance shows, against the one that is stated.

Gaussian variances go as (P + N)² over the number of modes, so their run with k gives N whatever the volume.
"""

from dataclasses import dataclass

import numpy as np

from hpclss.cautions import Caution
from hpclss.consistency.amplitudes import SIGNIFICANT, Observed, fit_amplitudes, fit_constant
from hpclss.consistency.linear import power_at
from hpclss.core import Array, LinearSpectrum, correlation_of
from hpclss.covariance.gaussian import power_covariance

SCALES = (0.02, 0.3)  # h/Mpc, on which the noise is measured
_FEWEST_BINS = 8
_COUPLED = (0.03, 0.08)  # h/Mpc; bins this far apart are correlated by nonlinearity, and hardly by a window
_LARGEST_MISFIT = 0.25  # the rms of ln(variance) about the Gaussian form, unless few mocks explain more
_TRIALS = np.sinh(np.linspace(-0.75, 6, 1351))  # N over the monopole in the last bin
_DATA_DRAWS = 16
_LINEAR_K = 0.12  # h/Mpc
_AS_GOOD = 0.03  # in the rms of ln(variance)
# The N that nonlinear variance may mimic, over the monopole in the last bin, with and without correlations to show it.
_MIMICKED = (0.07, 0.15)
_NOTABLE = 2.5  # a survey's nominal 1/nbar may be half its effective noise
_IMPOSSIBLE = 5.0


@dataclass(frozen=True)
class NoiseLevel:
    """The constant that must be added to a monopole to explain its covariance. All are in (Mpc/h)³.

    Attributes:
        value, error: The constant and its standard deviation.
        least: The constant, or a smaller one if the covariance may be that of linear theory without fingers of God.
        mimicked: The most that nonlinear clustering is likely to add to it.
        damped: The power that the data's last bin lacks along the line of sight, against linear theory. Mocks with
            weaker fingers of God have it, and so seem noisier.
        nonlinear: The power that the last bin's monopole has over linear theory. A covariance of linear theory lacks
            it, and so seems quieter.
    """

    value: float
    error: float
    least: float
    mimicked: float
    damped: float
    nonlinear: float

    def agrees_with(self, other: "NoiseLevel") -> bool:
        """Say whether two measurements of one covariance, on different scales, give the same noise."""
        return bool(abs(self.value - other.value) < SIGNIFICANT * np.hypot(self.error, other.error))


def _gaussian_parts(observed: Observed) -> Array:
    """Return the variances less the part that they share with distant bins, shape (ells, bins)."""
    k = observed.data.k
    separations = np.abs(k[:, None] - k)
    coupled = (separations > _COUPLED[0]) & (separations < _COUPLED[1])
    errors = observed.errors
    correlation = correlation_of(observed.covariance)
    own_blocks = np.einsum("aiaj->aij", correlation.reshape(2 * errors.shape))
    shared = (own_blocks * coupled).sum(axis=-1) / coupled.sum(axis=-1).clip(min=1)
    return errors**2 * (1 - shared.clip(max=0.9))


def _fit_noise(observed: Observed, poles: Array, variances: Array) -> tuple[float, float, float]:
    """Fit `variances` as the Gaussian ones of `poles` plus N. Return N, its error, and the rms of the log residuals."""
    data = observed.data
    unit = np.eye(len(data.ells), 1) * poles[0, -1]
    nodes = np.array([0.0, 1.0, 2.0])  # three are enough, since a variance is quadratic in N
    at_nodes = [np.diag(power_covariance(data.ells, data.bins, data.ells, poles + node * unit, 1.0)) for node in nodes]
    gaussian = np.vander(_TRIALS, 3) @ np.linalg.solve(np.vander(nodes), at_nodes)
    ln_ratios = np.log(gaussian.clip(min=1e-300).reshape(len(_TRIALS), *variances.shape) / variances)
    scatter = ln_ratios.var(axis=-1).mean(axis=-1)
    best = scatter.argmin()
    freedom = variances.size - len(data.ells) - 1
    within_3_sigma = _TRIALS[scatter <= scatter[best] * (1 + 9 / freedom)]
    error = np.abs(within_3_sigma - _TRIALS[best]).max() / 3
    return _TRIALS[best] * poles[0, -1], error * poles[0, -1], np.sqrt(scatter[best])


def unexpected_noise(
    observed: Observed, linear: LinearSpectrum, expected: float, mocks: int | None
) -> NoiseLevel | None:
    """Return the noise that the covariance of an auto spectrum shows. It is from so many `mocks`, or else exact.

    It is None if that is near the `expected` one, (Mpc/h)³, or if the variances are not of the Gaussian form.
    """
    cut = observed.between(*SCALES)
    k = cut.data.k
    if len(k) < _FEWEST_BINS or k[-1] < 2 * k[0]:
        return None
    shape = power_at(linear, k)
    design = np.column_stack([shape, shape * k, shape * k**2, np.ones(len(k))])
    smoothers = np.array([design @ np.linalg.pinv(design / errors[:, None]) / errors for errors in cut.errors])
    smooth = np.einsum("aij,aj->ai", smoothers, cut.data.poles)
    if smooth[0].min() <= 0:
        return None
    variances = _gaussian_parts(cut)
    value, error, misfit = _fit_noise(cut, smooth, variances)
    sampling = np.sqrt(2 / (mocks - 1)) if mocks else 0.0
    if misfit > max(_LARGEST_MISFIT, 1.3 * sampling) or expected / 2 < value < _NOTABLE * expected:
        return None

    # The data's own noise moves the answer too.
    draws = np.random.default_rng(0).standard_normal((_DATA_DRAWS, *smooth.shape)) * cut.errors
    perturbed = smooth + np.einsum("aij,daj->dai", smoothers, draws)
    if perturbed[:, 0].min() <= 0:
        return None
    error = np.hypot(error, np.std([_fit_noise(cut, poles, variances)[0] for poles in perturbed]))
    kaiser = np.outer(fit_amplitudes(cut.between(0, max(_LINEAR_K, k[3])), linear, damped=True)[0], shape)
    least = value
    if kaiser[0, 0] > 0:
        of_kaiser, _, kaiser_misfit = _fit_noise(cut, kaiser, variances)
        least = min(value, of_kaiser) if kaiser_misfit < misfit + _AS_GOOD else value
    is_diagonal = not np.triu(cut.monopole().covariance, 1).any()
    mimicked = _MIMICKED[is_diagonal] * smooth[0, -1]
    damped = max(0, (kaiser - smooth)[:, -1].sum())
    nonlinear = max(0, (smooth - kaiser)[0, -1])
    return NoiseLevel(*map(float, (value, error, least, mimicked, damped, nonlinear)))


def _against(level: NoiseLevel, stated: float) -> str:
    density = f", or nbar = {1 / level.value:.2g}" if level.value > level.error else ""
    return (
        f"its variances are those of a shot noise of {level.value:.0f} ± {level.error:.0f} (Mpc/h)³{density}, where "
        f"the tracer's is {stated:.0f}"
    )


def check_not_understated(level: NoiseLevel, stated: float, may_refuse: bool) -> list[Caution]:
    """Refuse a `stated` shot noise, (Mpc/h)³, far below the covariance's. Unless it `may_refuse`, only caution."""
    message = f"{_against(level, stated)}: is nbar too high, is the covariance another tracer's, or is P in Mpc³?"
    least = level.least - level.damped
    if may_refuse and least - SIGNIFICANT * level.error > max(_IMPOSSIBLE * stated, 3 * level.mimicked):
        raise ValueError(message)
    if least - 3 * level.error > max(_NOTABLE * stated, level.mimicked):
        return [Caution("shot_noise", message)]
    return []


def check_not_overstated(level: NoiseLevel, stated: float, may_refuse: bool, from_mocks: bool) -> list[Caution]:
    """Refuse a `stated` shot noise, (Mpc/h)³, far above the covariance's. Unless it `may_refuse`, only caution.

    A covariance that shows no noise at all gives only a caution too, since a forecast may leave it out on purpose.
    One that is `from_mocks` is no such forecast, and so need only show some.
    """
    message = f"{_against(level, stated)}: is nbar too low, or is the covariance another tracer's?"
    most = max(level.value, 0) + level.nonlinear
    has_noise = level.value - SIGNIFICANT * level.error > (0 if from_mocks else level.mimicked)
    if may_refuse and has_noise and _IMPOSSIBLE * (most + SIGNIFICANT * level.error) < stated:
        raise ValueError(message)
    if _NOTABLE * max(most + 3 * level.error, level.mimicked) < stated:
        return [Caution("shot_noise", message)]
    return []


def check_density_is_needless(level: NoiseLevel, assumed: float) -> list[Caution]:
    """Give a caution if the covariance shows far more noise than the priors have `assumed` for want of nbar."""
    if level.least - 3 * level.error <= max(_IMPOSSIBLE * assumed, level.mimicked):
        return []
    message = (
        f"its variances are those of a shot noise of {level.value:.0f} (Mpc/h)³, and the priors assume "
        f"{assumed:.0f}: give the tracer's nbar, which is near {1 / level.value:.2g}"
    )
    return [Caution("shot_noise", message)]


def check_taken_off(
    observed: Observed, linear: LinearSpectrum, level: NoiseLevel, stated: float, from_mocks: bool
) -> list[Caution]:
    """Refuse a monopole that holds the `stated` shot noise, (Mpc/h)³, and needs no more to explain its covariance.

    A covariance that is not `from_mocks` gives only a caution, since it may lack the data's nonlinear power instead.
    """
    if level.value + 3 * level.error > stated / 2:
        return []
    cut = observed.monopole().between(0.03, SCALES[1])
    if fit_constant(cut, linear)[0] < stated / 2:
        return []
    message = (
        f"the covariance is that of this monopole plus {level.value:.0f} ± {level.error:.0f} (Mpc/h)³, and not plus "
        f"its shot noise of {stated:.0f}: is the shot noise left in, is it left out of the covariance, or is that "
        "another tracer's?"
    )
    needs_none = -stated / 2 < level.value < 2 * level.error + level.mimicked / 10
    if from_mocks and needs_none and level.value + SIGNIFICANT * level.error < stated / 2:
        raise ValueError(message)
    return [Caution("shot_noise", message)]
