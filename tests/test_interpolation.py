"""Linear theory that is interpolated between a few CLASS runs, against CLASS itself."""

from dataclasses import replace
from functools import cache
from operator import attrgetter

import numpy as np
import pytest
import small_analyses
from agreement import assert_agrees

import hpclss
from hpclss.cosmology import solve
from hpclss.cosmology.boltzmann import acoustic_angle, rough_acoustic_angle
from hpclss.cosmology.parameters import CosmologyParameters
from hpclss.emulator.anchors import anchors_around
from hpclss.emulator.interpolation import LinearInterpolator, anchor_redshifts, interpolator_of

FIDUCIAL = CosmologyParameters(h=0.69, omega_b=0.0221, omega_cdm=0.116, ln10As=3.1, n_s=0.95, m_nu=0.12)
REDSHIFTS = (0.0, 0.6, 1.7)


@cache
def interpolator(*changes, spectra=True):
    anchors = anchors_around(FIDUCIAL, [FIDUCIAL.replacing(dict([change])) for change in changes])
    return interpolator_of(anchors, [solve(each, anchor_redshifts(REDSHIFTS), spectra) for each in anchors.cosmologies])


def assert_same_theory(found, expected, tolerance):
    fitted = (expected.k > 0.02) & (expected.k < 1)
    errors = found.power[:, fitted] / expected.power[:, fitted] - 1
    assert_agrees("P_lin between anchors, against CLASS for 0.02 < k < 1: relative", errors, tolerance)
    np.testing.assert_allclose(found.sigma8, expected.sigma8, rtol=tolerance / 2)
    for name in ("growth_factor", "growth_rate", "expansion_rate", "distance", "Omega_m"):
        np.testing.assert_allclose(getattr(found, name), getattr(expected, name), rtol=1e-6, err_msg=name)
    for name in ("r_drag", "r_star", "distance_star"):
        np.testing.assert_allclose(getattr(found, name), getattr(expected, name), rtol=5e-5, err_msg=name)


@pytest.mark.parametrize(
    "changes",
    [
        {"omega_cdm": 0.097, "omega_b": 0.0231, "h": 0.62, "n_s": 1.0},
        {"omega_cdm": 0.14, "omega_b": 0.0212, "h": 0.78, "ln10As": 2.7},
        {"omega_cdm": 0.125, "w0": -0.6, "wa": -1.2, "Omega_k": 0.03},
    ],
)
def test_it_follows_class_in_matter_dark_energy_and_curvature(changes):
    cosmology = FIDUCIAL.replacing(changes)
    found = interpolator(("omega_cdm", 0.14), ("omega_b", 0.023)).solve(cosmology, REDSHIFTS)
    assert_same_theory(found, solve(cosmology, REDSHIFTS), 3e-4)


@pytest.mark.parametrize(("name", "far", "value"), [("m_nu", 0.3, 0.22), ("N_eff", 4.0, 2.5)])
def test_it_follows_class_in_neutrinos(name, far, value):
    cosmology = FIDUCIAL.replacing({name: value, "h": 0.65})
    assert_same_theory(interpolator((name, far)).solve(cosmology, REDSHIFTS), solve(cosmology, REDSHIFTS), 3e-4)


def test_it_follows_class_where_dark_energy_matters_at_recombination():
    cosmology = FIDUCIAL.replacing({"w0": -1.15, "wa": 1.07, "h": 0.67})
    expected = solve(cosmology, REDSHIFTS)
    fitted = (expected.k > 0.05) & (expected.k < 0.5)  # on larger scales such dark energy clusters
    with_anchor, without = (
        np.abs(interpolator(("wa", wa)).solve(cosmology, REDSHIFTS).power / expected.power - 1)[:, fitted].max()
        for wa in (0.9, 0.1)
    )
    assert with_anchor < 5e-4 < 5e-3 < without


def test_the_acoustic_angle_needs_no_spectra():
    cosmology = FIDUCIAL.replacing({"omega_cdm": 0.131, "omega_b": 0.0228, "h": 0.6})
    background = interpolator(("omega_cdm", 0.14), ("omega_b", 0.023), spectra=False)
    assert background.acoustic_angle(cosmology) == pytest.approx(acoustic_angle(cosmology), rel=2e-5)
    assert rough_acoustic_angle(cosmology) == pytest.approx(acoustic_angle(cosmology), rel=5e-3)


def test_similar_fits_share_their_anchors_and_wide_ones_have_more():
    def anchors(*values):
        return anchors_around(FIDUCIAL, [FIDUCIAL.replacing({"omega_cdm": each}) for each in values]).cosmologies

    assert anchors(0.11, 0.12) == anchors(0.12, 0.15)
    assert len(anchors(0.05, 0.25)) > len(anchors(0.11, 0.12))


def test_anchors_stay_where_class_can_run():
    changes = [{"m_nu": 0.0}, {"omega_b": 0.0051}, {"omega_b": 0.0389}, {"N_eff": 1.03}, {"N_eff": 7.9}]
    anchors = anchors_around(FIDUCIAL, [FIDUCIAL.replacing(each) for each in changes]).cosmologies
    assert min(each.m_nu for each in anchors) == pytest.approx(0, abs=1e-5)
    for name in ("omega_b", "N_eff"):
        for extreme in (min, max):
            assert acoustic_angle(extreme(anchors, key=attrgetter(name))) > 0


def test_a_fit_finds_a_wrong_interpolation_and_runs_class_in_its_place(monkeypatch):
    noiseless = small_analyses.tracer(0.8)
    noiseless["data"] = noiseless.pop("calibration")
    vary = {"ln10As": {"uniform": [2, 4]}, "h": {"uniform": [0.6, 0.8]}}
    analysis = {
        "cosmology": {"fiducial": small_analyses.FIDUCIAL, "vary": vary},
        "model": small_analyses.PAPER_MODEL,
        "tracers": {"LRG": noiseless},
        "sampler": {"runs": 1, "live_points": 100},
    }
    right = hpclss.run(analysis).summary
    interpolate = LinearInterpolator.solve

    def too_high(*arguments):
        return replace(theory := interpolate(*arguments), power=1.05 * theory.power)

    monkeypatch.setattr(LinearInterpolator, "solve", too_high)
    mended = hpclss.run(analysis).summary
    assert mended["emulator_chi2"] < 0.1
    amplitudes = [each["parameters"]["ln10As"]["best_fit"] for each in (mended, right)]
    assert amplitudes[0] == pytest.approx(amplitudes[1], abs=0.005)
