"""Smooth marginal densities of weighted samples, and the levels that enclose a given share of them.

The kernel is a Gaussian with the shape of the samples' covariance. One multiplicative step takes out most of its
broadening (Jones, Linton & Nielsen 1995), and its share inside the grid takes out the dip at a prior's bound.
"""

from collections.abc import Sequence
from dataclasses import dataclass

import numpy as np
from scipy import fft

from hpclss.core import Array

_NODES, _PADDED = 96, 144  # along each side of the grid, and of its Fourier transform
_TAIL = 1e-3  # of the weight, on each side, beyond the range that the grid is built around
_NARROWINGS = (1.0, 0.7, 0.5, 0.35, 0.25)  # of the kernel that suits a Gaussian
_WORTHWHILE = 0.02  # a gain in the squared error, over ∫ density², for which a narrower kernel's noise is accepted


@dataclass(frozen=True)
class Density:
    """A density's `values` on a grid, with one axis a parameter and 1 at the peak, and its value at each sample."""

    values: Array
    at_samples: Array
    weights: Array

    def levels(self, shares: Sequence[float]) -> Array:
        """Return the values above which each of these `shares` of the samples' weight lies."""
        order = np.argsort(-self.at_samples)
        return np.interp(shares, np.cumsum(self.weights[order]), self.at_samples[order])


def grid_nodes(samples: Array, weights: Array, bounds: tuple[float, float] | None) -> Array:
    """Return evenly spaced values of one parameter that span its samples, and stop at its prior's `bounds`."""
    lower, upper = np.quantile(samples, [_TAIL, 1 - _TAIL], weights=weights, method="inverted_cdf")
    margin = 0.15 * (upper - lower)
    first, last = bounds or (-np.inf, np.inf)
    return np.linspace(max(lower - margin, first), min(upper + margin, last), _NODES)


def _kernel(power: Array, spread: Array, effective_samples: float) -> Array:
    """Return the transform of the widest kernel that a narrower one does not clearly beat in cross-validation.

    Args:
        power: The squared modulus of the transform of the binned samples.
        spread: kᵀ C k at each wavevector of that transform, for the samples' covariance C.
    """
    twins = np.r_[1, np.full(_PADDED // 2 - 1, 2), 1]  # a real transform omits each mode's mirror image
    kernels, errors = [], []
    for narrowing in _NARROWINGS:
        width = 1.1 * narrowing * effective_samples**-0.1
        kernels.append(np.exp(-(width**2) * spread / 2))
        corrected = kernels[-1] * (2 - kernels[-1])  # the linear form of the multiplicative step
        errors.append(np.sum(twins * (power * corrected * (corrected - 2) + 2 * corrected / effective_samples)))
    acceptable = min(errors) + _WORTHWHILE * abs(min(errors))
    return next(kernel for kernel, error in zip(kernels, errors, strict=True) if error <= acceptable)


def marginal_density(samples: Sequence[Array], weights: Array, nodes: Sequence[Array]) -> Density:
    """Return the density of one or two parameters, given the `samples` and the `grid_nodes` of each.

    The samples must be distinct, since a repeated one would be taken for structure.
    """
    places = np.array([(values - axis[0]) / (axis[1] - axis[0]) for values, axis in zip(samples, nodes, strict=True)])
    is_inside = np.all((places > -0.5) & (places < _NODES - 0.5), axis=0)
    shape, padded = (_NODES,) * len(nodes), (_PADDED,) * len(nodes)
    cells = np.ravel_multi_index(tuple(np.rint(places).astype(int)), shape, mode="clip")
    weights = weights / weights.sum()
    counts = np.bincount(cells, weights * is_inside, _NODES ** len(nodes)).reshape(shape)

    covariance = np.atleast_2d(np.cov(places, aweights=weights)) + np.eye(len(nodes))  # and never under a cell wide
    frequencies = [fft.fftfreq(_PADDED)] * (len(nodes) - 1) + [fft.rfftfreq(_PADDED)]
    wavevectors = 2 * np.pi * np.stack(np.meshgrid(*frequencies, indexing="ij"), axis=-1)
    spread = np.sum(wavevectors @ covariance * wavevectors, axis=-1)
    kernel = _kernel(np.abs(fft.rfftn(counts, padded)) ** 2, spread, 1 / np.sum(weights**2))

    def smoothed(values: Array) -> Array:
        return np.maximum(fft.irfftn(fft.rfftn(values, padded) * kernel, padded)[(slice(_NODES),) * len(nodes)], 1e-12)

    lengths = np.r_[0.5, np.ones(_NODES - 2), 0.5]  # of each node's cell within the bounds
    coverage = smoothed(lengths if len(nodes) == 1 else np.outer(lengths, lengths))
    first = smoothed(counts) / coverage
    values = first * smoothed(counts / first) / coverage
    values /= values.max()
    return Density(values, values.ravel()[cells] * is_inside, weights)
