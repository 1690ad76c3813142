"""ShapeFit (Brieden, Gil-Marín & Verde 2021), as in Lai et al. (2024), sections 3.2 and 3.3."""

from collections.abc import Mapping
from dataclasses import replace
from functools import partial

import numpy as np

from hpclss.core import Array, LinearSpectrum
from hpclss.cosmology.linear import LinearTheory
from hpclss.cosmology.parameters import CosmologyParameters
from hpclss.numerics.interpolation import interpolate
from hpclss.theory import no_wiggle
from hpclss.theory.loops import GRID, on_log_grid
from hpclss.theory.model import DAMPING, Model

PIVOT = 0.03  # h/Mpc
_SHARPNESS = 0.6


def tilt(k: Array, m: float, n: float) -> Array:
    """Return the ratio of the spectrum to its template at `k` in h/Mpc, for the slopes `m` and `n` (eq. 3.19)."""
    x = np.log(k / PIVOT)
    return np.exp(m / _SHARPNESS * np.tanh(_SHARPNESS * x) + n * x)


def template_sigma8(template: LinearTheory, z: float) -> float:
    """Return the template's σ8 of all matter at `z`, which turns fsigma8 into f."""
    return template.sigma8 * float(template.growth_factor[template.redshifts.tolist().index(z)])


def tilted_template(template: LinearTheory, z: float, values: Mapping[str, float]) -> LinearSpectrum:
    """Return the template's spectrum at `z`, with the growth rate and the slopes of ShapeFit's `values`."""
    linear = template.spectrum(z)
    power = linear.p * tilt(linear.k, values["m"], values.get("n", 0.0))
    return replace(linear, p=power, f=values["fsigma8"] / template_sigma8(template, z))


def template_terms(
    model: Model, template: LinearTheory, z: float, values: Mapping[str, float], recompute_loops: bool
) -> Array:
    """Return `model.terms` of the template at `z`. Its amplitude stays as it is, and f varies.

    Args:
        values: ShapeFit's alpha_par, alpha_perp, fsigma8 and m; and n and `Sigma`, which are 0 unless given.
        recompute_loops: Whether the tilt enters the loop integrals, or only multiplies their results.
    """
    tilted = tilted_template(template, z, values)
    ratio = partial(tilt, m=values["m"], n=values.get("n", 0.0))
    geometry = values["alpha_par"], values["alpha_perp"], values.get(DAMPING, 0.0)
    if recompute_loops:
        return model.terms(tilted, *geometry)
    return model.terms(replace(template.spectrum(z), f=tilted.f), *geometry, rescaling=ratio)


def _slope(cosmology: CosmologyParameters, linear: LinearSpectrum, pivot: float, dewiggle: str) -> float:
    """Return d ln P_nw / d ln k at `pivot` in h/Mpc, with the wiggles removed by the method `dewiggle`."""
    ln_k = np.log(pivot) + np.array([-0.02, 0.02])
    if dewiggle == "eisenstein_hu":
        ln_power = np.log(no_wiggle.eisenstein_hu(cosmology, np.exp(ln_k)))
    else:
        # The resummation's wider cut also takes broadband power near the pivot, which moves the slope there by 0.15.
        smooth = (
            no_wiggle.by_polynomial if dewiggle == "polynomial" else partial(no_wiggle.by_sine_transform, peak_end=1.23)
        )
        assert linear.r_drag
        ln_power = interpolate(GRID.ln_k, np.log(smooth(on_log_grid(linear.k, linear.p), linear.r_drag)), ln_k)
    return float(np.diff(ln_power)[0] / np.diff(ln_k)[0])


def compress(
    theory: LinearTheory, fiducial: LinearTheory, template: LinearTheory, z: float, dewiggle: str
) -> dict[str, float]:
    """Return the ShapeFit parameters of `theory` at `z` (eqs. 3.16-3.22), and `df`, its fsigma8 over the template's.

    Distances are relative to `fiducial`; the sound horizon, amplitude and slope to `template`.
    """
    linear = theory.spectrum(z)
    reference = template.spectrum(z)
    s = theory.r_drag / template.r_drag
    q_par, q_perp = theory.distortion(fiducial, z)
    ln_power = [
        interpolate(np.log(spectrum.k), np.log(spectrum.p), np.log([pivot]))[0]
        for spectrum, pivot in ((linear, PIVOT / s), (reference, PIVOT))
    ]
    df = linear.f / reference.f * np.sqrt(np.exp(ln_power[0] - ln_power[1]) / s**3)
    slope = _slope(theory.cosmology, linear, PIVOT / s, dewiggle)
    template_slope = _slope(template.cosmology, reference, PIVOT, dewiggle)
    return {
        "alpha_par": q_par / s,
        "alpha_perp": q_perp / s,
        "df": df,
        "fsigma8": df * reference.f * template_sigma8(template, z),
        "m": slope - template_slope,
    }
