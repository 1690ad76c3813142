"""A bispectrum's calibrated error, which is a smooth multiple of its tree level."""

import numpy as np

from hpclss.core import Array
from hpclss.data import DataVector

MARGIN = 0.02  # h/Mpc from where the tree level fails to k_fid: half the power spectrum's, as its reach is


def _templates(sides: Array, tree: Array) -> Array:
    """Return the tree level times k̄², k̄⁴ and k̄² k₃/k₁, shape (n, 3). All vanish on large scales, as loops do."""
    mean2 = sides.mean(axis=1) ** 2
    return tree[:, None] * np.column_stack([mean2, mean2**2, mean2 * sides[:, 2] / sides[:, 0]])


def smooth_triangle_residual(data: DataVector, model: Array, sides: Array, tree: Array) -> tuple[Array, Array]:
    """Fit data less `model` with three smooth templates in each multipole, weighted by the errors.

    Args:
        sides: Each entry's k₁ ≥ k₂ ≥ k₃ in h/Mpc, shape (n, 3).
        tree: The tree-level monopole of each entry, shape (n,). It serves B2 and B4 too, since those cross zero.

    Returns:
        The amplitudes, with rows for ℓ = 0, 2 and 4, and their curve on the entries.
    """
    templates = _templates(sides, tree)
    error = np.sqrt(np.diag(data.covariance))
    amplitudes = np.zeros((3, templates.shape[1]))
    for ell in np.unique(data.ell):
        rows = data.ell == ell
        design = templates[rows] / error[rows, None]
        amplitudes[ell // 2] = np.linalg.lstsq(design, ((data.values - model) / error)[rows])[0]
    return amplitudes, np.sum(amplitudes[data.ell // 2] * templates, axis=1)


def matching_entries(ell: Array, sides: Array, data: DataVector, data_sides: Array) -> Array:
    """Return the index among the entries `ell` and `sides` of each entry of `data`, or raise ValueError."""
    same = (data.ell[:, None] == ell) & np.isclose(data_sides[:, None], sides, rtol=1e-4).all(axis=2)
    if not same.any(axis=1).all():
        raise ValueError(f"{data.names[0]} was calibrated on other triangles or multipoles than it now has")
    return same.argmax(axis=1)
