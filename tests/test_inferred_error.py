"""Theoretical error whose size is fitted: its likelihood, its shapes, and what a fit says of it."""

import numpy as np
import pytest
from launch import run
from scipy.special import spherical_jn
from scipy.stats import multivariate_normal
from small_analyses import AMPLITUDE, FIDUCIAL, tracer, write_analysis

import hpclss
from hpclss.config.load import load_analysis
from hpclss.data import DataVector, join
from hpclss.emulator.polynomial import constant_emulator
from hpclss.likelihood.block import Block
from hpclss.likelihood.gaussian import Likelihood
from hpclss.parameters import Prior
from hpclss.pipeline.checks import check_analysis
from hpclss.problem import SIZE_PRIOR
from hpclss.runner.runner import Runner
from hpclss.theory.correlation import in_separations
from hpclss.theory.geometry import at_points, through_matrix
from hpclss.theory.truncation import observed_covariance, true_wavenumbers
from hpclss.theory_error.covariance import smooth_covariance
from hpclss.theory_error.estimate import starting_errors


def random_vector(random, name, size, parts):
    root = random.normal(size=(size, 2 * size))
    curves = random.normal(size=(parts, size, 3))
    scaled = {f"{name}.log_{n}": each @ each.T for n, each in enumerate(curves)}
    columns = np.full(size, name), np.zeros(size, int), np.arange(size, dtype=float), random.normal(size=size)
    return DataVector(*columns, root @ root.T / size, scaled=scaled)


def random_block(random, data):
    b, c, d = (f"{data.names[0]}.{name}" for name in "bcd")
    monomials = ((), (b, b), (c,), (b, d))
    priors = {b: Prior(uniform=(0, 2)), c: Prior(normal=(1, 2)), d: Prior(normal=(-1, 0.5))}
    terms = constant_emulator(random.normal(size=(4, len(data.values))))
    return Block(data, (), terms, monomials, priors | dict.fromkeys(data.scaled, SIZE_PRIOR), (c, d))


@pytest.mark.parametrize("seed", range(3))
def test_likelihood_is_the_gaussian_of_the_whole_covariance(seed):
    random = np.random.default_rng(seed)
    shared = join([random_vector(random, "A", 20, 2), random_vector(random, "B", 15, 1)])
    vectors = shared, random_vector(random, "C", 40, 1), random_vector(random, "D", 12, 0)
    blocks = [random_block(random, data) for data in vectors]
    likelihood = Likelihood(blocks, {})
    point = {name: random.uniform(*prior.span) for name, prior in likelihood.priors.items()}
    best = likelihood.complete(point)

    expected = 0
    for block in blocks:
        mean, sigma = np.array([block.priors[name].normal for name in block.linear]).T
        centre = point | dict(zip(block.linear, mean, strict=True))
        design = np.array([block.model(centre | {n: centre[n] + 1}) - block.model(centre) for n in block.linear])
        total = block.data.covariance + design.T * sigma**2 @ design
        total = total + sum(10 ** (2 * point[name]) * part for name, part in block.data.scaled.items())
        expected += multivariate_normal(block.model(centre), total).logpdf(block.data.values)
        linear = mean + sigma**2 * (design @ np.linalg.solve(total, block.data.values - block.model(centre)))
        assert [best[name][0] for name in block.linear] == pytest.approx(linear, rel=1e-7)
    assert likelihood(point) == pytest.approx(expected, abs=1e-7)


def envelope_at(k):
    return np.array([1, -0.5, 0.2])[:, None] * k**2 * np.exp(-((k / 0.2) ** 2))


def at_true_points(k, ells):
    ell, centre = np.repeat(ells, len(k)), np.tile(k, len(ells))
    data = DataVector(np.full(len(ell), "A"), ell, centre, np.zeros(len(ell)), np.eye(len(ell)))
    return smooth_covariance(data, envelope_at(k)[np.array(ells) // 2].ravel(), 0.1, 2.0)


def observed(bands, ells):
    return observed_covariance(envelope_at(true_wavenumbers(bands)), bands, ells, 0.1, 2.0)


def test_error_at_points_and_through_a_window():
    k = np.linspace(0.02, 0.3, 15)
    assert observed(at_points(k), (0, 4)) == pytest.approx(at_true_points(k, (0, 4)), abs=2e-9)
    window = np.random.default_rng(0).uniform(size=(2 * 4, 3 * 15)) / 45
    expected = window @ at_true_points(k, (0, 2, 4)) @ window.T
    assert observed(through_matrix(k, window.reshape(2, 4, 3, 15)), (0, 2)) == pytest.approx(expected, rel=1e-5)


def test_error_in_xi_is_the_hankel_transform():
    s, k = np.array([16.0, 22.0, 30.0]), np.arange(0.002, 0.8, 0.004)
    transform = np.zeros((2, len(s), 2, len(k)))
    for n in (0, 1):
        transform[n, :, n] = (-1) ** n * spherical_jn(2 * n, np.outer(s, k)) * k**2 * 0.004 / (2 * np.pi**2)
    transform = transform.reshape(2 * len(s), -1)
    expected = transform @ at_true_points(k, (0, 2)) @ transform.T
    covariance = observed(in_separations(np.column_stack([s, s]), (0, 2)), (0, 2))
    assert covariance == pytest.approx(expected, abs=5e-3 * expected.max())


def without_mocks(**settings):
    return tracer(0.8, **settings) | {"calibration": None}


@pytest.mark.parametrize(
    ("settings", "expected"),
    [
        ({}, {"mocks": "calibrated", "alone": "inferred", "xi": "inferred"}),
        ({"envelope": "inferred"}, dict.fromkeys(("mocks", "alone", "xi"), "inferred")),
        ({"envelope": "calibrated"}, dict.fromkeys(("mocks", "alone"), "calibrated")),
        ({"k_fid": 0.14}, dict.fromkeys(("mocks", "alone"), "calibrated")),
        ({"cosmology": {"ln10As": 3.1}}, dict.fromkeys(("mocks", "alone"), "calibrated")),
        (None, {}),
    ],
)
def test_which_error_each_tracer_gets(tmp_path, settings, expected):
    xi = without_mocks(observable="xi", bin_width=5, limits=(30, 130))
    xi["covariance"]["gaussian"]["b1"] = 2
    tracers = {"mocks": tracer(0.8), "alone": without_mocks(), "xi": xi}
    (problem,) = check_analysis(
        load_analysis(write_analysis(tmp_path, AMPLITUDE, tracers=tracers, theory_error=settings))
    )
    assert {name: recipe.envelope for name, recipe in problem.theory_errors.items()} == expected
    assert ("alone.log_lambda4" in problem.sampled) == (expected.get("alone") == "inferred")


def test_an_inferred_error_takes_no_k_fid(tmp_path):
    file = write_analysis(
        tmp_path, AMPLITUDE, tracers={"A": tracer(0.8)}, theory_error={"envelope": "inferred", "k_fid": 0.1}
    )
    with pytest.raises(hpclss.InputError, match="'k_fid' belongs to a calibration"):
        load_analysis(file)


def test_a_missing_term_is_taken_for_error_and_not_for_cosmology():
    """The data have a k⁴ term that the model is denied."""
    lacking = without_mocks(limits=(0.02, 0.3), b1=2.0, b4=600.0) | {"nuisance": {"b4": 0, "b2": 0, "bG2": 0}}
    analysis = {
        "cosmology": {"fiducial": FIDUCIAL, "vary": AMPLITUDE},
        "model": {"basis": "eastcoast", "priors": "galaxies"},
        "tracers": {"A": lacking},
        "sampler": {"runs": 1, "live_points": 60},
    }
    sharp, result = (hpclss.run(analysis | {"theory_error": settings}) for settings in (None, {}))
    assert not sharp.trusted
    assert result.trusted
    amplitude = result.parameters["ln10As"]
    assert abs(amplitude["mean"] - FIDUCIAL["ln10As"]) < 2.5 * amplitude["std"]

    error = result.summary["theory_error"]["A"]
    assert error["sizes"]["lambda4"]["interval_95"][0] > 10 * 10 ** SIZE_PRIOR.span[0]
    assert 0.08 < error["overtakes_at"]["2"] < 0.25
    assert result.summary["chi2"] == pytest.approx(result.summary["dof"], rel=0.5)
    assert result.predict()["A"].ravel() == pytest.approx(result.posterior["tracers"]["A"]["best_fit"], abs=10)


def small_analysis(folder, **settings):
    return write_analysis(folder, AMPLITUDE, tracers={"A": without_mocks()}, theory_error={}, **settings)


def test_the_shapes_forget_the_fiducial_amplitude(tmp_path):
    file, values = small_analysis(tmp_path), []
    for start in (2.85, 3.15):
        truth = "tracers.A.data.synthetic.cosmology={ln10As: 3.0}"
        likelihood = hpclss.load_likelihood(file, [truth, f"cosmology.fiducial.ln10As={start}"])
        values.append(likelihood.blocks[0].data.scaled["A.log_lambda4"])
    assert values[0] == pytest.approx(values[1], abs=0.01 * values[0].max())


def test_a_perturbative_envelope_leaks_through_a_boxs_modes(tmp_path):
    box = without_mocks() | {"ells": [0, 2, 4]}
    box["data"]["box_size"] = 500
    curves = []
    for averaged in (None, False):
        tracers = {"A": box | {"mode_averaged": averaged}}
        file = write_analysis(tmp_path, AMPLITUDE, tracers=tracers, theory_error={"envelope": "envelope1"})
        (problem,) = check_analysis(load_analysis(file))
        curves.append(starting_errors(problem, Runner(quiet=True))["A"].curves["envelope1"].reshape(3, -1))
    ratio = curves[0] / curves[1]
    assert ratio[0, 6:-1] == pytest.approx(1, abs=0.04)
    assert np.abs(ratio[2] - 1).max() > 1


@pytest.mark.slow
def test_every_command_takes_an_inferred_error(tmp_path):
    file, output = small_analysis(tmp_path), tmp_path / "out"

    def command(*words):
        result = run("hpclss", words[0], file, *words[1:], cwd=tmp_path)
        assert result.returncode == 0, result.stderr
        return result.stdout

    assert "lambda4/sigma" in command("calibrate")
    (output / "theory_error.json").rename(tmp_path / "stored.json")
    assert "delta_k x2" in command("stability")
    assert "inferred with the other parameters" in command("run", "--set", "theory_error.file=stored.json")
    assert (output / "report/envelope.pdf").exists()
    assert "lambda4" in command("fit", "--set", "method=shapefit")
