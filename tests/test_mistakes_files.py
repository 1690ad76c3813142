"""Ordinary mistakes with files of spectra, covariances and windows, and with the parameter file.

Each must give the clean result, or exit status 2 with a message that names the file or key and the cause.
"""

import copy
import gzip
import json
from pathlib import Path

import h5py
import numpy as np
import pytest
from launch import call

import hpclss
from hpclss import InputError
from hpclss.config.load import load_analysis
from hpclss.covariance.cross_blocks import are_correlated
from hpclss.formats.binning import bins_around
from hpclss.formats.layout import Layout
from hpclss.formats.spectra import read_measurement
from hpclss.pipeline.inputs.external import read_external
from hpclss.pipeline.inputs.tracers import check_inputs

WIDTH, COUNT, VOLUME, NOISE = 0.01, 12, 1e9, 1000.0
BINS = WIDTH * (np.arange(COUNT)[:, None] + [0, 1])
K = BINS.mean(axis=1)
P0 = 4.5e6 * K / (1 + (K / 0.017) ** 2) ** 0.97  # roughly that of galaxies with b1 = 2 at z = 0.8
POLES = np.array([P0, 0.5 * P0])
MODES = VOLUME * np.diff(BINS**3).ravel() / (6 * np.pi**2)
ERRORS = np.array([[1.1], [2.6]]) * (P0 + NOISE) * np.sqrt(2 / MODES)
COVARIANCE = np.diag(ERRORS.ravel() ** 2)
MOCKS = POLES + ERRORS * np.random.default_rng(1).standard_normal((90, 2, COUNT))
FITTED = np.r_[2:10, COUNT + 2 : COUNT + 10]
TABLE = {"file": "mean.txt", "columns": ["k", "P0", "P2"], "bin_width": WIDTH}
TRACER = {"z": 0.8, "nbar": 1 / NOISE, "data": TABLE, "covariance": {"file": "covariance.txt"}, "range": [0.02, 0.1]}
SUITE = {"spectra": {"tables": {"k": "k.txt", "P0": "P0.txt", "P2": "P2.txt"}, "bin_width": WIDTH}, "box_size": 1000}
FIDUCIAL = {"h": 0.6736, "omega_b": 0.02237, "omega_cdm": 0.12, "ln10As": 3.036, "n_s": 0.9649}
COSMOLOGY = {"fiducial": FIDUCIAL, "vary": {"h": {"uniform": [0.6, 0.8]}}}


@pytest.fixture(autouse=True)
def folder(tmp_path, monkeypatch):
    """Work in a folder of small, correct inputs."""
    monkeypatch.chdir(tmp_path)
    np.savetxt("mean.txt", np.c_[K, POLES.T])
    np.savetxt("other.txt", np.c_[K, MOCKS[0].T])
    np.savetxt("covariance.txt", COVARIANCE)
    for name, table in {"k": K, "P0": MOCKS[:, 0].T, "P2": MOCKS[:, 1].T}.items():
        np.savetxt(f"{name}.txt", table)


def settings(others=None, **tracer):
    return {"output": "out", "cosmology": COSMOLOGY, "tracers": {"A": TRACER | tracer}} | (others or {})


def command(name, analysis, *options):
    Path("analysis.yaml").write_text(analysis if isinstance(analysis, str) else json.dumps(analysis))
    return call(name, "analysis.yaml", *options)


def fitted(analysis, *options):
    """The table and the covariance that `hpclss covariance` says are fitted, and the latter's header."""
    result = command("covariance", analysis, *options)
    assert result.returncode == 0, result.stderr
    covariance = Path("out/tracers/A/covariance.txt")
    return np.loadtxt("out/tracers/A/data.txt"), np.loadtxt(covariance), covariance.read_text()


def refused(analysis, *words, options=()):
    result = command("check", analysis, *options)
    assert result.returncode == 2, result.stderr
    for word in words:
        assert word in result.stderr


def export_suite():
    """Leave the files of `hpclss covariance` for a suite under saved/."""
    analysis = settings({"suites": {"S": SUITE}, "output": "saved"}, data={"suite": "S"}, covariance={"suite": "S"})
    assert command("covariance", analysis).returncode == 0


def test_our_covariance_is_read_back_with_its_mocks_multipoles_and_bins():
    export_suite()
    expected = np.cov(MOCKS.reshape(90, -1).T)[np.ix_(FITTED, FITTED)]
    for file in ("saved/suites/S/covariance.txt", "saved/tracers/A/covariance.txt"):
        _, covariance, header = fitted(settings(covariance={"file": file}))
        np.testing.assert_allclose(covariance, expected)
        assert "mocks = 90" in header
    refused(settings(covariance={"file": file, "mocks": 1000}), file, "90 mocks")
    refused(settings(covariance={"file": file, "ells": [0, 4]}), file, "'ells'")
    refused(settings(covariance={"file": file, "range": [0.04, 0.12]}), file, "'range'")
    refused(settings(covariance={"file": file}, range=[0.04, 0.12]), file, "no bin from 0.1 to 0.11")


def test_the_header_of_version_0_1_is_read():
    np.savetxt("old.txt", COVARIANCE, header="12 bins of P0, then of P2\nmocks = 90, with no Hartlap factor")
    assert "mocks = 90" in fitted(settings(covariance={"file": "old.txt"}))[2]
    np.savetxt("old.txt", COVARIANCE, header="12 bins of P0, then of P4\ntaken as exact")
    refused(settings(covariance={"file": "old.txt"}), "old.txt", "only P0, P4")
    refused(settings(covariance={"file": "old.txt", "mocks": 90}), "old.txt", "is exact")
    np.savetxt("old.txt", COVARIANCE, header="8 bins of P0, then of P2, then of P4\ntaken as exact")
    refused(settings(covariance={"file": "old.txt"}), "old.txt", "8 bins")
    np.savetxt("old.txt", COVARIANCE, header="12 bins of xi0, then of xi2\ntaken as exact")
    refused(settings(covariance={"file": "old.txt"}), "old.txt", "only xi0, xi2")


@pytest.mark.parametrize(
    "header",
    [
        "# nmocks = 130",
        "# Nmocks: 130",
        "# N_mock=130, z=0.8",
        "# nmocks 130",
        "# Number of mocks: 130",
        "# n_realizations = 1.3e2",
        '# {"nsims": 130, "nbins": 12}',
        "# mock count: 130 (no Hartlap factor applied)",
        "# Covariance from 130 mocks",
        "Covariance of P0 and P2, estimated using 130 MultiDark-Patchy mock catalogues.",
        "# 130 EZmocks, 12 bins",
        "# DR12 sample covariance (N = 130 realisations)",
        "# for the mean of 250 Abacus mocks, from 130 mocks; not Hartlap corrected",
        "nmocks,130,,",
    ],
)
def test_a_number_of_mocks_in_any_spelling(header):
    np.savetxt("covariance.txt", COVARIANCE, header=header, comments="")
    assert "mocks = 130" in fitted(settings())[2]
    refused(settings(covariance={"file": "covariance.txt", "mocks": 1000}), "covariance.txt", "130 mocks")


@pytest.mark.parametrize(
    "header",
    [
        "Analytic, validated on 130 mocks",
        "from 130 mocks, Hartlap factor applied",
        "for the z = 0.8 mocks of Kitaura et al. 2016",
        "Gaussian covariance of 2000 Mpc/h boxes",
        "Gaussian, for the mean of 25 mocks",
        "mock = 130",
        "mocks: 1-130",
        "DESI Year 1 mocks",
    ],
)
def test_other_numbers_are_not_taken_for_that_of_the_mocks(header):
    np.savetxt("covariance.txt", COVARIANCE, header=header)
    assert "taken as exact" in fitted(settings())[2]


def test_mocks_whose_number_is_unclear_give_a_caution():
    np.savetxt("covariance.txt", COVARIANCE, header="mocks: 1-130")
    assert "its header says 'mocks: 1-130'" in command("check", settings()).stdout
    assert "header" not in command("check", settings(covariance={"file": "covariance.txt", "mocks": 130})).stdout


def with_header(header, poles=POLES):
    np.savetxt("mean.txt", np.c_[K, poles.T], header=header)
    return settings()


@pytest.mark.parametrize(
    "header",
    [
        "z = {}",
        "z={}, 12 bins",
        "zeff = {}",
        "z_eff: {} (z_snap = 2)",
        "Redshift: {}",
        "LRGs at effective redshift {}.",
        "P(k) at z = {}, initial conditions at z = 99",
        "0.4 < z < 1.1, zeff={}",
    ],
)
def test_a_redshift_in_any_spelling_is_matched_with_the_tracer(header):
    assert command("check", with_header(header.format(0.8))).returncode == 0
    refused(with_header(header.format(0.51)), "mean.txt", "z = 0.51")
    np.savetxt("covariance.txt", COVARIANCE, header=header.format(0.2))
    refused(with_header(""), "covariance.txt", "z = 0.2")


@pytest.mark.parametrize(
    "header",
    [
        "z = 0.6-1.1",
        "redshift: 0.6 to 1.1",
        "redshift 0.6 1.1",
        "zmin = 0.6, zmax = 1.1",
        "redshift bin 3, los = z",
        "z = 0.6, 0.8, 1.1",
        "sigma8(z=0) = 0.81",
        "b1 = 2, Pshot = 50, S/N = 80",
        "shot noise = 1/nbar, subtracted",
        "nbar = 10 x 10^-4",
        "errors include shot noise; covariance including shot noise",
    ],
)
def test_other_numbers_are_not_taken_for_a_redshift_or_a_shot_noise(header):
    table = fitted(with_header(header))[0]
    np.testing.assert_allclose(table[:, 3:].T, POLES[:, 2:10])
    assert "redshift" not in Path("out/tracers/A/data.txt").read_text()


def test_a_rounded_redshift_is_accepted():
    assert command("check", with_header("z = 0.8"), "--set", "tracers.A.z=0.84").returncode == 0


@pytest.mark.parametrize(
    "header",
    ["shotnoise = {}", "Shot noise: {} (Mpc/h)^3", "Pshot={}", "shot-noise [(Mpc/h)^3] = {:e}", "SN = {}, z = 0.8"],
)
def test_a_shot_noise_in_any_spelling_is_matched_with_the_tracer(header):
    fitted(with_header(header.format(1010.5)))
    assert "shot_noise = 1010.5" in Path("out/tracers/A/data.txt").read_text()
    refused(with_header(header.format(25000)), "mean.txt", "nbar = 4e-05")


def test_a_density_in_a_header_is_matched_with_the_tracer():
    refused(with_header("nbar = 4e-5 (h/Mpc)^3"), "mean.txt", "nbar = 4e-05")


@pytest.mark.parametrize(
    "header", ["shotnoise = 1000 (not subtracted)", "P0 includes shot noise\nPshot = 1000", "shot noise 1000, left in"]
)
def test_shot_noise_that_a_header_says_is_left_in_is_taken_off(header):
    noisy = POLES + np.array([[NOISE], [0]])
    np.testing.assert_allclose(fitted(with_header(header, noisy))[0][:, 3:].T, POLES[:, 2:10])
    refused(with_header("shot noise not subtracted", noisy), "mean.txt", "holds its shot noise")


def test_the_headers_of_a_suites_tables_are_matched_too():
    np.savetxt("P0.txt", MOCKS[:, 0].T, header="zeff = 0.51")
    refused(settings({"suites": {"S": SUITE}}, data={"suite": "S"}), "suite 'S'", "z = 0.51")


def test_our_mean_is_read_back_with_its_mocks_volume_and_shot_noise():
    export_suite()
    mean = Path("saved/suites/S/mean.txt")
    mean.write_text(mean.read_text().replace("shot_noise = 0.0", "shot_noise = 987.0"))
    measurement = read_measurement(mean, Layout())
    assert (measurement.mocks, measurement.volume, measurement.shot_noise) == (90, VOLUME, 987)
    inputs = check_inputs(load_analysis(settings(calibration={"file": mean})))["A"]
    np.testing.assert_allclose(inputs.calibration_covariance, inputs.covariance / 90)
    refused(settings(calibration={"file": str(mean), "mocks": 25}), "mean.txt", "mean of 90 mocks")
    swapped = {"k": "k.txt", "P0": "saved/suites/S/P2.txt", "P2": "saved/suites/S/P0.txt"}
    refused(settings({"suites": {"S": {"spectra": {"tables": swapped}}}}, data={"suite": "S"}), "holds P2, not P0")


def test_our_covariance_knows_the_volume_of_its_box():
    export_suite()
    source = {"file": "saved/suites/S/covariance.txt"}
    one_box = fitted(settings(covariance=source))[1]
    np.testing.assert_allclose(fitted(settings(covariance=source | {"volume": 2 * VOLUME}))[1], one_box / 2)
    refused(settings(covariance=source | {"volume": 2 * VOLUME, "mock_volume": 8 * VOLUME}), "'mock_volume'")


def write_lsstypes_covariance(path, first_bin, count, ells=(0, 2), **options):
    rows = np.concatenate([np.arange(first_bin, first_bin + count) + COUNT * ell // 2 for ell in ells])
    with h5py.File(path, "w", **options) as file:
        file["value"] = COVARIANCE[np.ix_(rows, rows)]
        file["observable/labels_values"] = [str(ell) for ell in ells]
        for ell in ells:
            file[f"observable/{ell}/k"] = K[first_bin : first_bin + count]
            file[f"observable/{ell}/k_edges"] = BINS[first_bin : first_bin + count]


def test_an_lsstypes_covariance_is_matched_by_its_bins():
    np.savetxt("mean.txt", np.c_[K, POLES.T][2:10])
    write_lsstypes_covariance("longer.h5", 0, 12, ells=(2, 0), userblock_size=1024)
    with h5py.File("longer.h5", "r"):
        for source in ({"file": "longer.h5"}, {"file": "longer.h5", "block": 1}):
            np.testing.assert_array_equal(fitted(settings(covariance=source))[1], COVARIANCE[np.ix_(FITTED, FITTED)])
    write_lsstypes_covariance("shifted.h5", 0, 8)
    refused(settings(covariance={"file": "shifted.h5"}), "shifted.h5", "no bin from 0.08 to 0.09")


def test_centres_stay_where_they_are():
    np.savetxt("mean.txt", np.c_[K + 0.004, POLES.T])
    table = fitted(settings())[0]
    np.testing.assert_allclose(table[:, 1:3], BINS[2:10] + 0.004)
    fine = np.arange(0.0045, 0.12, 0.005)
    np.savetxt("fine.txt", np.c_[fine, np.interp(fine, K, POLES[0]), np.interp(fine, K, POLES[1])])
    source = TABLE | {"file": "fine.txt", "bin_width": 0.005}
    table = fitted(settings(data=source, covariance={"gaussian": {"volume": VOLUME}}))[0]
    np.testing.assert_allclose(table[:, 1:3].mean(axis=1), fine[4:20])
    shifted = BINS + 0.003
    np.savetxt("mean.txt", np.c_[0.75 * np.diff(shifted**4) / np.diff(shifted**3), POLES.T])
    refused(settings(), "mean.txt", "columns of their edges")


@pytest.mark.parametrize("box", [250, 500, 1000])
def test_the_mean_wavenumbers_of_any_box_keep_their_bins(box):
    n = np.arange(-24, 25) ** 2
    k = 2 * np.pi / box * np.sqrt(n[:, None, None] + n[:, None] + n).ravel()
    for width in (1, 1.3, 1.59, 2, 3.18):
        edges = width * 2 * np.pi / box * np.arange(1, int(24 / width))
        means = np.histogram(k, edges - 1e-12, weights=k)[0] / np.histogram(k, edges - 1e-12)[0]
        for count in range(3, len(means)):
            np.testing.assert_allclose(bins_around(means[:count], edges[0], "k")[:, 0], edges[:count])


def measured(file, **layout):
    """The bins and the multipoles that `hpclss measure` reads in one file."""
    suites = {"S": {"spectra": {"files": str(file), **layout}}}
    result = command("measure", {"output": "out", "cosmology": COSMOLOGY, "suites": suites})
    assert result.returncode == 0, result.stderr
    return read_measurement(Path("out/suites/S/mean.txt"), Layout())


def test_pair_counts_are_merged_before_they_are_divided():
    randoms = np.array([[0.0, 4], [8, 4], [1, 9], [7, 3]])

    def counter(counts):
        return {"mode": "smu", "edges": (np.arange(5.0), np.array([0, 0.5, 1])), "wcounts": counts, "wnorm": 1}

    np.save("xi.npy", {"name": "natural", "D1D2": counter(randoms + 2), "R1R2": counter(randoms)})
    xi0 = measured("xi.npy", bin_width=2).poles[0]
    np.testing.assert_allclose(xi0, [(4 / 8 + 4 / 8) / 2, (4 / 8 + 4 / 12) / 2])


def square_window(leak):
    weights = K**2 * np.exp(-(((K[:, None] - K) / 0.012) ** 2))
    return np.kron([[1, leak / 5], [leak, 1]], weights / weights.sum(axis=1, keepdims=True))


@pytest.mark.parametrize("leak", [0, 0.1])
def test_a_window_that_cannot_be_one_is_refused(leak):
    window, analysis = square_window(leak), settings(window={"matrix": "window.txt", "k": "k.txt"})
    np.savetxt("window.txt", window)
    assert command("covariance", analysis).returncode == 0
    k_major = np.arange(2 * COUNT).reshape(2, -1).T.ravel()
    for matrix, cause in [
        (window.T, "transposed"),
        (100 * window, "100 times itself"),
        (window / 2, "0.5 times itself"),
        (window[:, k_major], "window.txt"),
        (np.c_[window, np.zeros((24, 12))].T, "transposed"),
    ]:
        np.savetxt("window.txt", matrix)
        refused(analysis, "window.txt", cause)
    np.savetxt("window.txt", window)
    np.savetxt("k.txt", 0.67 * K)
    refused(analysis, "window.txt", "h/Mpc")


@pytest.mark.parametrize(("factor", "doubted"), [(0.75, True), (0.9, True), (1.03, False), (1.3, True)])
def test_a_window_of_another_normalisation_gives_a_caution(factor, doubted):
    np.savetxt("window.txt", factor * square_window(0.1))
    result = command("check", settings(window={"matrix": "window.txt", "k": "k.txt"}))
    assert result.returncode == 0
    assert (f"window.txt: it turns a constant P0 into {factor:.2f}" in result.stdout + result.stderr) == doubted


@pytest.mark.parametrize("mocks", [{}, {"mocks": 300}])
def test_each_tracer_takes_its_block_and_their_cross_block(mocks):
    first = TRACER | {"covariance": {"file": "joint.txt", "block": 1} | mocks}
    second = TRACER | {"covariance": {"file": "joint.txt", "block": 2} | mocks, "data": TABLE | {"file": "other.txt"}}
    both, alone = settings({"tracers": {"A": first, "B": second}}), settings({"tracers": {"A": second}})
    noise = np.random.default_rng(2).standard_normal((2, 300, 2 * COUNT)) * ERRORS.ravel()
    shared = 0.4 * noise[0] + 0.9 * noise[1]
    joint = np.cov(np.c_[noise[0], shared].T)
    np.savetxt("joint.txt", joint)
    fitted(both)
    rows = np.r_[FITTED, 2 * COUNT + FITTED]
    np.testing.assert_allclose(np.loadtxt("out/tracers/A/joint_covariance.txt"), joint[np.ix_(rows, rows)])
    np.testing.assert_allclose(fitted(alone)[1], np.cov(shared.T)[np.ix_(FITTED, FITTED)])
    refused(settings(covariance={"file": "joint.txt"}), "joint.txt", "wrong size")
    refused(settings(covariance={"file": "joint.txt", "block": 3}), "no block 3")


@pytest.mark.parametrize(("size", "mocks"), [(3, 30), (8, 25), (20, 100), (40, 1000)])
def test_independent_blocks_are_never_taken_as_correlated(size, mocks):
    rng, first = np.random.default_rng(size), np.arange(size)
    for _ in range(40):
        matrix = np.cov(rng.standard_normal((2, size, mocks)).cumsum(axis=1).reshape(2 * size, mocks))
        assert not are_correlated(matrix, first, first + size, mocks)
        assert not are_correlated(matrix, first, first + size, None)
    assert are_correlated(np.kron([[1, 0.1], [0.1, 1]], np.eye(size)), first, first + size, mocks)


YAML = f"""
output: out
cosmology:
  fiducial: {json.dumps(FIDUCIAL)}
  vary:
    h: {{uniform: [0.6, 0.8]}}
    ln10As: {{uniform: [2, 4]}}
suites: {{S: {json.dumps(SUITE)}}}
tracers:
  A:
    z: 0.8
    data: {{suite: S, select: 1}}
    calibration: {{suite: S, select: 2-90}}
    covariance: {{file: covariance.txt, mocks: 1000}}
    mode_averaged: no
    range: [0.02, 0.1]
"""


def test_numbers_are_those_of_yaml_1_2():
    table, _, header = fitted(YAML.replace("select: 1}", "select: 010}").replace("mocks: 1000", "mocks: 0200"))
    np.testing.assert_array_equal(table[:, 3:].T, MOCKS[9, :, 2:10])
    assert "mocks = 200" in header
    assert "mocks = 300" in fitted(YAML, "--set", "tracers.A.covariance.mocks=0300")[2]
    refused(YAML.replace("select: 1}", "select: 1:8}"), "tracers.A.data.select", "1-8")


@pytest.mark.parametrize(
    ("old", "new", "cause"),
    [
        ("h: {uniform: [0.6, 0.8]}", "h:", "cosmology.vary.h has no value"),
        ("h: {uniform: [0.6, 0.8]}", "h: null", "cosmology.vary.h has no value"),
        ("tracers:", "tracers:\n  B:", "tracers.B has no value"),
        ("mocks: 1000", "mocks: ", "covariance.mocks has no value"),
        ("select: 1}", "select}", "data.select has no value"),
        ("    z: 0.8", "    z: 0.8\n    window:", "A.window has no value"),
        ("output: out", "output: out\nmodel:\n  resummation:", "model.resummation has no value"),
        ("output: out", "output: out\ntheory_error:", "tracers.A.calibration would be ignored"),
        ("select: 1}", "<<: {select: 1}, suite: S}", "'suite' is repeated"),
        ("output: out", "", "output: this key is required"),
    ],
)
def test_a_forgotten_value_is_refused(old, new, cause):
    refused(YAML.replace(old, new), "analysis.yaml", cause)


def test_a_sharp_cut_and_a_removal_can_still_be_asked_for():
    for text, options in [
        (YAML, ()),
        (YAML + "theory_error: null", ()),
        (YAML + "theory_error:", ("theory_error=null",)),
        (YAML + "theory_error: {}", ("theory_error=null", "cosmology.vary.h=null")),
    ]:
        assert command("covariance", text, *(f"--set={option}" for option in options)).returncode == 0
        assert load_analysis("analysis.yaml", options).theory_error is None
    refused(YAML, "expected a.b.c=VALUE", options=["--set", "cosmology.vary.h="])


def test_tables_as_users_have_them():
    clean = fitted(settings())
    rows = [f"LRG,{k!r},{p0!r},{p2!r},north" for k, p0, p2 in np.c_[K, POLES.T].tolist()]
    Path("mean.csv.gz").write_bytes(gzip.compress("\n".join(["Sample,K (h/Mpc),p0,p_2,Cap", *rows]).encode()))
    np.save("covariance.npy", COVARIANCE)
    Path("covariance.npy.gz").write_bytes(gzip.compress(Path("covariance.npy").read_bytes()))
    for columns in ({}, {"columns": ["_", "k", "P0", "P2"]}):
        table, covariance, _ = fitted(
            settings(data={"file": "mean.csv.gz"} | columns, covariance={"file": "covariance.npy.gz"})
        )
        np.testing.assert_allclose(table, clean[0], rtol=1e-14)
        np.testing.assert_array_equal(covariance, clean[1])
    refused(settings(data={"file": "mean.csv.gz", "columns": ["_", "k", "P2", "P0"]}), "mean.csv.gz", "header")
    Path("mean.txt").write_text(Path("mean.txt").read_text().replace(f"{P0[3]:.18e}", f"({P0[3]:.2f})"))
    refused(settings(), "mean.txt", "line 4")


def test_columns_may_name_only_the_leading_ones():
    clean = fitted(settings())[0]
    np.savetxt("mean.txt", np.c_[K, POLES.T, ERRORS.T, MODES])
    np.testing.assert_array_equal(fitted(settings())[0], clean)


def test_a_column_of_errors_is_not_taken_for_the_data():
    np.savetxt("mean.txt", np.c_[K, ERRORS[0], P0, ERRORS[1], POLES[1]])
    refused(settings(data=TABLE | {"columns": ["k", "P0", "_", "P2"]}), "mean.txt", "errors as the data")


def test_columns_of_errors_give_a_diagonal_covariance():
    np.savetxt("errors.txt", np.c_[K, POLES.T, ERRORS.T], header="k P0 P2 P0_err sigma_P2")
    covariance = fitted(settings(data={"file": "errors.txt"}, covariance={"errors": True}))[1]
    np.testing.assert_allclose(covariance, COVARIANCE[np.ix_(FITTED, FITTED)])
    refused(settings(covariance={"errors": True}), "sigma_P0, sigma_P2")
    leading = {"file": "errors.txt", "columns": ["k", "P0", "P2", "sigma_P0"]}
    refused(settings(data=leading, covariance={"errors": True}), "errors.txt", "sigma_P2")


def test_the_files_of_lsstypes_give_the_control(data):
    def analysis(spectrum, covariance, window=None):
        files = {"data": spectrum, "covariance": covariance}
        sources = {key: {"file": str(data / f"formats/lsstypes/{name}.h5")} for key, name in files.items()}
        windows = {"window": {"matrix": str(data / f"formats/lsstypes/{window}.h5")}} if window else {}
        return settings(**sources, **windows, range=[0.02, 0.2])

    control = fitted(analysis("data120", "cov120"))
    for names in [("data120", "cov240"), *[(f"like_{name}",) * 3 for name in ("spectrum", "spectrum2", "syst")]]:
        table, covariance, _ = fitted(analysis(*names))
        np.testing.assert_allclose(table, control[0])
        np.testing.assert_allclose(covariance, control[1])
    refused(analysis("data72", "cov72_other_bins"), "cov72_other_bins.h5", "no bin from 0.18 to 0.185")
    refused(analysis("like_bao", "like_bao", "like_bao"), "like_bao.h5", "baorecon/qpar")
    bao = {"file": str(data / "formats/lsstypes/like_bao.h5"), "observable": "bao"}
    with_bao = fitted(analysis(*["like_bao"] * 3), f"--set=tracers.A.observables={{BAO: {{data: {bao}}}}}")
    np.testing.assert_allclose(with_bao[1], control[1])
    np.testing.assert_allclose(np.diag(np.loadtxt("out/tracers/A/joint_covariance.txt"))[-2:], 0.01**2)
    refused(analysis("ragged", "cov240"), "ragged.h5", "0.15 to 0.155")
    assert len(fitted(analysis("ragged", "cov240"), "--set", "tracers.A.range.1=0.15")[0]) == 26


def test_the_files_of_pycorr_and_pypower_are_read(data):
    for name in ("pycorr/landy_szalay.npy", "lsstypes/counts.h5"):
        xi0 = measured(data / "formats" / name, bin_width=4).poles[0]
        np.testing.assert_allclose(xi0[[0, 1, 2, 7]], [3.927, 3.032, 1.690, 0.0448], rtol=1e-3)
    for name, edges in [("pycorr", np.geomspace(5, 40, 11)), ("pypower", np.geomspace(0.01, 0.3, 21))]:
        bins = measured(data / f"formats/{name}/log_bins.txt").bins
        np.testing.assert_allclose(bins, np.c_[edges[:-1], edges[1:]])
    assert read_measurement(data / "formats/pypower/Pk_AbacusSummit_base_c000_ph000.npy", Layout()).volume == 8e9
    files = {
        "data": {"file": data / "formats/lsstypes/data120.h5"},
        "covariance": {"file": data / "formats/lsstypes/cov120.h5"},
    }
    analysis = settings(**files, window={"matrix": data / "formats/pypower/window.npy"})
    assert command("check", json.dumps(analysis, default=str)).returncode == 0
    matrix = check_inputs(load_analysis(analysis))["A"].window.matrix
    np.testing.assert_allclose(matrix.sum(axis=-1).mean(axis=1), [[1, 0, 0], [0.1, 1, 0]])


def test_arrays_stand_in_for_files():
    np.savetxt("window.txt", square_window(0.1))
    from_files = settings(
        {"suites": {"S": SUITE}}, calibration={"suite": "S"}, window={"matrix": "window.txt", "k": "k.txt"}
    )
    expected = check_inputs(load_analysis(from_files))["A"]
    layout = {"columns": np.array(["k", "P0", "P2"]), "bin_width": np.float64(WIDTH)}
    tables = {"tables": {"k": K, "P0": MOCKS[:, 0].T, "P2": {"array": MOCKS[:, 1].T}}}
    stacked = {"array": np.array([np.c_[K, mock.T] for mock in MOCKS])} | layout
    for spectra in (tables, stacked):
        table = np.c_[K, POLES.T]
        source = settings(
            {"suites": {"S": SUITE | {"spectra": spectra}}},
            data={"array": table} | layout,
            covariance={"array": COVARIANCE},
            calibration={"suite": "S", "select": np.arange(1, 91)},
            window={"matrix": square_window(0.1), "k": K},
            range=np.array([0.02, 0.1]),
            ells=np.array([0, 2]),
        )
        del source["output"]
        before = repr(copy.deepcopy(source))
        analysis = load_analysis(source, ["tracers.A.z=0.8", "cosmology.vary.h=null"])
        assert repr(source) == before
        table[:] = 0
        inputs = check_inputs(analysis)["A"]
        np.testing.assert_array_equal(inputs.data.poles, expected.data.poles)
        np.testing.assert_array_equal(inputs.covariance, expected.covariance)
        np.testing.assert_array_equal(inputs.calibration.poles, expected.calibration.poles)
        np.testing.assert_array_equal(inputs.window.matrix, expected.window.matrix)
    assert analysis.output is None
    recorded = analysis.model_dump(mode="json")["tracers"]["A"]["covariance"]["array"]
    other = load_analysis(settings(covariance={"array": 2 * COVARIANCE})).model_dump(mode="json")
    assert recorded["shape"] == [24, 24]
    assert recorded["sha256"] != other["tracers"]["A"]["covariance"]["array"]["sha256"]


def test_arrays_give_external_data():
    matrix = np.array([[0.06, -0.07], [-0.07, 0.37]])
    np.savetxt("bao_covariance.txt", matrix)
    Path("bao.txt").write_text("0.51 13.6 DM_over_rs\n0.51 21.0 DH_over_rs\n")
    rows = [(0.51, 13.6, "DM_over_rs"), (0.51, 21.0, "DH_over_rs")]
    external = {
        "file": {"file": "bao.txt", "covariance": "bao_covariance.txt"},
        "bare": {"array": rows, "covariance": matrix},
        "wrapped": {"array": np.array(rows, object), "covariance": {"array": matrix}},
    }
    results = read_external(load_analysis({"cosmology": COSMOLOGY, "external": external}))
    for name, (_, vector) in results.items():
        np.testing.assert_equal(vars(vector), vars(results["file"][1]) | {"observable": [name] * 2})


NAMED = np.rec.fromarrays([K, POLES[1], POLES[0]], names="k,P2,P0")


class DataFrame:
    """What pandas and polars have in common."""

    columns = NAMED.dtype.names

    def __array__(self, dtype=None, copy=None):
        return np.c_[K, POLES[::-1].T]


@pytest.mark.parametrize(
    ("tracer", "cause"),
    [
        ({"data": {"array": np.array([K, *POLES]), "columns": ["k", "P0", "P2"]}}, "transposed"),
        ({"data": {"array": np.c_[K, POLES.T]}}, "name its 3 columns"),
        ({"data": TABLE | {"array": POLES}}, "exactly one of"),
        ({"data": {"array": NAMED, "columns": ["k", "P0", "P2"]}}, "names the columns k, P2, P0"),
        ({"data": {"array": DataFrame(), "columns": ["k", "P0", "P2"]}}, "names the columns k, P2, P0"),
        ({"covariance": {"array": np.linalg.cholesky(COVARIANCE + np.outer(ERRORS, ERRORS) / 9)}}, "not symmetric"),
        ({"data": {"array": "mean.txt"}}, "expected an array of numbers"),
        ({"covariance": {"array": ERRORS.ravel()}}, r"shape \(24,\): a covariance must be square"),
    ],
)
def test_a_wrong_array_is_named(tracer, cause):
    with pytest.raises(InputError, match=cause):
        hpclss.run(settings(**tracer))
