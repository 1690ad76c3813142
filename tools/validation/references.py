"""The model and the estimators against independent calculations: the largest errors that their tests find."""

import sys

import pytest

from tools.harness import ROOT, main


def _report(v, tests):
    """Run `tests`, which maps a test file to some of its functions, and give a row for each agreement they assert."""
    names = [f"{ROOT}/tests/test_{file}.py::test_{name}" for file, functions in tests.items() for name in functions]
    if status := pytest.main(["-q", "-n0", *names]):
        sys.exit(status)
    largest = sys.modules["agreement"].LARGEST
    for label, (error, limit) in largest.items():
        v.row(label, {"Largest": f"{error:.2g}", "The test allows": f"{limit:.3g}"})
    largest.clear()


def model(v):
    """The one-loop spectrum, the bispectrum and linear theory. The N-body boxes need HPCLSS_DATA."""
    tests = {
        "model": [
            "unresummed_matches_quadrature",
            "resummed_and_distorted_matches_quadrature",
            "the_correlation_function_matches_quadrature",
        ],
        "eastcoast": ["matches_quadrature"],
        "priors": ["desi_agrees_with_velocileptors"],
        "bispectrum_model": [
            "point_values_match_the_twin",
            "bins_match_a_mean_over_the_angle_between_two_sides",
            "the_model_fits_n_body_boxes",
        ],
        "interpolation": ["it_follows_class_in_matter_dark_energy_and_curvature", "it_follows_class_in_neutrinos"],
        "external": ["the_acoustic_angle_and_sound_horizon_are_cambs"],
    }
    _report(v, tests)


def estimators(v):
    """Spectra, windows and the Gaussian covariance. The EZmocks need HPCLSS_DATA."""
    tests = {
        "power": ["default_matches_the_direct_sum", "each_kernel_gets_a_fine_enough_mesh"],
        "bispectrum": ["the_estimator_matches_direct_sums"],
        "survey_spectrum": ["equals_the_direct_sum"],
        "survey_window": [
            "the_window_equals_the_sum_over_pairs",
            "the_constraints_equal_a_projection_on_a_grid_of_points",
        ],
        "covariance": ["gaussian_variances_are_close_to_the_ezmocks"],
    }
    _report(v, tests)


if __name__ == "__main__":
    main(__doc__, [model, estimators], sections={"model": [model], "estimators": [estimators]})
