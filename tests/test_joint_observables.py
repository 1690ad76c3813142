"""Combinations, cross-spectra, the bispectrum, BAO and shared parameters: their models, covariances and checks."""

import copy
import json

import numpy as np
import pytest
from test_joint import analysis, inputs_of, problem_of, refused

import hpclss
from hpclss.config.load import load_analysis
from hpclss.cosmology import solve_once
from hpclss.data import join
from hpclss.likelihood.block import sum_of_terms
from hpclss.observables.base import Theory
from hpclss.pipeline.inputs.tracers import check_inputs
from hpclss.report.page import report_files
from hpclss.runner.cache import Cache
from hpclss.runner.runner import Runner
from hpclss.runner.tasks import SerialExecutor
from hpclss.theory_error.error import with_theory_errors
from hpclss.theory_error.estimate import starting_errors
from hpclss.theory_error.stored import to_records

BIASES = {"westcoast": {"b1": 2.0, "b2": 0.6, "b4": 1.1, "b3": 0.5}, "eastcoast": {"b1": 2.0, "b2": -0.6, "bG2": -0.2}}
GAUSSIAN = {"gaussian": {"volume": 8e9}}
Q0 = np.array([1, -1 / 2, 3 / 8])


def synthetic(parameters, observable="multipoles", bin_width=0.01, **more):
    return {"synthetic": {"observable": observable, "bin_width": bin_width, "parameters": parameters} | more}


def everything(basis="westcoast"):
    biases = BIASES[basis]
    observables = {
        "P": {"data": synthetic(biases), "ells": [0, 2, 4], "range": [0.02, 0.15]},
        "Q0": {"data": synthetic(biases), "combine": "Q0", "range": [0.15, 0.25]},
        "B": {"data": synthetic(biases, "bispectrum", 0.02), "range": [0.02, 0.1]},
        "BAO": {"data": {"synthetic": {"observable": "bao"}}},
    }
    return {"A": {"z": 0.5, "nbar": 5e-4, "observables": observables, "covariance": GAUSSIAN}}


def two_tracers(basis="westcoast"):
    common = {"z": 0.5, "range": [0.02, 0.15], "covariance": GAUSSIAN}
    return {
        "A": common | {"nbar": 5e-4, "data": synthetic(BIASES[basis])},
        "B": common | {"nbar": 2e-3, "data": synthetic(BIASES[basis] | {"b1": 1.3})},
        "X": common | {"cross": ["A", "B"], "data": synthetic({})},
    }


def fiducial_theory(problem):
    linear = solve_once(problem.exact.cosmology.fiducial, problem.exact.redshifts)
    return Theory(linear, dict.fromkeys(problem.exact.references, linear), {})


def model_at(problem, name, values):
    terms = problem.exact.fitted_terms(name, fiducial_theory(problem))
    return sum_of_terms(problem.exact.observables[name].monomials, values, terms)


def random_values(problem):
    random = np.random.default_rng(1)
    return {name: random.uniform(0.2, 1) for name in problem.nuisance(list(problem.exact.observables))}


def as_tables(tracers):
    """Return tracer A with its data and its joint covariance as arrays."""
    inputs = inputs_of(tracers)
    tracer = copy.deepcopy(tracers["A"])
    columns = {"P": ["k", "P0", "P2", "P4"], "Q0": ["k", "Q0"], "B": ["k1", "k2", "k3", "B0", "B2"]}
    for own, names in columns.items():
        data = inputs[f"A.{own}"].data
        table = np.column_stack([data.bins.mean(axis=-1), *data.poles])
        tracer["observables"][own]["data"] = {"array": table, "columns": names} | (
            {"poisson": False} if own == "B" else {}
        )
    tracer["covariance"] = {"array": problem_of(tracers).data[0].covariance, "order": ["P", "Q0", "B", "BAO"]}
    return {"A": tracer}


@pytest.mark.parametrize("tracers", [everything, two_tracers])
def test_the_default_priors_give_one_model_in_both_bases(tracers):
    west, east = (problem_of(tracers(basis), model={"basis": basis, "resummation": "wiggle"}) for basis in BIASES)
    for name in west.data[0].names:
        if name != "X":  # whose counterterms are its own in the East-Coast basis
            values = random_values(east)
            np.testing.assert_allclose(model_at(west, name, values), model_at(east, name, values), rtol=1e-6)
    assert len(west.blocks()) == len(east.blocks()) == 1


def test_a_cross_spectrum_is_the_bilinear_form_of_the_auto_spectra():
    tracers = two_tracers()
    problem = problem_of(tracers, model={"priors": "maxf", "nuisance": {"N0": 0, "N_quad": 0}})
    values = random_values(problem)
    mean = {name: (values[name] + values["B" + name[1:]]) / 2 for name in values if name[0] == "A"}
    expected = 2 * model_at(problem, "A", mean) - (model_at(problem, "A", values) + model_at(problem, "B", values)) / 2
    np.testing.assert_allclose(model_at(problem, "X", values), expected, rtol=1e-9)
    tracers["X"]["nuisance"] = {"b1": 2.0}
    refused(tracers, "nuisance.b1", "other tracers")


def test_q0_and_its_covariance_follow_from_the_multipoles():
    tracer = {
        "z": 0.5,
        "nbar": 5e-4,
        "data": synthetic(BIASES["westcoast"]),
        "range": [0.05, 0.25],
        "covariance": GAUSSIAN,
    }
    multipoles, q0 = (problem_of({"A": tracer | each}) for each in ({"ells": [0, 2, 4]}, {"combine": "Q0"}))
    weights = np.kron(Q0, np.eye(20))
    values = random_values(multipoles)
    np.testing.assert_allclose(model_at(q0, "A", values), weights @ model_at(multipoles, "A", values))
    np.testing.assert_allclose(q0.data[0].values, weights @ multipoles.data[0].values)
    expected = weights @ multipoles.data[0].covariance @ weights.T
    np.testing.assert_allclose(q0.data[0].covariance, expected)
    from_file = tracer | {"combine": "Q0", "covariance": {"array": multipoles.data[0].covariance}}
    np.testing.assert_allclose(problem_of({"A": from_file}).data[0].covariance, expected)


def test_q0_may_overlap_two_multipoles_but_not_three():
    tracers = everything()
    tracers["A"]["observables"]["Q0"]["range"] = [0.1, 0.25]
    refused(tracers, "Q0.range", "k = 0.105", "twice")
    tracers["A"]["observables"]["P"]["ells"] = [0, 2]
    cross = inputs_of(tracers)["A.Q0"].cross_covariances["A.P"]
    assert np.count_nonzero(cross) == 2 * 5


def test_shared_parameters_are_one_even_at_two_redshifts():
    tracers = two_tracers()
    del tracers["X"]
    tracers["B"] |= {"z": 0.8, "share": {"A": ["b1", "N0_s"]}}
    problem = problem_of(tracers)
    assert problem.blocks() == [("A", "B")]
    assert {"B.b1_s", "B.N0_s"}.isdisjoint(problem.nuisance(["B"])) and "B.b2_s" in problem.nuisance(["B"])
    values, theory = random_values(problem), fiducial_theory(problem)
    first, second = (each.in_basis(values, each.scales(theory)) for each in map(problem.exact.observables.get, "AB"))
    assert second["B.b1"] == pytest.approx(first["A.b1"])
    tracers["B"]["share"] = {"A": "all"}
    assert problem_of(tracers).nuisance(["B"]).keys() == problem.nuisance(["A"]).keys()
    tracers["B"]["share"] = {"A": ["bl"]}
    refused(tracers, "share.A", "bl")
    tracers["A"]["share"] = {"B": ["b2"]}
    refused(tracers, "each 'share'")


def test_mistakes_in_a_joint_file_are_refused():
    right = as_tables(everything())
    np.testing.assert_allclose(problem_of(right).data[0].covariance, right["A"]["covariance"]["array"])
    assert not any(each.cautions for each in inputs_of(right).values())
    for order in (["P", "B", "Q0", "BAO"], ["Q0", "P", "B", "BAO"], ["P", "Q0", "BAO", "B"], ["BAO", "P", "Q0", "B"]):
        wrong = copy.deepcopy(right)
        wrong["A"]["covariance"]["order"] = order
        refused(wrong, "tracers.A.covariance")

    def with_bispectrum(**changes):
        tracers = copy.deepcopy(right)
        tracers["A"]["observables"]["B"]["data"] |= changes
        return tracers

    table = right["A"]["observables"]["B"]["data"]["array"]
    refused(with_bispectrum(poisson=None), "poisson: true")
    refused(with_bispectrum(array=table[::-1]), "same order")
    refused(with_bispectrum(array=table * [1, 1, 1, 1e-8, 1e-8]), "reduced")
    refused(with_bispectrum(columns=["k3", "k2", "k1", "B0", "B2"]), "longest")
    wrong = copy.deepcopy(right)
    wrong["A"]["observables"]["BAO"]["data"] = {"array": [22.0, 13.0], "columns": ["qpar", "qper"]}
    refused(wrong, "BAO.data", "qpar is 22")


def test_poisson_noise_is_told_by_its_shape_where_the_errors_allow():
    tracers = everything()
    tracers["A"] |= {"nbar": 1e-4, "covariance": {"gaussian": {"volume": 5e11}}}
    tracers["A"]["observables"]["B"]["data"]["synthetic"]["bin_width"] = 0.01
    tracers = as_tables(tracers)
    problem_of(tracers)
    tracers["A"]["observables"]["B"]["data"]["poisson"] = True
    refused(tracers, "free of Poisson noise")


@pytest.mark.slow
def test_a_fit_of_everything_recovers_its_input_and_is_reported(tmp_path):
    result = hpclss.run(analysis(everything(), output=tmp_path, theory_error={}))
    assert result.parameters["ln10As"]["best_fit"] == pytest.approx(3.0, abs=0.5 * result.parameters["ln10As"]["std"])
    assert result.parameters["A.b1"]["best_fit"] == pytest.approx(2.0, abs=0.5 * result.parameters["A.b1"]["std"])
    assert "A.B.log_lambda" in result.samples
    for name, model in hpclss.load(tmp_path).predict().items():
        tracer = result.posterior["tracers"][name]
        assert np.abs((model.ravel() - tracer["best_fit"]) / np.sqrt(tracer["covariance"].diagonal())).max() < 0.05
    page, files = report_files(result, [], Runner(SerialExecutor(1), Cache(None), quiet=True))
    assert b"A.Q0" in page and {"best_fit.pdf", "quantities.pdf", "envelope.pdf"} <= files.keys()


def test_gaussian_bao_errors_are_near_those_of_boss(data):
    """NGC at z = 0.61 has 2.8 (Gpc/h)³. Its covariance is that of fits to 2048 reconstructed mocks."""
    path = data / "boss_pqb/2022"
    spectrum = {"data": {"file": path / "boss_pk_ngc_z3.dat", "columns": ["k", "P0", "P2", "P4"]}, "range": [0.01, 0.2]}
    bao = {"BAO": {"data": {"array": [1.0, 1.0], "columns": ["qpar", "qper"]}}}
    tracer = spectrum | {"z": 0.61, "nbar": 2e-4, "observables": bao, "covariance": {"gaussian": {"volume": 2.8e9}}}
    ours = problem_of({"A": tracer}).data[0].covariance
    rows = np.r_[:38, 78:116, 374, 375]
    theirs = np.loadtxt(path / "boss_cov_ngc_z3.dat")[np.ix_(rows, rows)]
    np.testing.assert_allclose(np.sqrt(ours.diagonal()[-2:] / theirs.diagonal()[-2:]), 1, atol=0.3)
    first, second = ((each[-2:, :-2] / np.sqrt(each.diagonal()[:-2])).ravel() for each in (ours, theirs))
    assert np.corrcoef(first, second)[0, 1] > 0.7


@pytest.mark.slow
def test_the_shipped_joint_analyses_have_their_published_sizes(data):
    folder = hpclss.__path__[0] + "/examples/"
    boss, eboss = (
        check_inputs(load_analysis(f"{folder}{name}.yaml")) for name in ("boss_dr12_bispectrum", "eboss_lrg_elg")
    )
    assert sum(len(each.covariance) for each in boss.values()) == 872
    assert sum(len(each.covariance) for each in eboss.values()) == 2 * (54 + 34 + 54)
    chained = np.loadtxt(data / "eboss_lrg_elg/NGC_ELG_Q.txt")[3:20, 1:].T
    np.testing.assert_allclose(eboss["NGC_ELG"].data.poles, chained, rtol=1e-6)


def test_a_cross_spectrum_needs_its_cross_blocks_in_the_right_order():
    tracers = two_tracers()
    matrix = problem_of(tracers).data[0].covariance

    def with_blocks(*blocks, matrix=matrix):
        covariances = ({"array": matrix, "block": block, "ells": [0, 2]} for block in blocks)
        return {name: tracers[name] | {"covariance": each} for name, each in zip("ABX", covariances, strict=True)}

    np.testing.assert_allclose(problem_of(with_blocks(1, 2, 3)).data[0].covariance, matrix)
    refused(with_blocks(3, 2, 1), "X.covariance", "'block'")
    refused(with_blocks(1, 3, 2), "X.covariance", "'block'")
    refused(with_blocks(1, 1, 3), "names block 1 too")
    refused(with_blocks(1, 2, 3, matrix=matrix * np.kron(np.eye(3), np.ones((26, 26)))), "X.covariance", "twice")


@pytest.mark.slow
def test_a_calibration_finds_the_error_that_was_put_in(tmp_path):
    """The mocks are the model and a smooth error, which in B0 is 20% at k = 0.15, and in Q0 10% at k = 0.3."""
    tracers = everything()
    observables = tracers["A"]["observables"]
    del observables["BAO"]
    observables["Q0"]["range"] = [0.15, 0.4]
    observables["B"] |= {"range": [0.02, 0.2], "ells": [0]}
    inputs = inputs_of(tracers)
    observables["P"]["calibration"] = observables["P"]["data"]
    added = {}
    for own, columns, size, scale in (("Q0", ["k", "Q0"], 0.1, 0.3), ("B", ["k1", "k2", "k3", "B0"], 0.2, 0.15)):
        data = inputs[f"A.{own}"].data
        centres = data.bins.mean(axis=-1).reshape(len(data.bins), -1)
        added[f"A.{own}"] = size * data.poles[0] * (centres.mean(axis=1) / scale) ** 4
        table = np.column_stack([centres, data.poles[0] + added[f"A.{own}"]])
        observables[own]["calibration"] = {"array": table, "columns": columns, "poisson": False if own == "B" else None}
    settings = {"theory_error": {"k_fid": {"A.P": 0.16, "A.B": 0.1}}, "model": {"priors": "maxf"}}
    problem = problem_of(tracers, **settings)
    errors = starting_errors(problem, Runner(SerialExecutor(1), Cache(None), quiet=True))
    assert errors["A.Q0"].k_fid == 0.16 and errors["A.B"].calibration.nuisance == errors["A.P"].calibration.nuisance
    for name in added:  # the nuisance parameters absorb a part of it, and the curve must be the rest
        data = problem.data_of(name)
        residual = data.values + added[name] - errors[name].calibration.model
        assert data.chi2(residual) > 10 and data.chi2(residual - errors[name].curves["calibrated"]) < 0.02 * data.chi2(
            residual
        )

    (tmp_path / "error.json").write_text(json.dumps({"tracers": to_records(problem, errors)}))
    observables["B"]["range"] = [0.02, 0.16]
    shorter = problem_of(tracers, **settings | {"theory_error": {"file": tmp_path / "error.json"}})
    vectors = with_theory_errors(shorter, starting_errors(shorter, Runner(SerialExecutor(1), Cache(None), quiet=True)))
    kept = problem.data_of("A.B").centre < 0.16
    expected = (problem.data_of("A.B").values - errors["A.B"].curves["calibrated"])[kept]
    np.testing.assert_allclose(join(vectors).of("A.B").values, expected)
    del observables["B"]["calibration"]
    refused(tracers, "observables.B", "'inferred'", theory_error={"envelope": "calibrated"})


@pytest.mark.slow
def test_correlated_copies_are_no_tighter_than_their_mean():
    """Two copies with the correlation ρ, and one set of parameters, are one copy with (1 + ρ)/2 of its covariance."""
    tracer = two_tracers()["A"]
    one = problem_of({"A": tracer}).data[0].covariance
    joint = {"array": np.kron([[1, 0.9], [0.9, 1]], one), "ells": [0, 2]}
    copies = {"A": tracer | {"covariance": joint | {"block": 1}}}
    copies["B"] = tracer | {"covariance": joint | {"block": 2}, "share": {"A": "all"}}
    both = hpclss.load_likelihood(analysis(copies))
    single = hpclss.load_likelihood(analysis({"A": tracer | {"covariance": {"array": 0.95 * one, "ells": [0, 2]}}}))
    assert both.names == single.names
    points = np.random.default_rng(0).normal([3.0, 1.24, 0.3, -0.05], 0.01, (20, 4))
    assert np.ptp(single(points)) > 5 and np.ptp(both(points) - single(points)) < 1e-3 * np.ptp(single(points))


@pytest.mark.slow
@pytest.mark.parametrize("tracers", [everything, two_tracers])
def test_cobaya_has_the_same_joint_likelihood(tracers, tmp_path):
    from test_cobaya import model_of

    settings = analysis(tracers())
    spectrum = settings["tracers"]["A"]["observables"]["P"] if tracers is everything else settings["tracers"]["A"]
    spectrum |= {
        "ells": [0, 2],
        "range": {"0": [0.02, 0.15], "2": [0.02, 0.1]},
    }
    (file := tmp_path / "analysis.yaml").write_text(json.dumps(settings))
    model, own = model_of(file), hpclss.load_likelihood(file)
    centre = [{"ln10As": 3.0, "A.b1_s": 1.24, "B.b1_s": 0.8}.get(name, 0.0) for name in own.names]
    points = centre + np.random.default_rng(0).normal(0, 0.01, (3, len(centre)))
    values = [model.loglike(point, return_derived=False) for point in points]
    np.testing.assert_allclose(values, own(points), atol=0.2)  # CLASS's default precision differs by 1e-4
    assert np.ptp(values) > 1
