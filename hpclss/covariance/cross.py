"""The joint Gaussian covariance of the auto- and cross-spectra of tracers in one volume."""

from collections.abc import Mapping, Sequence

import numpy as np

from hpclss.core import Array
from hpclss.covariance.gaussian import diagonal_blocks, mode_counts
from hpclss.errors import InputError
from hpclss.numerics.legendre import even_legendre, half_gauss, legendre

_MU_NODES = 5  # exact for two L₄ and two spectra up to ℓ = 4

Pair = tuple[str, str]


def multitracer_covariance(
    spectra: Sequence[Pair], ells: Sequence[int], bins: Array, power: Mapping[Pair, Array], volume: float
) -> Array:
    """Return Cov(P_ℓᴬᴮ, P_ℓ′ᶜᴰ) = (2ℓ + 1)(2ℓ′ + 1)/N ⟨L_ℓ L_ℓ′ (PᴬᶜPᴮᴰ + PᴬᴰPᴮᶜ)⟩, in (Mpc/h)⁶.

    The rows run over `spectra`, then over `ells`, then over `bins`.

    Args:
        spectra: The two tracers of each spectrum, such as [("A", "A"), ("A", "B"), ("B", "B")].
        ells: The multipoles whose covariance is wanted.
        bins: Edges in k, shape (n, 2), which all the spectra share.
        power: P0, and then P2 and P4 where known, of every pair of those tracers in either order; shape (up to 3, n).
            An auto-spectrum holds its shot noise.
        volume: (Mpc/h)³.
    """
    mu, weights = half_gauss(_MU_NODES)
    projections = (2 * np.array(ells)[:, None] + 1) * legendre(ells, mu)
    modes = mode_counts(bins, volume)

    def at_mu(first: str, second: str) -> Array:
        poles = power.get((first, second), power.get((second, first)))
        if poles is None:
            raise InputError(f"the Gaussian covariance needs the spectrum of {first} with {second}")
        return poles.T @ even_legendre(mu, len(poles))

    def block(a: str, b: str, c: str, d: str) -> Array:
        products = at_mu(a, c) * at_mu(b, d) + at_mu(a, d) * at_mu(b, c)
        return diagonal_blocks(np.einsum("m,im,jm,km->ijk", weights, projections, projections, products) / modes)

    return np.block([[block(*row, *column) for column in spectra] for row in spectra])
