"""Where to run CLASS, so that the linear theory of many cosmologies can be interpolated from a few."""

from collections.abc import Sequence
from dataclasses import dataclass
from itertools import product
from math import ceil, floor, inf

import numpy as np

from hpclss.core import Array, Record
from hpclss.cosmology.parameters import TABLE, CosmologyParameters
from hpclss.cosmology.parametrisation import needs_class

# In Mpc units these change the spectrum only through its growth, unless dark energy matters at recombination.
LATE = ("h", "w0", "wa", "Omega_k")
EARLY = tuple(name for name in CosmologyParameters.model_fields if needs_class(name) and name not in LATE)

_LEJA_POINTS = np.array([0, 1, -1, 0.577, -0.659, 0.839, -0.870, -0.306])  # any first few interpolate well on [−1, 1]
_SMALLEST_TERM = 0.003  # a monomial that stays below this in the box changes the spectrum by under about 2e-5
_OVERHANG = 0.2  # of a cell, by which the interpolation may reach beyond its box
_CELLS = {"omega_cdm": 0.3, "omega_b": 0.09, "m_nu": 0.15}  # in the units of `early_coordinate`
_OTHER_CELL, _WIDTHS_A_UNIT = 0.2, 25
_HELIUM_TABLE = {"omega_b": (0.0074, 0.0328), "N_eff": (0.05, 6.04)}  # CLASS has no recombination beyond these
_NEUTRINO_OFFSET = 0.02  # eV
_EQUALITY, _OMEGA_RADIATION = 1 / 3400, 4.15e-5  # the scale factor, and Ω_r h² today
_SMALLEST_DARK_ENERGY = 1e-4  # a share at equality that changes the spectrum by about 5e-5
_DARK_ENERGIES = ({"w0": -1.4, "wa": 1.35}, {"w0": -1.0, "wa": 0.0})  # with a share of about 1% then, and with none


def early_coordinate(name: str, value: float) -> float:
    """Return the function of an early parameter in which the spectrum is a good polynomial, with slopes of order 1."""
    if name in ("omega_cdm", "omega_b"):
        return np.log(value)
    if name == "m_nu":
        return np.sqrt(value + _NEUTRINO_OFFSET)
    return value / (_WIDTHS_A_UNIT * TABLE[name].traits.width)


def _early_value(name: str, coordinate: float) -> float:
    if name in ("omega_cdm", "omega_b"):
        return np.exp(coordinate)
    if name == "m_nu":
        return coordinate**2 - _NEUTRINO_OFFSET
    return coordinate * _WIDTHS_A_UNIT * TABLE[name].traits.width


def early_dark_energy(cosmology: CosmologyParameters) -> float:
    """Return dark energy's share of the density at equality. The spectrum responds to it almost linearly."""
    matter, a = cosmology.omega_b + cosmology.omega_cdm, _EQUALITY
    today = cosmology.h**2 * (1 - cosmology.Omega_k) - matter
    dark_energy = today * a ** (-3 * (cosmology.w0 + cosmology.wa)) * np.exp(-3 * cosmology.wa * (1 - a))
    return dark_energy / (dark_energy + matter + _OMEGA_RADIATION / a)


@dataclass(frozen=True, eq=False)
class Anchors:
    """Cosmologies that differ in early parameters, and the monomials that they determine.

    Attributes:
        names: The early parameters that differ.
        powers: Those of each monomial in the `early_coordinate`s, shape (monomials, len(names)). Where there is one
            more cosmology than those, it has other dark energy, and `early_dark_energy` is one more monomial.
    """

    cosmologies: tuple[CosmologyParameters, ...]
    names: tuple[str, ...]
    powers: Array

    def monomials(self, cosmology: CosmologyParameters) -> Array:
        """Return their values at `cosmology`, about the first anchor."""
        first = self.cosmologies[0]
        offsets = [
            early_coordinate(name, getattr(cosmology, name)) - early_coordinate(name, getattr(first, name))
            for name in self.names
        ]
        monomials = np.prod(np.array(offsets) ** self.powers, axis=1)
        if len(self.cosmologies) > len(monomials):
            return np.append(monomials, early_dark_energy(cosmology) - early_dark_energy(first))
        return monomials

    def to_record(self) -> Record:
        """Return its fields as plain values and arrays, for a cache."""
        return vars(self) | {"cosmologies": [each.model_dump() for each in self.cosmologies]}

    @classmethod
    def from_record(cls, record: Record) -> "Anchors":
        """Return the anchors that `to_record` gave this record for."""
        cosmologies = tuple(CosmologyParameters(**each) for each in record["cosmologies"])
        return cls(cosmologies, tuple(record["names"]), record["powers"])


def _side_of_box(name: str, fiducial: float, values: Sequence[float]) -> tuple[float, float]:
    """Return whole cells about the fiducial that hold `values`, so that similar fits have the same anchors."""
    centre, cell = early_coordinate(name, fiducial), _CELLS.get(name, _OTHER_CELL)
    lower = min(-1, floor((early_coordinate(name, min(values)) - centre) / cell + _OVERHANG))
    upper = max(1, ceil((early_coordinate(name, max(values)) - centre) / cell - _OVERHANG))
    ends = centre + cell * np.array([lower, upper])
    for limit in CosmologyParameters.model_fields[name].metadata:
        if getattr(limit, "ge", -inf) > -inf:
            ends[0] = max(ends[0], early_coordinate(name, limit.ge + 1e-6))
        if getattr(limit, "le", inf) < inf:
            ends[1] = min(ends[1], early_coordinate(name, limit.le - 1e-6))
    if name in _HELIUM_TABLE:
        ends = ends.clip(*(early_coordinate(name, limit) for limit in _HELIUM_TABLE[name]))
    return ends[0], ends[1]


def anchors_around(fiducial: CosmologyParameters, cosmologies: Sequence[CosmologyParameters]) -> Anchors:
    """Return anchors for a box that holds `cosmologies`. A wider box has a higher degree, and so more anchors.

    Each monomial has one anchor, whose coordinates are the Leja points of its powers. That determines the polynomial.
    """
    values = {name: [getattr(each, name) for each in cosmologies] for name in EARLY}
    names = tuple(name for name in EARLY if not np.allclose(values[name], getattr(fiducial, name), rtol=1e-9, atol=0))
    sides = np.array([_side_of_box(name, getattr(fiducial, name), values[name]) for name in names]).reshape(-1, 2)
    centres, half_sides = sides.mean(axis=1), np.ptp(sides, axis=1) / 2
    powers = [
        each
        for each in product(range(len(_LEJA_POINTS)), repeat=len(names))
        if np.prod(np.minimum(half_sides, 0.5) ** each) > _SMALLEST_TERM
    ]
    anchors = []
    for each in powers:
        coordinates = centres + half_sides * _LEJA_POINTS[list(each)]
        rounded = (float(f"{_early_value(*pair):.6g}") for pair in zip(names, coordinates, strict=True))
        anchors.append(fiducial.replacing(dict(zip(names, rounded, strict=True))))

    def change_of_dark_energy(cosmology: CosmologyParameters) -> float:
        return abs(early_dark_energy(cosmology) - early_dark_energy(fiducial))

    if max(map(change_of_dark_energy, cosmologies)) > _SMALLEST_DARK_ENERGY:
        anchors.append(max(map(anchors[0].replacing, _DARK_ENERGIES), key=change_of_dark_energy))
    return Anchors(tuple(anchors), names, np.array(powers, int).reshape(len(powers), len(names)))
