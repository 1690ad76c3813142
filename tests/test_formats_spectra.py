"""Other codes' spectra: public samples where there are any, and otherwise files written as those codes write them."""

import json
import os

import h5py
import numpy as np
import pytest
from scipy.special import eval_legendre

from hpclss.covariance.sample import sample_covariance
from hpclss.errors import InputError
from hpclss.formats.files import matching_files
from hpclss.formats.layout import Layout
from hpclss.formats.matrix import read_covariance
from hpclss.formats.spectra import read_measurement, read_mock_columns

EDGES = np.array([0.0, 0.01, 0.02, 0.03, 0.04])
K, MODES = np.array([np.nan, 0.016, 0.026, 0.035]), np.array([0, 10, 30, 50])
P0, P2 = np.array([np.nan, 900.0, 800, 600]), np.array([np.nan, 90.0, -40, 20])


def lrg_mocks(data, name):
    folder = data / "desi_abacus_lrg_pk" / name
    tables = {"k": folder / "k.txt"} | {f"P{ell}": folder / f"Pk_{ell}.txt" for ell in (0, 2, 4)}
    return read_mock_columns(tables, Layout(bin_width=0.005))


def test_the_ezmock_spectra_give_the_published_covariance(data):
    covariance = sample_covariance(np.array([mock.poles[:2] for mock in lrg_mocks(data, "ezmock1000")]))
    published = 25 * np.loadtxt(data / "desi_abacus/abacus_cubic_LRG_covariance_V25.txt")
    errors = np.sqrt(np.diag(published))
    assert np.abs((covariance - published) / np.outer(errors, errors)).max() < 1e-12


def test_rebinned_pypower_files_give_the_abacus_columns(data):
    paths = matching_files(data / "formats/pypower/Pk_*.npy")
    for path, column in zip(paths, lrg_mocks(data, "abacus25")[:3], strict=True):
        rebinned = read_measurement(path, Layout(bin_width=0.005))
        assert np.abs((rebinned.poles[:, :100] - column.poles) / column.poles[0]).max() < 1e-10
        np.testing.assert_allclose(rebinned.k[:100], column.k, rtol=1e-12)


def test_powspec_sample(data):
    (path,) = (data / "formats/powspec").glob("PK_*")
    measurement, table = read_measurement(path, Layout()), np.loadtxt(path)
    np.testing.assert_array_equal(np.c_[measurement.bins, measurement.k, measurement.modes], table[:, 1:5])
    np.testing.assert_array_equal(measurement.poles, table[:, 5:].T)
    assert measurement.shot_noise == pytest.approx(3000**3 / 85_690_470)


def test_nbodykit_samples_lose_their_shot_noise(data):
    poles = read_measurement(data / "formats/nbodykit/nbkit_example_power.json", Layout())
    assert poles.poles[:, 2] == pytest.approx([4118571.79 - 1380**3 / 772, -380105.07, 1354658.89])
    averaged = read_measurement(data / "formats/nbodykit/dataset_1d.json", Layout(observable="Pgg"))
    assert averaged.observable == "Pgg"
    assert averaged.poles[0, 1] == pytest.approx(102783.70 - 512**3 / 4033)


def write_pypower(path):
    poles = {
        "ells": (0, 2),
        "edges": [EDGES],
        "modes": [K],
        "nmodes": MODES,
        "power_nonorm": 4 * np.array([P0 + 99, P2 - 1], complex),
        "power_direct_nonorm": np.full((2, 4), 4 + 0j),
        "shotnoise_nonorm": np.float64(400),
        "wnorm": 4.0,
    }
    with path.open("wb") as file:
        np.save(file, {"attrs": {"los": "z"}, "poles": poles})


def write_pypower_text(path):
    columns = zip(MODES, EDGES[1:] - 0.005, K, P0, P2, strict=True)
    rows = "".join(f"{n} {mid:.12e} {k:.12e} {p0:.12e}+0.0e+00j {p2:.12e}-1.0e-12j\n" for n, mid, k, p0, p2 in columns)
    path.write_text(
        "# boxsize = [1.0e+03 1.0e+03 1.0e+03]\n# shotnoise = 1.0e+02\n# nmodes kmid kavg P0(k) P2(k)\n" + rows
    )


def write_nbodykit(path):
    columns = zip(K, P0, P2, MODES.tolist(), strict=True)
    rows = [[k, {"__complex__": [p0 + 100, 0]}, {"__complex__": [p2, 0]}, n] for k, p0, p2, n in columns]
    dtype = [["k", "<f8"], ["power_0", "<c16"], ["power_2", "<c16"], ["modes", "<i8"]]
    edges = {"__dtype__": "<f8", "__shape__": [5], "__data__": EDGES.tolist()}
    poles = {"dims": ["k"], "edges": [edges], "data": {"__dtype__": dtype, "__shape__": [4], "__data__": rows}}
    path.write_text(json.dumps({"poles": poles, "attrs": {"shotnoise": 100}}))


def write_lsstypes(path, home="/"):
    with h5py.File(path, "w") as file:
        for ell, value in ((0, P0), (2, P2)):
            leaf = {"k": K, "k_edges": np.c_[EDGES[:-1], EDGES[1:]], "value": value, "nmodes": MODES, "meta/ell": ell}
            for name, values in (leaf | {"num_shotnoise": [400.0 * (ell == 0)] * 4, "norm": [4.0] * 4}).items():
                file[f"{home}{ell}/{name}"] = values
        file["covariance/value"] = np.eye(8)


def write_desi_likelihood(path):
    write_lsstypes(path, "observable/spectrum/")


WRITERS = [write_pypower, write_pypower_text, write_nbodykit, write_lsstypes, write_desi_likelihood]


@pytest.mark.parametrize("write", WRITERS)
def test_a_format_is_recognised_and_rebinned(tmp_path, write):
    write(path := tmp_path / "spectrum")
    measurement = read_measurement(path, Layout(bin_width=0.02))
    assert (measurement.observable, measurement.ells, measurement.shot_noise) == ("multipoles", (0, 2), 100)
    np.testing.assert_allclose(measurement.bins, [[0, 0.02], [0.02, 0.04]], atol=1e-15)
    np.testing.assert_allclose(measurement.poles, [[900, 675], [90, -2.5]])
    np.testing.assert_array_equal(measurement.modes, [10, 80])


@pytest.mark.parametrize("write", WRITERS)
def test_a_truncated_spectrum_is_refused(tmp_path, write):
    write(path := tmp_path / "spectrum")
    path.write_bytes(path.read_bytes()[:-40])
    with pytest.raises(InputError, match=r"spectrum: .*truncated"):
        read_measurement(path, Layout())


def test_a_likelihood_file_also_gives_its_covariance(tmp_path):
    write_desi_likelihood(path := tmp_path / "likelihood.h5")
    np.testing.assert_array_equal(read_covariance(path).matrix, np.eye(8))


@pytest.mark.parametrize("estimator", ["natural", "landyszalay", "jackknife-landyszalay"])
def test_pycorr_pair_counts_give_their_multipoles(tmp_path, estimator):
    s_edges, mu_edges, poles = np.linspace(0, 40, 5), np.linspace(-1, 1, 401), np.array([0.3, -0.2, 0.05])
    xi = poles @ eval_legendre([[0], [2], [4]], (mu_edges[1:] + mu_edges[:-1]) / 2)
    shells = np.outer(np.diff(s_edges**3), np.ones(400))

    def counter(fraction, norm):
        part = {"mode": "smu", "edges": (s_edges, mu_edges), "wcounts": fraction * norm, "wnorm": norm}
        halves = {
            "auto": {np.int64(0): part | {"wcounts": 0 * fraction}},
            "cross12": {0: part | {"wcounts": 2 * fraction * norm}},
        }
        return halves if "jackknife" in estimator else part

    cross = 0.0 if estimator == "natural" else 0.01  # randoms that cluster with the data, which Landy-Szalay removes
    counts = {"D1D2": 1 + xi + 2 * cross, "D1R2": 1 + cross, "R1D2": 1 + cross, "R1R2": 1}
    state = {name: counter(shells * excess, 10.0**index) for index, (name, excess) in enumerate(counts.items())}
    np.save(tmp_path / "counts.npy", {"name": estimator} | state)
    measurement = read_measurement(tmp_path / "counts.npy", Layout(bin_width=20))
    np.testing.assert_allclose(measurement.poles, np.outer(poles, [1, 1]), atol=1e-4)


def test_pycorr_text(tmp_path):
    path = tmp_path / "xi.txt"
    path.write_text("# mode = smu\n# smid savg corr0(s) corr2(s) std0(s) std2(s)\n2 3.0 8 1 9 9\n6 6.4 0 9 9 9\n")
    np.testing.assert_allclose(read_measurement(path, Layout(bin_width=8)).poles, [[1], [8]])  # shells of 1 : 7


def test_nothing_in_a_pickle_is_run(tmp_path):
    class MakesFolder:
        def __reduce__(self):
            return os.mkdir, (str(tmp_path / "made"),)

    np.save(tmp_path / "power.npy", {"poles": MakesFolder()})
    with pytest.raises(InputError, match=r"names \w+\.mkdir"):
        read_measurement(tmp_path / "power.npy", Layout())
    assert not (tmp_path / "made").exists()


def test_a_named_format_must_be_known_and_match(tmp_path):
    write_nbodykit(path := tmp_path / "power.json")
    for name, cause in [("pypwer", "did you mean 'pypower'"), ("lsstypes", "not in the format lsstypes")]:
        with pytest.raises(InputError, match=cause):
            read_measurement(path, Layout(format=name))


def test_files_are_in_numerical_order(tmp_path):
    (folder := tmp_path / "run[1]").mkdir()
    for number in (10, 2, 1):
        (folder / f"mock{number}.txt").touch()
    assert [path.stem for path in matching_files(folder / "mock*.txt")] == ["mock1", "mock2", "mock10"]
