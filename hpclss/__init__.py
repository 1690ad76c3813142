"""Full-shape galaxy clustering, from mock catalogues to a posterior."""

from importlib import import_module
from typing import Any

# Each name is imported on first use, so that the command line starts without NumPy, Numba or MPI.
_HOMES = {
    "Cosmology": "hpclss.cosmology",
    "InputError": "hpclss.errors",
    "LinearSpectrum": "hpclss.core",
    "Model": "hpclss.theory.model",
    "Result": "hpclss.result",
    "load": "hpclss.api",
    "load_likelihood": "hpclss.api",
    "run": "hpclss.api",
    "measure_bispectrum": "hpclss.measure.bispectrum",
    "measure_power": "hpclss.measure.power",
    "measure_survey": "hpclss.survey.spectrum",
}
__all__ = list(_HOMES)


def __getattr__(name: str) -> Any:
    if name not in _HOMES:
        raise AttributeError(f"module 'hpclss' has no attribute {name!r}")
    return getattr(import_module(_HOMES[name]), name)


def __dir__() -> list[str]:
    return __all__
