"""The Cobaya likelihood, on Cobaya's own classy, against hpclss's likelihood on its own CLASS runs."""

from pathlib import Path

import numpy as np
import pytest
import yaml
from cobaya.log import LoggedError
from cobaya.model import get_model
from launch import run
from small_analyses import AMPLITUDE, AWKWARD, CALIBRATED, FIDUCIAL, PAPER_MODEL, tracer, write_analysis

import hpclss
from hpclss.config.load import load_analysis
from hpclss.pipeline.stages import exact_likelihood_terms
from hpclss.runner.tasks import SerialExecutor


def model_of(file, overrides=(), varied=AMPLITUDE, extra_args=(), **params):
    fixed = {name: value for name, value in FIDUCIAL.items() if name not in varied}
    return get_model(
        {
            "likelihood": {"hpclss.cobaya.FullShape": {"file": str(file), "overrides": list(overrides)}},
            "theory": {"classy": {"extra_args": {"N_ur": 3.046, "non_linear": "none", **dict(extra_args)}}},
            "params": fixed | {"ln_A_s_1e10": {"prior": {"min": 2, "max": 4}}} | params,
        }
    )


@pytest.fixture(scope="module")
def file(tmp_path_factory):
    tracers = {AWKWARD: tracer(0.8) | {"nuisance": {"b2": {"normal": [0.5, 2]}}}}
    folder = tmp_path_factory.mktemp("cobaya")
    return write_analysis(folder, AMPLITUDE, tracers=tracers, model=PAPER_MODEL, theory_error=CALIBRATED)


def test_it_is_the_likelihood_of_hpclss_with_the_files_priors(file):
    model, own = model_of(file), hpclss.load_likelihood(file)
    assert list(model.parameterization.sampled_params()) == ["ln_A_s_1e10", "b_x_y_z_b1", "b_x_y_z_b2"]
    points = [[3.0, 2.0, 0.6], [3.0, 2.03, 0.3], [3.06, 1.95, 0.3], [3.0, 2.0, 0.6]]
    values = [model.loglike(point, return_derived=False) for point in points]
    np.testing.assert_allclose(values, own(points), atol=0.1)  # CLASS's default precision differs by 1e-4
    assert np.ptp(values) > 0.5
    assert model.logprior([3, 2, 2.5]) == pytest.approx(-np.log(2 * 4 * 2 * np.sqrt(2 * np.pi)) - 0.5)


def test_it_samples_the_sizes_of_an_inferred_error(file):
    overrides = ["theory_error={envelope: inferred}"]
    model, own = model_of(file, overrides), hpclss.load_likelihood(file, overrides)
    assert list(model.parameterization.sampled_params())[-2:] == ["b_x_y_z_log_lambda0", "b_x_y_z_log_lambda4"]
    points = [[3.0, 2.0, 0.6, -1, -1], [3.0, 2.0, 0.6, 1, 0]]
    values = [model.loglike(point, return_derived=False) for point in points]
    np.testing.assert_allclose(values, own(points), atol=0.1)
    assert np.ptp(values) > 0.5


def test_it_follows_the_default_priors_and_inferred_error(tmp_path):
    settings = tracer(0.8)
    del settings["calibration"]
    file = write_analysis(tmp_path, AMPLITUDE, tracers={"LRG": settings}, theory_error={})
    model, own = model_of(file), hpclss.load_likelihood(file)
    names = list(model.parameterization.sampled_params())
    assert names[1:] == [name.replace(".", "_") for name in own.names[1:]]
    assert {"LRG_b1_s", "LRG_log_lambda0"} <= set(names)
    centre = np.array([{"ln_A_s_1e10": 3.0, "LRG_b1_s": 1.07}.get(name, 0.0) for name in names])
    points = centre + 0.02 * np.random.default_rng(0).standard_normal((4, len(names)))
    values = [model.loglike(point, return_derived=False) for point in points]
    np.testing.assert_allclose(values, own(points), atol=0.1)
    assert np.ptp(values) > 0.5


def test_curvature_dark_energy_neutrinos_and_damping_enter(file):
    overrides = [
        "theory_error=null",
        "model={basis: eastcoast, priors: galaxies}",
        "tracers.*.nuisance={Sigma: {uniform: [0, 5]}}",
    ]
    neutrinos = {"N_ncdm": 1, "m_ncdm": 0.1, "N_ur": 2.0328, "Omega_Lambda": 0}
    model = model_of(file, overrides, extra_args=neutrinos, h=0.67, Omega_k=0.01, w0_fld=-0.95)
    nuisance = {"Sigma": 2.0, "b1": 2.0, "b2": -0.5, "bG2": -0.3}
    point = {"ln_A_s_1e10": 3.0} | {f"b_x_y_z_{name}": value for name, value in nuisance.items()}

    terms = exact_likelihood_terms(load_analysis(file, overrides), SerialExecutor())
    exact = terms.problem.exact
    theory = hpclss.Cosmology(**FIDUCIAL | {"h": 0.67, "Omega_k": 0.01, "w0": -0.95, "m_nu": 0.1}).solve([0.8])
    at_point = exact.split(exact.vector(np.array([3.0, 2.0]), theory, terms.references))
    expected = terms.problem.nuisance_likelihood(terms.data, at_point)([2.0, -0.5, -0.3])
    assert model.loglike(point, return_derived=False) == pytest.approx(expected, abs=0.1)


def test_the_manuals_example_on_two_ranks(tmp_path):
    write_analysis(tmp_path, AMPLITUDE, tracers={"LRG": tracer(0.8)}, theory_error=CALIBRATED)
    manual = (Path(__file__).parents[1] / "docs/results.md").read_text()
    info = yaml.safe_load(manual.split("```yaml")[1].split("```")[0])
    info["sampler"] = {"evaluate": None}  # Cobaya's mcmc is slow to import
    (tmp_path / "cobaya.yaml").write_text(yaml.safe_dump(info))
    result = run("cobaya-run", "cobaya.yaml", "--output", "chains/run", ranks=2, cwd=tmp_path)
    assert result.returncode == 0, result.stdout + result.stderr
    assert 0 < np.genfromtxt(tmp_path / "chains/run.1.txt", names=True)["chi2"] < np.inf


def test_a_starting_value_that_displaces_its_prior_is_refused(file):
    with pytest.raises(hpclss.InputError, match="b_x_y_z_b1 must have a prior"):
        model_of(file, b_x_y_z_b1={"ref": 2})


@pytest.mark.parametrize(
    ("override", "message"),
    [
        ("method=shapefit", "method: full"),
        ("external={BBN: {quantities: [omega_b], mean: [0.022], sigma: [0.001]}}", "external={}"),
        ("tracers.*.rnage=1", "did you mean 'range'"),
    ],
)
def test_what_it_cannot_do_is_refused(file, override, message):
    with pytest.raises(LoggedError, match=message):
        model_of(file, [override])
