"""pypower's multipoles, from `save` (`.npy`) or `save_txt`, and its saved window matrices."""

from pathlib import Path
from typing import Any

import numpy as np

from hpclss.core import Array, Record
from hpclss.formats.binning import bins_of_midpoints
from hpclss.formats.files import head_of, read_text
from hpclss.formats.pickled import is_pickled, read_pickled
from hpclss.formats.rows import Rows
from hpclss.formats.statements import stated_redshift
from hpclss.formats.table import header_lines, header_number, header_numbers, labelled_columns


def recognises(head: bytes) -> bool:
    return is_pickled(head) or (b"nmodes" in head and b"kmid" in head and b"(k)" in head)


def read(path: Path) -> Record:
    return _from_state(read_pickled(path)) if is_pickled(head_of(path)) else _from_text(read_text(path))


def _box_volume(sides: Any, randoms: float | None) -> float | None:
    """Return the volume of a periodic box. A survey has randoms, and its box is only that of the mesh."""
    return float(np.prod(sides)) if randoms == 0 and np.size(sides) == 3 else None


def _from_state(state: Record) -> Record:
    """Return the columns of a saved result. pypower counts k = 0 among the first bin's modes, but not its power."""
    poles = state.get("poles") or state
    if "ells" not in poles or "power_nonorm" not in poles:
        raise ValueError("holds no pypower multipoles or pycorr pair counts")
    edges = poles["edges"][0]
    modes = poles["nmodes"]
    norm = np.real(poles["wnorm"])
    power = np.real(poles["power_nonorm"] + poles.get("power_direct_nonorm", 0)) / norm
    if edges[0] <= 0 and modes[0] > 0:
        power[:, 0] -= np.real(poles.get("power_zero_nonorm", 0)) / (modes[0] * norm)
    shot_noise = np.real(poles["shotnoise_nonorm"]) / norm
    columns = {f"P{ell}": pole for ell, pole in zip(poles["ells"], power, strict=True)}
    if "P0" in columns:
        columns["P0"] = columns["P0"] - shot_noise
    bins = {"k": poles["modes"][0], "k_min": edges[:-1], "k_max": edges[1:], "modes": modes}
    attrs = poles.get("attrs") or {}
    volume = _box_volume(attrs.get("boxsize"), attrs.get("randoms_size1"))
    return columns | bins | {"shot_noise": shot_noise, "volume": volume, "z": attrs.get("zeff")}


def _from_text(text: str) -> Record:
    table = labelled_columns(text)
    lower, upper = bins_of_midpoints(table["kmid"], "kmid").T
    columns = {label.removesuffix("(k)"): values for label, values in table.items() if label.endswith("(k)")}
    bins = {"k": table["kavg"], "k_min": lower, "k_max": upper, "modes": table["nmodes"]}
    volume = _box_volume(header_numbers(text, "boxsize ="), header_number(text, "randoms_size1 ="))
    stated = {"shot_noise": header_number(text, "shotnoise ="), "z": stated_redshift(header_lines(text))}
    return columns | bins | stated | {"volume": volume}


def _axis(projections: list[Record], wavenumbers: list[Array]) -> tuple[Rows, ...]:
    pairs = zip(projections, wavenumbers, strict=True)
    return tuple(Rows(len(k), "multipoles", int(projection["ell"]), scale=np.asarray(k)) for projection, k in pairs)


def read_window(path: Path) -> tuple[Array, tuple[Rows, ...], tuple[Rows, ...]]:
    """Return a saved window's matrix, shape (observed, theory), then what its rows and its columns are."""
    state = read_pickled(path)
    state = state.get("poles") or state
    if "projsin" not in state:
        raise ValueError("holds no pypower window matrix")
    if any(projection.get("wa_order") for projection in state["projsin"]):
        raise ValueError("its theory has wide-angle terms; save it after pypower's resum_input_odd_wide_angle()")
    matrix = np.real(state["value"]).T  # pypower has a row for each value of the theory
    return matrix, _axis(state["projsout"], state["xout"]), _axis(state["projsin"], state["xin"])
