"""Read a tracer's calibration back from `theory_error.json`, for other data of the same tracer."""

import json

import numpy as np

from hpclss.config.analysis import Analysis
from hpclss.config.base import check_choice
from hpclss.core import Array, Measurement, Record
from hpclss.formats.files import reading
from hpclss.theory.model import resummation_of


def conditions(analysis: Analysis, name: str, data: Measurement) -> Record:
    """What a calibration holds for: the error of one model, for one tracer at one redshift."""
    model = analysis.model
    return {
        "z": analysis.tracers[name].z,
        "observable": data.observable,
        "basis": model.basis,
        "resummation": resummation_of(model),
    }


def read_stored(analysis: Analysis, name: str, data: Measurement) -> tuple[float, Array]:
    """The stored k_fid and amplitudes, if they apply to `data`."""
    settings = analysis.theory_error
    assert settings and settings.file
    with reading(settings.file):
        if settings.envelope != "calibrated" or settings.k_fid or settings.cosmology:
            raise ValueError("a stored calibration leaves no 'envelope', 'k_fid' or 'cosmology' to choose")
        try:
            tracers = json.loads(settings.file.read_bytes())["tracers"]
            check_choice("tracer", name, tracers)
            stored = tracers[name]
            for key, value in conditions(analysis, name, data).items():
                if stored[key] != value:
                    raise ValueError(f"{name} was calibrated with {key} = {stored[key]}, not {value}")
            if not set(data.ells) <= set(stored["ell"]) or data.bins[-1].mean() > stored["k_max"]:
                raise ValueError(
                    f"{name} was calibrated only for ℓ = {sorted(set(stored['ell']))}, to k = {stored['k_max']:g}"
                )
            return float(stored["k_fid"]), np.asarray_chkfinite(stored["amplitudes"], float).reshape(3, 3)
        except (KeyError, TypeError, json.JSONDecodeError):
            raise ValueError("this is not a theory_error.json from hpclss") from None
