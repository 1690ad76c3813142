"""Published BAO, supernovae and the compressed CMB."""

from pathlib import Path

import numpy as np
import pytest
from agreement import assert_agrees
from scipy.integrate import quad

import hpclss
from hpclss.config.analysis import Analysis
from hpclss.cosmology.boltzmann import solve
from hpclss.cosmology.derived import today
from hpclss.cosmology.parameters import CosmologyParameters
from hpclss.errors import InputError
from hpclss.inference.region import restrict_to_emulator
from hpclss.inference.smc import run_smc
from hpclss.observables.base import Theory
from hpclss.pipeline.checks import check_analysis
from hpclss.problem import DERIVED

FIDUCIAL = {"H0": 67.36, "omega_b": 0.02237, "omega_cdm": 0.12, "ln10As": 3.04, "n_s": 0.965, "N_eff": 3.044}
MATTER = {"Omega_m": {"uniform": [0.1, 0.7]}}
COUNT = 200


@pytest.fixture(autouse=True)
def in_a_folder(tmp_path, monkeypatch):
    monkeypatch.chdir(tmp_path)


def settings(vary=MATTER, **external):
    return {"cosmology": {"fiducial": FIDUCIAL, "vary": vary}, "external": external, "sampler": {"runs": 1}}


def problem_of(vary=MATTER, **external):
    (problem,) = check_analysis(Analysis(**settings(vary, **external)))
    return problem


def bao(data, name):
    return {"file": data / f"external/desi_{name}_mean.txt", "covariance": data / f"external/desi_{name}_cov.txt"}


def published(data, table, covariance):
    return {"supernovae": data / "external" / table, "covariance": data / "external" / covariance}


def moduli(z, z_helio, cosmology):
    """By quadrature, with massless neutrinos, and up to a constant."""
    matter = (cosmology.omega_b + cosmology.omega_cdm) / cosmology.h**2
    radiation = 4.18e-5 / cosmology.h**2
    w0, wa, curvature = cosmology.w0, cosmology.wa, cosmology.Omega_k

    def expansion(x):
        dark = (1 - matter - radiation - curvature) * x ** (3 * (1 + w0 + wa)) * np.exp(-3 * wa * (1 - 1 / x))
        return np.sqrt(matter * x**3 + radiation * x**4 + curvature * x**2 + dark)

    radial = np.array([quad(lambda x: 1 / expansion(x), 1, 1 + each)[0] for each in z])
    distance = radial * np.sinc(np.sqrt(-curvature + 0j) * radial / np.pi).real
    return 5 * np.log10((1 + z_helio) * distance)


def write_diagram(layout, count=COUNT):
    """Write noisy supernovae in a published layout, and return the settings and what they stand for."""
    random = np.random.default_rng(1)
    z = np.geomspace(0.005, 2.26, count)
    z_helio = z + random.uniform(-1e-3, 1e-3, count)
    errors = random.uniform(0.1, 0.2, count)
    systematic = 0.03**2 * np.exp(-np.abs(z[:, None] - z) / 0.3)
    covariance = systematic + np.diag(errors**2)
    magnitude = random.multivariate_normal(24 + moduli(z, z_helio, CosmologyParameters(**FIDUCIAL)), covariance)
    header, row = {
        "Pantheon+": ("CID IDSURVEY zHD zCMB zHEL m_b_corr m_b_corr_err_DIAG mB x1", "2011fe 51 {0} 1 {1} {2} 9 7 1"),
        "DES-Y5": ("CID,IDSURVEY,zCMB,zHD,zHEL,MU,MUERR_FINAL", "2004ef,5,1,{0},{1},{2},{3}"),
        "Pantheon": ("#name zcmb zhel dz mb dmb x1 biascor", "03D1au {0} {1} 0.0 {2} {3} 0"),
    }[layout]
    rows = [row.format(*values) for values in zip(z, z_helio, magnitude, errors, strict=True)]
    Path("table.txt").write_text("\n".join([header, *rows]))
    np.savetxt("matrix.txt", [count, *(covariance if layout == "Pantheon+" else systematic).ravel()], "%.10g")
    return {"supernovae": "table.txt", "covariance": "matrix.txt"}, z, z_helio, magnitude, covariance


def least_chi2(residual, offset, covariance):
    precision = np.linalg.inv(covariance)
    return residual @ precision @ residual - (offset @ precision @ residual) ** 2 / (offset @ precision @ offset)


@pytest.mark.parametrize(("layout", "count"), [("Pantheon+", COUNT), ("DES-Y5", COUNT), ("Pantheon", 40)])
def test_supernovae_have_the_chi2_of_every_row_at_its_own_distance(layout, count):
    source, z, z_helio, magnitude, covariance = write_diagram(layout, count)
    problem = problem_of(SN=source)
    data, keep = problem.data_of("SN"), z > 0.01
    ours, direct = [], []
    for change in ({}, {"w0": -0.5, "wa": -2.0}, {"omega_cdm": 0.2, "Omega_k": -0.1}):
        cosmology = CosmologyParameters(**FIDUCIAL | change)
        theory = Theory(solve(cosmology, problem.exact.redshifts, spectra=False), {}, {})
        shape, offset = problem.exact.observables["SN"].terms(theory)
        ours.append(least_chi2(data.values - shape, offset, data.covariance))
        residual = (magnitude - moduli(z, z_helio, cosmology))[keep]
        direct.append(least_chi2(residual, np.ones(keep.sum()), covariance[keep][:, keep]))
    assert np.ptp(direct) > 2
    np.testing.assert_allclose(np.diff(ours), np.diff(direct), atol=0.005)


def test_mistakes_with_supernovae_are_refused():
    source, *_, covariance = write_diagram("Pantheon+")
    for matrix, cause in [
        (covariance[1:, 1:], "For 200 supernovae"),
        (np.linalg.inv(covariance), "inverse"),
        (covariance / 4, "scatter"),
    ]:
        with pytest.raises(InputError, match=f"external.SN.*{cause}"):
            problem_of(SN=source | {"covariance": matrix})
    with pytest.raises(InputError, match="count twice"):
        problem_of(SN=source, again=source)
    with pytest.raises(InputError, match="z_min"):
        problem_of(SN=source | {"z_min": 3})
    Path("table.txt").write_text("#name zcmb zhel dz mb dmb x1\n03D1au 0.5 0.5 0 23 0.09 1.27\n")
    with pytest.raises(InputError, match="not yet standardised"):
        problem_of(SN=source)
    Path("table.txt").write_text("0.5 42.3 0.1\n")
    with pytest.raises(InputError, match="zHD, zHEL, m_b_corr"):
        problem_of(SN=source)


@pytest.mark.parametrize(
    ("change", "theta_star", "r_drag"),
    [  # from CAMB 2.0.5's get_derived_params, with one massive species and PPF dark energy
        ({"m_nu": 0.06}, 1.0411981, 147.10270),
        ({"m_nu": 0.06, "N_eff": 3.046}, 1.0411274, 147.09266),
        ({"H0": 70, "omega_b": 0.022, "omega_cdm": 0.11}, 1.0373762, 150.26275),
        ({"H0": 65, "omega_b": 0.0225, "m_nu": 0.06, "w0": -0.7, "wa": -1.0}, 1.0373045, 146.95844),
        ({"H0": 66, "omega_b": 0.0222, "m_nu": 0.3}, 1.0437810, 147.14401),
    ],
)
def test_the_acoustic_angle_and_sound_horizon_are_cambs(change, theta_star, r_drag):
    ours = today(solve(CosmologyParameters(**FIDUCIAL | change), [0.0], spectra=False))
    assert_agrees("θ\\*, against CAMB: relative", ours["theta_star"] / theta_star - 1, 2.5e-5)  # Planck's error / 10
    assert ours["theta_star_rad"] == pytest.approx(theta_star / 100, rel=2.5e-5)
    assert_agrees("r_d, against CAMB: relative", ours["r_drag"] / r_drag - 1, 1e-4)


@pytest.mark.parametrize(
    ("name", "mean", "sigma"),
    [
        ("theta_star", 0.01041, 2.6e-6),
        ("theta_star", 1.041, 2.6e-6),
        ("theta_star", 1.041, 2.6e-5),
        ("theta_star_rad", 1.041, 2.6e-4),
        ("theta_star_rad", 0.01041, 2.6e-4),
    ],
)
def test_an_acoustic_angle_in_the_wrong_unit_is_refused(name, mean, sigma):
    with pytest.raises(InputError, match=r"external.CMB.*theta_star_rad is θ. in radians"):
        problem_of(CMB={"quantities": [name], "mean": [mean], "sigma": [sigma]})


def test_a_file_holds_means_and_then_their_covariance():
    covariance = np.array([[7e-12, 1e-10, 0], [1e-10, 2e-8, 0], [0, 0, 1.5e-6]])
    np.savetxt("cmb.txt", [[0.0104, 0.022, 0.142], *covariance])
    source = {"file": "cmb.txt", "quantities": ["theta_star_rad", "omega_b", "omega_bc"]}
    data = problem_of(CMB=source).data_of("CMB")
    assert data.values.tolist() == [0.0104, 0.022, 0.142]
    np.testing.assert_array_equal(data.covariance, covariance)
    for mistake, cause in [
        ({"quantities": ["theta_star_rad", "omega_bc", "omega_b"]}, "order"),
        ({"quantities": ["omega_b", "omega_bc"]}, "for 2 quantities"),
        ({"sigma": [1, 1, 1]}, "its own covariance"),
    ]:
        with pytest.raises(InputError, match=cause):
            problem_of(CMB=source | mistake)


def test_only_data_that_need_a_spectrum_pay_for_one():
    def asks_for_spectra(vary, quantity):
        exact = problem_of(vary, only={"quantities": [quantity], "mean": [0.8], "sigma": [0.1]}).exact
        (run,) = exact.class_runs(exact.centre[None])
        return "ln10As" in dict(run)

    assert not asks_for_spectra(MATTER, "qiso(0.5)")
    assert asks_for_spectra(MATTER, "df(0.5)")
    assert asks_for_spectra(MATTER, "S8")
    assert asks_for_spectra(MATTER | {"ln10As": {"normal": [3, 0.1]}}, "qiso(0.5)")


@pytest.mark.parametrize("earlier", ["dr1_bao", "dr1_lya"])
def test_two_releases_of_desi_are_refused(data, earlier):
    with pytest.raises(InputError, match="count twice"):
        problem_of(old=bao(data, earlier), new=bao(data, "dr2_bao"))


def assert_matter_density(result, mean, sigma):
    figures = result.summary["parameters"]["Omega_m"]
    assert figures["mean"] == pytest.approx(mean, abs=0.15 * sigma)
    assert figures["std"] == pytest.approx(sigma, rel=0.08)
    assert not result.summary["cautions"]


def test_desi_dr2_alone(data):
    result = hpclss.run(settings(MATTER | {"H0": {"uniform": [50, 90]}}, BAO=bao(data, "dr2_bao")))
    assert_matter_density(result, 0.2975, 0.0086)


def test_union3_alone(data):
    result = hpclss.run(settings(SN=published(data, "union3_lcparam.txt", "union3_cov.txt")))
    assert_matter_density(result, 0.358, 0.027)


def test_binned_pantheon_alone(data):
    result = hpclss.run(settings(SN=published(data, "pantheon_binned_lcparam.txt", "pantheon_binned_sys.txt")))
    assert_matter_density(result, 0.297, 0.022)


def test_dark_energy_is_found_within_desis_wide_priors():
    """Part of this prior has no history of growth, and no sampler may start or stop there."""
    vary = {"H0": [20, 100], "omega_cdm": [0.01, 0.99], "w0": [-3, 1], "wa": [-3, 2]}
    priors = {name: {"uniform": bounds} for name, bounds in vary.items()}
    truth = {"H0": 67.36, "omega_cdm": 0.12, "w0": -1, "wa": 0}
    sigma = [1, 0.002, 0.05, 0.2]
    problem = problem_of(priors, all={"quantities": list(truth), "mean": list(truth.values()), "sigma": sigma})
    training = problem.first_training_set
    derived = np.ones((len(training.points), problem.exact.observables[DERIVED].size))
    emulator = training.fit([(np.arange(len(derived)), np.hstack([training.points, derived]))])
    likelihood = problem.emulated_likelihood(problem.data, emulator)
    posterior = restrict_to_emulator(likelihood, problem.exact, emulator)
    samples = posterior.points(run_smc(posterior, 0).z)
    assert np.abs((samples.mean(axis=0) - list(truth.values())) / sigma).max() < 0.3
    np.testing.assert_allclose(samples.std(axis=0), sigma, rtol=0.2)

    anywhere = posterior.points(posterior.draw_prior(500, np.random.default_rng(0)))
    assert np.isnan(likelihood(anywhere)).any()
    lowest = posterior.likelihood(samples).min()
    for values in (posterior.likelihood(anywhere), posterior.blocks.by_block(anywhere).sum(axis=1)):
        assert (values < lowest).all()
    assert all(posterior.likelihood(point) < lowest for point in anywhere)
