"""pycorr's pair counts in (s, μ) from `save` (`.npy`), or its multipoles from `save_txt`."""

from pathlib import Path

import numpy as np
from numpy.polynomial import Legendre

from hpclss.core import Array, Record
from hpclss.formats.binning import bins_around
from hpclss.formats.files import head_of, read_text
from hpclss.formats.pickled import is_pickled, read_pickled
from hpclss.formats.table import column_labels, parse_table

# Each estimator's signed terms and its denominator. S is the shifted randoms of reconstruction, or else R.
_ESTIMATORS = {
    "natural": ({"D1D2": 1, "S1S2": -1}, "R1R2"),
    "davispeebles": ({"D1D2": 1, "D1S2": -1}, "D1R2"),
    "landyszalay": ({"D1D2": 1, "D1S2": -1, "S1D2": -1, "S1S2": 1}, "R1R2"),
}


def recognises(head: bytes) -> bool:
    return b"D1D2" in head if is_pickled(head) else b"smid" in head and b"savg" in head


def read(path: Path) -> Record:
    return _from_state(read_pickled(path)) if is_pickled(head_of(path)) else _from_text(read_text(path))


def _parts(counter: Record) -> list[Record]:
    """The counts that add up to the whole: a jackknife keeps them by region."""
    return [counter] if "wcounts" in counter else [*counter["auto"].values(), *counter["cross12"].values()]


def _pair_fractions(state: Record, name: str) -> Array:
    """One pair count over its normalisation, shape (s, μ)."""
    parts = _parts(state[name if name in state else name.replace("S", "R")])
    return np.sum([part["wcounts"] for part in parts], axis=0) / sum(part["wnorm"] for part in parts)


def _from_state(state: Record) -> Record:
    estimator = str(state["name"]).removeprefix("jackknife-")
    if estimator not in _ESTIMATORS:
        raise ValueError(f"its estimator '{estimator}' is none of {', '.join(_ESTIMATORS)}")
    terms, denominator = _ESTIMATORS[estimator]
    counter = _parts(state["D1D2"])[0]
    if counter["mode"] != "smu":
        raise ValueError(f"its pairs are counted in mode '{counter['mode']}'; multipoles need 'smu'")
    s_edges, mu_edges = counter["edges"]
    expected = _pair_fractions(state, denominator)
    excess = sum(sign * _pair_fractions(state, name) for name, sign in terms.items())
    xi = excess / np.where(expected != 0, expected, np.nan)

    columns = {"s_min": s_edges[:-1], "s_max": s_edges[1:], "pairs": expected.sum(axis=1)}
    for ell in (0, 2, 4):
        columns[f"xi{ell}"] = (2 * ell + 1) * xi @ np.diff(Legendre.basis(ell).integ()(mu_edges)) / np.ptp(mu_edges)
    return columns


def _from_text(text: str) -> Record:
    table = dict(zip(column_labels(text.split("\n")), parse_table(text).T, strict=False))
    lower, upper = bins_around(table["smid"], None, "smid").T
    columns = {f"xi{ell}": table[f"corr{ell}(s)"] for ell in (0, 2, 4) if f"corr{ell}(s)" in table}
    return columns | {"s": table["savg"], "s_min": lower, "s_max": upper}
