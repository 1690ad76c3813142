"""Where a bispectrum is observed: single triangles or bins of them, and their orientations."""

from dataclasses import dataclass, replace
from functools import lru_cache
from itertools import pairwise, product
from math import ceil

import numpy as np
from numpy.typing import ArrayLike

from hpclss.core import Array
from hpclss.errors import InputError
from hpclss.numerics.legendre import gauss_nodes, half_gauss

_WIDTH_PER_NODE = 0.0125  # h/Mpc, a fifth of an acoustic period
_MOST_NODES = 12  # along a side; a shell that asks for more has averaged the wiggles away
_ROUNDING = 1e-6  # relative; single precision leaves less of a flat triangle's closure


@dataclass(frozen=True, eq=False)
class Triangles:
    """Outputs that are each a weighted mean over closed triangles.

    Attributes:
        sides: The triangles (k₁, k₂, k₃) of all the outputs in turn, h/Mpc, shape (triangles, 3).
        weights: Shape (triangles,). Those of one output sum to one.
        starts: The first row of each output, and then the number of rows; shape (outputs + 1,).
        bins: The edges of each output's three sides, shape (outputs, 3, 2). Point values have none.
        volumes: V₁₂₃ = 8π² ∫ k₁k₂k₃ dk₁dk₂dk₃ over each bin's closed triangles, (h/Mpc)⁶. Point values have none.
    """

    sides: Array
    weights: Array
    starts: Array
    bins: Array | None = None
    volumes: Array | None = None

    def __len__(self) -> int:
        return len(self.starts) - 1

    def mean(self, values: Array) -> Array:
        """Average `values`, whose first axis runs over the rows of `sides`, within each output."""
        return np.add.reduceat((values.T * self.weights).T, self.starts[:-1])


def at_triangles(sides: ArrayLike) -> Triangles:
    """Return point values at the rows k₁ ≥ k₂ ≥ k₃ of `sides`, in h/Mpc, or raise InputError."""
    sides = np.array(sides, float, order="C", ndmin=2)
    if sides.ndim != 2 or sides.shape[1] != 3 or not len(sides):
        raise InputError(f"triangles must have shape (n, 3), a row k1, k2, k3 for each; got {sides.shape}")
    _require(np.all(np.isfinite(sides) & (sides > 0), axis=1), sides, "needs positive, finite sides")
    _require(_is_descending(sides), sides, "must have k1 >= k2 >= k3, since μ is taken on k1")
    _require(sides[:, 0] <= sides[:, 1:].sum(axis=1) * (1 + _ROUNDING), sides, "does not close: k1 > k2 + k3")
    return Triangles(sides, np.ones(len(sides)), np.arange(len(sides) + 1))


def in_triangle_bins(bins: ArrayLike, mean_k: Array | None = None) -> Triangles:
    """Return means, with the weight k₁k₂k₃, over the triangles that close within each bin.

    Args:
        bins: The lower and upper edge of each side in h/Mpc, shape (n, 3, 2), with the highest shell first.
        mean_k: The mean sides of a box's own triangles, shape (n, 3). The weights are tilted to match them, which
            corrects the discreteness of the box's wavenumbers to first order.
    """
    bins = np.array(bins, float)
    if bins.shape[1:] != (3, 2) or not len(bins):
        raise InputError(f"triangle bins must have shape (n, 3, 2), two edges for each side; got {bins.shape}")
    lower, upper = bins[..., 0], bins[..., 1]
    centres = bins.mean(axis=2)
    _require(np.all((lower >= 0) & (lower < upper) & np.isfinite(upper), axis=1), centres, "needs 0 <= lower < upper")
    _require(_is_descending(centres), centres, "must have k1 >= k2 >= k3, since μ is taken on k1")
    closes = lower[:, 0] < upper[:, 1:].sum(axis=1) * (1 - _ROUNDING)
    _require(closes, centres, "is the centre of a bin in which no triangle closes")

    sides, measures = zip(*(_closed_nodes(tuple(edges.ravel())) for edges in bins), strict=True)
    totals = np.array([measure.sum() for measure in measures])
    weights = [measure / measure.sum() for measure in measures]
    starts = np.cumsum([0, *map(len, weights)])
    triangles = Triangles(np.concatenate(sides), np.concatenate(weights), starts, bins, 8 * np.pi**2 * totals)
    if mean_k is None:
        return triangles
    if np.shape(mean_k) != centres.shape:
        raise InputError(f"mean_k must have shape {centres.shape}, to match the bins; got {np.shape(mean_k)}")
    inside = (mean_k >= lower * (1 - _ROUNDING)) & (mean_k <= upper * (1 + _ROUNDING))
    _require(inside.all(axis=1), mean_k, "is a mean that lies outside its bin")
    return replace(triangles, weights=np.concatenate(list(map(_tilted, sides, weights, mean_k))))


def line_of_sight_parts(sides: Array, mu_nodes: int, azimuths: int) -> Array:
    """Return kᵢμᵢ in each orientation of the triangles `sides`, shape (triangles, mu_nodes, azimuths, 3).

    μ₁ takes the nodes of `half_gauss`, and the azimuth about k₁ takes equally weighted midpoints of (0, π).
    """
    k1, k2, k3 = sides.T[..., None, None]
    cosine = np.clip((k3**2 - k1**2 - k2**2) / (2 * k1 * k2), -1, 1)
    azimuth = np.pi * (np.arange(azimuths) + 0.5) / azimuths
    mu1 = half_gauss(mu_nodes)[0][:, None]
    mu2 = cosine * mu1 - np.sqrt((1 - mu1**2) * (1 - cosine**2)) * np.cos(azimuth)
    return np.stack(np.broadcast_arrays(k1 * mu1, k2 * mu2, -k1 * mu1 - k2 * mu2), axis=-1)


def _is_descending(sides: Array) -> Array:
    return np.all(sides[:, 1:] <= sides[:, :-1] * (1 + _ROUNDING), axis=1)


def _require(holds: Array, sides: Array, complaint: str) -> None:
    """Raise InputError for the first triangle of which `holds` is false."""
    if not holds.all():
        row = int(np.argmin(holds))
        raise InputError(f"triangles: row {row}, ({', '.join(f'{k:.4g}' for k in sides[row])}), {complaint}")


@lru_cache(maxsize=1 << 15)
def _closed_nodes(edges: tuple[float, ...]) -> tuple[Array, Array]:
    """Return nodes (k₁, k₂, k₃) and weights for ∫ k₁k₂k₃ dk₁dk₂dk₃ over the closed triangles of one bin.

    k₁ runs from |k₂ − k₃| to k₂ + k₃ within its edges. The outer two integrals are split wherever one of those limits
    meets an edge, so that each piece is smooth and Gauss's rule converges quickly.
    """
    first, second, third = np.reshape(edges, (3, 2))
    corners = [k3 for k1, k2 in product(first, second) for k3 in (abs(k1 - k2), k1 + k2)]
    half_width, middle = (first[1] - first[0]) / 2, first.mean()
    crossings = [k3 for k2, k3 in ((half_width, middle), (middle, half_width)) if second[0] < k2 < second[1]]
    sides, weights = [], []
    for k3, weight3 in _piecewise_gauss(third, corners + crossings):
        for k2, weight2 in _piecewise_gauss(second, [*abs(first - k3), *(first + k3)]):
            lower, upper = max(first[0], abs(k2 - k3)), min(first[1], k2 + k3)
            if upper > lower:
                k1, weight1 = gauss_nodes(lower, upper, _node_count(first))
                sides += [(k, k2, k3) for k in k1]
                weights += list(weight1 * weight2 * weight3 * k1 * k2 * k3)
    return np.array(sides), np.array(weights)


def _node_count(edges: Array) -> int:
    """Return the nodes that one side needs: more for a wide shell, and for one that reaches towards k = 0."""
    width = edges[1] - edges[0]
    return min(_MOST_NODES, 2 + ceil(width / _WIDTH_PER_NODE) + int(edges[0] < 0.9 * width))


def _piecewise_gauss(edges: Array, kinks: list[float]) -> list[tuple[float, float]]:
    """Return (node, weight) pairs of a Gauss rule on each stretch of `edges` between `kinks`."""
    cuts = sorted([*edges, *(kink for kink in kinks if edges[0] < kink < edges[1])])
    pieces = [(lower, upper) for lower, upper in pairwise(cuts) if upper - lower > 1e-9 * edges[1]]
    return [pair for piece in pieces for pair in zip(*gauss_nodes(*piece, _node_count(edges)), strict=True)]


def _tilted(sides: Array, weights: Array, mean_k: Array) -> Array:
    """Multiply `weights` by the linear function of the sides that moves their mean to `mean_k`."""
    mean = weights @ sides
    offsets = sides - mean
    slopes = np.linalg.solve(offsets.T * weights @ offsets, mean_k - mean)
    return weights * (1 + offsets @ slopes)
