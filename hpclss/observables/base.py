"""What an observable supplies, and what one is built from."""

from collections.abc import Mapping
from dataclasses import dataclass, field
from typing import Any

from hpclss.core import Array, Measurement
from hpclss.cosmology import LinearTheory
from hpclss.cosmology.parameters import CosmologyParameters
from hpclss.numerics.polynomial import Monomial
from hpclss.parameters import Parameter, Prior
from hpclss.theory.geometry import Bands
from hpclss.theory.settings import ModelSettings


@dataclass(frozen=True, eq=False)
class TracerSample:
    """All that the model of one tracer's measurement depends on.

    Attributes:
        tracer: Prefixes the names of its parameters, as in `LRG.b1`.
        nbar: The number density, (h/Mpc)³.
        data: The measurement, on the fitted multipoles and bins.
        fiducial: The cosmology in which the data's distances were worked out.
        nuisance: Priors and fixed values in place of those of `model`.
        window: How the true spectrum appears in the data, unless it is just averaged in bins.
        mode_averaged: Whether to move each bin to the data's mean k.
    """

    tracer: str
    z: float
    nbar: float | None
    data: Measurement
    fiducial: CosmologyParameters
    model: ModelSettings
    nuisance: Mapping[str, Prior | float] = field(default_factory=dict)
    window: Bands | None = None
    mode_averaged: bool = False


@dataclass(frozen=True, eq=False)
class Theory:
    """What the observables are computed from at one point.

    Attributes:
        linear: The linear theory of the point's cosmology.
        references: That of each fixed cosmology which an observable asks for.
        inputs: The point, by full name.
        shared: It starts empty, and holds what one observable computes that others may use again.
    """

    linear: LinearTheory
    references: Mapping[CosmologyParameters, LinearTheory]
    inputs: Mapping[str, float]
    shared: dict[object, Any] = field(default_factory=dict)


@dataclass(frozen=True, eq=False, kw_only=True)
class Observable:
    """A vector that is a sum of terms, each a function of cosmology times a product of nuisance parameters.

    A subclass supplies `terms`, and keeps in its fields all else that they depend on, since those key the cache.

    Attributes:
        size: The length of the vector.
        monomials: The full names of the nuisance parameters that multiply each term. Observables may share any.
        nuisance: Their priors.
        inputs: Its own parameters on which the terms depend, and which the emulator therefore takes.
        references: The fixed cosmologies whose linear theory `terms` needs.
    """

    size: int
    monomials: tuple[Monomial, ...] = ((),)
    nuisance: Mapping[str, Prior] = field(default_factory=dict)
    inputs: tuple[Parameter, ...] = ()
    references: tuple[CosmologyParameters, ...] = ()

    @property
    def identity(self) -> object:
        """Everything besides the point that the terms depend on. Priors are no part of it."""
        return type(self).__name__, {name: value for name, value in vars(self).items() if name not in _PRIORS}

    def terms(self, theory: Theory) -> Array:
        """Return what multiplies each of `monomials`, in any shape that flattens to (len(monomials), size)."""
        raise NotImplementedError


_PRIORS = ("nuisance", "inputs")
