"""Gaussian information from elsewhere, as observables with their data."""

import re

import numpy as np

from hpclss.config.analysis import Analysis
from hpclss.config.fitting import External
from hpclss.cosmology.derived import TODAY
from hpclss.covariance.checks import checked_covariance
from hpclss.data import DataVector, of_quantities
from hpclss.errors import check_choice, error_context
from hpclss.formats.arrays import Origin
from hpclss.formats.matrix import read_covariance
from hpclss.formats.published import read_quantities, standard_name
from hpclss.observables.compressed import Quantities, quantities
from hpclss.theory.quantities import AT_REDSHIFT


def _entry(text: str) -> tuple[str, float | None]:
    match = re.fullmatch(r"\s*(\w+)\s*(?:\(([^)]*)\))?\s*", text)
    if not match:
        raise ValueError(f"'{text}' is not a name, or a name with a redshift such as DM_over_rd(0.51)")
    return match[1], None if match[2] is None else float(match[2])


def _read(data_set: str, source: External, analysis: Analysis) -> tuple[Quantities, DataVector]:
    if source.file:
        entries, values = read_quantities(source.file)
    elif source.array:
        entries = [(standard_name(quantity), z) for z, _, quantity in source.array]
        values = [value for _, value, _ in source.array]
    else:
        entries = [_entry(quantity) for quantity in source.quantities]
        values = list(source.mean)
    for name, z in entries:
        check_choice("without a redshift" if z is None else f"at z = {z:g}", name, TODAY if z is None else AT_REDSHIFT)
        if z is not None and not 0 < z <= 10:
            raise ValueError(f"{name}: the redshift {z:g} must lie between 0 and 10")
    if isinstance(source.covariance, Origin):
        covariance = read_covariance(source.covariance).matrix
        if len(covariance) != len(values):
            raise ValueError(f"{source.covariance}: wrong size: it has {len(covariance)} rows for {len(values)} values")
    else:
        covariance = np.array(source.covariance) if source.covariance else np.diag(np.square(source.sigma))
    if covariance.shape != (len(values), len(values)) or not np.isfinite(values).all():
        raise ValueError(f"there must be {len(values)} finite values, with as many errors or rows of covariance")
    fiducial = source.fiducial or analysis.cosmology.fiducial
    observable = quantities(entries, (fiducial, fiducial), analysis.shapefit.dewiggle)
    return observable, of_quantities(data_set, np.array(values), checked_covariance(covariance))


def read_external(analysis: Analysis) -> dict[str, tuple[Quantities, DataVector]]:
    """Return the model and the data of each external data set, by name."""
    external = {}
    for name, source in analysis.external.items():
        with error_context(f"external.{name}"):
            if name in analysis.tracers:
                raise ValueError("a tracer has this name too")
            external[name] = _read(name, source, analysis)
    return external
