"""A theoretical error as plain values, which `theory_error.json` holds and later analyses of the tracer can use."""

import numpy as np

from hpclss.core import Array, Record
from hpclss.data import DataVector
from hpclss.problem import ErrorRecipe, Problem
from hpclss.theory_error.covariance import smooth_curve
from hpclss.theory_error.error import Errors, TheoryError
from hpclss.theory_error.inferred import InferredError, size_name
from hpclss.theory_error.triangles import matching_entries


def _calibrated_fields(recipe: ErrorRecipe, data: DataVector, error: TheoryError) -> Record:
    calibration = error.calibration
    profile = calibration and {
        "k_max": calibration.cuts.tolist(),
        "chi2_per_dof": (calibration.chi2 / calibration.dof).tolist(),
    }
    return {
        "k_fid": error.k_fid,
        "calibrated_on_fitted_data": error.on_fitted_data,
        "iterated": error.self_calibrated,
        "stored": calibration is None,
        "profile": profile,
        "amplitudes": error.amplitudes.tolist(),
        "mean_of_mocks": (data.values if recipe.mock_mean is None else recipe.mock_mean).tolist(),
        "sizes": None,
    }


def _inferred_fields(error: InferredError) -> Record:
    return {
        **dict.fromkeys(("k_fid", "profile", "amplitudes", "mean_of_mocks")),
        **dict.fromkeys(("calibrated_on_fitted_data", "iterated", "stored"), False),
        "sizes": {size_name(name): figures for name, figures in error.posterior.items()},
    }


def _overtaking_scales(data: DataVector, envelope: Array, is_xi: bool) -> dict[str, float | None]:
    """Return for each multipole the bin centre from which `envelope` stays above the statistical error, or else None.

    That is towards higher k, or for ξ towards smaller separations.
    """
    scales: dict[str, float | None] = {}
    for ell in np.unique(data.ell):
        rows = np.flatnonzero(data.ell == ell)
        rows = rows[np.argsort(data.centre[rows] if is_xi else -data.centre[rows])]
        above = rows[np.logical_and.accumulate(envelope[rows] ** 2 > np.diag(data.covariance)[rows])]
        scales[str(ell)] = float(data.centre[above[-1]]) if above.size else None
    return scales


def to_records(problem: Problem, errors: Errors) -> dict[str, Record]:
    """Return each observable's error in the form that the manual gives for `theory_error.json`.

    An inferred one must have its posterior.
    """
    records = {}
    for name, error in errors.items():
        recipe, data = problem.theory_errors[name], problem.data_of(name)
        whole = np.linalg.norm(list(error.envelopes(recipe.envelope).values()), axis=0)
        records[name] = {
            **recipe.conditions,
            "envelope": recipe.envelope,
            **(_calibrated_fields(recipe, data, error) if isinstance(error, TheoryError) else _inferred_fields(error)),
            "overtakes_at": _overtaking_scales(data, whole, recipe.conditions["observable"] == "xi"),
            "cosmology": error.point,
            "ell": data.ell.tolist(),
            "k": data.centre.tolist(),
            **({} if recipe.sides is None else {"sides": recipe.sides.tolist()}),
            "error": np.sqrt(np.diag(data.covariance)).tolist(),
            "curves": {kind: curve.tolist() for kind, curve in error.curves.items()},
        }
    return records


def on_entries(record: Record, values: list[float], data: DataVector) -> Array:
    """Interpolate one of the curves of a stored error to the entries of `data`."""
    ell, k = np.array(record["ell"]), np.array(record["k"])
    return np.concatenate(
        [np.interp(data.centre[data.ell == n], k[ell == n], np.array(values)[ell == n]) for n in np.unique(data.ell)]
    )


def from_record(record: Record, data: DataVector, sides: Array | None = None) -> TheoryError:
    """Return a stored error on the entries of `data`, which it must cover. Those of a bispectrum have `sides`."""
    if not set(data.ell.tolist()) <= set(record["ell"]) or data.centre.max() > record["k_max"]:
        raise ValueError(
            f"{data.names[0]} was calibrated only for ℓ = {sorted(set(record['ell']))}, to k = {record['k_max']:g}"
        )
    amplitudes = np.asarray_chkfinite(record["amplitudes"], float).reshape(3, 3)
    if sides is None:
        estimate = on_entries(record, record["curves"]["envelope1"], data)
        curves = {"calibrated": smooth_curve(data, amplitudes), "envelope1": estimate}
        mock_mean = on_entries(record, record["mean_of_mocks"], data)
    else:
        rows = matching_entries(np.array(record["ell"]), np.array(record["sides"]), data, sides)
        curves = {kind: np.array(record["curves"][kind])[rows] for kind in ("calibrated", "envelope1")}
        mock_mean = np.array(record["mean_of_mocks"])[rows]
    same_data = np.isclose(mock_mean, data.values, rtol=1e-6).mean() > 0.5
    return TheoryError(
        float(record["k_fid"]), amplitudes, curves, record["cosmology"], bool(same_data), bool(record["iterated"])
    )
