import json
from pathlib import Path

import h5py
import numpy as np
import pytest
from scipy.integrate import quad

from hpclss import Cosmology, InputError

PLANCK = {"h": 0.6736, "omega_b": 0.02237, "omega_cdm": 0.12, "ln10As": 3.0364, "n_s": 0.9649}


def test_matches_class_at_its_default_precision():
    with h5py.File(Path(__file__).parent / "reference/westcoast.h5") as file:
        case = file["fid_z0.8"]
        assert json.loads(case.attrs["class_params"])["N_ncdm"] == 1
        theory = Cosmology(**PLANCK, m_nu=0.06).solve([0.8])
        linear = theory.spectrum(0.8)
        expected = np.exp(np.interp(np.log(linear.k), np.log(case["k_lin"]), np.log(case["P_lin"])))
        np.testing.assert_allclose(linear.p, expected, rtol=3e-4)
        assert linear.f == pytest.approx(case.attrs["f"], rel=1e-5)
        assert linear.r_drag == pytest.approx(case.attrs["rs_drag_Mpc_over_h"], rel=1e-4)
    assert theory.sigma8 == pytest.approx(0.80765, rel=1e-4)  # CLASS's own integral, neutrinos included
    assert theory.Omega_m == pytest.approx((0.12 + 0.02237 + 0.06 / 93.14) / 0.6736**2, rel=1e-5)


def test_another_primordial_spectrum_needs_no_new_run():
    direct = Cosmology(**PLANCK | {"ln10As": 3.3, "n_s": 0.9}).solve([0.0, 1.4])
    rescaled = Cosmology(**PLANCK).solve([0.0, 1.4]).with_primordial(3.3, 0.9)
    np.testing.assert_allclose(rescaled.power, direct.power, rtol=1e-4)
    assert rescaled.sigma8 == pytest.approx(direct.sigma8, rel=1e-5)


def test_distances_follow_the_friedmann_equation():
    w0, wa, curvature = -0.8, -0.5, 0.05
    theory = Cosmology(**PLANCK, w0=w0, wa=wa, Omega_k=curvature).solve([1.1])
    matter = (0.12 + 0.02237) / 0.6736**2

    def expansion(z):
        dark_energy = (1 - matter - curvature) * (1 + z) ** (3 * (1 + w0 + wa)) * np.exp(-3 * wa * z / (1 + z))
        return np.sqrt(matter * (1 + z) ** 3 + curvature * (1 + z) ** 2 + dark_energy)

    distance = 2997.92458 * np.sinh(curvature**0.5 * quad(lambda z: 1 / expansion(z), 0, 1.1)[0]) / curvature**0.5
    assert theory.expansion_rate[0] == pytest.approx(expansion(1.1), rel=5e-4)  # radiation is left out above
    assert theory.distance[0] == pytest.approx(distance, rel=5e-4)


def test_a_cosmology_that_class_rejects_is_bad_input():
    with pytest.raises(InputError, match="CLASS rejects"):
        Cosmology(**PLANCK, wa=2).linear(0.5)
