"""pycorr's pair counts in (s, μ) from `save` (`.npy`), or its multipoles from `save_txt`."""

from functools import partial
from pathlib import Path

import numpy as np

from hpclss.core import Array, Record
from hpclss.formats.binning import bins_of_midpoints
from hpclss.formats.files import head_of, read_text
from hpclss.formats.pair_counts import PairCounts, combine_counts
from hpclss.formats.pickled import is_pickled, read_pickled
from hpclss.formats.statements import stated_redshift
from hpclss.formats.table import header_lines, labelled_columns


def recognises(head: bytes) -> bool:
    return b"D1D2" in head if is_pickled(head) else b"smid" in head and b"savg" in head


def read(path: Path) -> Record | PairCounts:
    return _from_state(read_pickled(path)) if is_pickled(head_of(path)) else _from_text(read_text(path))


def _parts(counter: Record) -> list[Record]:
    """Return the counts that add up to the whole. A jackknife keeps them by region."""
    return [counter] if "wcounts" in counter else [*counter["auto"].values(), *counter["cross12"].values()]


def _normalised_counts(state: Record, pair: str) -> Array:
    """Return the counts of a `pair` such as DS over their normalisation, shape (s, μ)."""
    name = f"{pair[0]}1{pair[1]}2"
    parts = _parts(state[name if name in state else name.replace("S", "R")])
    return np.sum([part["wcounts"] for part in parts], axis=0) / sum(part["wnorm"] for part in parts)


def _from_state(state: Record) -> PairCounts:
    counter = _parts(state["D1D2"])[0]
    if counter["mode"] != "smu":
        raise ValueError(f"its pairs are counted in mode '{counter['mode']}'; multipoles need 'smu'")
    estimator = str(state["name"]).removeprefix("jackknife-")
    excess, expected = combine_counts(estimator, partial(_normalised_counts, state))
    s_edges, mu_edges = counter["edges"]
    sides = counter.get("boxsize")  # None unless the box is periodic
    volume = None if sides is None else float(np.prod(np.broadcast_to(sides, 3)))
    return PairCounts(np.column_stack([s_edges[:-1], s_edges[1:]]), mu_edges, excess, expected, volume)


def _from_text(text: str) -> Record:
    table = labelled_columns(text)
    lower, upper = bins_of_midpoints(table["smid"], "smid").T
    columns = {"s": table["savg"], "s_min": lower, "s_max": upper}
    for ell in (0, 2, 4):
        for label, name in ((f"corr{ell}(s)", f"xi{ell}"), (f"std{ell}(s)", f"sigma_xi{ell}")):
            if label in table:
                columns[name] = table[label]
    return columns | {"z": stated_redshift(header_lines(text))}
