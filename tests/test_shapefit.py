from functools import partial
from pathlib import Path
from types import SimpleNamespace

import h5py
import numpy as np
import pytest
from scipy.stats import gamma, norm
from test_cosmology import PLANCK
from test_model import GALAXY, K, linear_of, toy_spectrum

from hpclss import Cosmology, LinearSpectrum, Model
from hpclss.config.load import load_analysis
from hpclss.cosmology.derived import today
from hpclss.cosmology.parameters import TABLE
from hpclss.cosmology.parametrisation import parametrise
from hpclss.emulator.exact import ExactModel
from hpclss.emulator.polynomial import Emulator
from hpclss.inference.accuracy import choose_test_points
from hpclss.inference.evidence import importance_evidence
from hpclss.inference.region import restrict_to_emulator
from hpclss.inference.smc import run_smc
from hpclss.numerics.mixture import fit_mixture
from hpclss.observables.base import Theory
from hpclss.parameters import Parameter, Prior
from hpclss.pipeline.inputs.external import read_external
from hpclss.runner.runner import Runner
from hpclss.theory.shapefit import compress, tilt

ROOT = Path(__file__).parents[1]
FIDUCIAL = Cosmology(**PLANCK, m_nu=0.06)


@pytest.fixture(scope="module")
def template():
    return FIDUCIAL.solve([0.8])


def total(model, terms, parameters):
    return np.tensordot(
        [np.prod([parameters.get(name, 0) for name in product]) for product in model.monomials], terms, 1
    )


@pytest.mark.parametrize("resummation", [None, "lagrangian", "wiggle"])
def test_a_constant_rescaling_is_exact(resummation):
    linear, model = toy_spectrum(0), Model(K, resummation=resummation)
    rescaled = total(model, model.terms(linear, 1.02, 0.98, rescaling=lambda k: np.full_like(k, 1.3)), GALAXY)
    exact = model(LinearSpectrum(linear.k, 1.3 * linear.p, linear.f, linear.r_drag), GALAXY, 1.02, 0.98)
    assert (abs(rescaled - exact) / np.interp(K, linear.k, 4 * linear.p)).max() < 1e-4


def test_the_response_to_m_is_pybird_s():
    """In percent of P0 to k = 0.2, within what separates PyBird's own resummation from the formula."""
    with h5py.File(ROOT / "tests/reference/westcoast.h5") as file:
        case = file["fid_z0.8"]
        model, distortion = Model(case["k"][:39]), (case.attrs["q_par"], case.attrs["q_perp"])
        parameters = dict(zip(model.parameters[:7], case["eft_params"][0], strict=False))
        untilted = model(linear_of(case), parameters, *distortion)
        for m, reference in zip(case["shapefit/m"], case["shapefit/P_resummed_AP"][:, 0, :, :39], strict=True):
            terms = model.terms(linear_of(case), *distortion, rescaling=partial(tilt, m=m, n=0))
            difference = total(model, terms, parameters) - untilted - (reference - case["P_resummed_AP"][0, :, :39])
            np.testing.assert_array_less(100 * abs(difference / reference[0]).max(axis=1), [0.02, 0.3, 0.3])


@pytest.mark.parametrize("dewiggle", ["eisenstein_hu", "polynomial", "spectral"])
def test_the_primordial_spectrum_compresses_to_its_tilt_and_amplitude(template, dewiggle):
    values = compress(template.with_primordial(3.2364, 1.0149), template, template, 0.8, dewiggle)
    assert values["m"] == pytest.approx(0.05, abs=1e-3)
    assert values["df"] == pytest.approx(np.exp(0.1) * (0.03 * 0.6736 / 0.05) ** 0.025)
    assert (values["alpha_par"], values["alpha_perp"]) == (1, 1)
    assert values["fsigma8"] / values["df"] == pytest.approx(0.450144, rel=1e-3)  # the template's, in Lai et al. (2024)


def test_the_dewigglings_agree_and_h_changes_no_slope(template):
    """To a sixth of one tracer's error on m, for a change in ω_cdm of two joint errors."""
    denser, faster = (FIDUCIAL.model_copy(update=change).solve([0.8]) for change in ({"omega_cdm": 0.125}, {"h": 0.72}))
    for theory, expected, tolerance in ((denser, None, 0.005), (faster, 0, 1e-3)):
        slopes = [
            compress(theory, template, template, 0.8, name)["m"] for name in ("eisenstein_hu", "polynomial", "spectral")
        ]
        np.testing.assert_allclose(slopes, slopes[0] if expected is None else expected, atol=tolerance)


def test_cmb_quantities_are_planck_s(template):
    """Planck 2018, TT,TE,EE+lowE+lensing, whose means are this cosmology."""
    values = today(template)
    assert values["theta_star"] == pytest.approx(1.0411, abs=0.0001)
    assert values["r_drag"] == pytest.approx(147.09, abs=0.05)


def test_the_fiducial_fits_desi_dr1_as_published(data):
    ((part, measured),) = read_external(load_analysis(ROOT / "params/desi_dr1.yaml")).values()
    theory = FIDUCIAL.solve(sorted({z for _, z in part.entries}))
    difference = part.terms(Theory(theory, dict.fromkeys(part.references, theory), {})) - measured.values
    assert difference @ np.linalg.solve(measured.covariance, difference) == pytest.approx(32.8, abs=0.1)


def test_a_mixture_follows_a_skewed_density():
    random = np.random.default_rng(0)
    samples = np.column_stack([random.gamma(4, size=8000), random.normal(size=8000)])
    x = np.array([2.0, 3.0, 6.0, 9.0])
    ours = fit_mixture(samples, np.full(8000, 1 / 8000)).log_ratio(np.column_stack([x, 0 * x]))
    np.testing.assert_allclose(ours, gamma(4).logpdf(x) - norm(4, 2).logpdf(x), atol=0.15)


def test_the_cut_on_dark_energy_leaves_the_prior_normalised():
    priors = {"w0": Prior(uniform=(-2, 0)), "wa": Prior(uniform=(-1, 3))}
    everywhere = Emulator(np.zeros(2), np.eye(2) / 100, np.zeros(0), np.zeros(0))
    flat = SimpleNamespace(priors=priors, owners=np.zeros(2, int), by_block=lambda x, _: 0 * x[:, :1])
    varied = tuple(Parameter(name, priors[name], getattr(FIDUCIAL, name), TABLE[name].traits) for name in priors)
    exact = ExactModel(parametrise(FIDUCIAL, priors), varied, {}, (0.5,))
    posterior = restrict_to_emulator(flat, exact, everywhere)
    chain = run_smc(posterior, seed=1)
    assert posterior.points(chain.z).sum(axis=1).max() < 0
    against_the_cut = posterior.points(chain.z)[np.argsort(posterior.points(chain.z).sum(axis=1))[-600:]]
    tested = choose_test_points(exact, against_the_cut, np.full(600, 1 / 600), np.random.default_rng(0))
    assert tested.sum(axis=1).max() < 0  # or CLASS would refuse them
    assert importance_evidence(posterior, chain, seed=1, runner=Runner())[0] == pytest.approx(0, abs=0.03)
