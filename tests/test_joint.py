"""Joint vectors: which observables share a covariance, the rows that each takes, and the likelihood that results."""

import copy

import numpy as np
import pytest
from scipy.linalg import block_diag
from small_analyses import AMPLITUDE, FIDUCIAL, tracer

import hpclss
from hpclss.config.load import load_analysis
from hpclss.data import hartlap_factor, percival_factor
from hpclss.errors import InputError
from hpclss.pipeline.checks import check_analysis
from hpclss.pipeline.inputs.tracers import check_inputs

BINS = 18
BAO = {"data": {"array": [1.01, 0.99], "columns": ["qpar", "qper"]}}
BAO_COVARIANCE = np.array([[4e-4, -8e-5], [-8e-5, 1e-4]])


def analysis(tracers, **settings):
    cosmology = {"fiducial": FIDUCIAL, "vary": AMPLITUDE}
    return {"cosmology": cosmology, "tracers": tracers, "sampler": {"runs": 1, "live_points": 60}} | settings


def inputs_of(tracers, **settings):
    return check_inputs(load_analysis(analysis(tracers, **settings)))


def problem_of(tracers, **settings):
    return check_analysis(load_analysis(analysis(tracers, **settings)))[0]


def refused(tracers, *words, **settings):
    with pytest.raises(InputError) as error:
        problem_of(tracers, **settings)
    assert all(word in str(error.value) for word in words), str(error.value)


@pytest.fixture(scope="module")
def spectra():
    """Two independent draws of P0, P2 and P4 as tracers without a covariance, and the covariance of one."""
    drawn = inputs_of({name: tracer(0.5) | {"ells": [0, 2, 4]} for name in "AB"})
    tables = [np.column_stack([each.data.centres, *each.data.poles]) for each in drawn.values()]
    common = {"z": 0.5, "nbar": 1e-3, "range": [0.02, 0.2]}
    tracers = [common | {"data": {"array": table, "columns": ["k", "P0", "P2", "P4"]}} for table in tables]
    return *tracers, drawn["A"].covariance


def in_blocks(first, second, matrix, **settings):
    return {
        name: each | {"covariance": {"array": matrix, "block": block} | settings}
        for block, (name, each) in enumerate({"A": first, "B": second}.items(), 1)
    }


def log_likelihood(tracers):
    likelihood = hpclss.load_likelihood(analysis(tracers))
    return likelihood, {name: np.mean(prior.span) for name, prior in likelihood.priors.items()}


def test_zero_cross_blocks_give_the_separate_fit(spectra):
    first, second, one = spectra
    joint = problem_of(in_blocks(first, second, block_diag(one, one), mocks=500))
    own = {"covariance": {"array": one, "mocks": 500}}
    separate = problem_of({"A": first | own, "B": second | own})
    assert joint.blocks() == separate.blocks() == [("A",), ("B",)]
    for mine, theirs in zip(joint.corrected_data(), separate.corrected_data(), strict=True):
        np.testing.assert_array_equal(mine.covariance, theirs.covariance)
        np.testing.assert_array_equal(mine.values, theirs.values)


def test_hartlap_and_percival_count_the_joint_vector(spectra):
    first, second, one = spectra
    problem = problem_of(in_blocks(first, second, np.kron([[1, 0.3], [0.3, 1]], one), mocks=500))
    (vector,) = problem.corrected_data()
    size = 4 * BINS
    factor = percival_factor(500, size, 1 + len(problem.nuisance(["A", "B"]))) / hartlap_factor(500, size)
    fitted = one[: 2 * BINS, : 2 * BINS]
    np.testing.assert_allclose(vector.covariance, factor * np.kron([[1, 0.3], [0.3, 1]], fitted))


def test_scaling_one_block_keeps_the_correlation(spectra):
    first, second, one = spectra
    tracers = in_blocks(first, second, np.kron([[1, 0.3], [0.3, 1]], one))
    tracers["B"]["covariance"]["scale"] = 4
    np.testing.assert_allclose(problem_of(tracers).data[0].covariance, np.kron([[1, 0.6], [0.6, 4]], one[:36, :36]))


def test_copies_are_refused_unless_their_covariance_correlates_them(spectra):
    first, _, one = spectra
    refused(in_blocks(first, first, block_diag(one, one)), "same numbers", "twice")
    assert problem_of(in_blocks(first, first, np.kron([[1, 0.9], [0.9, 1]], one))).blocks() == [("A", "B")]


def test_cross_blocks_of_noise_are_dropped_only_if_they_cannot_be_used(spectra):
    first, second, one = spectra
    draws = np.random.default_rng(0).multivariate_normal(np.zeros(len(one)), one, (2, 75), method="cholesky")
    noise = in_blocks(first, second, np.cov(np.hstack(draws).T), mocks=75)
    assert problem_of(noise).blocks() == [("A",), ("B",)]
    assert "cross_blocks" in [caution.kind for caution in inputs_of(noise)["A"].cautions]
    shared = np.cov(np.c_[draws[0], 0.8 * draws[0] + 0.6 * draws[1]].T)
    refused(in_blocks(first, second, shared, mocks=75), "too few mocks", "A, B together")
    refused(in_blocks(first, second, np.kron([[1, 0.3], [0.3, 1]], one)), "ShapeFit", method="shapefit")


def test_each_multipole_has_its_own_range(spectra):
    first, _, one = spectra
    ranges = {"range": {0: [0.02, 0.2], 2: [0.05, 0.1]}, "covariance": {"array": one}}
    (vector,) = problem_of({"A": first | ranges}).data
    rows = np.r_[:BINS, BINS + 3 : BINS + 8]
    np.testing.assert_array_equal(vector.values, first["data"]["array"][:, 1:].T.ravel()[rows])
    np.testing.assert_array_equal(vector.covariance, one[np.ix_(rows, rows)])
    refused({"A": first | ranges | {"ells": [0, 2, 4]}}, "range", "[0, 2]")


def with_bao(spectrum, matrix, order):
    observables = {"P": {key: spectrum[key] for key in ("data", "range")}, "BAO": BAO}
    covariance = {"array": matrix} | ({"order": order} if order else {})
    return {"A": {"z": 0.5, "nbar": 1e-3, "observables": copy.deepcopy(observables), "covariance": covariance}}


def test_bao_takes_its_rows_in_the_order_given(spectra):
    first, _, one = spectra
    matrix = block_diag(BAO_COVARIANCE, np.eye(5), one)
    matrix[0, 7] = matrix[7, 0] = 0.2 * np.sqrt(matrix[0, 0] * matrix[7, 7])
    (vector,) = problem_of(with_bao(first, matrix, ["BAO", 5, "P"])).data
    rows = np.r_[7 : 7 + 2 * BINS, 0, 1]
    assert vector.names == ("A.P", "A.BAO")
    np.testing.assert_array_equal(vector.covariance, matrix[np.ix_(rows, rows)])
    refused(with_bao(first, matrix, None), "'order'", "[P, BAO]")
    refused(with_bao(first, matrix, ["BAO", "P"]), "wrong size", "A.BAO: 2", "A.P: 54")
    refused(with_bao(first, matrix, ["BOA", 5, "P"]), "did you mean 'BAO'")
    refused(with_bao(first, matrix, [7, "P"]), "leaves out A.BAO")


def test_a_joint_fit_has_the_chi2_of_its_prediction(spectra):
    first, _, one = spectra
    matrix = block_diag(one, BAO_COVARIANCE)
    matrix[-1, 3] = matrix[3, -1] = 0.3 * np.sqrt(matrix[3, 3] * matrix[-1, -1])
    tracers = with_bao(first, matrix, ["P", "BAO"])
    tracers["A"]["observables"]["P"]["range"] = {0: [0.02, 0.2], 2: [0.02, 0.1]}
    result = hpclss.run(analysis(tracers))
    model = result.predict()
    np.testing.assert_allclose(model["A.BAO"].ravel(), 1)
    rows = np.r_[: BINS + 8, 54, 55]
    residual = np.r_[(first["data"]["array"][:, 1:3].T - model["A.P"]).ravel()[: BINS + 8], 0.01, -0.01]
    expected = residual @ np.linalg.solve(matrix[np.ix_(rows, rows)], residual)
    assert result.summary["chi2"] == pytest.approx(expected, abs=0.02)


def test_bao_of_a_likelihood_file_is_found_by_its_labels(data):
    path = data / "formats/lsstypes/like_bao.h5"
    spectrum = {"z": 0.8, "nbar": 1e-3, "range": [0.02, 0.2], "window": {"matrix": path}}
    spectrum |= {"data": {"file": path}, "covariance": {"file": path}}
    refused({"LRG": spectrum}, "baorecon/qpar", "observables")
    inputs = inputs_of({"LRG": spectrum | {"observables": {"BAO": {"data": {"file": path, "observable": "bao"}}}}})
    np.testing.assert_allclose(inputs["LRG.BAO"].data.poles.ravel(), 1)
    np.testing.assert_allclose(inputs["LRG.BAO"].covariance, 1e-4 * np.eye(2))


def test_bao_of_the_same_samples_count_once():
    redshifts = {"A": 0.51, "B": 0.706, "C": 0.93}
    covariance = {"array": BAO_COVARIANCE}
    tracers = {name: {"z": z, "observables": {"BAO": BAO}, "covariance": covariance} for name, z in redshifts.items()}
    refused(tracers, "same numbers as the data of A.BAO")
    table = {"array": [(z, 1.0, "qiso") for z in redshifts.values()], "sigma": [0.01, 0.02, 0.03]}
    refused(tracers, "external.survey", "the tracers' BAO", external={"survey": table})
