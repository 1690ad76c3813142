"""Whether a posterior depends on where its theoretical error was calibrated (the TE paper's appendix C)."""

import json
from collections.abc import Sequence
from pathlib import Path

import numpy as np

from hpclss.config.analysis import Analysis
from hpclss.core import Record
from hpclss.errors import InputError
from hpclss.parallel.world import on_root
from hpclss.pipeline.published import POSTERIOR, read_summary
from hpclss.pipeline.scan import scan_overrides
from hpclss.pipeline.status import fit_unless_current
from hpclss.store.files import read_record


def _other_cosmologies(analysis: Analysis) -> list[dict[str, float]]:
    """Two opposite points, 1.5σ from the posterior's mean along its amplitude or else its first parameter."""
    posterior = read_record(analysis.output / POSTERIOR)
    names = sorted(analysis.cosmology.vary, key=lambda name: name != "ln10As")
    samples = np.array([posterior["samples"][name] for name in names])
    covariance = np.atleast_2d(np.cov(samples, aweights=posterior["weights"]))
    mean, step = samples @ posterior["weights"], 1.5 * covariance[0] / np.sqrt(covariance[0, 0])
    bounds = np.array([analysis.cosmology.vary[name].span for name in names]).T
    return [dict(zip(names, np.clip(mean + sign * step, *bounds).tolist(), strict=True)) for sign in (-1, 1)]


def run_stability(file: Path, overrides: Sequence[str], analysis: Analysis) -> Record:
    """Refit with the theoretical error calibrated at other cosmologies and other k_fid."""
    if (
        not analysis.theory_error
        or analysis.theory_error.file
        or analysis.method != "full"
        or not analysis.cosmology.vary
    ):
        raise InputError("stability needs 'method: full', parameters in cosmology.vary, and theory_error to calibrate")
    fit_unless_current(analysis)
    errors, (lower, higher) = on_root(
        lambda: (read_summary(analysis.output)["theory_error"], _other_cosmologies(analysis))
    )

    def k_fids(change: float) -> str:
        moved = {
            name: np.clip(error["k_fid"] + change, *np.take(error["profile"]["k_max"], [0, -1]))
            for name, error in errors.items()
        }
        return f"theory_error.k_fid={json.dumps({name: round(float(k), 6) for name, k in moved.items()})}"

    variants = {
        "baseline": [],
        "cosmology -1.5 sigma": [f"theory_error.cosmology={json.dumps(lower)}", k_fids(0)],
        "cosmology +1.5 sigma": [f"theory_error.cosmology={json.dumps(higher)}", k_fids(0)],
        "k_fid -0.02": [k_fids(-0.02)],
        "k_fid +0.02": [k_fids(0.02)],
    }
    return scan_overrides(file, overrides, analysis.output, "stability", variants)
