"""The tree-level bispectrum (Ivanov et al. 2022, 2023): from a linear spectrum to observed multipoles."""

from collections.abc import Mapping, Sequence
from math import prod
from typing import Any

import numpy as np
from numpy.typing import ArrayLike

from hpclss.core import Array, LinearSpectrum
from hpclss.errors import InputError, check_choice
from hpclss.numerics.polynomial import Polynomial, as_polynomial, variables
from hpclss.numerics.triangles import Triangles, at_triangles
from hpclss.theory.bases import BASES
from hpclss.theory.basis import Basis
from hpclss.theory.bispectrum.shapes import observed_shapes
from hpclss.theory.limits import K_LIMITS, check_distortion, check_multipoles, check_wavenumbers
from hpclss.theory.resummations import RESUMMATIONS

# Nodes in μ₁ > 0, and in azimuth. Five are exact for L₄ times the plain tree level, and hold 0.1% until q∥ and q⊥
# differ by 30%. Point values are cheap enough to have more.
_BIN_ANGLES = 5
_POINT_ANGLES = 8

OWN_PARAMETERS = ("c1", "Bshot", "Ashot")  # the rest are the power spectrum's
c1, Bshot, Ashot = variables(" ".join(OWN_PARAMETERS))


def _coefficients(basis: Basis, shot_noise: float, poisson: bool) -> list[Polynomial]:
    """Return what multiplies each of the shapes.

    With N = 1/n̄, the noise is Σᵢ Z1 [b1 (N + Bshot) + f μ² (N + Pshot)] P + (N + Pshot)² + Ashot, to first order in
    Pshot. An estimator removes N Σᵢ P̂ + N², where its own P̂ is Z1² P + Pshot.
    """
    b1, b2, _, b4 = basis.biases
    pairs = [outer * inner for outer in (b1**2, b1, 1, c1 * b1, c1) for inner in (b1, b2, b4, 1)]
    kept = shot_noise if poisson else 0.0
    density = b1 * (kept + Bshot)
    velocity = kept + basis.noise
    constant = shot_noise**2 + 2 * shot_noise * basis.noise if poisson else -shot_noise * basis.noise
    noise = [b1 * density, density + b1 * velocity, velocity, constant + Ashot]
    return [as_polynomial(coefficient) for coefficient in (*pairs, *noise)]


class BispectrumModel:
    """The tree-level bispectrum of one tracer, with μ taken on k₁. No call affects another's result.

    Args:
        triangles: Rows k₁ ≥ k₂ ≥ k₃ in h/Mpc for point values, or `Triangles` such as `in_triangle_bins(edges)`.
        ells: Any of 0, 2 and 4.
        basis: The bias basis.
        resummation: None, or the power spectrum's resummation. At this order each of them damps the wiggles alike.
        tied: Parameters to eliminate, each as a number or a polynomial in the others. Those that the power spectrum
            alone has may be among them.
        shot_noise: The tracer's 1/n̄, (Mpc/h)³.
        poisson: Whether the data still hold their Poisson noise.

    Attributes:
        parameters: The names that a call accepts: the basis's, so that one set of values serves both models, and then
            `c1`, `Bshot` in (Mpc/h)³ and `Ashot` in (Mpc/h)⁶. Poisson noise has Bshot = Ashot = 0.
        fixed: The values of the parameters that are tied to numbers.
        monomials: The product of parameters that multiplies each of `terms`.
    """

    observable = "bispectrum"

    def __init__(
        self,
        triangles: ArrayLike | Triangles,
        ells: Sequence[int] = (0, 2, 4),
        basis: str = "westcoast",
        resummation: str | None = "wiggle",
        tied: Mapping[str, Polynomial | float] | None = None,
        shot_noise: float = 0.0,
        poisson: bool = False,
    ) -> None:
        check_choice("basis", basis, BASES)
        check_choice("resummation", resummation, RESUMMATIONS)
        if not BASES[basis].biases:
            raise InputError(f"the basis {basis!r} does not define a bispectrum")
        if not 0 <= shot_noise < np.inf or (poisson and not shot_noise):
            raise InputError(f"shot_noise must be the tracer's 1/nbar, which Poisson noise needs; got {shot_noise}")
        self.ells = check_multipoles(ells)
        self.triangles = triangles if isinstance(triangles, Triangles) else at_triangles(triangles)
        # A bin may start at k = 0, where it has no weight.
        smallest = self.triangles.sides.min() if self.triangles.bins is None else K_LIMITS[0]
        check_wavenumbers(smallest, self.triangles.sides.max())
        self._angles = _POINT_ANGLES if self.triangles.bins is None else _BIN_ANGLES
        self._resummed = resummation is not None
        self._geometry = self._angles, self.triangles.sides.tobytes(), self.triangles.weights.tobytes()

        tied = tied or {}
        self.fixed = {name: value for name, value in tied.items() if not isinstance(value, Polynomial)}
        self.parameters = tuple(name for name in (*BASES[basis].parameters, *OWN_PARAMETERS) if name not in tied)
        by_shape = [factor.substitute(tied).terms for factor in _coefficients(BASES[basis], shot_noise, poisson)]
        self.monomials = tuple(sorted({monomial for terms in by_shape for monomial in terms}))
        self._weights = np.array([[terms.get(monomial, 0.0) for terms in by_shape] for monomial in self.monomials])

    @property
    def size(self) -> int:
        """The number of values that the model predicts."""
        return len(self.ells) * len(self.triangles)

    @property
    def identity(self) -> object:
        """Everything that `terms` depends on besides its arguments."""
        return self.observable, self.ells, self._resummed, self.triangles, self.monomials, self._weights

    def __call__(
        self, linear: LinearSpectrum, parameters: Mapping[str, float], q_par: float = 1.0, q_perp: float = 1.0
    ) -> Array:
        """Return the multipoles in (Mpc/h)⁶, shape (len(ells), len(triangles)). Omitted parameters are 0."""
        for name in parameters:
            check_choice("parameters", name, self.parameters)
        values = [prod(parameters.get(name, 0.0) for name in monomial) for monomial in self.monomials]
        return np.tensordot(values, self.terms(linear, q_par, q_perp), axes=1)

    def terms(
        self, linear: LinearSpectrum, q_par: float = 1.0, q_perp: float = 1.0, *, shared: dict[Any, Any] | None = None
    ) -> Array:
        """Return what multiplies each of `monomials`, shape (len(monomials), len(ells), len(triangles)).

        Args:
            linear: The linear spectrum at the tracer's redshift.
            q_par, q_perp: The Alcock-Paczynski factors.
            shared: One dictionary for all calls with this `linear`. Models with the same triangles, as the patches of
                a survey have, then integrate over them once.
        """
        check_distortion(q_par, q_perp)
        shared = {} if shared is None else shared
        key = self._geometry, self._resummed, q_par, q_perp
        if key not in shared:
            shared[key] = observed_shapes(linear, self._resummed, self.triangles, self._angles, q_par, q_perp)
        shapes = shared[key][:, [ell // 2 for ell in self.ells]]
        return (self._weights @ shapes.reshape(len(shapes), -1)).reshape(-1, *shapes.shape[1:])
