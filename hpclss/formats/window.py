"""Window matrices in lsstypes HDF5, alone or inside one of DESI's likelihood files."""

from pathlib import Path
from typing import Any

import numpy as np

from hpclss.core import Array

Axis = list[tuple[int, Array]]  # each multipole, in the matrix's order, with its wavenumbers


def _axis(tree: Any) -> Axis:
    if "spectrum" in tree and len(tree["labels_values"]) > 1:
        raise ValueError("its window spans more than a power spectrum")
    tree = tree.get("spectrum", tree)
    labels = tree["labels_values"].asstr()[()].ravel()
    return [(int(label.split("-")[0]), tree[label]["k"][()]) for label in labels]


def read_lsstypes_window(path: Path) -> tuple[Array, Axis, Axis]:
    """The matrix, then what its rows and its columns stand for."""
    import h5py

    with h5py.File(path, "r", locking=False) as file:
        window = file.get("window", file)
        return np.real(window["value"][()]), _axis(window["observable"]), _axis(window["theory"])
