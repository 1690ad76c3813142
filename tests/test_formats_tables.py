"""Text tables, and how their rows become bins."""

import gzip

import numpy as np
import pytest

from hpclss.errors import InputError
from hpclss.formats.layout import Layout
from hpclss.formats.spectra import read_measurement

CLEAN = "0.012 1.5e+04 -2.0e+03\n0.026 1.2e+04 3.5e-01\n0.034 9.0e+03 7.0e+02\n"
POLES = [[1.5e4, 1.2e4, 9e3], [-2e3, 0.35, 700]]


def read(tmp_path, text, columns=("k", "P0", "P2"), bin_width=0.01):
    path = tmp_path / "table.txt"
    path.write_bytes(text.encode() if isinstance(text, str) else text)
    return read_measurement(path, Layout(columns=columns, bin_width=bin_width))


@pytest.mark.parametrize(
    "text",
    [
        CLEAN,
        CLEAN.rstrip(),
        CLEAN.replace(" ", ","),
        CLEAN.replace(" ", ", ").replace("\n", ",\n") + ",,\n",
        CLEAN.replace(" ", ";"),
        CLEAN.replace(" ", "\t"),
        CLEAN.replace("\n", "\r\n"),
        CLEAN.replace("\n", "  # note\n\n"),
        CLEAN.replace("e", "D"),
        CLEAN.replace("e+", "+0").replace("e-", "-0"),
        "\ufeff" + CLEAN,
        "k P0 P2\n" + CLEAN,
        "K (h/Mpc), p_0 ((Mpc/h)^3), P2(k)\n" + CLEAN.replace(" ", ","),
        CLEAN.replace("\n", " 1\n"),
        CLEAN.replace("\n", " LRG north c000\n"),
        "k,P0,P2,my note\n" + CLEAN.replace(" ", ",").replace("\n", ",\n").replace("-01,", '-01,"low, but real"'),
        gzip.compress(CLEAN.encode(), mtime=0),
        "LRG at z = 0.8, mean of 25\n\n# k [h/Mpc]  P0  P2\n" + CLEAN,
        '"' + CLEAN.replace(" ", '","').replace("\n", '"\n"')[:-1],
    ],
)
def test_tables_as_people_save_them(tmp_path, text):
    measurement = read(tmp_path, text)
    np.testing.assert_array_equal(measurement.poles, POLES)
    np.testing.assert_allclose(measurement.bins, [[0.01, 0.02], [0.02, 0.03], [0.03, 0.04]])


@pytest.mark.parametrize(
    ("text", "cause"),
    [
        ("", "empty"),
        ("# nothing\n", "no rows"),
        (CLEAN[:-9], "line 3 has 2 columns.*truncated"),
        (CLEAN.replace("1.5e+04", "n/a"), "line 1: 'n/a' is not a number"),
        (CLEAN.replace(" ", ";").replace(".", ","), "decimal points"),
        (CLEAN.replace(".", ","), "decimal points"),
        (CLEAN.replace("0.012", "#DIV/0!"), "line 1: '#DIV/0!' is not a number"),
        (CLEAN.encode("utf-16"), "UTF-8"),
        ("k P2 P0\n" + CLEAN, "header names the columns k, P2, P0"),
        ("0.012 1\n0.026 1\n", "has 2 columns, but 'columns' names 3"),
        (CLEAN.replace("1.2e+04", "(1.2e+04)"), "line 2: .* is not a number"),
        (CLEAN.replace(" ", ",").replace("1.5e+04", '"15,000"'), "line 1: '15,000' is not a number"),
        ("k P0 P2\n1 " + CLEAN.replace("\n0", "\n2 0"), "header names 3 columns, but it has 4"),
        ("K p0 p4\n" + CLEAN, "header names the columns K, p0, p4"),
        ("# k [1/Mpc] P0 P2\n" + CLEAN, "the unit .1/Mpc"),
        (CLEAN + CLEAN, "increase.*row 4"),
        ("0.01 1 1\n0.02 1 1\n0.03 1 1\n", "names no bin"),
        ("0.012 1 1\n0.032 1 1\n0.052 1 1\n", "does not fit a bin_width"),
        ("0.0025 1 1\n0.0075 1 1\n0.0125 1 1\n", "needs a column of modes"),
    ],
)
def test_a_bad_table_names_the_file_and_the_cause(tmp_path, text, cause):
    with pytest.raises(InputError, match=rf"table\.txt: .*{cause}"):
        read(tmp_path, text)


def test_a_header_can_name_the_columns_and_centres_give_the_bins(tmp_path):
    measurement = read(tmp_path, "s,xi2,xi0\n2,5,1\n6,6,2\n10,7,3\n", columns=None, bin_width=None)
    assert (measurement.observable, measurement.ells) == ("xi", (0, 2))
    np.testing.assert_array_equal(measurement.poles, [[1, 2, 3], [5, 6, 7]])
    np.testing.assert_array_equal(measurement.bins, [[0, 4], [4, 8], [8, 12]])


@pytest.mark.parametrize("factor", [2, 3, 7])
@pytest.mark.parametrize("columns", [("k", "_", "_", "modes", "P0"), ("k", "k_min", "k_max", "modes", "P0")])
def test_rebinning_equals_binning_the_modes_again(tmp_path, factor, columns):
    rng = np.random.default_rng(factor)
    k, power = 0.1 * rng.random(20_000) ** (1 / 2), rng.exponential(size=20_000)

    def binned(width):
        edges = width * np.arange(int(0.1 / width + 1e-9) + 1)
        modes, *sums = (np.histogram(k, edges, weights=weights)[0] for weights in (None, k, power))
        return np.column_stack([sums[0] / modes, edges[:-1], edges[1:], modes, sums[1] / modes])

    np.save(tmp_path / "fine.npy", binned(0.005))
    merged = read_measurement(tmp_path / "fine.npy", Layout(columns=columns, bin_width=0.005 * factor))
    np.testing.assert_allclose(np.c_[merged.k, merged.bins, merged.modes, merged.poles[0]], binned(0.005 * factor))
