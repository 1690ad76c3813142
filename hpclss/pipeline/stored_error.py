"""`theory_error.json`: a calibration written down, and read back for other data of the same tracers."""

import json
from collections.abc import Mapping
from pathlib import Path

import numpy as np

from hpclss.config.analysis import Analysis
from hpclss.core import Array, Measurement, Record
from hpclss.errors import check_choice
from hpclss.formats.files import reading
from hpclss.likelihood.dataset import flatten
from hpclss.likelihood.theory_error import smooth_curve
from hpclss.pipeline.likelihoods import TheoryError
from hpclss.pipeline.problems import Problem
from hpclss.pipeline.published import THEORY_ERROR, write_json
from hpclss.theory.model import resummation_of


def _conditions(analysis: Analysis, name: str, data: Measurement) -> Record:
    """What a calibration holds for: the error of one model, for one tracer at one redshift."""
    model = analysis.model
    return {
        "z": analysis.tracers[name].z,
        "observable": data.observable,
        "basis": model.basis,
        "resummation": resummation_of(model),
    }


def as_records(problem: Problem, errors: Mapping[str, TheoryError]) -> dict[str, Record]:
    """Each tracer's theoretical error as plain values."""
    described, settings = {}, problem.analysis.theory_error
    for name, error in errors.items():
        assert settings
        given, found = problem.tracers[name], error.calibration
        data = flatten(given.data, given.covariance)
        described[name] = _conditions(problem.analysis, name, given.data) | {
            "envelope": settings.envelope,
            "k_fid": error.k_fid,
            "calibrated_on_fitted_data": error.on_fitted_data,
            "iterated": error.self_calibrated,
            "stored": found is None,
            "cosmology": error.point,
            "profile": {"k_max": found.cuts.tolist(), "chi2_per_dof": (found.chi2 / found.dof).tolist()}
            if found
            else None,
            "k_max": given.data.bins.max(),
            "amplitudes": error.amplitudes.tolist(),
            "ell": data.ell.tolist(),
            "k": data.centre.tolist(),
            "mean_of_mocks": (given.calibration or given.data).poles.ravel().tolist(),
            "error": np.sqrt(np.diag(data.covariance)).tolist(),
            "curves": {kind: curve.tolist() for kind, curve in error.curves.items()},
        }
    return described


def write_errors(output: Path, described: Mapping[str, Record]) -> None:
    """Keep a new calibration for other analyses."""
    if described and not any(error["stored"] for error in described.values()):
        write_json(output / THEORY_ERROR, {"tracers": described})


def _as_error(stored: Record, data: Measurement) -> TheoryError:
    entries, ell, k = flatten(data, np.zeros(0)), np.array(stored["ell"]), np.array(stored["k"])

    def on_data(values: list[float]) -> Array:
        return np.concatenate(
            [np.interp(data.bins.mean(axis=1), k[ell == n], np.array(values)[ell == n]) for n in data.ells]
        )

    amplitudes = np.asarray_chkfinite(stored["amplitudes"], float).reshape(3, 3)
    curves = {"calibrated": smooth_curve(entries, amplitudes), "envelope1": on_data(stored["curves"]["envelope1"])}
    same_data = np.isclose(on_data(stored["mean_of_mocks"]), entries.values, rtol=1e-6).mean() > 0.5
    return TheoryError(
        float(stored["k_fid"]), amplitudes, curves, stored["cosmology"], bool(same_data), bool(stored["iterated"])
    )


def read_stored(analysis: Analysis, name: str, data: Measurement) -> TheoryError:
    """The stored error, if it applies to `data`."""
    settings = analysis.theory_error
    assert settings and settings.file
    with reading(settings.file):
        if settings.envelope != "calibrated" or settings.k_fid or settings.cosmology:
            raise ValueError("a stored calibration leaves no 'envelope', 'k_fid' or 'cosmology' to choose")
        try:
            tracers = json.loads(settings.file.read_bytes())["tracers"]
            check_choice("tracer", name, tracers)
            stored = tracers[name]
            for key, value in _conditions(analysis, name, data).items():
                if stored[key] != value:
                    raise ValueError(f"{name} was calibrated with {key} = {stored[key]}, not {value}")
            if not set(data.ells) <= set(stored["ell"]) or data.bins[-1].mean() > stored["k_max"]:
                raise ValueError(
                    f"{name} was calibrated only for ℓ = {sorted(set(stored['ell']))}, to k = {stored['k_max']:g}"
                )
            return _as_error(stored, data)
        except (KeyError, TypeError, json.JSONDecodeError):
            raise ValueError("this is not a theory_error.json from hpclss") from None
