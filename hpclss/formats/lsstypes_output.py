"""Spectra, windows and covariances as lsstypes HDF5, which desilike reads."""

from dataclasses import dataclass
from pathlib import Path
from typing import Any

import numpy as np

from hpclss.core import Array, Measurement


@dataclass(frozen=True, eq=False)
class _Pole:
    """One multipole: `columns` are lsstypes' value, num_shotnoise, norm and nmodes."""

    ell: int
    k: Array
    bins: Array | None
    columns: dict[str, Array]


def write_spectrum(path: Path, spectrum: Measurement, norm: float = 1.0) -> None:
    """Write multipoles that are divided by `norm`, a survey's A."""
    with _create(path) as file:
        _write_poles(file, _measured_poles(spectrum, norm), spectrum.z)


def write_covariance(path: Path, covariance: Array, spectrum: Measurement, norm: float = 1.0) -> None:
    """Write the `covariance` of the poles of `spectrum`, in their order, with the bins running fastest."""
    _check_shape("covariance", covariance, (spectrum.poles.size,) * 2)
    with _create(path) as file:
        file["name"] = "covariance_matrix"
        file["value"] = covariance
        _write_poles(file.create_group("observable"), _measured_poles(spectrum, norm), spectrum.z)


def write_window(path: Path, matrix: Array, theory_k: Array, spectrum: Measurement, norm: float = 1.0) -> None:
    """Write the `matrix`, shape (ells, bins, 3, nodes), from P0, P2 and P4 at `theory_k` to the poles of `spectrum`."""
    _check_shape("window", matrix, (*spectrum.poles.shape, 3, len(theory_k)))
    theory = [_Pole(ell, theory_k, None, _columns(np.zeros(len(theory_k)), 0.0, 1.0, None)) for ell in (0, 2, 4)]
    with _create(path) as file:
        file["name"] = "window_matrix"
        file["value"] = matrix.reshape(spectrum.poles.size, -1)
        _write_poles(file.create_group("observable"), _measured_poles(spectrum, norm), spectrum.z)
        _write_poles(file.create_group("theory"), theory, spectrum.z)


def _create(path: Path) -> Any:
    import h5py

    return h5py.File(path, "w", locking=False)


def _check_shape(name: str, matrix: Array, shape: tuple[int, ...]) -> None:
    if matrix.shape != shape:
        raise ValueError(f"the {name} has shape {matrix.shape}, and the spectrum needs {shape}")


def _measured_poles(spectrum: Measurement, norm: float) -> list[_Pole]:
    return [
        _Pole(ell, spectrum.k, spectrum.bins, _columns(row, 0.0 if ell else spectrum.shot_noise, norm, spectrum.modes))
        for ell, row in zip(spectrum.ells, spectrum.poles, strict=True)
    ]


def _columns(value: Array, shot_noise: float, norm: float, modes: Array | None) -> dict[str, Array]:
    return {
        "value": value,
        "num_shotnoise": np.full(len(value), shot_noise * norm),
        "norm": np.full(len(value), float(norm)),
        "nmodes": np.ones(len(value), int) if modes is None else modes,
    }


def _write_poles(tree: Any, poles: list[_Pole], z: float | None) -> None:
    tree["name"] = "mesh2_spectrum_poles"
    tree["labels_names"] = "ells"
    tree["labels_values"] = [str(pole.ell) for pole in poles]
    if z is not None:
        tree.attrs["zeff"] = z
    for pole in poles:
        leaf = tree.create_group(str(pole.ell))
        leaf["name"] = "mesh2_spectrum_pole"
        leaf["meta/ell"] = pole.ell
        leaf["coords_names"] = ["k"]
        leaf["k"] = pole.k
        if pole.bins is not None:
            leaf["k_edges"] = pole.bins
        leaf["values_names"] = list(pole.columns)
        leaf.update(pole.columns)
