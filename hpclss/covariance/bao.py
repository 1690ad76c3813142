"""The Gaussian covariance of BAO parameters measured after reconstruction, and theirs with the spectrum before it.

The parameters are taken as the best linear estimate from the wiggles of the reconstructed spectrum (Seo & Eisenstein
2007). Reconstruction is in the Zel'dovich approximation (Padmanabhan, White & Cohn 2009): the part of the displacement
that it misses damps the wiggles, and the part that it undoes decorrelates the field from the original one.
"""

from collections.abc import Sequence
from dataclasses import dataclass
from functools import cached_property

import numpy as np

from hpclss.core import Array, LinearSpectrum
from hpclss.numerics.interpolation import log_interpolate
from hpclss.numerics.legendre import even_legendre, half_gauss, shell_nodes

_SMOOTHING = 15.0  # Mpc/h, of the density from which the displacement is estimated
_FITTED = (0.02, 0.3)  # h/Mpc
_K = np.arange(_FITTED[0] + 5e-4, _FITTED[1], 1e-3)
_MU, _WEIGHTS = half_gauss(8)

# The powers of q∥ and q⊥ in each quantity.
_POWERS = {
    **dict.fromkeys(("qpar", "alpha_par", "DH_over_rd"), (1, 0)),
    **dict.fromkeys(("qper", "alpha_perp", "DM_over_rd"), (0, 1)),
    **dict.fromkeys(("qiso", "DV_over_rd"), (1 / 3, 2 / 3)),
    "qap": (1, -1),
    "DM_over_DH": (-1, 1),
}


@dataclass(frozen=True, eq=False)
class Reconstructed:
    """A tracer's density field after reconstruction, with its redshift-space distortions left in.

    Attributes:
        linear: The linear spectrum, with its `no_wiggle` part.
        shot_noise, volume: In (Mpc/h)³.
    """

    linear: LinearSpectrum
    b1: float
    shot_noise: float
    volume: float

    def _decay(self, k: Array, power: Array) -> Array:
        """Return exp(−k²σ²(μ)), shape (…, μ), where σ² is the variance of displacements with the spectrum `power`."""
        variance = np.trapezoid(power, self.linear.k) / (6 * np.pi**2)
        f = self.linear.f
        return np.exp(-(k[..., None] ** 2) * variance * (1 + f * (2 + f) * _MU**2))

    @cached_property
    def _displacements(self) -> tuple[Array, Array]:
        """The spectra of the displacement that is missed, and of the one that is undone."""
        kept = np.exp(-((self.linear.k * _SMOOTHING) ** 2) / 2)
        noise = kept**2 * self.shot_noise / self.b1**2
        return (1 - kept) ** 2 * self.linear.p + noise, kept**2 * self.linear.p + noise

    def _responses(self, k: Array) -> Array:
        """Return ∂ ln P / ∂ ln q∥ and ∂ ln P / ∂ ln q⊥ of the wiggles, shape (2, …, μ). P holds the shot noise."""
        linear = self.linear
        assert linear.no_wiggle is not None
        slope = np.interp(k, linear.k, np.gradient(linear.p - linear.no_wiggle, np.log(linear.k)))
        kaiser = (self.b1 + linear.f * _MU**2) ** 2
        total = kaiser * log_interpolate(linear.k, linear.p, k)[..., None] + self.shot_noise
        response = -kaiser * slope[..., None] * self._decay(k, self._displacements[0]) / total
        return np.array([response * _MU**2, response * (1 - _MU**2)])

    @cached_property
    def _of_dilations(self) -> Array:
        """The covariance of ln q∥ and ln q⊥."""
        responses = self._responses(_K)
        modes = self.volume * _K**2 * (_K[1] - _K[0]) / (2 * np.pi**2)
        return np.linalg.inv(np.einsum("akm,bkm,k,m->ab", responses, responses, modes / 2, _WEIGHTS))

    def covariance(self, quantities: Sequence[str], values: Array) -> Array:
        """Return the covariance of BAO `quantities`, such as qpar and qper, that have about these `values`."""
        jacobian = _jacobian(quantities, values)
        return jacobian @ self._of_dilations @ jacobian.T

    def covariance_with_spectrum(self, quantities: Sequence[str], values: Array, bins: Array, power: Array) -> Array:
        """Return their covariance with P0, P2 and P4 before reconstruction, shape (quantities, 3, bins).

        Args:
            bins: Edges in k, shape (n, 2).
            power: The multipoles in those bins, with shot noise, shape (3, n).
        """
        k, weights = shell_nodes(bins, 6)
        weights = weights * ((k > _FITTED[0]) & (k < _FITTED[1]))
        responses = np.einsum("akpm,kp->akm", self._responses(k) * self._decay(k, self._displacements[1]), weights)
        legendre = even_legendre(_MU, 3)
        projections = np.array([1, 5, 9])[:, None] * legendre * _WEIGHTS
        moments = np.einsum("akm,km,lm->alk", responses, power.T @ legendre, projections)
        return np.tensordot(_jacobian(quantities, values) @ self._of_dilations, moments, 1)


def _jacobian(quantities: Sequence[str], values: Array) -> Array:
    return values[:, None] * np.array([_POWERS[name] for name in quantities])
