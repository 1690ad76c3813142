"""Fits of dark energy and curvature, and fits without the emulator, end to end on the model's own data."""

import numpy as np
import pytest
from small_analyses import AMPLITUDE, FIDUCIAL, PAPER_MODEL

import hpclss
from hpclss.inference.samplers import multinest

DARK_ENERGY = {"w0": {"uniform": [-2, 0]}, "wa": {"uniform": [-3, 2]}}
CURVATURE = {"Omega_k": {"uniform": [-0.25, 0.25]}}
LCDM = AMPLITUDE | {"h": {"uniform": [0.55, 0.85]}, "omega_cdm": {"uniform": [0.08, 0.16]}}


def noiseless(vary, truth, redshifts, volume):
    model = {"bin_width": 0.01, "parameters": {"b1": 2.0, "b2": 0.6, "b4": 0.6}, "cosmology": truth}
    tracer = {"nbar": 1e-3, "range": [0.02, 0.2], "data": {"synthetic": model}}
    tracer["covariance"] = {"gaussian": {"volume": volume}}
    return {
        "cosmology": {"fiducial": FIDUCIAL, "vary": vary},
        "tracers": {f"T{number}": tracer | {"z": z} for number, z in enumerate(redshifts)},
        "model": PAPER_MODEL,
        "sampler": {"runs": 1, "live_points": 200},
    }


@pytest.mark.parametrize(
    ("vary", "truth"),
    [
        pytest.param(DARK_ENERGY, {"w0": -0.9, "wa": -0.4}, id="w0wa"),
        pytest.param(CURVATURE, {"Omega_k": 0.03}, id="curvature"),
        pytest.param(LCDM | DARK_ENERGY, {"w0": -0.9, "wa": -0.4, "h": 0.67}, id="w0waCDM", marks=pytest.mark.slow),
        pytest.param(LCDM | CURVATURE, {"Omega_k": 0.03, "h": 0.69}, id="oCDM", marks=pytest.mark.slow),
    ],
)
def test_a_truth_away_from_the_fiducial_is_recovered(vary, truth):
    result = hpclss.run(noiseless(vary, truth, (0.5, 1.2), volume=5e10))
    summary = result.summary
    assert result.trusted
    assert summary["emulator_chi2"] < 0.1
    assert summary["chi2"] < 0.2
    assert abs(summary["log_evidence"] - summary["importance_log_evidence"]) < 0.6
    for name in vary:
        estimate, true_value = result.parameters[name], (FIDUCIAL | truth)[name]
        assert abs(estimate["best_fit"] - true_value) < 0.3 * estimate["std"]
        assert abs(estimate["mean"] - true_value) < estimate["std"]
        assert estimate["std"] < 0.1 * np.ptp(vary[name]["uniform"])
    exact = hpclss.Cosmology(**FIDUCIAL | {name: result.best_fit[name] for name in vary}).solve([0])
    assert result.best_fit["sigma8"] == pytest.approx(exact.sigma8, rel=1e-3)


@pytest.mark.multinest
def test_without_the_emulator_only_the_cosmology_is_in_multinests_cube(monkeypatch):
    class Seen(Exception):
        pass

    def stop_at_the_library(_binding, calls, *_):
        raise Seen(calls.cube.dimensions, calls.cube.noise)

    monkeypatch.setattr(multinest, "run_library", stop_at_the_library)
    with pytest.raises(Seen) as seen:
        hpclss.run(noiseless(AMPLITUDE, {}, (0.5, 0.8, 1.2), volume=5e9), ["grid.design=none"])
    dimensions, noise = seen.value.args
    assert dimensions == 1
    assert noise < 0.5


@pytest.mark.slow
@pytest.mark.multinest
def test_many_tracers_have_the_same_widths_without_the_emulator():
    """With every bias in MultiNest's cube, eight tracers' widths would be a tenth too small."""
    analysis = noiseless(AMPLITUDE, {}, np.linspace(0.5, 1.2, 8).round(2).tolist(), volume=5e9)
    emulated = hpclss.run(analysis, ["sampler={runs: 4, live_points: 400}"])
    exact = hpclss.run(analysis, ["sampler={runs: 1, live_points: 400}", "grid.design=none"])
    ratios = {name: exact.parameters[name]["std"] / emulated.parameters[name]["std"] for name in exact.sampled}
    assert ratios["ln10As"] == pytest.approx(1, abs=0.07)
    assert np.mean(list(ratios.values())) == pytest.approx(1, abs=0.04)
    amplitude = emulated.parameters["ln10As"]
    assert abs(exact.parameters["ln10As"]["mean"] - amplitude["mean"]) < 0.15 * amplitude["std"]
    assert exact.summary["log_evidence"] == pytest.approx(emulated.summary["log_evidence"], abs=0.3)
