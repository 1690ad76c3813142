"""pypower's multipoles, from `save` (`.npy`) or `save_txt`."""

from pathlib import Path

import numpy as np

from hpclss.core import Record
from hpclss.formats.binning import bins_around
from hpclss.formats.files import head_of, read_text
from hpclss.formats.pickled import is_pickled, read_pickled
from hpclss.formats.table import column_labels, header_number, parse_table


def recognises(head: bytes) -> bool:
    return is_pickled(head) or (b"nmodes" in head and b"kmid" in head and b"(k)" in head)


def read(path: Path) -> Record:
    return _from_state(read_pickled(path)) if is_pickled(head_of(path)) else _from_text(read_text(path))


def _from_state(state: Record) -> Record:
    """pypower counts k = 0 among the first bin's modes, and leaves out only its power."""
    poles = state.get("poles") or state
    if "ells" not in poles or "power_nonorm" not in poles:
        raise ValueError("holds no pypower multipoles or pycorr pair counts")
    edges, modes, norm = poles["edges"][0], poles["nmodes"], np.real(poles["wnorm"])
    power = np.real(poles["power_nonorm"] + poles.get("power_direct_nonorm", 0)) / norm
    if edges[0] <= 0 and modes[0] > 0:
        power[:, 0] -= np.real(poles.get("power_zero_nonorm", 0)) / (modes[0] * norm)
    shot_noise = np.real(poles["shotnoise_nonorm"]) / norm
    columns = {f"P{ell}": pole - shot_noise * (ell == 0) for ell, pole in zip(poles["ells"], power, strict=True)}
    bins = {"k": poles["modes"][0], "k_min": edges[:-1], "k_max": edges[1:], "modes": modes}
    return columns | bins | {"shot_noise": shot_noise}


def _from_text(text: str) -> Record:
    table = dict(zip(column_labels(text.split("\n")), parse_table(text).T, strict=False))
    lower, upper = bins_around(table["kmid"], None, "kmid").T
    columns = {label.removesuffix("(k)"): values for label, values in table.items() if label.endswith("(k)")}
    bins = {"k": table["kavg"], "k_min": lower, "k_max": upper, "modes": table["nmodes"]}
    return columns | bins | {"shot_noise": header_number(text, "shotnoise =")}
