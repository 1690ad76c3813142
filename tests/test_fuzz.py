"""Seeded damage to every kind of input gives a result or an InputError, and never another exception.

FUZZ_CASES sets how many cases each test tries.
"""

import json
import os
import random
import re
from contextlib import suppress
from functools import reduce
from importlib.resources import files
from operator import getitem

import numpy as np
import pytest
import test_formats_catalogues as catalogues
import test_formats_spectra as spectra
import test_windows as windows
import yaml
from small_analyses import AMPLITUDE, FIDUCIAL

from hpclss.config.inputs import WindowSource
from hpclss.config.load import load_analysis
from hpclss.errors import InputError
from hpclss.formats.layout import Layout
from hpclss.formats.matrix import read_covariance
from hpclss.formats.published import read_quantities
from hpclss.formats.spectra import read_measurement
from hpclss.pipeline.checks import check_analysis
from hpclss.pipeline.inputs.windows import read_window

pytestmark = pytest.mark.filterwarnings("ignore")  # NumPy's, of arithmetic on the damaged values
CASES = int(os.environ.get("FUZZ_CASES", 150))
WORDS = [*'nan inf -1 0 1e999 1e-400 9999999999999 , ; # " [ ] { } : * & null é'.split(), "", "\n", "\0", "\r", "\t"]  # noqa: SIM905
VALUES = [
    None,
    True,
    0,
    -1,
    1,
    2,
    3,
    0.5,
    1e-300,
    1e300,
    10**30,
    "",
    "x",
    "1-3",
    "${UNSET}",
    "\0",
    "/",
    "*",
    "data.txt",
]
VALUES += [[], {}, [0], [1, 0], [0, 1e9], [[1]], {"x": 1}, {"flat": True}, {"normal": [0, 1]}, {"uniform": [0, 1]}]


def damaged(contents, chance):
    """With a byte changed, a piece lost or repeated, or a word replaced."""
    start = chance.randrange(min(len(contents), chance.choice([200, 3000, 10**6])))
    end = start + chance.choice([1, 8, 60, len(contents)])
    word = chance.choice(list(re.finditer(rb"[\w.+-]+", contents[:5000])))
    return chance.choice(
        [
            contents[:start] + chance.randbytes(1) + contents[start + 1 :],
            contents[:start] + contents[end:],
            contents[:end] + contents[start:],
            contents[: word.start()] + chance.choice(WORDS).encode() + contents[word.end() :],
        ]
    )


def fuzz_file(path, read):
    read()
    original, chance, refused = path.read_bytes(), random.Random(0), 0
    for _ in range(CASES):
        path.unlink()  # an array may still map the old file
        path.write_bytes(damaged(original, chance))
        try:
            read()
        except InputError as error:
            assert path.name in str(error)
            refused += 1
    assert refused


def write_table(path):
    np.savetxt(path, np.c_[np.arange(0.005, 0.1, 0.01), np.ones((10, 2))], "%g", header="k P0 P2")


def write_powspec(path):
    header = "Shot noise: 100\nColumns: kcen(1) kmin(2) kmax(3) kavg(4) nmod(5) P_0(6)"
    np.savetxt(path, [[k + 0.005, k, k + 0.01, k + 0.006, 9, 1] for k in (0, 0.01, 0.02, 0.03)], "%g", header=header)


def write_pycorr(path):
    counts = {
        "mode": "smu",
        "edges": (np.arange(5) / 100, np.linspace(-1, 1, 5)),
        "wcounts": np.ones((4, 4)),
        "wnorm": 1,
    }
    with path.open("wb") as file:
        np.save(file, {"name": "natural", "D1D2": counts, "R1R2": counts})


@pytest.mark.parametrize("write", [*spectra.WRITERS, write_table, write_powspec, write_pycorr])
def test_spectra(tmp_path, write):
    write(path := tmp_path / "spectrum")
    fuzz_file(path, lambda: read_measurement(path, Layout(bin_width=0.02 if write is not write_table else None)))


@pytest.mark.parametrize("kind", catalogues.WRITERS)
def test_catalogues(tmp_path, monkeypatch, kind):
    monkeypatch.setattr(catalogues, "POINTS", catalogues.POINTS[:20])
    monkeypatch.setattr(catalogues, "RECORDS", catalogues.RECORDS[:20])
    catalogues.WRITERS[kind](path := tmp_path / "catalogue")
    fuzz_file(path, lambda: catalogues.read(path))


@pytest.mark.parametrize("write", [np.savetxt, catalogues.save_npy])
def test_covariances(tmp_path, write):
    write(path := tmp_path / "covariance", np.eye(4))
    fuzz_file(path, lambda: read_covariance(path))


@pytest.mark.parametrize("kind", ["hdf5", "npy", "csv"])
def test_window_matrices(tmp_path, kind):
    k = np.array([0.05, 0.1, 0.15])
    source = windows.write_matrix(tmp_path, kind, windows.smoothing(k), k)
    fuzz_file(source.matrix, lambda: read_window(source, windows.WHOLE, windows.FITTED))


def test_window_multipoles(tmp_path):
    np.savetxt(path := tmp_path / "window", [[1, 1, 0], [50, 0.5, 0.1], [100, 0, 0]], "%g")
    fuzz_file(path, lambda: read_window(WindowSource(multipoles=path), windows.WHOLE, windows.FITTED))


def test_published_results(tmp_path):
    (path := tmp_path / "bao").write_text("# z value quantity\n0.51 13.6 DM_over_rs\n0.51 21.0 DH_over_rs\n")
    fuzz_file(path, lambda: read_quantities(path))


@pytest.mark.parametrize("name", ["demo", "desi_shapefit", "boss_dr12"])
def test_the_text_of_a_parameter_file(tmp_path, monkeypatch, name):
    monkeypatch.setenv("HPCLSS_DATA", "data")
    (path := tmp_path / "analysis.yaml").write_bytes(files("hpclss").joinpath(f"examples/{name}.yaml").read_bytes())
    fuzz_file(path, lambda: load_analysis(path))


def places(value, keys=()):
    """The keys that lead to each value in nested settings."""
    items = value.items() if isinstance(value, dict) else enumerate(value) if isinstance(value, list) else ()
    return [keys] * bool(keys) + [place for key, item in items for place in places(item, (*keys, key))]


def test_any_value_of_any_setting(tmp_path):
    k = np.arange(0.005, 0.2, 0.01)
    power = 45_000 / (1 + (k / 0.06) ** 1.6)  # roughly that of galaxies
    variance = 2 * (power + 1000) ** 2 / (500**3 * k**2 * 0.01 / (2 * np.pi**2))
    values = np.random.default_rng(0).normal(power, np.sqrt(variance), (60, 20)).T
    tables = {"data": np.c_[k, power, power / 2], "other": np.c_[k, 1.1 * power, power / 2], "k": k, "P0": values}
    for name, table in (tables | {"covariance": np.diag(np.r_[variance, 5 * variance])}).items():
        np.savetxt(tmp_path / f"{name}.txt", table)
    file, common = {"file": "data.txt", "columns": ["k", "P0", "P2"]}, {"z": 1, "nbar": 1e-3, "range": [0.01, 0.2]}
    settings = {
        "output": "out",
        "cosmology": {"fiducial": FIDUCIAL, "vary": AMPLITUDE},
        "suites": {
            "made": {"generate": {"count": 1, "seed": 1, "b1": 2}, "box_size": 500, "bin_width": 0.01, "k_max": 0.2},
            "read": {"spectra": {"tables": {"k": "k.txt", "P0": "P0.txt"}}},
        },
        "tracers": {
            "A": common | {"data": file, "covariance": {"file": "covariance.txt"}, "nuisance": {"b3": 0}},
            "B": common | {"data": {"suite": "made"}, "covariance": {"suite": "read"}, "ells": [0]},
            "C": common | {"data": file | {"file": "other.txt"}, "covariance": {"gaussian": {"volume": 1e9}}},
        },
        "external": {"BBN": {"quantities": ["omega_b"], "mean": [0.022], "sigma": [0.001]}},
        "theory_error": {},
    }
    (path := tmp_path / "analysis.yaml").write_text(yaml.safe_dump(settings))
    analysis = load_analysis(path)
    assert check_analysis(analysis)
    text, chance = analysis.model_dump_json(), random.Random(0)  # with every default written out
    for _ in range(2 * CASES):
        settings = json.loads(text)
        *parents, last = chance.choice(places(settings))
        reduce(getitem, parents, settings)[last] = value = chance.choice(VALUES)
        print(*parents, last, "=", repr(value))
        path.write_text(yaml.safe_dump(settings))
        with suppress(InputError):
            check_analysis(load_analysis(path))
