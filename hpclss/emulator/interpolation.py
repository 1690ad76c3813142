"""The linear theory of any cosmology near some anchors, from their CLASS runs and its own background.

In Mpc units, and as a function of k r_d, the spectrum over the primordial one and over the squared growth depends
smoothly on the early parameters. It depends on h, dark energy and curvature only through that growth, and then only
as far as neutrinos stream freely. So it is a polynomial in the early parameters and in the logarithm of the growth,
with one more term for any dark energy at recombination.
"""

from collections.abc import Sequence
from dataclasses import dataclass

import numpy as np

from hpclss.core import Array
from hpclss.cosmology.boltzmann import Background, solve_background, wavenumbers
from hpclss.cosmology.linear import PIVOT, LinearTheory
from hpclss.cosmology.parameters import CosmologyParameters
from hpclss.emulator.anchors import Anchors
from hpclss.numerics.interpolation import interpolate

_LN_K_R_DRAG = np.linspace(np.log(0.01), np.log(300), 800)
_EPOCHS = 4  # of each anchor, which give a cubic in the growth
_TYPICAL_GROWTH = 3000.0


def anchor_redshifts(redshifts: Sequence[float]) -> tuple[float, ...]:
    """Return the redshifts at which the anchors are solved. They are the same for all samples below z = 2."""
    highest = max(2.0, float(np.ceil(max(redshifts))))
    return tuple((np.geomspace(1, 1 + highest, _EPOCHS) - 1).round(2).tolist())


def _resampled(nodes: Array, rows: Array, points: Array) -> Array:
    """Return each of `rows` at `points`, by cubics between the `nodes` and by straight lines beyond them."""
    inside = points.clip(nodes[0], nodes[-1])
    first_slope, last_slope = (np.diff(rows) / np.diff(nodes))[:, [0, -1]].T
    slopes = np.where(points < inside, first_slope[:, None], last_slope[:, None])
    return np.array([interpolate(nodes, row, inside) for row in rows]) + slopes * (points - inside)


def _ln_growth(background: Background) -> Array:
    return np.log(background.growth_factor * background.growth_since_radiation / _TYPICAL_GROWTH)


def _ln_primordial(cosmology: CosmologyParameters, k: Array) -> Array:
    """Return ln of what the primordial spectrum and the units contribute to P at `k`, in h/Mpc."""
    return cosmology.ln10As + (cosmology.n_s - 1) * np.log(k * cosmology.h / PIVOT) + 3 * np.log(cosmology.h)


def _at_epoch(background: Background, values: Array, ln_a: float) -> float:
    return float(interpolate(background.early_ln_a, values, np.array([ln_a]))[0])


@dataclass(frozen=True, eq=False)
class LinearInterpolator:
    """Stands in for CLASS's perturbations and recombination. Each array has a first axis over the anchors' monomials.

    Attributes:
        spectra: The coefficients of the cubic in ln growth, and then ln of all matter's spectrum over that of cdm and
            baryons today, shape (monomials, 5, len(_LN_K_R_DRAG)).
        epochs: ln a at the drag epoch and at last scattering, shape (monomials, 2).
    """

    anchors: Anchors
    spectra: Array
    epochs: Array

    def _recombination(self, cosmology: CosmologyParameters, background: Background) -> tuple[float, float, float]:
        """Return r_d, r* and D_M to last scattering, Mpc/h."""
        drag, last_scattering = self.anchors.monomials(cosmology) @ self.epochs
        return (
            _at_epoch(background, background.sound_horizon, drag),
            _at_epoch(background, background.sound_horizon, last_scattering),
            _at_epoch(background, background.early_distance, last_scattering),
        )

    def acoustic_angle(self, cosmology: CosmologyParameters) -> float:
        """Return 100 θ*."""
        _, r_star, distance_star = self._recombination(cosmology, solve_background(cosmology, ()))
        return 100 * r_star / distance_star

    def solve(self, cosmology: CosmologyParameters, redshifts: Sequence[float]) -> LinearTheory:
        """Return what `cosmology.solve` would, in a hundredth of the time."""
        background = solve_background(cosmology, (*redshifts, 0.0))
        r_drag, r_star, distance_star = self._recombination(cosmology, background)
        k, ln_growth = wavenumbers(cosmology.Omega_k), _ln_growth(background)
        tabulated = np.tensordot(self.anchors.monomials(cosmology), self.spectra, axes=1)
        rows = _resampled(_LN_K_R_DRAG, tabulated, np.log(k * r_drag))
        ln_power = np.vander(ln_growth, _EPOCHS) @ rows[:-1] + 2 * ln_growth[:, None] + _ln_primordial(cosmology, k)
        return LinearTheory(
            cosmology=cosmology,
            redshifts=np.array(redshifts, float),
            k=k,
            power=np.exp(ln_power[:-1]),
            matter_power=np.exp(ln_power[-1] + rows[-1]),
            growth_factor=background.growth_factor[:-1],
            growth_rate=background.growth_rate[:-1],
            expansion_rate=background.expansion_rate[:-1],
            distance=background.distance[:-1],
            r_drag=r_drag,
            r_star=r_star,
            distance_star=distance_star,
            Omega_m=background.Omega_m,
        )


def _reduced(theory: LinearTheory) -> tuple[Array, Array]:
    """Return one anchor's values of a `LinearInterpolator`'s spectra and epochs."""
    background = solve_background(theory.cosmology, theory.redshifts.tolist())
    ln_growth = _ln_growth(background)
    ln_transfer = np.log(theory.power) - 2 * ln_growth[:, None] - _ln_primordial(theory.cosmology, theory.k)
    cubic = np.linalg.inv(np.vander(ln_growth, _EPOCHS)) @ ln_transfer
    rows = np.vstack([cubic, np.log(theory.matter_power / theory.power[0])])
    epochs = interpolate(background.sound_horizon, background.early_ln_a, np.array([theory.r_drag, theory.r_star]))
    return _resampled(np.log(theory.k * theory.r_drag), rows, _LN_K_R_DRAG), epochs


def interpolator_of(anchors: Anchors, theories: Sequence[LinearTheory]) -> LinearInterpolator:
    """Return the interpolator through the linear theory of each anchor, at the `anchor_redshifts`."""
    inverse = np.linalg.inv([anchors.monomials(each) for each in anchors.cosmologies])
    spectra, epochs = zip(*map(_reduced, theories), strict=True)
    return LinearInterpolator(anchors, np.tensordot(inverse, np.array(spectra), axes=1), inverse @ np.array(epochs))
