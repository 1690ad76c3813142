"""Cosmologies in the parameters that users think in, such as H0, Omega_m and sigma8, and CLASS's inputs for them."""

from collections.abc import Callable, Collection, Iterable, Mapping
from dataclasses import dataclass
from functools import lru_cache
from math import exp, isnan, log, nan
from typing import Any

from hpclss.cosmology.boltzmann import acoustic_angle, solve_once
from hpclss.cosmology.derived import from_densities, today
from hpclss.cosmology.linear import NEUTRINO_MASS_PER_DENSITY, LinearTheory
from hpclss.cosmology.parameters import ALTERNATIVES, TABLE, CosmologyParameters, checked_cosmology
from hpclss.errors import InputError

Coordinates = tuple[tuple[str, float], ...]  # values by name that settle one cosmology, in a form that can be a key
AcousticAngle = Callable[[CosmologyParameters], float]  # gives 100 θ*

# So many parameters of each group settle it.
_GROUPS: dict[tuple[str, ...], int] = {
    ("h", "H0", "theta_star"): 1,
    ("omega_b", "Omega_b", "Omega_m", "f_b", "omega_cdm"): 2,
    ("ln10As", "sigma8"): 1,
}
_BARYONS = ("omega_b", "Omega_b")  # either settles ω_b alone
_FIRST_H, _FIRST_LN10AS = 0.68, 3.0
_ANY_SPECTRUM = {"ln10As": 3.0, "n_s": 1.0}
_FIRST_SLOPE = 0.3  # d ln θ* / d ln h, which is 0.2 at fixed ω_m and 0.55 at fixed Ω_m
_ANGLE_TOLERANCE = 2e-6  # relative; Planck's error is 2.5e-4
_MOST_SHOTS = 20


def physical_densities(
    h: float, omega_b: float, omega_cdm: float, Omega_b: float, Omega_m: float, f_b: float, m_nu: float
) -> tuple[float, float]:
    """Return ω_b and ω_cdm from any two of the five parameters of matter. The other three are NaN."""
    omega_bc = Omega_m * h**2 - m_nu / NEUTRINO_MASS_PER_DENSITY
    if not isnan(Omega_b):
        omega_b = Omega_b * h**2
    elif isnan(omega_b) and isnan(f_b):
        omega_b = omega_bc - omega_cdm
    elif isnan(omega_b):
        omega_b = f_b * omega_bc if isnan(omega_cdm) else omega_cdm * f_b / (1 - f_b)
    if isnan(omega_cdm):
        omega_cdm = omega_b * (1 - f_b) / f_b if isnan(omega_bc) else omega_bc - omega_b
    return omega_b, omega_cdm


def _overdetermined(names: Collection[str]) -> str | None:
    for group, count in {**_GROUPS, _BARYONS: 1}.items():
        named = [name for name in group if name in names]
        if len(named) > count:
            return f"{' and '.join(named)} are not independent; give only {count} of them"
    return None


def check_not_overdetermined(names: Collection[str]) -> None:
    """Raise a ValueError if some of `names` follow from the others."""
    if reason := _overdetermined(names):
        raise ValueError(reason)


def check_alternative(name: str, value: Any) -> None:
    """Raise a ValueError unless `value` is a possible one for the alternative parameter `name`."""
    alternative = ALTERNATIVES[name]
    lower, upper = alternative.bounds
    if isinstance(value, bool) or not isinstance(value, int | float) or not lower <= value <= upper:
        raise ValueError(f"{name} = {value} must lie between {lower:g} and {upper:g}. It is: {alternative.meaning}")


def _at_hubble_constant(values: Mapping[str, Any], h: float) -> CosmologyParameters:
    """The cosmology of `values` at this h, with any amplitude if they give sigma8."""
    matter = [float(values.get(name, nan)) for name in ("omega_b", "omega_cdm", "Omega_b", "Omega_m", "f_b")]
    omega_b, omega_cdm = physical_densities(h, *matter, float(values.get("m_nu", 0.0)))  # type: ignore[call-arg]
    inputs = {name: value for name, value in values.items() if name not in ALTERNATIVES}
    return checked_cosmology({"ln10As": _FIRST_LN10AS} | inputs | {"h": h, "omega_b": omega_b, "omega_cdm": omega_cdm})


def _shoot_for_angle(values: Mapping[str, Any], angle: AcousticAngle) -> CosmologyParameters:
    """Find the h that gives `values` their theta_star, by the secant method in logarithms."""
    ln_h, slope, last = log(_FIRST_H), _FIRST_SLOPE, None
    for _ in range(_MOST_SHOTS):
        cosmology = _at_hubble_constant(values, exp(ln_h))
        miss = log(angle(cosmology) / values["theta_star"])
        if abs(miss) < _ANGLE_TOLERANCE:
            return cosmology
        if last:
            slope = (miss - last[1]) / (ln_h - last[0])
        last = ln_h, miss
        ln_h -= max(-0.3, min(miss / slope, 0.3))
    raise InputError(f"no h gives theta_star = {values['theta_star']:g} with {dict(values)}")


def _but_for_amplitude(values: Mapping[str, Any], angle: AcousticAngle = acoustic_angle) -> CosmologyParameters:
    if "theta_star" in values:
        return _shoot_for_angle(values, angle)
    return _at_hubble_constant(values, values["H0"] / 100 if "H0" in values else float(values["h"]))


@lru_cache(maxsize=64)
def _resolved(coordinates: Coordinates) -> CosmologyParameters:
    values = dict(coordinates)
    cosmology = _but_for_amplitude(values)
    return with_primordial(solve_once(cosmology, (0.0,)), values).cosmology if "sigma8" in values else cosmology


def to_class_parameters(values: Mapping[str, Any]) -> dict[str, float]:
    """Return CLASS's inputs for a whole cosmology in any parameters. Only theta_star and sigma8 need CLASS to run."""
    check_not_overdetermined(values)
    for group, count in _GROUPS.items():
        if sum(name in values for name in group) < count:
            raise ValueError(f"give {count} of {', '.join(group)}")
    for name, value in values.items():
        if name in ALTERNATIVES:
            check_alternative(name, value)
        elif not isinstance(value, int | float):
            raise ValueError(f"{name} must be a number, not {value!r}")
    return _resolved(tuple(values.items())).model_dump()


def with_primordial(theory: LinearTheory, values: Mapping[str, float]) -> LinearTheory:
    """Return `theory` with the n_s, and the ln10As or sigma8, of `values`. No other of them is looked at."""
    tilted = theory.with_primordial(
        values.get("ln10As", theory.cosmology.ln10As), values.get("n_s", theory.cosmology.n_s)
    )
    if "sigma8" not in values:
        return tilted
    ln10As = tilted.cosmology.ln10As + 2 * log(values["sigma8"] / tilted.sigma8)
    return tilted.with_primordial(ln10As, tilted.cosmology.n_s)


def value_of(name: str, cosmology: CosmologyParameters) -> float:
    """Return any parameter of the table in `cosmology`. Only theta_star and sigma8 need CLASS to run."""
    values = from_densities(cosmology)
    return values[name] if name in values else today(solve_once(cosmology, (0.0,)))[name]


@dataclass(frozen=True)
class Parametrisation:
    """The coordinates in which a fit moves through cosmologies.

    Attributes:
        coordinates: Parameters that settle a cosmology, with their fiducial values. Those that do not vary stay there.
    """

    fiducial: CosmologyParameters
    coordinates: Coordinates

    def values(self, changes: Mapping[str, float]) -> dict[str, float]:
        """Return every coordinate, from `changes` where they have it."""
        return {name: changes.get(name, value) for name, value in self.coordinates}

    def cosmology(self, changes: Mapping[str, float]) -> CosmologyParameters:
        """Return the cosmology with some coordinates changed. One that is impossible raises a ValueError."""
        return checked_cosmology(self.values(changes))

    def check(self, changes: Mapping[str, float]) -> None:
        """Raise a ValueError if `changes` make the cosmology impossible. It runs no CLASS, so theta_star keeps h."""
        values = self.values(changes)
        _at_hubble_constant(values, values.get("h", values.get("H0", 100 * self.fiducial.h) / 100))

    def class_run(self, changes: Mapping[str, float], spectra: bool = True) -> Coordinates:
        """Return the CLASS run that serves these coordinates. For `spectra` it has the fiducial's primordial one."""
        transfer = {name: value for name, value in self.values(changes).items() if needs_class(name)}
        primordial = {name: value for name, value in self.fiducial if spectra and not needs_class(name)}
        return tuple(sorted((transfer | primordial).items()))

    @property
    def displaced(self) -> list[str]:
        """CLASS's inputs that are no coordinates, and so are derived."""
        return [name for name in CosmologyParameters.model_fields if name not in dict(self.coordinates)]


def needs_class(name: str) -> bool:
    """Return whether a change of this cosmological parameter takes a new CLASS run."""
    return TABLE[name].traits.role == "boltzmann"


def coordinates_of(cosmology: CosmologyParameters, spectra: bool = True) -> Coordinates:
    """Return the CLASS run of `cosmology` itself, in the form of `Parametrisation.class_run`."""
    return tuple(sorted((name, value) for name, value in cosmology if spectra or needs_class(name)))


def cosmology_of_run(run: Coordinates, angle: AcousticAngle) -> CosmologyParameters:
    """Return CLASS's inputs for a `run`, with `angle` to turn any theta_star into h. It may raise a ValueError."""
    values = _ANY_SPECTRUM | dict(run)
    for name in ALTERNATIVES.keys() & values.keys():
        check_alternative(name, values[name])
    return _but_for_amplitude(values, angle)


def still_free(names: Iterable[str], varied: Collection[str]) -> list[str]:
    """Return those of `names` that can be held fixed while `varied` vary, since none of those takes their place."""

    def place(name: str) -> str:
        return ALTERNATIVES[name].replaces if name in ALTERNATIVES else name

    free: list[str] = []
    for name in names:
        if place(name) not in map(place, varied) and not _overdetermined([*varied, *free, name]):
            free.append(name)
    return free


def parametrise(fiducial: CosmologyParameters, varied: Collection[str], fixed: Collection[str] = ()) -> Parametrisation:
    """Return the coordinates that are `varied` or `fixed`, completed with CLASS's own inputs."""
    names = [*varied, *fixed]
    check_not_overdetermined(names)
    for name in CosmologyParameters.model_fields:  # omega_b comes first, so is held where omega_cdm could be
        if name not in names and not _overdetermined([*names, name]):
            names.append(name)
    return Parametrisation(fiducial, tuple((name, value_of(name, fiducial)) for name in TABLE if name in names))
