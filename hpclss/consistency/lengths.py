"""The unit of length, from where the acoustic feature and the turnover of the spectrum lie."""

from collections.abc import Sequence

import numpy as np

from hpclss.cautions import Caution
from hpclss.consistency.amplitudes import Observed
from hpclss.consistency.linear import hankel_weights, power_at
from hpclss.core import Array, LinearSpectrum

_STEP = 0.02  # in ln h
_FEWEST_BINS = 10
_MODEL_ERROR = 0.005  # of the monopole, in each bin
_SOLID = 25.0  # Δχ²
_WEAK = 12.0


def _dilated(linear: LinearSpectrum, scale: Array, dilations: Array, in_s: bool) -> Array:
    """Return the linear monopole with every length multiplied by each of `dilations`, shape (dilations, bins)."""
    if not in_s:
        return power_at(linear, np.outer(dilations, scale))
    separations = np.outer(1 / dilations, scale)
    table = np.geomspace(separations.min(), separations.max(), 100)
    k, weights = hankel_weights(linear, min(table[-1], 300))
    return np.interp(separations, table, np.sinc(np.outer(table, k) / np.pi) @ weights)


def _chi2(observed: Observed, shapes: Sequence[LinearSpectrum], dilations: Array) -> Array:
    """Return the least χ² of the monopole at each dilation, over the `shapes` and over smooth nonlinear terms."""
    data = observed.data
    size = len(data.scale)
    in_s = data.observable == "xi"
    covariance = observed.covariance[:size, :size] + np.diag((_MODEL_ERROR * data.poles[0]) ** 2)
    whiten = np.linalg.inv(np.linalg.cholesky(covariance))
    models = np.array([_dilated(linear, data.scale, dilations, in_s) for linear in shapes])
    x = data.scale / data.scale.mean()
    terms = [models, 1 / x**2, np.ones(size)] if in_s else [models, models * x**2, np.ones(size), x]
    basis, _ = np.linalg.qr(whiten @ np.stack(np.broadcast_arrays(*terms), axis=-1))
    values = whiten @ data.poles[0]
    return (values @ values - ((values @ basis) ** 2).sum(axis=-1)).min(axis=0)


def units_evidence(
    observed: Observed, shapes: Sequence[LinearSpectrum], h: float, h_range: tuple[float, float], mistaken: float
) -> float:
    """Return the Δχ² by which the data prefer lengths `mistaken` times the fiducial ones to any h in `h_range`.

    The spectrum in Mpc does not depend on h, so in Mpc/h another h is a dilation.
    """
    cut = observed.between(30, 250) if observed.data.observable == "xi" else observed.between(0.01, 0.25)
    if len(cut.data.scale) < _FEWEST_BINS:
        return 0.0
    allowed = np.exp(np.arange(np.log(h_range[0] / h), np.log(h_range[1] / h) + _STEP, _STEP))
    suspected = mistaken * np.exp(_STEP * np.arange(-3, 4))
    chi2 = _chi2(cut, shapes, np.concatenate([allowed, suspected]))
    best = chi2[len(allowed) :].min()
    return float((chi2[: len(allowed)].min() - best) / max(1, best / len(cut.data.scale)))


def check_lengths(
    observed: Observed, shapes: Sequence[LinearSpectrum], h: float, h_range: tuple[float, float]
) -> list[Caution]:
    """Refuse k in 1/Mpc or s in Mpc, and lengths to which h was applied twice.

    Args:
        shapes: Linear spectra at the fiducial `h`, which span the other parameters' priors.
        h_range: The values of h that the data may have.
    """
    scale, wrong, right = ("s", "Mpc", "Mpc/h") if observed.data.observable == "xi" else ("k", "1/Mpc", "h/Mpc")
    causes = {1 / h: f"is {scale} in {wrong}?", h: f"was {scale} converted to {right} twice?"}
    cautions = []
    for mistaken, cause in causes.items():
        evidence = units_evidence(observed, shapes, h, h_range, mistaken)
        message = (
            f"the acoustic scale and the shape of the monopole are those of h = {h * mistaken:.2f}, and of no h from "
            f"{h_range[0]:.2f} to {h_range[1]:.2f} (Δχ² = {evidence:.0f}): {cause} It must be in {right}"
        )
        if evidence > _SOLID:
            raise ValueError(message)
        if evidence > _WEAK:
            cautions.append(Caution("units", message))
    return cautions
