"""Whether a posterior depends on where its theoretical error was calibrated (the TE paper's appendix C)."""

import json
from collections.abc import Sequence
from pathlib import Path

import numpy as np

from hpclss.config.analysis import Analysis
from hpclss.core import Record
from hpclss.errors import InputError
from hpclss.pipeline.outputs import output_of
from hpclss.pipeline.scan import scan_overrides
from hpclss.result import Result
from hpclss.runner.tasks import Executor

_SHIFT = 1.5  # standard deviations
_K_FID_CHANGE = 0.02  # h/Mpc
_COHERENCE_FACTORS = (0.5, 2)


def check_stability(analysis: Analysis) -> None:
    """Refuse an analysis that has no calibration to move."""
    calibrates = analysis.theory_error and not analysis.theory_error.file
    if not (calibrates and analysis.method == "full" and analysis.cosmology.vary):
        raise InputError("stability needs 'method: full', parameters in cosmology.vary, and theory_error to calibrate")


def _moved_cosmology(analysis: Analysis, baseline: Result, shift: float) -> str:
    """Return the override that calibrates `shift` σ from the mean, along the amplitude or else the first parameter."""
    names = sorted(analysis.cosmology.vary, key=lambda name: name not in ("ln10As", "sigma8"))
    samples = np.array([baseline.samples[name] for name in names])
    covariance = np.atleast_2d(np.cov(samples, aweights=baseline.weights))
    moved = samples @ baseline.weights + shift * covariance[0] / np.sqrt(covariance[0, 0])
    bounds = np.array([analysis.cosmology.vary[name].span for name in names]).T
    return f"theory_error.cosmology={json.dumps(dict(zip(names, np.clip(moved, *bounds).tolist(), strict=True)))}"


def _moved_k_fid(baseline: Result, change: float) -> str:
    """Return the override that moves each tracer's k_fid by `change`, within its profile."""
    moved = {}
    for name, error in baseline.summary["theory_error"].items():
        cuts = error["profile"]["k_max"]
        moved[name] = round(float(np.clip(error["k_fid"] + change, cuts[0], cuts[-1])), 6)
    return f"theory_error.k_fid={json.dumps(moved)}"


def _other_calibrations(analysis: Analysis, baseline: Result) -> dict[str, list[str]]:
    variants = {}
    for shift in (-_SHIFT, _SHIFT):
        variants[f"cosmology {shift:+g} sigma"] = [
            _moved_cosmology(analysis, baseline, shift),
            _moved_k_fid(baseline, 0),
        ]
    for change in (-_K_FID_CHANGE, _K_FID_CHANGE):
        variants[f"k_fid {change:+g}"] = [_moved_k_fid(baseline, change)]
    return variants


def _other_coherence(analysis: Analysis) -> dict[str, list[str]]:
    return {
        f"{key} x{factor:g}": [f"theory_error.{key}={factor * getattr(analysis.theory_error, key)}"]
        for key in ("delta_k", "delta_ell")
        for factor in _COHERENCE_FACTORS
    }


def run_stability(
    file: Path, overrides: Sequence[str], analysis: Analysis, executor: Executor, baseline: Result
) -> Record:
    """Refit with the theoretical error calibrated at other cosmologies and other k_fid than in `baseline`.

    An inferred error has neither, so its coherence lengths are changed.
    """
    envelopes = {error["envelope"] for error in baseline.summary["theory_error"].values()}
    variants = _other_coherence(analysis) if "inferred" in envelopes else _other_calibrations(analysis, baseline)
    return scan_overrides(file, overrides, output_of(analysis), executor, "stability", {"baseline": [], **variants})
