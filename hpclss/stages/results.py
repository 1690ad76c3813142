"""Turn a fit into `posterior.h5` and `summary.json`."""

import json
from collections.abc import Mapping
from importlib.metadata import version

import numpy as np

from hpclss.core import Array, Record
from hpclss.inference.calibration import Calibration
from hpclss.inference.optimiser import best_fit
from hpclss.inference.summary import summarise
from hpclss.inference.target import Target
from hpclss.stages.exact import DERIVED, ExactModel
from hpclss.stages.fit import Fit
from hpclss.stages.inputs import TracerInputs
from hpclss.stages.published import FORMAT_VERSION, POSTERIOR, SUMMARY, input_files
from hpclss.stages.workspace import Workspace
from hpclss.store.files import to_hdf5, write_atomically
from hpclss.store.keys import file_hash, key_of

_PACKAGES = ("hpclss", "classy", "emcee", "h5py", "mpi4py", "numba", "numpy", "pymultinest", "scipy")
_OPTIMISER_STARTS = 8


def _all_parameters(exact: ExactModel, fit: Fit, points: Array, random: np.random.Generator | None) -> dict[str, Array]:
    """Cosmological, derived, then each tracer's parameters, at each row of `points`."""
    values = fit.likelihood.complete(points, random)
    emulator = fit.emulator.with_coefficients(exact.split(fit.emulator.coefficients)[1])
    derived = dict(zip(DERIVED, emulator(points[:, : len(exact.names)]).T, strict=True))
    derived["S8"] = derived["sigma8"] * np.sqrt(derived["Omega_m"] / 0.3)
    nuisance = [block.full_name(name) for block in fit.likelihood.blocks for name in block.priors]
    return {name: values[name] for name in exact.names} | derived | {name: values[name] for name in nuisance}


def _best_values(exact: ExactModel, fit: Fit, points: Array) -> dict[str, float]:
    likely = np.argsort(fit.likelihood.profile(points))[::-1][: len(points) // 10]
    starts = points[likely[:: -(-len(likely) // _OPTIMISER_STARTS)]]
    scales = np.sqrt(fit.chain.weights @ (points - fit.chain.weights @ points) ** 2)
    best = best_fit(Target(fit.likelihood.profile, fit.likelihood.priors), starts, scales)
    return {name: float(column[0]) for name, column in _all_parameters(exact, fit, best[None], None).items()}


def _fiducial_values(exact: ExactModel, fiducial_vector: Array) -> dict[str, float]:
    values = dict(zip(exact.names + DERIVED, [*exact.fiducial_point, *exact.split(fiducial_vector)[1]], strict=True))
    return values | {"S8": values["sigma8"] * np.sqrt(values["Omega_m"] / 0.3)}


def _theory_error(calibration: Calibration, given: TracerInputs) -> Record:
    return {
        "k_fid": calibration.k_fid,
        "calibrated_on_fitted_data": given.calibration_overlap,
        "profile": {"k_max": calibration.cuts.tolist(), "chi2_per_dof": (calibration.chi2 / calibration.dof).tolist()},
    }


def publish(
    exact: ExactModel,
    workspace: Workspace,
    inputs: Mapping[str, TracerInputs],
    calibrations: Mapping[str, Calibration],
    fit: Fit,
    fiducial_vector: Array,
    key: str,
) -> Record:
    """Write the results and return the summary. It is written last, so that it marks a finished run."""
    analysis, chain, likelihood = exact.analysis, fit.chain, fit.likelihood
    assert fit.evidence_check
    points = Target(likelihood, likelihood.priors).points(chain.z)
    samples = _all_parameters(exact, fit, points, np.random.default_rng(analysis.sampler.seed))
    best = _best_values(exact, fit, points)
    chi2 = likelihood.chi2(best)

    tracers = {
        block.tracer: {
            **vars(block.data),
            "measured": inputs[block.tracer].data.poles.ravel(),
            "best_fit": block.model(best),
            "theory_error": vars(calibrations[block.tracer]) if calibrations else None,
        }
        for block in likelihood.blocks
    }
    hashes = {str(path): file_hash(path) for path in input_files(analysis)}
    posterior = {
        "format_version": FORMAT_VERSION,
        "settings": analysis.model_dump_json(),
        "input_hashes": json.dumps(hashes | {f"tracers.{name}": key_of(given) for name, given in inputs.items()}),
        "package_versions": json.dumps({name: version(name) for name in _PACKAGES}),
        "samples": {name: np.ascontiguousarray(column) for name, column in samples.items()},
        "weights": chain.weights,
        "log_likelihood": likelihood(points),
        "tracers": tracers,
    }
    write_atomically(workspace.output / POSTERIOR, to_hdf5(posterior))

    summary = {
        "parameters": summarise(samples, chain.weights, best),
        "fiducial": _fiducial_values(exact, fiducial_vector),
        "chi2": sum(chi2.values()),
        "n_data": sum(len(block.data.values) for block in likelihood.blocks),
        "n_parameters": len(likelihood.names + likelihood.linear_names),
        "log_evidence": chain.log_evidence,
        "log_evidence_error": chain.log_evidence_error,
        "importance_log_evidence": fit.evidence_check[0],
        "importance_log_evidence_error": fit.evidence_check[1],
        "effective_samples": chain.effective_samples,
        "emulator_chi2": fit.emulator_chi2,
        "sampler": analysis.sampler.name,
        "tracers": {name: {"chi2": value, "n_data": inputs[name].data.poles.size} for name, value in chi2.items()},
        "theory_error": {name: _theory_error(found, inputs[name]) for name, found in calibrations.items()} or None,
        "format_version": FORMAT_VERSION,
        "posterior_sha256": file_hash(workspace.output / POSTERIOR),
        "key": key,
    }
    write_atomically(workspace.output / SUMMARY, json.dumps(summary, indent=2).encode())
    return summary
