"""The theoretical error of the tree-level bispectrum (Baldauf, Mirbabayi, Simonović & Zaldarriaga 2016)."""

import numpy as np

from hpclss.core import Array

COHERENCE = 0.05  # h/Mpc
COHERENCE_RATIO = 0.5  # to the power spectrum's, whose default is 0.1
_K_ONE_LOOP = 0.31  # h/Mpc


def one_loop_envelope(sides: Array, tree_monopole: Array, growth_factor: float) -> Array:
    """Return the size of the one-loop term, 3 B_tree D² (k̄/0.31)^1.8 with k̄ the mean side, in (Mpc/h)⁶.

    It serves every multipole, since B2 and B4 cross zero where their errors do not.

    Args:
        sides: Each bin's k₁ ≥ k₂ ≥ k₃ in h/Mpc, shape (n, 3).
        tree_monopole: B0 in those bins at the tracer's redshift, without noise; shape (n,).
        growth_factor: D at that redshift, which is 1 today.
    """
    return 3 * np.abs(tree_monopole) * growth_factor**2 * (sides.mean(axis=1) / _K_ONE_LOOP) ** 1.8


def error_covariance(sides: Array, ell: Array, envelope: Array, delta_k: float = COHERENCE) -> Array:
    """Return E(T) E(T′) Πᵢ exp[−(kᵢ − kᵢ′)²/2Δk²] within each multipole, and zero between them; shape (n, n).

    Args:
        sides: Each entry's k₁ ≥ k₂ ≥ k₃ in h/Mpc, shape (n, 3).
        ell: Each entry's multipole, shape (n,).
        envelope: Each entry's E, shape (n,).
        delta_k: The distance in a side over which the error is coherent, h/Mpc.
    """
    distance2 = np.sum((sides[:, None] - sides) ** 2, axis=2) / delta_k**2
    return np.where(ell[:, None] == ell, np.outer(envelope, envelope) * np.exp(-distance2 / 2), 0.0)
