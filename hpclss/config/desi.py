"""A tracer that names one of DESI's likelihood files, written out in the general form."""

import re
from pathlib import Path
from typing import Any

from pydantic import TypeAdapter, ValidationError

from hpclss.config.paths import InputPath
from hpclss.core import Record
from hpclss.cosmology.parameters import CosmologyParameters
from hpclss.errors import error_context
from hpclss.formats.files import reading
from hpclss.formats.spectra import lsstypes
from hpclss.schema import describe_errors

# AbacusSummit's c000, in which DESI turns redshifts into distances.
DESI_FIDUCIAL = CosmologyParameters(h=0.6736, omega_b=0.02237, omega_cdm=0.12, ln10As=3.0364, n_s=0.9649, m_nu=0.06)
DOWNLOADS = "https://data.desi.lbl.gov/public/dr1/vac/dr1/full-shape-bao-clustering/v1.0/data/likelihood/"

# The satellite fraction and velocity dispersion, in Mpc/h, that scale the prior on sn2p in DESI 2024 V.
_SATELLITES = {"BGS": (0.15, 5.0573), "LRG": (0.15, 6.1939), "ELG": (0.10, 3.1053), "QSO": (0.03, 5.6811)}
_SOURCES = {"file", "array", "suite", "synthetic", "gaussian", "errors", "matrix", "multipoles"}


def _resolved(setting: Any, context: Any) -> Path:
    try:
        path = TypeAdapter(InputPath).validate_python(setting, context=context)
    except ValidationError as error:
        raise ValueError(describe_errors(error)) from None
    if not path.exists():
        raise ValueError(f"{path}: there is no such file. Those of DESI DR1 are at {DOWNLOADS}")
    return path


def _stated(path: Path) -> Record:
    """Return the tracer's settings that follow from the file."""
    with reading(path):
        contents = lsstypes.describe_likelihood(path)
    file = str(path)
    settings: Record = {
        "data": {"file": file},
        "covariance": {"file": file},
        "window": {"matrix": file},
        "ells": contents.ells,
        "range": contents.span,
    }
    if contents.z is not None:
        settings["z"] = contents.z
    if contents.has_bao:
        settings["observables"] = {"BAO": {"z": contents.bao_z, "data": {"file": file, "observable": "bao"}}}
    return settings


def _satellites(path: Path, name: str, by_hand: Record) -> Record:
    """Return those of f_sat and sigma_v that are not set `by_hand`, for the target that the file or tracer names."""
    missing = [key for key in ("f_sat", "sigma_v") if key not in by_hand]
    if not missing:
        return {}
    target = re.search("|".join(_SATELLITES), f"{path.name} {name}")
    if target is None:
        raise ValueError(
            f"DESI's priors differ between {', '.join(_SATELLITES)}, and neither the file's name nor the tracer's says "
            "which this is. Rename the tracer, or give f_sat and sigma_v in 'nuisance'"
        )
    values = dict(zip(("f_sat", "sigma_v"), _SATELLITES[target[0]], strict=True))
    return {key: values[key] for key in missing}


def _section(settings: Record, key: str) -> Record:
    """Return a part of some settings that are not checked yet. One of the wrong type is left for the schema."""
    return settings[key] if isinstance(settings.get(key), dict) else {}


def _merged(defaults: Record, settings: Record) -> Record:
    """Lay `settings` over `defaults`. A section is added to, unless it names a source of its own."""
    merged = defaults | settings
    for key in defaults:
        section = _section(settings, key)
        if section and _section(defaults, key) and key != "range" and not section.keys() & _SOURCES:
            merged[key] = _merged(defaults[key], section)
    return merged


def _expanded(name: str, tracer: Record, model: Record, context: Any) -> Record:
    with error_context(f"tracers.{name}.desi"):
        path = _resolved(tracer["desi"], context)
        defaults = _stated(path)
        covariance = _section(tracer, "covariance")
        if covariance.get("mocks") and not covariance.keys() & _SOURCES:
            raise ValueError("its covariance has Hartlap's and Percival's factors already; remove covariance.mocks")
        if model.get("priors") == "desi":
            defaults["nuisance"] = _satellites(path, name, _section(model, "nuisance") | _section(tracer, "nuisance"))
    return {"fiducial": DESI_FIDUCIAL} | _merged(defaults, tracer)


def with_desi_samples(settings: Any, context: Any) -> Any:
    """Return the settings of an analysis, in which each tracer with `desi` has the keys that it left to its file."""
    if not isinstance(settings, dict):
        return settings
    tracers = _section(settings, "tracers")
    expanded = {
        name: _expanded(name, tracer, _section(settings, "model"), context)
        for name, tracer in tracers.items()
        if _section(tracers, name).get("desi") is not None
    }
    return settings | {"tracers": tracers | expanded} if expanded else settings
