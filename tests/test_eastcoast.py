from pathlib import Path

import h5py
import numpy as np
import pytest
from agreement import assert_agrees
from scipy.special import eval_legendre
from test_model import K, toy_spectrum

from hpclss import InputError, LinearSpectrum, Model
from hpclss.parameters import Prior
from hpclss.theory.basis import Sample
from hpclss.theory.priors import nuisance_rules
from hpclss.theory.settings import ModelSettings

# Each reference spectrum's observable, and the power of b1 in the yardstick b1ⁿ P_lin.
KINDS = {
    "galaxy": ("multipoles", 2),
    "matter": ("multipoles", 0),
    "P_mm": ("Pmm", 0),
    "P_gm": ("Pgm", 1),
    "P_gg": ("Pgg", 2),
}


def errors(name, group, resummation, given_split):
    """The largest |ΔP| / (b1ⁿ P_lin) of any observable, at each k."""
    with h5py.File(Path(__file__).parent / "reference/eastcoast.h5") as file:
        case, found = file[name], []
        k, smooth = case["k"][:], case["P_nw"][:] if given_split else None
        linear = LinearSpectrum(
            case["k_lin"][:], case["P_lin"][:], case.attrs["f"], case.attrs["r_drag_Mpc_over_h"], smooth
        )
        for kind, reference in case[group].items():
            observable, power = KINDS[kind]
            parameters = {"b1": 1.0, **reference.attrs}
            model = Model(k, basis="eastcoast", resummation=resummation, observable=observable)
            ours = model(linear, parameters, case.attrs["q_par"], case.attrs["q_perp"])
            found.extend(abs(ours - reference) / parameters["b1"] ** power / np.interp(k, linear.k, linear.p))
    return k, np.max(found, axis=0)


@pytest.mark.parametrize("name", ["lasdamas_z0", "lasdamas_z0.974", "planck_z0.8_AP"])
def test_matches_quadrature(name):
    for group, resummation in (("ir_off", None), ("ir_on_uniform", "wiggle")):
        k, error = errors(name, group, resummation, given_split=True)
        assert_agrees("East-Coast, to k = 0.25: ΔP / b1ⁿP_lin", error[k < 0.2501], 5e-4)
        assert_agrees("East-Coast, to k = 0.4: ΔP / b1ⁿP_lin", error, 2e-3)
    k, error = errors(name, "ir_on_uniform", "wiggle", given_split=False)
    assert_agrees("East-Coast with its own split of the wiggles, to k = 0.25: ΔP / b1ⁿP_lin", error[k < 0.2501], 1e-2)


@pytest.mark.parametrize(("basis", "resummation"), [("westcoast", "lagrangian"), ("eastcoast", "wiggle")])
def test_the_default_resummation_follows_the_basis(basis, resummation):
    default, named = Model(K, basis=basis), Model(K, basis=basis, resummation=resummation)
    np.testing.assert_array_equal(default(toy_spectrum(1), {"b1": 2}), named(toy_spectrum(1), {"b1": 2}))


@pytest.mark.parametrize("resummation", [None, "lagrangian", "wiggle"])
@pytest.mark.parametrize("observable", ["multipoles", "Pgg", "Pgm", "Pmm"])
def test_the_bases_agree_under_their_map(resummation, observable):
    west = dict(zip(["b1", "b2", "b3", "b4"], np.random.default_rng(1).normal(1, 1, 4), strict=True))
    b1, b2, b3, b4 = west.values()
    east = {"b1": b1, "b2": 2 * (b2 + b4 - b1), "bG2": 2 / 7 * (b2 - b1), "bGamma3": (7 * b3 - 30 * b2 + 23 * b1) / 42}
    spectra = [
        Model(K, basis=basis, resummation=resummation, observable=observable)(toy_spectrum(1), values, 1.02, 0.99)
        for basis, values in (("westcoast", west), ("eastcoast", east))
    ]
    np.testing.assert_allclose(*spectra, rtol=1e-7)


def test_the_resummations_agree_with_each_other_and_damp_the_wiggles():
    """The fourth difference in k picks out the wiggles."""
    k = np.arange(0.1, 0.3, 0.015)
    plain, lagrangian, wiggle = (
        Model(k, resummation=name, observable="Pmm")(toy_spectrum(2), {})[0] for name in (None, "lagrangian", "wiggle")
    )
    np.testing.assert_allclose(lagrangian, wiggle, rtol=0.02)
    assert np.std(np.diff(lagrangian - wiggle, 4)) < 0.25 * np.std(np.diff(plain - wiggle, 4))


def test_fingers_of_god_damp_each_direction():
    linear, (mu, weights) = toy_spectrum(3), np.polynomial.legendre.leggauss(40)
    faint = LinearSpectrum(linear.k, 1e-8 * linear.p, linear.f)
    ours = Model(K, basis="eastcoast", resummation=None)(faint, {"b1": 1, "Sigma": 6})
    damped = np.outer(np.interp(K, faint.k, faint.p), (1 + faint.f * mu**2) ** 2) * np.exp(
        -(np.outer(K, mu * 6 * faint.f) ** 2)
    )
    expected = np.array([(ell + 0.5) * damped @ (weights * eval_legendre(ell, mu)) for ell in (0, 2, 4)])
    np.testing.assert_allclose(ours / expected[0], expected / expected[0], atol=1e-3)


def rules(name, ells=(0, 2), **by_hand):
    return nuisance_rules(ModelSettings(priors=name), Sample("multipoles", ells, None), by_hand)


def test_the_sets_of_priors_are_those_of_table_2():
    def free(name, **options):
        return {key for key, rule in rules(name, **options).items() if isinstance(rule, Prior)}

    assert free("boss_maxf") == {"b1", "b2", "b3", "cct", "cr1", "N0", "N_mono", "N_quad"}
    assert free("boss_minf") == free("minf") == {"b1", "b4", "cct", "cr1", "N0", "N_quad"}
    assert free("maxf", ells=(0, 2, 4)) == {"b1", "b2", "b3", "b4", "cct", "cr1", "cr2", "N0", "N_quad"}
    assert (
        rules("boss_maxf", ells=(0, 2, 4))["cr1"] == rules("boss_minf", ells=(0, 2, 4))["cr2"] == Prior(normal=(0, 4))
    )
    assert rules("minf", b1=2.0)["b3"] == pytest.approx((294 - 1015) / 441)
    assert rules("coevolution")["b3"] == 1
    with pytest.raises(InputError, match="did you mean 'cct'"):
        rules("minf", c_ct=1.0)
