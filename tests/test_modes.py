"""A posterior with two separate modes in a bias."""

import pytest
import small_analyses

import hpclss


@pytest.mark.parametrize("seed", [0, 1, 2])
def test_a_lesser_mode_of_a_bias_keeps_its_weight(seed):
    """A sum over a grid of 40 × 301 × 301 points gives the mode at positive b4 a weight of 0.090."""
    parameters = {"b1": 2.27, "b2": 1, "b3": 1, "b4": -2.0}
    noiseless = {
        "z": 0.8,
        "nbar": 1e-3,
        "data": {"synthetic": {"bin_width": 0.01, "parameters": parameters}},
        "covariance": {"gaussian": {"volume": 3.5e9}},
        "range": [0.02, 0.15],
    }
    result = hpclss.run(
        {
            "cosmology": {"fiducial": small_analyses.FIDUCIAL, "vary": small_analyses.AMPLITUDE},
            "model": {"basis": "westcoast", "priors": "coevolution"},
            "tracers": {"A": noiseless},
            "sampler": {"seed": seed},
        }
    )
    assert result.weights @ (result.samples["A.b4"] > 0.3) == pytest.approx(0.09, abs=0.035)
