"""From pair counts in (s, μ) to the multipoles of a correlation function."""

from collections.abc import Callable
from dataclasses import dataclass

import numpy as np
from numpy.polynomial import Legendre

from hpclss.core import Array, Record
from hpclss.formats.binning import merge_bins

# Each estimator's signed terms and its denominator. S is the shifted randoms of reconstruction, or else R.
_ESTIMATORS = {
    "natural": ({"DD": 1, "SS": -1}, "RR"),
    "davispeebles": ({"DD": 1, "DS": -1}, "DR"),
    "landyszalay": ({"DD": 1, "DS": -1, "SD": -1, "SS": 1}, "RR"),
}


@dataclass(frozen=True, eq=False)
class PairCounts:
    """The numerator and denominator of ξ(s, μ), which add when bins are merged.

    Attributes:
        bins: Edges in s, Mpc/h, shape (n, 2).
        mu_edges: Shape (m + 1,).
        excess: The normalised counts in the numerator, shape (n, m).
        expected: Those in the denominator, shape (n, m).
        volume: That of the periodic box, (Mpc/h)³, where known.
        z: The redshift, where known.
    """

    bins: Array
    mu_edges: Array
    excess: Array
    expected: Array
    volume: float | None = None
    z: float | None = None


def combine_counts(estimator: str, counts_of: Callable[[str], Array]) -> tuple[Array, Array]:
    """Return an estimator's numerator and denominator. `counts_of` gives the normalised counts DD, DS, SS, RR…"""
    if estimator not in _ESTIMATORS:
        raise ValueError(f"its estimator '{estimator}' is none of {', '.join(_ESTIMATORS)}")
    terms, denominator = _ESTIMATORS[estimator]
    return np.sum([sign * counts_of(name) for name, sign in terms.items()], axis=0), counts_of(denominator)


def multipole_columns(counts: PairCounts, bin_width: float | None) -> Record:
    """Return the columns of ξ0, ξ2 and ξ4. Counts are merged into bins of `bin_width` before they are divided."""
    bins, excess, expected = counts.bins, counts.excess, counts.expected
    if bin_width:
        bins, add_up = merge_bins(bins, bin_width)
        excess = np.apply_along_axis(add_up, 0, excess)
        expected = np.apply_along_axis(add_up, 0, expected)
    xi = excess / np.where(expected != 0, expected, np.nan)
    columns: Record = {"s_min": bins[:, 0], "s_max": bins[:, 1], "pairs": expected.sum(axis=1)}
    for ell in (0, 2, 4):
        weights = np.diff(Legendre.basis(ell).integ()(counts.mu_edges)) / np.ptp(counts.mu_edges)
        columns[f"xi{ell}"] = (2 * ell + 1) * xi @ weights
    return columns | {"volume": counts.volume, "z": counts.z}
