"""The exact one-loop model: from a linear spectrum to observed multipoles."""

from collections.abc import Callable, Mapping, Sequence
from copy import copy
from dataclasses import replace
from functools import lru_cache
from math import prod
from typing import Any, get_args

import numpy as np
from numpy.typing import ArrayLike

from hpclss.core import Array, LinearSpectrum, TwoPoint
from hpclss.errors import InputError, check_choice
from hpclss.numerics.legendre import multipoles_of_powers
from hpclss.numerics.polynomial import Monomial, Polynomial
from hpclss.theory.bases import BASES
from hpclss.theory.basis import REAL_SPACE
from hpclss.theory.bispectrum.model import BispectrumModel
from hpclss.theory.correlation import in_separations
from hpclss.theory.cross import cross_parameters, cross_spectrum
from hpclss.theory.geometry import Bands, at_points, in_bins, observe
from hpclss.theory.limits import K_LIMITS as K_LIMITS
from hpclss.theory.limits import check_distortion, check_multipoles, check_wavenumbers
from hpclss.theory.resummations import RESUMMATIONS
from hpclss.theory.settings import ModelSettings
from hpclss.theory.shapes import CLUSTERING, IS_LOOP, MU_POWERS, SHAPES, STOCHASTIC, Nodes, nodes_spanning

DAMPING = "Sigma"  # the one parameter that is no factor of a term: it multiplies P by exp(−(k μ f Σ)²)


@lru_cache(maxsize=32)
def _spectrum_of(spectrum: Callable[[str, float, float], Polynomial], *settings: Any) -> Polynomial:
    """Return a basis's `spectrum` with these settings, which is the same for every tracer."""
    return spectrum(*settings)


def _tabulate(spectrum: Polynomial) -> tuple[tuple[Monomial, ...], Array]:
    """Return the monomials of the parameters in `spectrum`, and their weights.

    The weights have an axis for the monomial, the power of μ², the shape and the power of f.
    """
    weights: dict[Monomial, Array] = {}
    f_powers = 1 + max(factors.count("f") for factors in spectrum.terms)
    for factors, coefficient in spectrum.terms.items():
        (shape,) = (SHAPES.index(name) for name in factors if name in SHAPES)
        product = tuple(name for name in factors if name not in (*SHAPES, "f", "mu2"))
        if product not in weights:
            weights[product] = np.zeros((MU_POWERS, len(SHAPES), f_powers))
        weights[product][factors.count("mu2"), shape, factors.count("f")] = coefficient
    monomials = tuple(sorted(weights))
    return monomials, np.array([weights[product] for product in monomials])


def _point_bands(points: Array, observable: str, ells: Sequence[int]) -> Bands:
    """Return the bands that give point values, at wavenumbers or for "xi" at separations."""
    if observable == "xi":
        return in_separations(np.column_stack([points, points]), ells)
    return at_points(points)


class Model:
    """The one-loop EFT spectrum of one tracer, or the cross-spectrum of two. No call affects another's result.

    With `observable="bispectrum"` the result is a `BispectrumModel`: `k` then holds triangles, and that class's
    `shot_noise` and `poisson` may be given too.

    Args:
        k: Wavenumbers in h/Mpc (for "xi", separations in Mpc/h) for point values, or `Bands` such as `in_bins(edges)`.
        ells: Any of 0, 2 and 4. A real-space spectrum has the monopole alone.
        basis: The bias basis.
        resummation: "lagrangian", "wiggle", or None for no infrared resummation. "auto" follows the basis, as in a
            parameter file: it is "wiggle", which needs the spectrum's `r_drag`, for "eastcoast".
        km, kr: The scales of the West-Coast counterterms, h/Mpc.
        observable: "multipoles" or "xi" in redshift space; "Pmm", "Pgm" or "Pgg" in real space.
        tied: Parameters to eliminate, each as a number or a polynomial in the others.
        tracers: Two names, for their cross-spectrum. With ("A", "B") the parameters are "A.b1", "B.b1" and so on, and
            those without a prefix, such as the stochastic ones, are the cross-spectrum's own.

    Attributes:
        parameters: The names that a call accepts.
        fixed: The values of the parameters that are tied to numbers.
        monomials: The product of parameters that multiplies each of `terms`.
    """

    def __new__(
        cls,
        k: Any = None,
        ells: Sequence[int] = (0, 2, 4),
        basis: str = "westcoast",
        resummation: str | None = "auto",
        km: float = 0.7,
        kr: float = 0.7,
        observable: str = "multipoles",
        tied: Mapping[str, Polynomial | float] | None = None,
        **options: Any,
    ) -> Any:
        if observable == BispectrumModel.observable:
            return BispectrumModel(k, ells, basis, _resummation_for(basis, resummation), tied, **options)
        return super().__new__(cls)

    def __init__(
        self,
        k: ArrayLike | Bands,
        ells: Sequence[int] = (0, 2, 4),
        basis: str = "westcoast",
        resummation: str | None = "auto",
        km: float = 0.7,
        kr: float = 0.7,
        observable: str = "multipoles",
        tied: Mapping[str, Polynomial | float] | None = None,
        *,
        tracers: tuple[str, str] | None = None,
    ) -> None:
        resummation = _resummation_for(basis, resummation)
        check_choice("resummation", resummation, RESUMMATIONS)
        check_choice("observable", observable, (*get_args(TwoPoint), BispectrumModel.observable))
        if not (km > 0 and kr > 0):
            raise InputError(f"km and kr must be positive, not {km} and {kr}")
        if tracers is not None and observable in ("Pmm", "Pgm"):
            raise InputError(f"tracers: {observable} is no cross-spectrum of two tracers; in real space that is Pgg")
        ells = check_multipoles(ells)
        self.observable = observable
        self.ells = (0,) if observable in REAL_SPACE else ells
        self._resum = RESUMMATIONS[resummation]

        if not isinstance(k, Bands):
            k = _point_bands(np.asarray(k, float).ravel(), observable, self.ells)
        if k.matrix is not None and len(k.matrix) != len(self.ells):
            raise InputError(
                f"the bands give {len(k.matrix)} multipoles or combinations, but ells has {len(self.ells)}"
            )
        self.bands = k
        self._k_span = k.k.min(initial=np.inf), k.k.max(initial=0)
        check_wavenumbers(*self._k_span)

        names = BASES[basis].parameters
        spectrum = _spectrum_of(BASES[basis].spectrum, observable, float(km), float(kr))
        if tracers is not None:
            names = cross_parameters(BASES[basis], tracers)
            spectrum = cross_spectrum(spectrum, BASES[basis], tracers)
        tied = tied or {}
        self.fixed = {name: value for name, value in tied.items() if not isinstance(value, Polynomial)}
        self.parameters = tuple(name for name in names if name not in tied)
        contact = dict.fromkeys(STOCHASTIC if observable == "xi" else (), 0.0)  # these touch ξ only at s = 0
        self.monomials, self._weights = _tabulate(spectrum.substitute({**tied, **contact}))
        self._theory = self._resum, observable, self._weights.tobytes()

    @property
    def size(self) -> int:
        """The number of values that the model predicts."""
        return len(self.ells) * (len(self.bands.k) if self.bands.matrix is None else self.bands.matrix.shape[1])

    @property
    def identity(self) -> object:
        """Everything that `terms` depends on besides its arguments."""
        return self.observable, self.ells, self._resum.__module__, self.bands, self.monomials, self._weights

    def with_other_resummation(self) -> "Model":
        """Return the same model with the wiggle resummation, or if it has that one with the Lagrangian."""
        other = copy(self)
        other._resum = RESUMMATIONS["lagrangian" if self._resum is RESUMMATIONS["wiggle"] else "wiggle"]
        other._theory = other._resum, *self._theory[1:]
        return other

    def __call__(
        self, linear: LinearSpectrum, parameters: Mapping[str, float], q_par: float = 1.0, q_perp: float = 1.0
    ) -> Array:
        """Return the multipoles, shape (len(ells), len(k)). Those of a spectrum are in (Mpc/h)³.

        Args:
            linear: The linear spectrum at the tracer's redshift.
            parameters: Values by name. Those that are omitted are 0.
            q_par, q_perp: The Alcock-Paczynski factors.
        """
        for name in parameters:
            check_choice("parameters", name, self.parameters)
        values = np.array([prod([parameters.get(name, 0.0) for name in product]) for product in self.monomials])
        weights = (values @ self._weights.reshape(len(values), -1)).reshape(1, *self._weights.shape[1:])
        nodes = self._nodes(q_par, q_perp)
        true = self._true_poles(weights, linear, nodes)
        poles = self._observe(true, linear, nodes, q_par, q_perp, parameters.get(DAMPING, 0.0))[0]
        return poles if self.bands.offset is None else poles + self.bands.offset

    def terms(
        self,
        linear: LinearSpectrum,
        q_par: float = 1.0,
        q_perp: float = 1.0,
        damping: float = 0.0,
        rescaling: Callable[[Array], Array] | None = None,
        shared: dict[object, tuple[Array, Array]] | None = None,
    ) -> Array:
        """Return what multiplies each of `monomials`, shape (len(monomials), len(ells), len(k)).

        Args:
            linear: The linear spectrum at the tracer's redshift.
            q_par, q_perp: The Alcock-Paczynski factors.
            damping: The parameter `Sigma`, Mpc/h.
            rescaling: ShapeFit's R(k), which multiplies the linear spectrum, but outside every integral.
            shared: One dictionary for all calls with this `linear` and `rescaling`. Models that differ only in how
                they are observed, as the patches of a survey do, then compute their loops and resummation once.
        """
        nodes = self._nodes(q_par, q_perp)
        shared = {} if shared is None else shared
        key = self._theory, nodes
        if key not in shared:
            shared[key] = self._true_poles(self._weights, linear, nodes, rescaling)
        terms = self._observe(shared[key], linear, nodes, q_par, q_perp, damping)
        if self.bands.offset is not None:
            terms[self.monomials.index(())] += self.bands.offset
        return terms

    def _nodes(self, q_par: float, q_perp: float) -> Nodes:
        """Return the wavenumbers at which the true spectrum is needed under this distortion."""
        check_distortion(q_par, q_perp)
        return nodes_spanning(self._k_span[0] / max(q_par, q_perp), self._k_span[1] / min(q_par, q_perp))

    def _true_poles(
        self, weights: Array, linear: LinearSpectrum, nodes: Nodes, rescaling: Callable[[Array], Array] | None = None
    ) -> tuple[Array, Array]:
        """Return each term's multipoles at `nodes`, and its constant that is not distorted."""
        if self.observable in REAL_SPACE:
            linear = replace(linear, f=0.0)
        k = nodes.k
        f_powers = linear.f ** np.arange(weights.shape[-1])
        weights = (weights.reshape(-1, len(f_powers)) @ f_powers).reshape(weights.shape[:-1])
        clustering = weights[..., : len(CLUSTERING)]
        stochastic = weights[..., len(CLUSTERING) : -1]
        if rescaling is None:
            poles = self._resum(linear, clustering, nodes, np.ones(len(k)))
        else:
            ratio = rescaling(k)
            by_order = np.concatenate([clustering * ~IS_LOOP, clustering * IS_LOOP])
            tree, loops = np.split(self._resum(linear, by_order, nodes, ratio), 2)
            poles = ratio * tree + ratio**2 * loops
        noise = multipoles_of_powers(MU_POWERS)[:3] @ stochastic
        poles[:, :3] += noise[..., :1] + noise[..., 1:] * k**2
        return poles, weights[:, 0, -1]

    def _observe(
        self,
        true: tuple[Array, Array],
        linear: LinearSpectrum,
        nodes: Nodes,
        q_par: float,
        q_perp: float,
        damping: float,
    ) -> Array:
        """Damp, distort and bin the result of `_true_poles`."""
        smearing = 0.0 if self.observable in REAL_SPACE else linear.f * damping
        return observe(*true, nodes.k, self.bands, self.ells, q_par, q_perp, smearing)


def _resummation_for(basis: str, resummation: str | None) -> str | None:
    """Return the resummation that is meant, where "auto" stands for that of the basis."""
    check_choice("basis", basis, BASES)
    return BASES[basis].resummation if resummation == "auto" else resummation


def resummation_of(settings: ModelSettings) -> str | None:
    check_choice("model.basis", settings.basis, BASES)
    return _resummation_for(settings.basis, settings.resummation)


def box_bands(observable: str, ells: Sequence[int], bins: Array, mean_k: Array | None = None) -> Bands:
    """Return the bands that average `observable` between the (n, 2) edges `bins`, as in a periodic box."""
    return in_separations(bins, ells) if observable == "xi" else in_bins(bins, mean_k)


def model_of(
    settings: ModelSettings,
    observable: str,
    ells: Sequence[int],
    bands: Bands,
    tied: Mapping[str, Polynomial | float] | None = None,
    tracers: tuple[str, str] | None = None,
) -> Model:
    """The model that a parameter file describes."""
    theory = settings.basis, resummation_of(settings), settings.km, settings.kr
    return Model(bands, ells, *theory, observable, tied, tracers=tracers)
