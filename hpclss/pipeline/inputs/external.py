"""Gaussian information from elsewhere, as observables with their data."""

import re
from dataclasses import replace
from functools import lru_cache
from pathlib import Path

import numpy as np

from hpclss.config.analysis import Analysis
from hpclss.config.desi import DESI_FIDUCIAL
from hpclss.config.fitting import External
from hpclss.consistency import published
from hpclss.core import Array
from hpclss.cosmology.derived import TODAY
from hpclss.cosmology.parameters import ALTERNATIVES
from hpclss.covariance.checks import checked_covariance
from hpclss.data import DataVector, of_quantities
from hpclss.errors import check_choice, error_context
from hpclss.formats.arrays import Origin
from hpclss.formats.files import reading
from hpclss.formats.matrix import read_covariance
from hpclss.formats.published import read_mean_and_covariance, read_quantities, standard_name
from hpclss.formats.spectra import lsstypes
from hpclss.formats.supernovae import read_supernovae
from hpclss.observables.compressed import Entry, Quantities, quantities
from hpclss.observables.supernovae import supernovae
from hpclss.pipeline.inputs.likelihood_files import check_fiducial, is_lsstypes
from hpclss.pipeline.outputs import input_hash
from hpclss.theory.quantities import AT_REDSHIFT, DISTANCES

_ANGLES = {"theta_star": 1, "theta_star_rad": 100}  # what turns each into 100 θ*
_FINEST_ANGLE = 3e-5  # a relative error below cosmic variance, and below the agreement of Boltzmann codes
_COARSEST_ANGLE = 0.01
_DENSITIES = {"omega_b": (0.005, 0.039), "omega_bc": (0.03, 1.0)}  # what the compressed CMB can have


def _entry(text: str) -> Entry:
    match = re.fullmatch(r"\s*(\w+)\s*(?:\(([^)]*)\))?\s*", text)
    if not match:
        raise ValueError(f"'{text}' is not a name, or a name with a redshift such as DM_over_rd(0.51)")
    return match[1], None if match[2] is None else float(match[2])


def _listed(source: External) -> tuple[list[Entry], Array, Array | None]:
    """Return the quantities and their values, with their covariance if the same file holds it."""
    entries = [_entry(quantity) for quantity in source.quantities]
    if source.file and is_lsstypes(source.file):
        if entries:
            raise ValueError(f"{source.file} names its own quantities; remove 'quantities'")
        with reading(source.file):
            entries, values = lsstypes.read_compressed(source.file)
        return entries, np.array(values), read_covariance(source.file).matrix
    if source.file and entries:
        return entries, *read_mean_and_covariance(source.file, len(entries))
    if source.file:
        entries, values = read_quantities(source.file)
    elif source.array:
        entries = [(standard_name(quantity), z) for z, _, quantity in source.array]
        values = [value for _, value, _ in source.array]
    else:
        values = list(source.mean)
    return entries, np.array(values), None


def _covariance(source: External, own: Array | None, size: int) -> Array:
    """Return the covariance of `size` values: their file's `own`, or else that of the settings."""
    if own is not None:
        if source.covariance or source.sigma:
            raise ValueError(f"{source.file} holds its own covariance; remove 'covariance' and 'sigma'")
        return own
    if isinstance(source.covariance, Origin):
        covariance = read_covariance(source.covariance).matrix
        if len(covariance) != size:
            raise ValueError(f"{source.covariance}: wrong size: it has {len(covariance)} rows for {size} values")
        return covariance
    if not source.covariance and not source.sigma:
        raise ValueError("give exactly one of 'sigma' and 'covariance'")
    return np.array(source.covariance) if source.covariance else np.diag(np.square(source.sigma))


def _check_acoustic_angle(name: str, value: float, error: float) -> None:
    """Refuse a value or an error of θ* that is in the other unit than its `name` says."""
    lower, upper = np.array(ALTERNATIVES["theta_star"].bounds) / _ANGLES[name]
    advice = "theta_star is 100 θ*, near 1.041, and theta_star_rad is θ* in radians, near 0.01041"
    if not lower <= value <= upper:
        raise ValueError(f"{name} = {value:g} is impossible: {advice}")
    if error < _FINEST_ANGLE * value or (name == "theta_star_rad" and error > _COARSEST_ANGLE * value):
        raise ValueError(
            f"the error of {name} is {error / value:.2g} of its value, where Planck's is 2.5e-4. Are both in one unit? "
            f"{advice}"
        )


def _check_value(name: str, z: float | None, value: float, error: float) -> None:
    check_choice("without a redshift" if z is None else f"at z = {z:g}", name, TODAY if z is None else AT_REDSHIFT)
    if z is not None and not 0 < z <= 10:
        raise ValueError(f"{name}: the redshift {z:g} must lie between 0 and 10")
    if name in _ANGLES:
        _check_acoustic_angle(name, value, error)
    if name in _DENSITIES and not _DENSITIES[name][0] - 3 * error < value < _DENSITIES[name][1] + 3 * error:
        raise ValueError(f"{name} = {value:g} is impossible. Are 'quantities' in the order of the values?")


def _check_plausible(
    source: External, analysis: Analysis, entries: list[Entry], values: Array, covariance: Array
) -> None:
    """Refuse values that cannot be the quantities that they are named as, and a matrix that is not their covariance."""
    fiducial = analysis.cosmology.fiducial
    with error_context(str(source.file or "its values")):
        for (name, z), value, error in zip(entries, values, np.sqrt(np.diag(covariance)), strict=True):
            prior = analysis.cosmology.vary.get(name)
            if z and name in DISTANCES:
                published.check_distance(name, z, value, error, fiducial)
            elif not (prior and prior.span[0] <= value <= prior.span[1]):
                published.check_parameter(name, value, error, fiducial)
    with error_context(str(source.covariance) if isinstance(source.covariance, Origin) else "its covariance"):
        published.check_not_normalised(covariance)
        published.check_distance_errors(entries, values, covariance)


def _read_quantities(data_set: str, source: External, analysis: Analysis) -> tuple[Quantities, DataVector]:
    entries, values, own_covariance = _listed(source)
    covariance = _covariance(source, own_covariance, len(values))
    if covariance.shape != (len(values), len(values)) or not np.isfinite(values).all():
        raise ValueError(f"there must be {len(values)} finite values, with as many errors or rows of covariance")
    covariance = checked_covariance(covariance)
    for (name, z), value, variance in zip(entries, values, np.diag(covariance), strict=True):
        _check_value(name, z, value, np.sqrt(variance))
    _check_plausible(source, analysis, entries, values, covariance)
    fiducial = source.fiducial or analysis.cosmology.fiducial
    if source.file and is_lsstypes(source.file):
        fiducial = source.fiducial or DESI_FIDUCIAL
        check_fiducial(source.file, fiducial)
    observable = quantities(entries, (fiducial, fiducial), analysis.shapefit.dewiggle)
    return observable, of_quantities(data_set, values, covariance)


@lru_cache(maxsize=4)
def _read_supernovae(data_set: str, source: External, _contents: object) -> tuple[Quantities, DataVector]:
    """Read them once for each state of their files' `_contents`, since a large covariance takes seconds."""
    assert source.supernovae and isinstance(source.covariance, Origin)
    diagram = read_supernovae(source.supernovae, source.covariance).beyond(source.z_min)
    if len(diagram.z) < 2:
        raise ValueError(f"z_min: fewer than two supernovae lie beyond {source.z_min:g}")
    with error_context(str(source.covariance)):
        published.check_not_normalised(diagram.covariance)
    return supernovae(data_set, replace(diagram, covariance=checked_covariance(diagram.covariance)))


def _read(data_set: str, source: External, analysis: Analysis) -> tuple[Quantities, DataVector]:
    if not source.supernovae:
        return _read_quantities(data_set, source, analysis)
    files = [origin for origin in (source.supernovae, source.covariance) if isinstance(origin, Path)]
    return _read_supernovae(data_set, source, tuple(map(input_hash, files)))


def read_external(analysis: Analysis) -> dict[str, tuple[Quantities, DataVector]]:
    """Return the model and the data of each external data set, by name."""
    external = {}
    for name, source in analysis.external.items():
        with error_context(f"external.{name}"):
            if name in analysis.tracers:
                raise ValueError("a tracer has this name too")
            external[name] = _read(name, source, analysis)
    return external
