"""Inputs that contradict each other or physics are refused by the command line, and unusual correct ones are not."""

import json
import shutil
from itertools import permutations
from pathlib import Path

import numpy as np
import pytest
import yaml
from launch import call

from hpclss.config.load import load_analysis
from hpclss.consistency.linear import distances, power_at, rough_spectrum, templates
from hpclss.core import Measurement
from hpclss.cosmology import solve_once
from hpclss.cosmology.parameters import CosmologyParameters
from hpclss.covariance.gaussian import correlation_covariance, kaiser_multipoles, power_covariance
from hpclss.errors import InputError
from hpclss.pipeline.checks import check_analysis
from hpclss.pipeline.inputs.tracers import check_inputs

H = 0.6736
FIDUCIAL = {"h": H, "omega_b": 0.02237, "omega_cdm": 0.12, "ln10As": 3.04, "n_s": 0.965}
OTHER = FIDUCIAL | {"h": 0.72}
LINEAR = rough_spectrum(CosmologyParameters(**FIDUCIAL), 0.8)
BINS = 0.01 * (np.arange(1, 32)[:, None] + [0, 1])
K = BINS.mean(axis=1)
SHELLS = 5.0 * (np.arange(4, 30)[:, None] + [0, 1])


def spectrum(b1=2.0, nbar=5e-4, volume=8e9, linear=LINEAR):
    """Kaiser's P0 and P2, and their Gaussian covariance."""
    poles = kaiser_multipoles(power_at(linear, K), b1, linear.f)
    total = poles + np.array([[1 / nbar], [0], [0]])
    return poles[:2], power_covariance((0, 2), BINS, (0, 2, 4), total, volume)


POLES, COVARIANCE = spectrum()
XI = kaiser_multipoles(np.ones(1), 2, LINEAR.f)[:2] * templates(
    LINEAR, Measurement("xi", (0, 2), SHELLS, SHELLS.mean(axis=1), np.zeros(0))
)
XI_COVARIANCE = correlation_covariance((0, 2), SHELLS, LINEAR, 2, 2000, 8e9)
MATTER = power_at(LINEAR, K)[None]
MATTER_COVARIANCE = power_covariance((0,), BINS, (0,), MATTER, 8e9)


def draws(count, seed=0, poles=POLES, covariance=COVARIANCE):
    noise = np.random.default_rng(seed).standard_normal((count, len(covariance))) @ np.linalg.cholesky(covariance).T
    return poles + noise.reshape(count, *poles.shape)


def table(name, poles, bins=BINS, columns=("P0", "P2")):
    np.savetxt(name, np.c_[bins, poles.T])
    edges = ["s_min", "s_max"] if "xi0" in columns else ["k_min", "k_max"]
    return {"file": name, "columns": [*edges, *columns]}


def matrix(values, **settings):
    np.savetxt("covariance.txt", values)
    return {"file": "covariance.txt", **settings}


def tables(name, mocks, **settings):
    files = {key: f"{name}_{key}.txt" for key in ("k", "P0", "P2")}
    for key, values in {"k": K, "P0": mocks[:, 0].T, "P2": mocks[:, 1].T}.items():
        np.savetxt(files[key], values)
    return {"spectra": {"tables": files, "bin_width": 0.01}, **settings}


def generated(seed=1, count=200, **settings):
    suite = {"generate": {"count": count, "seed": seed, "b1": 2}, "box_size": 600, "bin_width": 0.01, "k_max": 0.25}
    return suite | settings


def tracer(**settings):
    defaults = {"z": 0.8, "nbar": 5e-4, "range": [0.02, 0.2]}
    defaults["data"] = settings.get("data") or table("data.txt", POLES)
    defaults["covariance"] = settings.get("covariance") or matrix(COVARIANCE)
    return defaults | settings


def write(tracers, fiducial=FIDUCIAL, **settings):
    cosmology = {"fiducial": fiducial, "vary": {"ln10As": {"uniform": [2, 4]}}}
    tracers = {"A": tracers} if "z" in tracers else tracers
    analysis = {"output": "out", "cosmology": cosmology, "tracers": tracers} | settings
    Path("analysis.yaml").write_text(yaml.safe_dump(analysis))
    return Path("analysis.yaml")


def inputs(tracers, **settings):
    return check_inputs(load_analysis(write(tracers, **settings), []))["A"]


def kinds(tracers, **settings):
    return [caution.kind for caution in inputs(tracers, **settings).cautions]


def refused(words, tracers, command="check", **settings):
    result = call(command, str(write(tracers, **settings)))
    assert result.returncode == 2, result.stderr
    for word in words:
        assert word in result.stderr


@pytest.fixture(autouse=True)
def folder(tmp_path, monkeypatch):
    monkeypatch.chdir(tmp_path)


def test_rough_linear_theory_is_near_class():
    cosmology = CosmologyParameters(h=0.74, omega_b=0.023, omega_cdm=0.1, ln10As=3.2, n_s=0.93, w0=-0.9, Omega_k=0.04)
    exact = solve_once(cosmology, (1.0,))
    rough = rough_spectrum(cosmology, 1.0)
    np.testing.assert_allclose(power_at(rough, K), power_at(exact.spectrum(1.0), K), rtol=0.1)
    assert rough.f == pytest.approx(exact.growth_rate[0], rel=0.01)
    expected = [1 / exact.expansion_rate[0], exact.distance[0] / 2997.92458]
    np.testing.assert_allclose(distances(cosmology, 1.0), expected, rtol=1e-3)


def test_clean_inputs_pass_without_a_caution():
    assert call("check", str(write(tracer()))).returncode == 0
    assert kinds(tracer()) == []


@pytest.mark.parametrize("method", ["full", "shapefit"])
def test_a_box_is_fitted_with_the_distances_of_its_own_cosmology(method):
    settings = tracer(data={"suite": "boxes", "select": 1}, covariance={"suite": "boxes"})
    path = write(settings, suites={"boxes": generated(cosmology=OTHER)}, method=method)
    assert check_analysis(load_analysis(path, []))[-1].exact.observables["A"].references[0].h == 0.72


@pytest.mark.parametrize(
    ("settings", "suites", "words"),
    [
        ({"fiducial": OTHER}, {}, ["A.data", "own cosmology"]),
        ({"fiducial": FIDUCIAL}, {"boxes": {"cosmology": OTHER}}, ["A.data", "own cosmology"]),
        ({}, {"boxes": {"cosmology": OTHER}}, ["A.calibration", "distances"]),
        ({}, {"boxes": {"z": 0.5}}, ["A.data", "z = 0.5"]),
        ({}, {"others": {"z": 0.7}}, ["A.calibration", "z = 0.7"]),
        ({}, {"many": {"z": 0.2}}, ["A.covariance", "z = 0.2"]),
        ({}, {"boxes": {"nbar": 1e-4}}, ["A.data", "nbar"]),
        ({}, {"many": {"nbar": 2e-3}}, ["A.covariance", "nbar"]),
        ({}, {"many": {"box_size": 300}}, ["A.covariance", "volume: 2.16e+08"]),
    ],
)
def test_a_suite_that_contradicts_its_tracer(settings, suites, words):
    named = {"boxes": generated(1, 1), "others": generated(2, 10), "many": generated(3)}
    uses = {"data": {"suite": "boxes"}, "calibration": {"suite": "others"}, "covariance": {"suite": "many"}}
    suites = {name: suite | suites.get(name, {}) for name, suite in named.items()}
    refused(words, tracer(**uses, **settings), suites=suites, theory_error={"envelope": "calibrated"})


@pytest.mark.parametrize(
    ("suite", "settings"),
    [({"z": 0.75}, {}), ({"cosmology": OTHER}, {}), ({"nbar": 5.5e-4}, {}), ({"box_size": 300}, {"volume": 600**3})],
)
def test_covariance_mocks_may_differ_a_little(suite, settings):
    suites = {"boxes": generated(1, 1), "many": generated(2, 999, **suite)}
    assert kinds(tracer(data={"suite": "boxes"}, covariance={"suite": "many", **settings}), suites=suites) == []


@pytest.mark.parametrize(("factor", "scale"), [(1, 1), (1, 0.1), (1, 0.2), (0.1, 1), (0.1, 10)])
def test_the_mean_of_ten_boxes_has_a_tenth_of_the_covariance_of_one(factor, scale):
    settings = tracer(data={"suite": "ten"}, covariance=matrix(factor * COVARIANCE, scale=scale))
    result = inputs(settings, suites={"ten": tables("ten", draws(10))})
    np.testing.assert_allclose(result.calibration_covariance, result.covariance / (10 * factor * scale))


def test_so_has_a_file_that_is_the_mean_of_ten():
    result = inputs(tracer(data=table("mean.txt", POLES) | {"mocks": 10}, covariance=matrix(COVARIANCE, scale=0.1)))
    np.testing.assert_allclose(result.calibration_covariance, result.covariance)


@pytest.mark.parametrize("copy", [shutil.copy, lambda source, target: Path(target).symlink_to(source)])
def test_a_copy_or_link_among_catalogues(copy):
    for number in (1, 2):
        np.save(f"box{number}.npy", np.random.default_rng(number).uniform(0, 200, (2000, 3)))
    copy("box2.npy", "box2_old.npy")
    suite = {"catalogues": {"files": "box*.npy"}, "box_size": 200, "bin_width": 0.02, "k_max": 0.2}
    refused(["box2_old.npy is a duplicate of", "box2.npy"], {}, suites={"boxes": suite})


def test_a_catalogue_in_another_order_is_found_once_it_is_measured():
    points = np.random.default_rng(0).uniform(0, 200, (2, 2000, 3))
    for number, box in enumerate([*points, points[0, ::-1]]):
        np.save(f"box{number}.npy", box)
    suite = {"catalogues": {"files": "box*.npy"}, "box_size": 200, "bin_width": 0.02, "k_max": 0.2}
    refused(["box2.npy is a duplicate of", "box0.npy"], {}, "measure", suites={"boxes": suite})


def test_a_repeated_column_or_a_rounded_copy_of_a_spectrum():
    mocks = draws(4)
    refused(["column 5", "column 2"], tracer(data={"suite": "s"}), suites={"s": tables("s", mocks[[0, 1, 2, 3, 1]])})
    layouts = [table(f"mock{number}.txt", mock) for number, mock in enumerate(mocks)]
    np.savetxt("mock3_short.txt", np.loadtxt("mock3.txt"), fmt="%.6g")
    suite = {"spectra": {"files": "mock*.txt", "columns": layouts[0]["columns"]}}
    refused(["mock3_short.txt", "duplicate"], tracer(data={"suite": "s"}), suites={"s": suite})


def test_two_tracers_with_the_same_data():
    mocks = draws(4)
    suites = {"made": generated(count=4, z=0.8, nbar=5e-4), "read": tables("read", mocks)}
    gaussian = {"gaussian": {"volume": 600**3}}
    for first, second in [
        (table("one.txt", POLES), table("one.txt", POLES)),
        (table("one.txt", POLES), table("shorter.txt", POLES[:, :25].round(2), BINS[:25])),
        ({"suite": "made"}, {"suite": "made", "select": 2}),
        ({"suite": "read", "select": "1-3"}, table("third.txt", mocks[2])),
    ]:
        tracers = {"A": tracer(data=first, covariance=gaussian), "B": tracer(data=second, covariance=gaussian)}
        refused(["tracers.B.data", "of A", "twice"], tracers, suites=suites)


def test_two_tracers_may_share_a_suite_or_a_file_but_no_numbers():
    halves = {"A": tracer(data={"suite": "s", "select": "1-2"}), "B": tracer(data={"suite": "s", "select": "3-4"})}
    assert kinds(halves, suites={"s": tables("s", draws(4))}) == []
    assert kinds({"A": tracer(range=[0.02, 0.1]), "B": tracer(range=[0.1, 0.2])}) == []


def test_external_data_given_twice():
    bbn = {"quantities": ["omega_b"], "mean": [0.0222], "sigma": [0.0005]}
    refused(["external.second", "external.first"], tracer(), external={"first": bbn, "second": bbn})
    cosmology = {"fiducial": FIDUCIAL, "vary": {"omega_b": {"normal": [0.0222, 0.0005]}}}
    refused(["external.bbn", "cosmology.vary.omega_b"], tracer(), external={"bbn": bbn}, cosmology=cosmology)
    old = {"quantities": [f"DM_over_rd({z})" for z in (0.51, 0.706, 2.33)], "mean": [13, 17, 39], "sigma": [1, 1, 1]}
    refused(["effective redshifts"], tracer(), external={"old": old, "new": old | {"sigma": [0.5, 0.5, 0.5]}})


@pytest.mark.parametrize("theory_error", [None, {"envelope": "calibrated"}, {"envelope": "inferred"}])
@pytest.mark.parametrize(
    ("poles", "bins", "columns", "cause"),
    [
        (POLES[::-1], BINS, ("P0", "P2"), "swapped"),
        (spectrum(b1=1.2)[0][::-1], BINS, ("P0", "P2"), "swapped"),
        (POLES, BINS * H, ("P0", "P2"), "k in 1/Mpc"),
        (POLES / H**3, BINS * H, ("P0", "P2"), "k in 1/Mpc"),
        (POLES / H**3, BINS, ("P0", "P2"), "P in Mpc³"),
        (POLES * K, BINS, ("P0", "P2"), "kP"),
        (POLES * K**3 / (2 * np.pi**2), BINS, ("P0", "P2"), "power of k"),
        (POLES * [[1], [0.01]], BINS, ("P0", "P2"), "real space"),
        (POLES * [[1], [-1]], BINS, ("P0", "P2"), "sign"),
        (POLES / (2 * np.pi) ** 3, BINS, ("P0", "P2"), "(2π)³"),
        (POLES * 1e9, BINS, ("P0", "P2"), "units"),
        (MATTER / H**3, BINS, ("Pmm",), "P in Mpc³"),
        (4 * MATTER, BINS * H, ("Pgg",), "k in 1/Mpc"),
        (2 * MATTER * K, BINS, ("Pgm",), "kP"),
    ],
)
def test_spectra_that_cannot_be_what_they_are_said_to_be(poles, bins, columns, cause, theory_error):
    covariance = {"gaussian": {"volume": 8e9, "b1": 2}}
    settings = tracer(data=table("wrong.txt", poles, bins, columns), covariance=covariance)
    refused(["wrong.txt", cause], settings, theory_error=theory_error)


def test_data_are_judged_before_the_mocks_of_their_covariance_are_made():
    settings = tracer(data=table("wrong.txt", POLES[::-1]), covariance={"suite": "many"})
    refused(["wrong.txt", "swapped"], settings, suites={"many": generated(box_size=1000)})


def test_shot_noise_left_in():
    poles, covariance = spectrum(nbar=1e-4)
    data = table("wrong.txt", poles + np.array([[1e4], [0]]))
    refused(["wrong.txt", "shot noise left in"], tracer(data=data, covariance=matrix(covariance), nbar=1e-4))
    assert kinds(tracer(data=data, covariance=matrix(covariance), nbar=None)) == ["shot_noise"]


@pytest.mark.parametrize(
    ("poles", "bins", "cause"),
    [(XI[::-1], SHELLS, "swapped"), (XI, SHELLS / H, "s in Mpc"), (XI * SHELLS.mean(axis=1) ** 2, SHELLS, "s²ξ")],
)
def test_correlation_functions_that_cannot_be(poles, bins, cause):
    data = table("wrong.txt", poles, bins, ("xi0", "xi2"))
    refused(["wrong.txt", cause], tracer(data=data, covariance=matrix(XI_COVARIANCE), range=[30, 150]))


def _by_bin(covariance):
    order = np.arange(len(covariance)).reshape(2, -1).T.ravel()
    return covariance[np.ix_(order, order)]


@pytest.mark.parametrize(
    ("damage", "cause"),
    [
        (_by_bin, "k-major"),
        (lambda right: right / np.sqrt(np.outer(np.diag(right), np.diag(right))), "correlation matrix"),
        (np.linalg.inv, "precision matrix"),
        (lambda right: np.diag(np.sqrt(np.diag(right))), "standard deviations in place"),
        (lambda right: np.diag(np.diag(right) ** 2), "squared"),
    ],
)
def test_matrices_that_are_not_the_covariance(damage, cause):
    words = ["covariance.txt", cause]
    refused(words, tracer(covariance=matrix(damage(COVARIANCE)), nbar=None))
    xi = table("xi.txt", XI, SHELLS, ("xi0", "xi2"))
    refused(words, tracer(data=xi, covariance=matrix(damage(XI_COVARIANCE)), range=[30, 150]))
    if damage is not _by_bin:
        matter = table("matter.txt", MATTER, columns=("Pmm",))
        refused(words, tracer(data=matter, covariance=matrix(damage(MATTER_COVARIANCE)), nbar=None))


def test_volumes_in_other_units():
    refused(["gaussian.volume", "(Gpc/h)³"], tracer(covariance={"gaussian": {"volume": 8}}))
    refused(["volume is 8", "(Gpc/h)³"], tracer(covariance=matrix(COVARIANCE, volume=8, mock_volume=8e9)))
    relative = inputs(tracer(covariance=matrix(COVARIANCE, volume=64, mock_volume=8)))
    np.testing.assert_allclose(relative.covariance, inputs(tracer()).covariance / 8)


def test_a_file_with_the_covariance_of_a_larger_box():
    suite = tables("small", draws(1, covariance=8 * COVARIANCE), box_size=1000)
    refused(["covariance.txt", "another volume"], tracer(data={"suite": "small"}), suites={"small": suite})


def test_the_box_size_of_a_file_counts_as_that_of_a_suite():
    data = table("data.txt", POLES) | {"box_size": 600}
    suites = {"many": generated(box_size=300)}
    refused(["A.covariance", "volume: 2.16e+08"], tracer(data=data, covariance={"suite": "many"}), suites=suites)
    refused(["covariance.txt", "another volume"], tracer(data=data | {"mocks": 1}))
    mean = data | {"box_size": 2000, "mocks": 25}
    assert kinds(tracer(data=mean, covariance=matrix(COVARIANCE, scale=0.04))) == []
    assert kinds(tracer(data=mean, covariance=matrix(COVARIANCE / 25, scale=0.04))) == ["volume"]


@pytest.mark.parametrize(("of_data", "of_mocks"), [(8, 0), (7, 11), (4, 6)])
def test_covariance_mocks_may_have_other_fingers_of_god(of_data, of_mocks):
    mu, weights = np.polynomial.legendre.leggauss(20)
    projections = np.polynomial.legendre.legvander(mu, 4)[:, ::2] * np.outer(weights, [0.5, 2.5, 4.5])

    def multipoles(sigma):
        kaiser = np.outer(power_at(LINEAR, K), (3.3 + LINEAR.f * mu**2) ** 2)
        return (kaiser / (1 + np.outer(K, sigma * mu) ** 2 / 2) ** 2 @ projections).T

    covariance = power_covariance((0, 2), BINS, (0, 2, 4), multipoles(of_mocks) + np.array([[500], [0], [0]]), 1e11)
    data = table("data.txt", multipoles(of_data)[:2]) | {"box_size": 4640}
    settings = tracer(data=data, covariance=matrix(covariance, mocks=1000), nbar=2e-3)
    assert call("check", write(settings)).returncode == 0


def averaged_over_axes(b1, nbar, volume=8e9):
    """The Gaussian covariance of P0 and P2 that are each the mean over the lines of sight x, y and z of one box."""
    directions = np.random.default_rng(0).normal(size=(3, 4000))
    mu_squared = directions**2 / np.sum(directions**2, axis=0)
    kaiser = b1 + LINEAR.f * mu_squared
    cross = np.einsum("k,am,bm->kabm", power_at(LINEAR, K), kaiser, kaiser) + 1 / nbar
    weights = np.array([np.ones_like(mu_squared), 2.5 * (3 * mu_squared - 1)]) / 3
    modes = volume * np.diff(BINS**3)[:, 0] / (6 * np.pi**2)
    blocks = 2 * np.einsum("iam,jbm,kabm->ijk", weights, weights, cross**2) / directions.shape[1] / modes
    return np.block([[np.diag(block) for block in row] for row in blocks])


@pytest.mark.parametrize(("b1", "nbar"), [(2.0, 5e-4), (2.0, 5e-5), (1.0, 3e-3)])
def test_a_covariance_of_three_lines_of_sight_is_not_taken_for_swapped_multipoles(b1, nbar):
    poles, single = spectrum(b1, nbar)
    data = table("data.txt", poles) | {"box_size": 2000}
    (caution,) = inputs(
        tracer(data=data, nbar=nbar, covariance=matrix(averaged_over_axes(b1, nbar), mocks=1000))
    ).cautions
    assert "three lines of sight" in caution.message
    swapped = np.roll(single, len(K), axis=(0, 1))
    refused(["swapped"], tracer(data=data, nbar=nbar, covariance=matrix(swapped, mocks=1000)))


def test_errors_far_smaller_than_the_noise_of_the_mocks():
    settings = tracer(data={"suite": "ten"}, covariance=matrix(COVARIANCE, scale=0.01))
    refused(["covariance.txt", "scatter"], settings, suites={"ten": tables("ten", draws(10))})
    settings = tracer(data={"suite": "one"}, covariance={"gaussian": {"volume": 8e9}})
    refused(["A.covariance", "8e+09", "2.16e+08"], settings, suites={"one": generated(count=1)})


def test_the_shot_noise_of_another_tracer():
    sparse = tracer(covariance=matrix(spectrum(nbar=5e-5)[1]))
    refused(["covariance.txt", "another tracer's"], sparse)
    refused(["covariance.txt", "another tracer's"], sparse, model={"priors": "boss_maxf"})
    assert kinds(sparse | {"nbar": None}) == ["shot_noise"]
    refused(["nbar is 2000", "1/nbar"], tracer(nbar=2000))


def test_a_density_far_from_that_of_the_covariance():
    poles, covariance = spectrum(nbar=2e-4)
    settings = tracer(covariance=matrix(covariance))
    refused(["covariance.txt", "is nbar too high"], settings | {"nbar": 2e-3})
    assert "shot_noise" in kinds(settings | {"nbar": 8e-4})
    assert kinds(settings | {"nbar": 4e-4}) == kinds(settings | {"nbar": 1e-4}) == []
    refused(["covariance.txt", "is nbar too low"], settings | {"nbar": 2e-5})
    assert kinds(settings | {"nbar": 6e-5}) == ["shot_noise"]
    suites = {"many": tables("many", draws(1000, 0, poles, covariance))}
    refused(["suite 'many'", "is nbar too high"], tracer(nbar=2e-3, covariance={"suite": "many"}), suites=suites)


def test_a_forecast_without_shot_noise_is_not_refused():
    assert kinds(tracer(covariance=matrix(spectrum(nbar=1e3)[1]))) == ["shot_noise"]


@pytest.mark.parametrize(("nbar", "cause"), [(2e-3, "is nbar too high"), (2e-5, "is nbar too low"), (2e-4, None)])
def test_the_scatter_of_the_data_judges_the_density_of_a_gaussian_covariance(nbar, cause):
    suites = {"boxes": tables("boxes", draws(25, 0, *spectrum(nbar=2e-4)))}
    settings = tracer(data={"suite": "boxes"}, covariance={"gaussian": {"volume": 8e9}}, nbar=nbar, range=[0.02, 0.3])
    result = call("check", write(settings, suites=suites))
    assert result.returncode == 0
    assert cause in result.stdout if cause else "Caution" not in result.stdout


@pytest.mark.parametrize("seed", range(3))
def test_a_box_with_the_covariance_of_another_bias(seed):
    """The two tracers have one ratio of noise to power, so the variances alone are those of another volume."""
    poles, covariance = spectrum(b1=1.0, nbar=1.5e-3)
    boxes = {"box": tables("box", draws(1, seed), box_size=2000)}

    def with_mocks(mocks):
        return tracer(data={"suite": "box"}, covariance=matrix(np.cov(mocks.reshape(1000, -1).T), mocks=1000))

    assert kinds(with_mocks(draws(1000, 10 + seed)), suites=boxes) == []
    refused(["covariance.txt", "another tracer's"], with_mocks(draws(1000, 0, poles, 9 * covariance)), suites=boxes)


@pytest.mark.parametrize("header", ["", "shotnoise = 1000"])
def test_the_covariance_shows_shot_noise_left_in_a_dense_tracer(header):
    poles, covariance = spectrum(nbar=1e-3)
    data = table("wrong.txt", poles + np.array([[1e3], [0]]))
    np.savetxt("wrong.txt", np.loadtxt("wrong.txt"), header=header)
    settings = tracer(data=data, covariance=matrix(covariance, mocks=1000), nbar=1e-3)
    refused(["wrong.txt", "shot noise left in"], settings)
    assert kinds(settings | {"covariance": matrix(covariance)}) == ["shot_noise"]


def _verdict(analysis, *options):
    path = Path(__file__).parents[1] / f"params/{analysis}.yaml"
    result = call("check", path, "--output", Path("out").resolve(), *(f"--set={each}" for each in options))
    return result.returncode, result.stdout + result.stderr


@pytest.mark.parametrize(("name", "nbar"), [("LRG", 1.002e-3), ("ELG", 2.836e-3), ("QSO", 1.268e-4)])
def test_a_wrong_density_or_noise_left_in_the_desi_mocks(data, name, nbar):
    others = [f"tracers.{other}=null" for other in ("LRG", "ELG", "QSO") if other != name]
    for factor, cause in [(10, "is nbar too high"), (0.1, "is nbar too low")]:
        changes = f"tracers.{name}.nbar={factor * nbar}", f"tracers.{name}.range.1=0.2"
        status, output = _verdict("desi_abacus", *others, *changes)
        assert (status, cause in output) == (2, True), output
    values = np.loadtxt(next(data.glob(f"desi_abacus/*{name}_mean*")))
    values[:, 1] += 1 / nbar
    np.savetxt("noisy.txt", values)
    status, output = _verdict("desi_abacus", f"tracers.{name}.data.file={Path('noisy.txt').resolve()}")
    assert (status, "shot noise left in" in output) == (2, True), output


@pytest.mark.parametrize(("name", "other"), list(permutations(["LRG", "ELG", "QSO"], 2)))
def test_the_covariance_of_another_desi_tracer(data, name, other):
    file = next(data.glob(f"desi_abacus/*{other}_covariance*"))
    covariance = f"tracers.{name}.covariance={{file: {file}, mocks: 1000, scale: {25 if other == 'LRG' else 1}}}"
    status, output = _verdict("desi_abacus", covariance, "tracers.*.range.1=0.2")
    assert (status, f"tracers.{name}" in output, "another tracer's" in output) == (2, True, True), output


def test_two_blocks_of_a_joint_file_exchanged(data):
    status, output = _verdict("desi_hexadecapole", "tracers.LRG.covariance.block=2", "tracers.ELG.covariance.block=1")
    assert (status, "Mono+Quad+Hex.txt" in output, "another tracer's" in output) == (2, True, True), output


def test_a_window_that_is_missing_or_needless(data):
    assert "Caution" not in _verdict("boss_dr12")[1]
    assert _verdict("boss_dr12", "tracers.*.window=null")[1].count("there is no 'window'") == 4
    window = f"{{multipoles: {data}/boss_dr12/ngc_z1/window.dat, r_span: [0.01, 1000]}}"
    assert "is 'window' needed" in _verdict("boss_dr12_bispectrum", f"tracers.NGC_z1.observables.P.window={window}")[1]


@pytest.mark.parametrize(
    ("column", "factor", "status", "cause"),
    [("B0", H**-6, 2, "Mpc⁶"), ("B2", 1, 2, "another multipole"), ("B0", -1, 2, "sign"), ("B0", H**6, 0, "h⁶")],
)
def test_a_bispectrum_that_cannot_be_the_monopole(data, column, factor, status, cause):
    values = np.loadtxt(data / "boss_pqb/multipoles/boss_bk_ngc_z1.dat")
    np.savetxt("bk.txt", np.c_[values[:, :3], factor * values[:, 3 + (column == "B2")]])
    others = [f"tracers.{patch}=null" for patch in ("SGC_z1", "NGC_z3", "SGC_z3")]
    file = f"tracers.NGC_z1.observables.B.data.file={Path('bk.txt').resolve()}"
    found, output = _verdict("boss_dr12_bispectrum", *others, file)
    assert (found, "bk.txt" in output, cause in output) == (status, True, True), output


@pytest.mark.parametrize("patch", ["NGC_z1", "SGC_z1", "NGC_z3", "SGC_z3"])
def test_one_patch_of_boss_in_other_units(data, patch):
    np.savetxt("pk.txt", np.loadtxt(data / f"boss_dr12/{patch.lower()}/pk.dat") / [1, H**3, H**3, H**3])
    assert "P in Mpc³" in _verdict("boss_dr12", f"tracers.{patch}.data.file={Path('pk.txt').resolve()}")[1]


def test_an_exported_covariance_and_mean_remember_their_boxes():
    suites = {"small": tables("small", draws(100, covariance=8 * COVARIANCE), box_size=1000)}
    suites["large"] = tables("large", draws(10), box_size=2000)
    assert call("covariance", str(write({}, suites=suites))).returncode == 0
    data = {"file": "out/suites/large/mean.txt"}
    covariance = {"file": "out/suites/small/covariance.txt"}
    refused(["covariance.txt", "volume: 8e+10"], tracer(data=data, covariance=covariance))
    assert kinds(tracer(data=data, covariance=covariance | {"volume": 8e10})) == ["few_mocks"]


def test_mocks_of_another_tracer():
    other, covariance = spectrum(b1=1.2)
    calibrated = {"envelope": "calibrated"}
    words = ["other.txt", "another tracer"]
    refused(words, tracer(calibration=table("other.txt", other)), theory_error=calibrated)
    refused(["other.txt", "swapped"], tracer(calibration=table("other.txt", POLES[::-1])), theory_error=calibrated)
    assert kinds(tracer(calibration=table("near.txt", 1.08 * POLES)), theory_error=calibrated) == []
    suites = {"many": tables("many", draws(100, poles=other, covariance=covariance))}
    refused(["A.covariance", "another tracer"], tracer(covariance={"suite": "many"}), suites=suites)
    stored = {"observable": "multipoles", "ell": [0] * len(K) + [2] * len(K), "k": [*K, *K]}
    stored = {"tracers": {"A": stored | {"mean_of_mocks": other.ravel()}}}
    Path("stored.json").write_text(json.dumps(stored, default=list))
    refused(["stored.json", "another tracer"], tracer(), theory_error={"file": "stored.json"})


def test_too_few_mocks():
    def with_mocks(count):
        return tracer(covariance=matrix(COVARIANCE, mocks=count))

    with pytest.raises(InputError, match=r"too few mocks: .*; (\d+) mocks, or wider or fewer bins") as refusal:
        inputs(with_mocks(44))
    enough = int(str(refusal.value).split("; ")[-1].split()[0])
    refused(["too few mocks"], with_mocks(enough - 1))
    assert kinds(with_mocks(enough)) == ["few_mocks"]
    assert kinds(with_mocks(1000)) == []


def test_84_mocks_for_76_values():
    bins = 0.005 * (np.arange(2, 40)[:, None] + [0, 1])
    poles = kaiser_multipoles(power_at(LINEAR, bins.mean(axis=1)), 2.0, LINEAR.f)
    covariance = power_covariance((0, 2), bins, (0, 2, 4), poles + np.array([[2000], [0], [0]]), 8e9)
    settings = tracer(data=table("fine.txt", poles[:2], bins), range=[0.01, 0.2])
    words = ["84 mocks for 76 fitted values", "mocks, or wider or fewer bins with", "under 5"]
    refused(words, settings | {"covariance": matrix(covariance, mocks=84)})
    result = call("check", write(settings | {"covariance": matrix(covariance, mocks=200)}))
    assert (result.returncode, "would bring that under 1.3" in result.stdout) == (0, True)


@pytest.mark.parametrize("seed", [*range(40), 55, 75, 85, 129, 145, 149, 207])  # the last have strong fingers of God
def test_correct_data_of_any_tracer_volume_and_cosmology_are_accepted(seed):
    random = np.random.default_rng(seed)
    z = float(random.uniform(0, 3))
    truth = FIDUCIAL | {"h": random.uniform(0.56, 0.8), "omega_cdm": random.uniform(0.09, 0.15)}
    linear = rough_spectrum(CosmologyParameters(**truth | {"ln10As": random.uniform(2.6, 3.2)}), z)
    nbar = float(10 ** random.uniform(-4.5, -2))
    poles, covariance = spectrum(random.uniform(0.7, 4), nbar, 10 ** random.uniform(7.5, 12), linear)
    poles = poles * np.exp(-np.outer([1, 4], K**2) * random.uniform(0, 15))  # fingers of God
    data = table("data.txt", draws(1, seed, poles, covariance)[0])
    sample = np.cov(draws(100, seed, poles, covariance).reshape(100, -1).T)
    settings = tracer(z=z, nbar=nbar if seed % 2 else None, data=data, covariance=matrix(sample, mocks=100))
    accepted = inputs(settings)
    assert accepted.data.poles.shape == (2, 18)
    doubts = {caution.kind for caution in accepted.cautions if "give the tracer's nbar" not in caution.message}
    assert doubts.isdisjoint({"shot_noise", "covariance_shape", "window"})


def test_every_shipped_analysis_is_accepted(data):
    for path in sorted((Path(__file__).parents[1] / "params").glob("*.yaml")):
        if path.stem == "desi_dr1_full_shape" and not (data / "desi_dr1").exists():
            continue
        analysis = load_analysis(path, [])
        if not any(each.data.synthetic or each.covariance.gaussian for each in analysis.observables.values()):
            cautions = {caution.kind for each in check_inputs(analysis).values() for caution in each.cautions}
            assert cautions <= {"few_mocks"}, path


def _public_data(data):
    """Yield the redshift, density, table, columns, bin width and covariance of the data that no params/ file fits."""
    multipoles = ["k", "P0", "P2", "P4"]
    for path in sorted(data.glob("boss_pqb/2022/boss_pk_*")):
        covariance = np.loadtxt(str(path).replace("boss_pk", "boss_cov"))[:234, :234]
        yield 0.38 if "z1" in path.name else 0.61, 3e-4, np.loadtxt(path), multipoles, 0.005, covariance
    for path in sorted(data.glob("boss_pqb/mocks/*.npz")):
        mocks = np.load(path)
        covariance = np.cov(mocks["P"].reshape(len(mocks["P"]), -1).T)
        covariance = covariance if len(mocks["P"]) > 1000 else np.diag(np.diag(covariance))
        for poles in (mocks["P"].mean(axis=0), *mocks["P"][:3]):
            yield 0.38 if "z1" in path.name else 0.6, 3e-4, np.c_[mocks["k"], poles.T], multipoles, 0.005, covariance
    for path in sorted(data.glob("eboss_lrg_elg/**/*GC_*_P.txt")):
        cap, sample, _ = path.stem.split("_")
        block, z, nbar = {"LRG": (0, 0.7, 5e-5), "ELG": (1, 0.845, 2.4e-4), "X": (2, 0.77, None)}[sample]
        rows = slice(90 * block, 90 * block + 90)
        covariance = np.loadtxt(data / f"eboss_lrg_elg/cov_{cap}_L024E024X024_PPP.txt")[rows, rows]
        yield z, nbar, np.loadtxt(path), multipoles, 0.01, covariance
    for path in sorted(data.glob("quijote_lh_rsd/dir*/Pk_m_RS*")):
        yield float(path.stem.split("=")[1]), 1.0, np.loadtxt(path)[:60], multipoles, 2 * np.pi / 1000, 1e9
    halos = data / "abacus_real/hugebase_c000_ph000_z1.1"
    k = np.load(halos / "ks.npy")[1:200]
    for name, column in {"mm": "Pmm", "hm": "Pgm", "hh": "Pgg"}.items():
        yield 1.1, 1e-3, np.c_[k, np.load(halos / f"Pk_{name}.npy")[1:200]], ["k", column], None, 8e9


def test_every_other_public_data_set_is_accepted_with_plancks_cosmology(data):
    count = 0
    for z, nbar, values, columns, width, covariance in _public_data(data):
        if width:
            lower = np.floor(values[:, 0] / width) * width
            edges = np.c_[lower, lower + width]
        else:
            middles = np.r_[0, (values[1:, 0] + values[:-1, 0]) / 2, values[-1, 0] + 0.001]
            edges = np.c_[middles[:-1], middles[1:]]
        errors = matrix(covariance) if np.ndim(covariance) else {"gaussian": {"volume": covariance, "b1": 2}}
        settings = tracer(z=z, nbar=nbar, data=table("d.txt", values[:, 1:].T, edges, columns[1:]), covariance=errors)
        lacks_its_window = width == 0.01  # eBOSS
        assert set(kinds(settings)) <= ({"window"} if lacks_its_window else set()), (z, columns, count)
        count += 1
    assert count > 50
