"""The exact one-loop model: from a linear spectrum to observed multipoles."""

from collections.abc import Mapping, Sequence
from math import prod

import numpy as np
from numpy.typing import ArrayLike

from hpclss.config.base import nearest
from hpclss.core import Array, LinearSpectrum
from hpclss.errors import InputError
from hpclss.numerics.legendre import multipoles_of_powers
from hpclss.numerics.polynomial import Monomial, Polynomial
from hpclss.theory.bases import BASES
from hpclss.theory.geometry import Bands, at_points, observe
from hpclss.theory.resummations import RESUMMATIONS
from hpclss.theory.shapes import CLUSTERING, MU_POWERS, SHAPES, nodes_spanning

K_LIMITS = (5e-4, 1.5)  # h/Mpc
Q_LIMITS = (0.5, 2.0)


def _tabulate(spectrum: Polynomial) -> tuple[tuple[Monomial, ...], Array]:
    """The products of parameters in `spectrum`, and their weights with axes (product, power of μ², shape, power of f)."""
    weights: dict[Monomial, Array] = {}
    f_powers = 1 + max(factors.count("f") for factors in spectrum.terms)
    for factors, coefficient in spectrum.terms.items():
        (shape,) = (SHAPES.index(name) for name in factors if name in SHAPES)
        product = tuple(name for name in factors if name not in (*SHAPES, "f", "mu2"))
        table = weights.setdefault(product, np.zeros((MU_POWERS, len(SHAPES), f_powers)))
        table[factors.count("mu2"), shape, factors.count("f")] = coefficient
    monomials = tuple(sorted(weights))
    return monomials, np.array([weights[product] for product in monomials])


def _check_choice(setting: str, value: object, choices: Sequence[object]) -> None:
    if value not in choices:
        raise InputError(f"{setting}: unknown value {value!r}; {nearest(value, [str(choice) for choice in choices])}")


class Model:
    """The one-loop EFT spectrum of one tracer. It keeps no state between calls.

    Args:
        k: Wavenumbers in h/Mpc for point values, or `in_bins(edges)` for bin averages.
        ells: Any of 0, 2 and 4.
        basis: The bias basis.
        resummation: The infrared resummation, or None.
        km, kr: The scales of the counterterms, h/Mpc.
        observable: What to compute.
        tied: Parameters to eliminate, each as a number or a polynomial in the others.

    Attributes:
        parameters: The names that a call accepts.
        monomials: The product of parameters that multiplies each of `terms`.
    """

    def __init__(
        self,
        k: ArrayLike | Bands,
        ells: Sequence[int] = (0, 2, 4),
        basis: str = "westcoast",
        resummation: str | None = "lagrangian",
        km: float = 0.7,
        kr: float = 0.7,
        observable: str = "multipoles",
        tied: Mapping[str, Polynomial | float] | None = None,
    ) -> None:
        _check_choice("basis", basis, list(BASES))
        _check_choice("resummation", resummation, list(RESUMMATIONS))
        _check_choice("observable", observable, ["multipoles"])
        if not len(ells) or not set(ells) <= {0, 2, 4}:
            raise InputError(f"ells: choose from 0, 2 and 4, not {ells}")
        self._bands = k if isinstance(k, Bands) else at_points(np.asarray(k, float).ravel())
        self._k_span = (self._bands.k.min(initial=np.inf), self._bands.k.max(initial=0))
        if not K_LIMITS[0] <= self._k_span[0] <= self._k_span[1] <= K_LIMITS[1]:
            raise InputError(f"the model needs wavenumbers between {K_LIMITS[0]} and {K_LIMITS[1]} h/Mpc")
        self._resum = RESUMMATIONS[resummation]
        self.ells = tuple(int(ell) for ell in ells)
        self.parameters = tuple(name for name in BASES[basis].parameters if name not in (tied or {}))
        self.monomials, self._weights = _tabulate(BASES[basis].spectrum(km, kr).substitute(tied or {}))

    def __call__(
        self, linear: LinearSpectrum, parameters: Mapping[str, float], q_par: float = 1.0, q_perp: float = 1.0
    ) -> Array:
        """The multipoles in (Mpc/h)³, shape (len(ells), len(k)). Omitted parameters are 0."""
        for name in parameters:
            _check_choice("parameters", name, self.parameters)
        values = np.array([prod(parameters.get(name, 0.0) for name in product) for product in self.monomials])
        weights = (values @ self._weights.reshape(len(values), -1)).reshape(1, *self._weights.shape[1:])
        return self._evaluate(weights, linear, q_par, q_perp)[0]

    def terms(self, linear: LinearSpectrum, q_par: float = 1.0, q_perp: float = 1.0) -> Array:
        """What multiplies each of `monomials`, shape (len(monomials), len(ells), len(k))."""
        return self._evaluate(self._weights, linear, q_par, q_perp)

    def _evaluate(self, weights: Array, linear: LinearSpectrum, q_par: float, q_perp: float) -> Array:
        if not all(Q_LIMITS[0] <= q <= Q_LIMITS[1] for q in (q_par, q_perp)):
            raise InputError(f"q_par and q_perp must lie in {list(Q_LIMITS)}, not at {q_par:.3g} and {q_perp:.3g}")
        nodes = nodes_spanning(self._k_span[0] / max(q_par, q_perp), self._k_span[1] / min(q_par, q_perp))
        weights = weights @ linear.f ** np.arange(weights.shape[-1])
        clustering, stochastic = weights[..., : len(CLUSTERING)], weights[..., len(CLUSTERING) :]
        poles = self._resum(linear, clustering, nodes)
        poles[:, :3] += multipoles_of_powers(MU_POWERS)[:3] @ stochastic @ [np.ones_like(nodes.k), nodes.k**2]
        return observe(poles, nodes.k, self._bands, self.ells, q_par, q_perp)
