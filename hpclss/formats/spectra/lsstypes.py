"""lsstypes HDF5: a tree of multipoles, alone or inside one of DESI's likelihood files."""

from pathlib import Path

import numpy as np

from hpclss.core import Array, Record
from hpclss.formats.files import HDF5_MAGIC

_HOMES = ("/", "/spectrum/", "/correlation/", "/observable/", "/observable/spectrum/", "/observable/correlation/")


def recognises(head: bytes) -> bool:
    return head.startswith(HDF5_MAGIC)


def read(path: Path) -> Record:
    import h5py

    with h5py.File(path, "r", locking=False) as file:
        home = next((home for home in _HOMES if f"{home}0/value" in file), None)
        if home is None:
            raise ValueError("holds no lsstypes multipoles")
        leaves = {ell: file[f"{home}{ell}"] for ell in (0, 2, 4) if f"{home}{ell}" in file}
        monopole = leaves[0]
        scale, value, count, stored_count = (
            ("k", "P", "modes", "nmodes") if "k" in monopole else ("s", "xi", "pairs", "RR0")
        )
        columns = {scale: monopole[scale][()]}
        for ell, leaf in leaves.items():
            if (
                not np.allclose(leaf[scale][()][:1], columns[scale][:1], equal_nan=True)
                or leaf[scale].shape != monopole[scale].shape
            ):
                raise ValueError(f"the multipoles 0 and {ell} have different bins")
            columns[f"{value}{ell}"] = np.real(leaf["value"][()])
        if f"{scale}_edges" in monopole:
            columns[f"{scale}_min"], columns[f"{scale}_max"] = monopole[f"{scale}_edges"][()].T
        if stored_count in monopole and np.ptp(counts := monopole[stored_count][()]) > 0:  # all ones where unknown
            columns[count] = counts
        if value == "P" and "num_shotnoise" in monopole:
            columns["shot_noise"] = np.nanmean(np.real(monopole["num_shotnoise"][()] / monopole["norm"][()]))
    return columns


def read_matrix(path: Path) -> Array:
    """The matrix of a covariance file or of a likelihood file."""
    import h5py

    with h5py.File(path, "r", locking=False) as file:
        matrix = file.get("covariance/value", file.get("value"))
        if not isinstance(matrix, h5py.Dataset) or matrix.ndim != 2:
            raise ValueError("holds no lsstypes covariance")
        return np.real(matrix[()])
