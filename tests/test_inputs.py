"""From a tracer's settings to its data, covariance and calibration."""

import numpy as np
import pytest
import yaml
from launch import call

from hpclss.config.load import load_analysis
from hpclss.errors import InputError
from hpclss.pipeline.inputs.tracers import check_inputs
from hpclss.pipeline.outputs import status_key
from hpclss.pipeline.suites.measuring import measure
from hpclss.runner.folder import open_runner
from hpclss.runner.tasks import SerialExecutor

SETTINGS = """
output: out
cosmology: {fiducial: {h: 0.67, omega_b: 0.022, omega_cdm: 0.12, ln10As: 3.0, n_s: 0.96}}
suites:
  boxes: {spectra: {tables: {k: k.txt, P0: P0.txt, P2: P2.txt}, bin_width: 0.01}, box_size: 1000}
  files: {spectra: {files: mock*.txt, columns: [k, P0, P2], bin_width: 0.01}, box_size: 500}
tracers:
  A:
    z: 1
    data: {file: mock1.txt, columns: [k, P0, P2], bin_width: 0.01}
    covariance: {file: covariance.txt}
    range: [0.025, 0.055]
"""
K = 0.01 * np.arange(8) + 0.005
LINEAR = np.array([4900, 8900, 8300, 6600, 5100, 4300, 3900, 3500])  # the spectrum at z = 1, roughly
MONOPOLE, QUADRUPOLE = 5.3 * LINEAR, 2.8 * LINEAR  # Kaiser's, for b1 = 2
MODES = 1e9 * K**2 * 0.01 / (2 * np.pi**2)
ERRORS = np.sqrt(np.outer([2, 10], (MONOPOLE + 1000) ** 2 / MODES))
MOCKS = np.random.default_rng(0).normal([MONOPOLE, QUADRUPOLE], ERRORS, (30, 2, 8))
FITTED = MOCKS[..., 2:6]
COVARIANCE = np.cov(FITTED.reshape(30, -1).T)


@pytest.fixture
def analysis(tmp_path):
    for name, table in {"k": K, "P0": MOCKS[:, 0].T, "P2": MOCKS[:, 1].T}.items():
        np.savetxt(tmp_path / f"{name}.txt", table)
    for number, mock in enumerate(MOCKS, 1):
        np.savetxt(tmp_path / f"mock{number}.txt", np.c_[K, mock.T])
    matrix = np.cov(MOCKS.reshape(30, -1).T)
    singular = np.cov(MOCKS[:6].reshape(6, -1).T)
    for name, table in {
        "covariance": matrix,
        "lower": np.tril(matrix),
        "singular": singular,
        "cut": COVARIANCE,
    }.items():
        np.savetxt(tmp_path / f"{name}.txt", table)
    (tmp_path / "analysis.yaml").write_text(SETTINGS)

    def load(**sections):
        overrides = [
            f"tracers.A.{key}={yaml.safe_dump(value, default_flow_style=True)}" for key, value in sections.items()
        ]
        return load_analysis(tmp_path / "analysis.yaml", overrides)

    return load


@pytest.fixture
def inputs(analysis, tmp_path):
    def load(**sections):
        settings = analysis(**sections)
        with open_runner(SerialExecutor(), tmp_path / "out") as runner:
            return measure(settings, runner).inputs(settings)["A"]

    return load


def test_data_and_covariance_are_cut_alike(inputs):
    tracer = inputs(ells=[2], covariance={"file": "covariance.txt", "scale": 3, "mocks": 30})
    np.testing.assert_allclose(tracer.data.poles, FITTED[0, 1:])
    np.testing.assert_allclose(tracer.covariance, 3 * COVARIANCE[4:, 4:])
    assert tracer.covariance_mocks == 30
    np.testing.assert_allclose(inputs(covariance={"file": "cut.txt", "range": [0.02, 0.06]}).covariance, COVARIANCE)


@pytest.mark.parametrize("suite", ["boxes", "files"])
def test_any_subset_of_a_suite(inputs, suite):
    tracer = inputs(data={"suite": suite, "select": "9-16"}, covariance={"suite": suite, "select": [1, "11-30"]})
    np.testing.assert_allclose(tracer.data.poles, FITTED[8:16].mean(axis=0))
    np.testing.assert_allclose(tracer.covariance, np.cov(FITTED[[0, *range(10, 30)]].reshape(21, -1).T))
    assert tracer.covariance_mocks == 21


def test_volumes_rescale_the_covariance_and_that_of_the_calibration(inputs):
    tracer = inputs(covariance={"suite": "boxes", "volume": 4e9}, calibration={"suite": "files", "select": "2-11"})
    np.testing.assert_allclose(tracer.covariance, COVARIANCE / 4)
    np.testing.assert_allclose(tracer.calibration_covariance, COVARIANCE * 8 / 10)
    mean = {"file": "mock2.txt", "columns": ["k", "P0", "P2"], "bin_width": 0.01, "mocks": 25}
    tracer = inputs(covariance={"file": "covariance.txt", "scale": 5, "mock_volume": 1, "volume": 2}, calibration=mean)
    np.testing.assert_allclose(tracer.covariance, COVARIANCE * 5 / 2)
    np.testing.assert_allclose(tracer.calibration_covariance, COVARIANCE * 5 / 25)


@pytest.mark.parametrize(("select", "overlap"), [("1-8", True), (1, True), ("2-30", False)])
def test_a_calibration_that_includes_the_data_is_seen(inputs, select, overlap):
    assert inputs(calibration={"suite": "boxes", "select": select}).calibration_overlap is overlap


def test_a_gaussian_covariance_of_a_real_space_spectrum(inputs, tmp_path):
    power = 30_000 - 2.5e5 * K  # a line, which the neighbours of a bin give exactly
    np.savetxt(tmp_path / "real.txt", np.c_[K, power])
    data = {"file": "real.txt", "columns": ["k", "Pgg"], "bin_width": 0.01}
    tracer = inputs(data=data, nbar=1e-3, covariance={"gaussian": {"volume": 1e9}})
    modes = 1e9 * 4 * np.pi * tracer.data.bins.mean(axis=1) ** 2 * 0.01 / (2 * np.pi) ** 3
    np.testing.assert_allclose(tracer.covariance, np.diag(2 * (power[2:6] + 1000) ** 2 / modes), rtol=0.05)


def test_a_kaiser_covariance_takes_its_bias_from_the_data_unless_the_model_fixes_it(inputs, tmp_path):
    np.savetxt(tmp_path / "mean.txt", np.c_[K, MONOPOLE, QUADRUPOLE])
    data = {"file": "mean.txt", "columns": ["k", "P0", "P2"], "bin_width": 0.01}

    def variances(nuisance, **given):
        covariance = {"gaussian": {"volume": 1e9, "kaiser": True, **given}}
        return inputs(data=data, nbar=1e-3, nuisance=nuisance, covariance=covariance).covariance.diagonal()

    np.testing.assert_allclose(variances({}), variances({}, b1=2), rtol=0.15)
    np.testing.assert_allclose(variances({"b1": 1.8}), variances({}, b1=1.8))


@pytest.mark.parametrize(
    ("sections", "message"),
    [
        ({"data": {"file": "absent.txt"}}, r"A\.data: .*absent.txt: no such file"),
        ({"data": {"file": "mock1.txt"}}, "name its 3 columns"),
        ({"data": {"file": "mock1.txt", "columns": ["k", "P0", "xi2"]}}, "one observable"),
        ({"data": {"suite": "box"}}, "did you mean 'boxes'"),
        ({"data": {"suite": "boxes", "select": "25-31"}}, r"A\.data\.select: there is no mock 31"),
        ({"data": {"suite": "boxes", "select": "0-3"}}, "count from 1"),
        ({"data": {"suite": "boxes", "select": ["1-3", 3]}}, "mock 3 is selected twice"),
        ({"data": {"suite": "boxes", "select": "1-999999999"}}, "more than 1000000"),
        ({"data": {"suite": "boxes", "mocks": 3}}, "'mocks' goes with 'file'"),
        ({"ells": [0, 4]}, "no multipole 4"),
        ({"range": [0.02, 0.1]}, "do not cover"),
        ({"range": [0.021, 0.022]}, "no bin has its centre"),
        ({"covariance": {"file": "cut.txt"}}, "cut.txt: wrong size"),
        ({"covariance": {"file": "lower.txt"}}, "lower.txt: .*not symmetric"),
        ({"covariance": {"file": "singular.txt"}}, "singular.txt: .*not positive definite"),
        ({"covariance": {"file": "covariance.txt", "mocks": 12}}, "too few mocks"),
        ({"covariance": {"suite": "files", "select": "1-12"}}, "too few mocks"),
        ({"covariance": {"file": "covariance.txt", "volume": 1e9}}, "mock_volume"),
        ({"covariance": {"gaussian": {"volume": 1e9}}}, "needs the tracer's 'nbar'"),
        ({"calibration": {"file": "mock2.txt", "columns": ["k", "Pmm", "_"]}}, r"A\.calibration: .*observable 'Pmm'"),
    ],
)
def test_bad_inputs_are_refused_before_any_work(analysis, sections, message):
    with pytest.raises(InputError, match=message):
        check_inputs(analysis(**sections))


def test_a_file_of_a_suite_with_other_bins_is_named(inputs, tmp_path):
    np.savetxt(tmp_path / "mock7.txt", np.c_[K, MOCKS[6].T][:-1])
    with pytest.raises(InputError, match=r"mock7\.txt: its bins"):
        inputs(covariance={"suite": "files"})


def test_a_changed_table_is_read_again_and_changes_the_key(analysis, inputs, tmp_path):
    key, before = status_key(analysis()), inputs(data={"suite": "boxes"}).data.poles
    np.savetxt(tmp_path / "P0.txt", MOCKS[:, 0].T + 1e3)
    assert status_key(analysis()) != key
    np.testing.assert_allclose(inputs(data={"suite": "boxes"}).data.poles[0] - before[0], 1e3)


def test_another_file_in_a_suite_changes_the_key(analysis, tmp_path):
    key = status_key(analysis())
    (tmp_path / "mock31.txt").write_bytes((tmp_path / "mock1.txt").read_bytes())
    assert status_key(analysis()) != key


def test_exported_files_read_back(analysis, inputs, tmp_path):
    assert call("covariance", "analysis.yaml", cwd=tmp_path).returncode == 0
    np.testing.assert_array_equal(np.loadtxt(tmp_path / "out/suites/files/P2.txt"), MOCKS[:, 1].T)
    np.testing.assert_allclose(np.loadtxt(tmp_path / "out/tracers/A/covariance.txt"), COVARIANCE)
    tracer = inputs(data={"file": "out/suites/files/mean.txt"}, covariance={"file": "out/suites/files/covariance.txt"})
    np.testing.assert_allclose(tracer.data.poles, FITTED.mean(axis=0))
    np.testing.assert_allclose(tracer.covariance, COVARIANCE)
