"""lsstypes HDF5: multipoles, pair counts, covariances and windows, alone or inside one of DESI's likelihood files.

An observable is a tree of groups. Each leaf has a `value`, and `labels_values` gives the order of a group's branches.
"""

from collections.abc import Iterator
from dataclasses import dataclass
from functools import partial
from pathlib import Path
from typing import Any

import numpy as np

from hpclss.core import Array, Record
from hpclss.formats.files import is_hdf5, open_hdf5
from hpclss.formats.layout import bin_columns, value_name
from hpclss.formats.pair_counts import PairCounts, combine_counts
from hpclss.formats.rows import Rows, total_size, with_indices


def recognises(head: bytes) -> bool:
    return is_hdf5(head)


def _leaves(tree: Any) -> Iterator[Any]:
    """Yield the leaves of a tree, in the order of a matrix's rows."""
    import h5py

    if "labels_values" in tree:
        for label in tree["labels_values"].asstr()[()].ravel():
            yield from _leaves(tree[label])
    elif any(name in tree for name in ("value", "k", "s")):
        yield tree
    else:
        for branch in tree.values():
            if isinstance(branch, h5py.Group):
                yield from _leaves(branch)


def _describe(tree: Any) -> list[tuple[Rows, Any]]:
    """Pair each leaf of a tree with what its values are. The multipoles under one group make a block."""
    blocks: dict[str, int] = {}
    described = []
    for leaf in _leaves(tree):
        label = leaf.name.removeprefix(tree.name).strip("/")
        ell = label.rpartition("/")[2].split("-")[0]
        if "meta/ell" in leaf:
            ell = str(leaf["meta/ell"][()])
        coordinate = next((name for name in ("k", "s") if name in leaf and leaf[name].ndim == 1), None)
        if coordinate is None or not ell.isdecimal():
            described.append((Rows(leaf["value"].size, None, label=label), leaf))
            continue
        scale = leaf[coordinate][()]
        bins = leaf[f"{coordinate}_edges"][()] if f"{coordinate}_edges" in leaf else None
        block = blocks.setdefault(leaf.parent.name, len(blocks) + 1)
        rows = Rows(len(scale), "multipoles" if coordinate == "k" else "xi", int(ell), bins, scale, block, label)
        described.append((rows, leaf))
    return described


def _axis(tree: Any) -> tuple[Rows, ...]:
    return tuple(rows for rows, _ in _describe(tree))


def _redshift(group: Any) -> float | None:
    """Return the effective redshift of a group, or of the nearest one above it that has any."""
    while "zeff" not in group.attrs and group.name != "/":
        group = group.parent
    return float(np.squeeze(group.attrs["zeff"])) if "zeff" in group.attrs else None


def read(path: Path) -> Record | PairCounts:
    with open_hdf5(path) as file:
        if "DD" in file:
            return _pair_counts(file)
        if "value" in file and "observable" in file:
            raise ValueError("holds an lsstypes covariance or window, not a measurement")
        leaves = [(rows, leaf) for rows, leaf in _describe(file.get("observable", file)) if rows.observable]
        if not leaves:
            raise ValueError("holds no lsstypes multipoles")
        if leaves[-1][0].block > 1:
            names = ", ".join(dict.fromkeys(rows.label.rpartition("/")[0] for rows, _ in leaves))
            raise ValueError(f"holds several measurements ({names}); save the one to fit in a file of its own")
        return _columns(leaves)


def read_bao(path: Path) -> Record:
    """Return the BAO parameters of a file by name, with their redshift `z`."""
    with open_hdf5(path) as file:
        leaves = [(rows, leaf) for rows, leaf in _describe(file.get("observable", file)) if rows.quantity]
        names = [rows.quantity for rows, _ in leaves]
        if not names or len(set(names)) < len(names):
            raise ValueError("must hold one set of BAO parameters, such as qpar and qper, or qiso")
        columns: Record = {str(rows.quantity): np.real(leaf["value"][()]).ravel() for rows, leaf in leaves}
        return columns | {"z": _redshift(leaves[0][1])}


def _columns(leaves: list[tuple[Rows, Any]]) -> Record:
    """Return the columns of one measurement. A multipole is NaN in the bins that only the others have."""
    observable = leaves[0][0].observable
    assert observable
    scale, lower, upper, count = bin_columns(observable)
    stored_count = "RR0" if observable == "xi" else "nmodes"
    centres = np.unique(np.concatenate([rows.centres.round(9) for rows, _ in leaves]))
    columns: Record = {}

    def fill(name: str, rows: Rows, values: Any) -> None:
        column = columns.setdefault(name, np.full(len(centres), np.nan))
        column[np.searchsorted(centres, rows.centres.round(9))] = np.real(values)

    for rows, leaf in reversed(leaves):  # the first multipole has the last word on the bins
        if np.any(np.diff(rows.centres) <= 0):
            raise ValueError(f"the bins of its multipole {rows.ell} do not increase")
        fill(value_name(observable, rows.ell), rows, leaf["value"][()])
        fill(scale, rows, rows.scale)
        if rows.bins is not None:
            fill(lower, rows, rows.bins[:, 0])
            fill(upper, rows, rows.bins[:, 1])
        if stored_count in leaf and np.ptp(counts := leaf[stored_count][()]) > 0:  # all ones where unknown
            fill(count, rows, counts)
        if rows.ell == 0 and observable == "multipoles" and "num_shotnoise" in leaf:
            columns["shot_noise"] = np.nanmean(np.real(leaf["num_shotnoise"][()] / leaf["norm"][()]))
    for rows, _ in leaves:
        if np.any(np.diff(np.searchsorted(centres, rows.centres.round(9))) > 1):
            raise ValueError("its multipoles have bins of different widths or edges")
    return columns | {"z": _redshift(leaves[0][1])}


def _normalised_counts(file: Any, pair: str) -> Array:
    """Return the counts of a `pair` such as DS over their normalisation, shape (s, μ)."""
    leaf = file[pair if pair in file else pair.replace("S", "R")]
    return leaf["normalized_counts"][()]


def _pair_counts(file: Any) -> PairCounts:
    if "s_edges" not in file["DD"] or "mu_edges" not in file["DD"]:
        raise ValueError("its pairs are not counted in bins of s and mu, which multipoles need")
    excess, expected = combine_counts(file["meta/estimator"].asstr()[()], partial(_normalised_counts, file))
    mu_bins = file["DD/mu_edges"][()]
    mu_edges = np.append(mu_bins[:, 0], mu_bins[-1, 1])
    return PairCounts(file["DD/s_edges"][()], mu_edges, excess, expected, z=_redshift(file))


def _templates(window: Any) -> Iterator[tuple[str, Array, Any]]:
    """Yield the label, the columns and the leaf of each of a window's templates of systematics that is not zero."""
    described = _describe(window["theory"])
    axis = [columns for columns, _ in described]
    matrix = np.real(window["value"][()])
    if matrix.shape[1] != total_size(axis):
        raise ValueError(f"its window describes {total_size(axis)} columns, but has {matrix.shape[1]}")
    observed = {rows.label for rows in _axis(window["observable"])}
    for (columns, indices), (_, leaf) in zip(with_indices(axis), described, strict=True):
        if columns.observable is None and columns.label not in observed and matrix[:, indices].any():
            yield columns.label, matrix[:, indices], leaf


def template_labels(path: Path) -> list[str]:
    """Return the names of the templates of systematics in a window or likelihood file, such as rotation and photo."""
    with open_hdf5(path) as file:
        window = file.get("window", file)
        return [label for label, _, _ in _templates(window)] if "theory" in window else []


def _with_templates(matrix: Array, window: Any) -> Array:
    """Marginalise over the window's templates t, whose amplitudes have normal priors about 0, by adding σ² t tᵀ."""
    for label, columns, leaf in _templates(window):
        variances = np.ravel(leaf.attrs.get("prior_variance", ())).astype(float)
        if len(variances) != columns.shape[1] or not np.all(np.isfinite(variances) & (variances >= 0)):
            raise ValueError(f"each of its templates '{label}' needs a 'prior_variance' that is not negative")
        if len(columns) != len(matrix):
            raise ValueError(f"its window has {len(columns)} rows, and its covariance {len(matrix)}")
        matrix = matrix + (columns * variances) @ columns.T
    return matrix


def read_covariance(path: Path) -> Record:
    """Return the `matrix` of a covariance or likelihood file, with its `rows`, `mocks` and `z` where it has them.

    That of a likelihood file includes the marginalisation over any templates in its window.
    """
    with open_hdf5(path) as file:
        group = file.get("covariance", file)
        if "value" not in group or group["value"].ndim != 2 or "theory" in group:
            raise ValueError("holds no lsstypes covariance")
        tree = group.get("observable", file.get("observable"))
        leaves = [] if tree is None else _describe(tree)
        mocks = None if "covariance" in file else group.attrs.get("nobs")  # a likelihood's is corrected already
        matrix = np.real(group["value"][()])
        return {
            "matrix": _with_templates(matrix, file["window"]) if "window/theory" in file else matrix,
            "rows": tuple(rows for rows, _ in leaves),
            "mocks": int(mocks) if mocks else None,
            "z": _redshift(leaves[0][1]) if leaves and all(rows.block == 1 for rows, _ in leaves) else None,
        }


def read_window(path: Path) -> tuple[Array, tuple[Rows, ...], tuple[Rows, ...]]:
    """Return the matrix of a window or likelihood file, shape (observed, theory), then its rows and its columns."""
    with open_hdf5(path) as file:
        window = file.get("window", file)
        if "theory" not in window:
            raise ValueError("holds no lsstypes window")
        return np.real(window["value"][()]), _axis(window["observable"]), _axis(window["theory"])


@dataclass(frozen=True)
class LikelihoodContents:
    """What a likelihood file of one sample holds.

    Attributes:
        ells: The multipoles of its power spectrum.
        span: The lowest and the highest wavenumber of their bins, h/Mpc; by multipole if those differ.
        z, bao_z: The effective redshifts of the spectrum and of the BAO parameters, where it states them.
    """

    ells: tuple[int, ...]
    span: tuple[float, float] | dict[str, tuple[float, float]]
    z: float | None
    has_bao: bool
    bao_z: float | None


def _span(rows: Rows) -> tuple[float, float]:
    limits = rows.centres if rows.bins is None else rows.bins.round(9)
    return float(limits.min()), float(limits.max())


def describe_likelihood(path: Path) -> LikelihoodContents:
    """Say what a file with a power spectrum, its window and its covariance holds."""
    with open_hdf5(path) as file:
        if missing := [part for part in ("observable", "window", "covariance") if part not in file]:
            raise ValueError(f"is no likelihood file: it has no {' or '.join(missing)}")
        leaves = _describe(file["observable"])
        spectrum = [(rows, leaf) for rows, leaf in leaves if rows.observable == "multipoles"]
        bao = [leaf for rows, leaf in leaves if rows.quantity]
        if not spectrum:
            raise ValueError("holds no power spectrum. A file of BAO alone goes under 'external', as a 'file'")
        if others := [rows.label for rows, _ in leaves if rows.observable != "multipoles" and not rows.quantity]:
            raise ValueError(f"holds {', '.join(others)}, which are neither a power spectrum nor BAO parameters")
        spans = {str(rows.ell): _span(rows) for rows, _ in spectrum}
        return LikelihoodContents(
            ells=tuple(rows.ell for rows, _ in spectrum),
            span=spans if len(set(spans.values())) > 1 else _span(spectrum[0][0]),
            z=_redshift(spectrum[0][1]),
            has_bao=bool(bao),
            bao_z=_redshift(bao[0]) if bao else None,
        )


def read_compressed(path: Path) -> tuple[list[tuple[str, float | None]], list[float]]:
    """Return each (quantity, redshift) of a likelihood file that holds no spectrum, and its value."""
    with open_hdf5(path) as file:
        leaves = _describe(file["observable"]) if "covariance" in file and "observable" in file else []
        if not leaves or any(rows.observable or rows.size != 1 for rows, _ in leaves):
            raise ValueError("is no likelihood file of BAO alone. One with a power spectrum is a tracer's 'desi'")
        entries = [(rows.label.rpartition("/")[2], _redshift(leaf)) for rows, leaf in leaves]
        if any(z is None for _, z in entries):
            raise ValueError("does not state its effective redshift, 'zeff'")
        return entries, [np.real(leaf["value"][()]).item() for _, leaf in leaves]


def fiducial_distances(path: Path) -> dict[tuple[str, float], float]:
    """Return the distances over r_d to which a file says that its BAO are relative, by (name, redshift)."""
    with open_hdf5(path) as file:
        return {
            (name, z): float(np.squeeze(leaf.attrs[f"{name}_fid"]))
            for _, leaf in _describe(file.get("observable", file))
            for name in ("DH_over_rd", "DM_over_rd", "DV_over_rd")
            if f"{name}_fid" in leaf.attrs and (z := _redshift(leaf))
        }
