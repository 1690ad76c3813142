"""Suites that measure several statistics, or two tracers, on the same boxes."""

import numpy as np
import pytest
from test_joint import analysis, inputs_of, refused

import hpclss
from hpclss.config.load import load_analysis
from hpclss.core import Catalogue
from hpclss.pipeline.exports import export
from hpclss.pipeline.inputs.tracers import check_inputs
from hpclss.pipeline.suites.measuring import measure
from hpclss.runner.cache import Cache
from hpclss.runner.runner import Runner
from hpclss.runner.tasks import SerialExecutor

BOX = 300.0
BINS = {"bin_width": 0.04, "k_max": 0.2}
SHELLS = {"observable": "bispectrum", "bin_width": 0.04, "k_max": 0.12, "ells": [0]}
COUNT = 60


def generated(b1, nbar, **more):
    recipe = {"count": COUNT, "seed": 3, "b1": b1, "cell_size": 15}
    return {"generate": recipe, "box_size": BOX, "z": 0.5, "nbar": nbar} | BINS | more


def measured(settings):
    loaded = load_analysis(settings)
    return loaded, measure(loaded, Runner(SerialExecutor(1), Cache(None), quiet=True), unused_too=True)


@pytest.fixture(scope="module")
def boxes(tmp_path_factory):
    suites = {
        "A": generated(2.0, 3e-4),
        "A_B": {"of": "A"} | SHELLS,
        "B": generated(2.0, 3e-4, same_mocks_as="A"),
        "X": {"of": ["A", "B"]} | BINS,
    }
    spectrum = {"ells": [0], "range": [0.04, 0.2]}
    tracers = {
        name: {"z": 0.5, "data": {"suite": name, "select": 1}, "covariance": {"suite": name}} | spectrum
        for name in "ABX"
    }
    tracers["A"]["observables"] = {"B0": {"data": {"suite": "A_B", "select": 1}, "ells": [0], "range": [0.04, 0.12]}}
    tracers["A"]["covariance"]["suites"] = {"B0": "A_B"}
    tracers["X"]["cross"] = ["A", "B"]
    return measured(analysis(tracers, suites=suites, output=tmp_path_factory.mktemp("boxes")))


def values(mocks, rows=slice(1, None)):
    return np.array([mock.poles[0, rows] for mock in mocks.values()])


def test_the_covariance_of_the_same_mocks_is_joint(boxes):
    loaded, suites = boxes
    inputs = suites.inputs(loaded)
    np.testing.assert_array_equal(inputs["A.B0"].data.bins, check_inputs(loaded)["A.B0"].data.bins)
    large = suites.mocks["A_B"][1].bins.min(axis=(1, 2)) > 0
    columns = [values(suites.mocks["A"]), values(suites.mocks["A_B"], large), values(suites.mocks["X"])]
    expected = np.cov(np.hstack(columns).T)
    cross = np.hstack([inputs["A"].cross_covariances[name] for name in ("A.B0", "X")])
    np.testing.assert_allclose(cross, expected[:4, 4:])
    assert {each.covariance_mocks for each in inputs.values()} == {COUNT}


def test_a_bispectrum_in_a_tracer_of_its_own_is_joint_too(boxes):
    loaded, suites = boxes
    spectrum = loaded.tracers["A"].model_copy(update={"observables": {}})
    own = loaded.tracers["A"].observables["B0"]
    covariance = spectrum.covariance.model_copy(update={"suites": {}})
    tracers = {
        "A": spectrum.model_copy(update={"covariance": covariance}),
        "T": spectrum.model_copy(
            update={"data": own.data, "range": own.range, "covariance": covariance.model_copy(update={"suite": "A_B"})}
        ),
    }
    apart = suites.inputs(loaded.model_copy(update={"tracers": tracers}))
    np.testing.assert_allclose(apart["A"].cross_covariances["T"], suites.inputs(loaded)["A"].cross_covariances["A.B0"])


def test_two_generated_tracers_share_their_modes_and_not_their_shot_noise(boxes):
    """Equal tracers then have the cross-spectrum that each has without its shot noise, which is 3333 here."""
    first, second, cross = (values(boxes[1].mocks[name]) for name in "ABX")
    difference = cross - (first + second) / 2
    assert np.all(np.abs(difference.mean(axis=0)) < 4 * difference.std(axis=0) / np.sqrt(COUNT))
    assert np.corrcoef(first[:, 0], second[:, 0])[0, 1] > 0.7


def test_a_joint_export_reads_back_as_the_same_vector(boxes):
    loaded, suites = boxes
    export(loaded, suites, with_covariances=True)
    inputs, folder = suites.inputs(loaded), loaded.output / "tracers"
    covariance = {"file": folder / "A/joint_covariance.txt", "order": list(inputs)}
    common = {"z": 0.5, "ells": [0], "range": [0.04, 0.2], "covariance": covariance}
    tracers = {name: common | {"data": {"file": folder / name / "data.txt"}} for name in "ABX"}
    tracers["A"]["observables"] = {
        "B0": {"data": {"file": folder / "A%2EB0/data.txt"}, "ells": [0], "range": [0.04, 0.12]}
    }
    tracers["X"]["cross"] = ["A", "B"]
    for name, again in inputs_of(tracers).items():
        np.testing.assert_allclose(again.data.poles, inputs[name].data.poles)
        for other, block in inputs[name].cross_covariances.items():
            np.testing.assert_allclose(again.cross_covariances[other], block)
        assert again.covariance_mocks == COUNT


def test_catalogues_give_what_the_estimators_do(tmp_path):
    random = np.random.default_rng(0)
    points = {name: random.uniform(0, BOX, (2, 3000, 3)).astype(np.float32) for name in "AB"}
    for name, number in np.ndindex(2, 2):
        np.save(tmp_path / f"{'AB'[name]}{number}.npy", points["AB"[name]][number])
    suites = {name: {"catalogues": {"files": tmp_path / f"{name}?.npy"}, "box_size": BOX} | BINS for name in "AB"}
    suites["B"]["same_mocks_as"] = "A"
    suites |= {"X": {"of": ["A", "B"]} | BINS, "A_B": {"of": "A"} | SHELLS}
    mocks = measured(analysis({}, suites=suites))[1].mocks
    edges = 0.04 * np.arange(6)
    cross = hpclss.measure_power(points["A"][1], BOX, edges, other=Catalogue(points["B"][1]))
    np.testing.assert_allclose(mocks["X"][2].poles, cross.poles, atol=1e-2)
    bispectrum = hpclss.measure_bispectrum(points["A"][1], BOX, edges[:4], (0,))
    np.testing.assert_allclose(mocks["A_B"][2].poles, bispectrum.poles[:, bispectrum.centres_close], atol=1e4)


@pytest.mark.parametrize(
    ("other", "words"),
    [
        ({"of": "C"} | BINS, ["B.of", "'C'"]),
        ({"of": "A", "box_size": 500} | BINS, ["'box_size' goes with"]),
        ({"of": ["A", "A"]} | BINS, ["two tracers of the same boxes"]),
        ({"of": "A", "observable": "Pgg"} | BINS, ["cannot be measured on the points"]),
        (generated(1.5, 3e-4, same_mocks_as="A", box_size=400), ["differ in 'box_size'"]),
        (generated(1.5, 3e-4, same_mocks_as="A") | {"generate": {"count": COUNT, "seed": 4, "b1": 1.5}}, ["seed"]),
    ],
)
def test_suites_that_cannot_share_their_boxes_are_refused(other, words):
    refused({}, *words, suites={"A": generated(2.0, 3e-4), "B": other})
