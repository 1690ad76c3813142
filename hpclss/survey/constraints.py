"""Integral constraints (de Mattia & Ruhlmann-Kleider 2019): the mean of δ is forced to zero in each radial shell.

With c_b(x) the correlation of δ(x) with the mean of shell b, and c_ab that of two shells' means,

    ξ(x₁, x₂) → ξ(x₁, x₂) − c_b(x₂)(x₁) − c_b(x₁)(x₂) + c_b(x₁)b(x₂).

The sums over three points are done for a window that is a footprint times a function of distance, as it is when
redshifts are shuffled. They then need only the footprint's `Surroundings`. The leading part of the global constraint,
the window's own power times the variance of the survey's mean, is left to the caller, who has it for any window.

In a cross-spectrum each tracer has its own shells' means. The sums are then done about the points of each in turn.
"""

from dataclasses import dataclass

import numpy as np
from numpy.polynomial.legendre import legvander
from scipy.interpolate import CubicSpline

from hpclss.core import Array
from hpclss.measure.threads import thread_map
from hpclss.survey.footprint_pairs import Surroundings, survey_surroundings
from hpclss.survey.points import Chunk

_THICKNESS = 2.7  # of a layer, times the highest wavenumber of the theory
_MOST_CENTRES = 96  # layers about which the sums are done, where shells are thin or there is only one
_GROWTH = 1.02  # of the steps in separation, beyond the survey's depth


@dataclass(frozen=True, eq=False)
class ConstraintTerms:
    """What a constraint adds to the estimator's mean, less its leading global part, for weights that sum to one.

    Attributes:
        matrix: From the theory to the bins, shape (rows, bins, 3, nodes).
        noise: For each unit of shot noise, shape (rows, bins).
        global_noise: The same for noise that only the global constraint acts on.
    """

    matrix: Array
    noise: Array
    global_noise: Array


@dataclass(frozen=True, eq=False)
class _Layers:
    """Thin layers of one `thickness`: their `distances`, and their shares of Σw and of Σw². `in_shell` make a shell."""

    thickness: float
    distances: Array
    weights: Array
    noise: Array
    in_shell: int

    @property
    def shell_weights(self) -> Array:
        return self.weights.reshape(-1, self.in_shell).sum(axis=1)


@dataclass(frozen=True, eq=False)
class _Pairs:
    """Pairs of a point of the `centres` with one of the `others`, which have those `surroundings` on the sky.

    Attributes:
        ends: How many times a pair counts with its line of sight at the centre, and with it at the other point.
        smallest_chord: That of the θ-cut, or zero.
    """

    centres: _Layers
    others: _Layers
    surroundings: Surroundings
    ends: tuple[int, int]
    smallest_chord: float


@dataclass(frozen=True, eq=False)
class _Kernels:
    """`to_bins` and `to_correlation`, averaged over the cells of separation with these `edges`; cells come second."""

    ells: tuple[int, ...]
    edges: Array
    to_bins: Array
    to_correlation: Array


def constraint_terms(
    sample: Chunk,
    others: Chunk,
    shell_edges: Array | None,
    ells: tuple[int, ...],
    s: Array,
    to_bins: Array,
    to_correlation: Array,
    k_end: float,
    smallest_chord: float,
    threads: int,
) -> ConstraintTerms:
    """The terms for shells with the evenly spaced `shell_edges`, Mpc/h, or for None in the limit of thin shells.

    Args:
        sample: Randoms in random order, with weights that sum to one. They give the line of sight.
        others: The same object; or another tracer's randoms, with which there is no noise.
        shell_edges: Two edges give the global constraint.
        ells: The multipole of each row of `to_bins`.
        s, to_bins, to_correlation, k_end: As in `separations`.
        smallest_chord: That of the θ-cut, or zero.
        threads: How many work on it.
    """
    layers, other_layers = _cut_layers(sample, others, shell_edges, _THICKNESS / k_end)
    kernels = _average_kernels(layers, ells, s, to_bins, to_correlation)
    surroundings = survey_surroundings(sample, others, threads)
    if others is sample:
        return _sum_terms(_Pairs(layers, layers, surroundings, (1, 1), smallest_chord), kernels, threads)
    about_sample = _Pairs(layers, other_layers, surroundings, (1, 0), smallest_chord)
    about_others = _Pairs(other_layers, layers, survey_surroundings(others, sample, threads), (0, 1), smallest_chord)
    matrix = _sum_terms(about_sample, kernels, threads).matrix + _sum_terms(about_others, kernels, threads).matrix
    return ConstraintTerms(matrix, np.zeros(matrix.shape[:2]), np.zeros(matrix.shape[:2]))


def _sum_terms(pairs: _Pairs, kernels: _Kernels, threads: int) -> ConstraintTerms:
    layers = pairs.centres
    shell_weights = pairs.others.shell_weights
    inverse_weights = np.divide(1, shell_weights, out=np.zeros_like(shell_weights), where=shell_weights != 0)

    def about_centre(centre: tuple[int, float, float]) -> tuple[Array, Array, Array, Array]:
        power, correlation = _sum_about(centre[0], pairs, kernels)
        correlation *= inverse_weights[:, None, None].astype(np.float32)
        product = np.tensordot(power[:, 1:], correlation, axes=((0, 1), (0, 1)))
        return product, power[:, 0].copy(), power[:, 1] / 2, correlation[:, 0].copy()

    shape = len(kernels.ells), kernels.to_bins.shape[2]
    rows, columns = shape[0] * shape[1], 3 * kernels.to_correlation.shape[2]
    matrix = np.zeros((rows, columns))
    noise, global_noise, window_power = np.zeros((3, rows))
    variance = np.zeros(columns)
    for group in _centres_by_shell(layers):
        shell = group[0][0] // layers.in_shell
        _, weights, noise_weights = np.transpose(group)
        products, noise_power, power, correlation = map(
            np.array, zip(*thread_map(about_centre, group, threads), strict=True)
        )
        shell_power = np.tensordot(weights, power, axes=1)  # of the pairs between this shell and each other
        shell_correlation = np.tensordot(weights / weights.sum(), correlation, axes=1)
        matrix += shell_power.T @ shell_correlation - np.tensordot(weights, products, axes=1)
        own_power = noise_weights.sum() / weights.sum() * shell_power[shell]
        noise += (own_power - noise_weights @ noise_power[:, shell]) * inverse_weights[shell]
        global_noise -= noise_weights @ noise_power.sum(axis=1)
        window_power += shell_power.sum(axis=0)
        variance += weights.sum() * shell_weights @ shell_correlation
    matrix += np.outer(window_power, variance)
    return ConstraintTerms(
        matrix.reshape(*shape, 3, -1),
        (noise + window_power).reshape(shape),
        (global_noise + 2 * window_power).reshape(shape),
    )


def _cut_layers(sample: Chunk, others: Chunk, shell_edges: Array | None, thickest: float) -> tuple[_Layers, _Layers]:
    """The same layers, with the weights of each of the two samples."""
    low, high = distance_span(sample, others) if shell_edges is None else shell_edges[[0, -1]]
    if shell_edges is None:
        in_shell, count = 1, int(np.ceil((high - low) / thickest))
    else:  # a shell's mean is a sum over its layers, and so wants thinner ones
        shells = len(shell_edges) - 1
        in_shell = int(np.ceil((high - low) / shells / (thickest if shells == 1 else thickest / 2)))
        count = in_shell * shells
    thickness = (high - low) / count
    centres = low + thickness * (np.arange(count) + 0.5)

    def layers_of(points: Chunk) -> _Layers:
        layer = np.clip(((points.distances - low) / thickness).astype(int), 0, count - 1)
        noise = np.bincount(layer, points.weights**2, count)
        return _Layers(thickness, centres, np.bincount(layer, points.weights, count), noise / noise.sum(), in_shell)

    layers = layers_of(sample)
    return layers, layers if others is sample else layers_of(others)


def distance_span(sample: Chunk, others: Chunk) -> Array:
    """The smallest distance in two samples, and a little more than the largest, Mpc/h."""
    distances = sample.distances if others is sample else np.concatenate([sample.distances, others.distances])
    return np.array([distances.min(), distances.max() + 1e-6])


def _centres_by_shell(layers: _Layers) -> list[list[tuple[int, float, float]]]:
    """For each shell, the layers about which sums are done, with the weight and the noise that each stands for."""
    count = len(layers.weights)
    stride = -(-count // _MOST_CENTRES) if layers.in_shell in (1, count) else 1
    groups: dict[int, list[tuple[int, float, float]]] = {}
    for first in range(0, count, stride):
        weights = layers.weights[first : first + stride]
        if weights.sum() != 0:
            occupied = np.flatnonzero(weights)
            layer = first + int(occupied[(len(occupied) - first // stride % 2) // 2])
            centre = layer, weights.sum(), layers.noise[first : first + stride].sum()
            groups.setdefault(layer // layers.in_shell, []).append(centre)
    return list(groups.values())


def _average_kernels(
    layers: _Layers, ells: tuple[int, ...], s: Array, to_bins: Array, to_correlation: Array
) -> _Kernels:
    """The pairs of two layers start abruptly, at their difference in distance. So each such difference is an edge."""
    edges = [0.0]
    while edges[-1] < s[-1]:
        half = layers.thickness / 2
        in_depth = len(edges) <= 2 * len(layers.weights)
        edges.append(edges[-1] + (half if in_depth else max(half, (_GROWTH - 1) * edges[-1])))
    cell_edges = np.minimum(edges, s[-1])

    def average(values: Array) -> Array:
        integrals = CubicSpline(s, s[:, None] * values, axis=1).antiderivative()(cell_edges)
        return (np.diff(integrals, axis=1) / np.diff(cell_edges**2 / 2)[:, None]).astype(np.float32)

    return _Kernels(ells, cell_edges, average(to_bins.transpose(0, 2, 1)), average(to_correlation))


def _sum_about(layer: int, pairs: _Pairs, kernels: _Kernels) -> tuple[Array, Array]:
    """Sum over the pairs of a point in `layer` with each shell, for each column of the surroundings.

    Returns:
        The estimator's kernel summed over the ends that give the line of sight, shape (shells, columns, rows);
        and ξ about the mid-point, without the first column, shape (shells, columns − 1, 3 × nodes).
    """
    layers = pairs.others
    near, far = layers.distances[layer], layers.distances[:, None]
    squared_chords = (kernels.edges**2 - (far - near) ** 2) / (near * far)

    def in_cells(smallest: float) -> Array:
        shares = np.diff(pairs.surroundings.within(np.maximum(squared_chords, smallest**2)), axis=1)
        return np.ascontiguousarray((layers.weights[:, None, None] * shares).transpose(0, 2, 1), np.float32)

    all_pairs = in_cells(0.0)
    kept_pairs = in_cells(pairs.smallest_chord) if pairs.smallest_chord else all_pairs
    s = (kernels.edges[1:] + kernels.edges[:-1]) / 2
    from_centre = (far**2 - near**2 - s**2) / (2 * s * near)
    from_other = (near**2 - far**2 - s**2) / (2 * s * far)
    from_middle = (far**2 - near**2) / (s * np.sqrt(np.maximum(2 * near**2 + 2 * far**2 - s**2, 1e-12)))
    at_ends = pairs.ends[0] * legvander(from_centre.clip(-1, 1), 4)
    at_ends += pairs.ends[1] * legvander(from_other.clip(-1, 1), 4)
    at_middle = legvander(from_middle.clip(-1, 1), 4)

    def transform(weights: Array, legendre: Array, matrix: Array) -> Array:
        weighted = weights * legendre[:, None].astype(np.float32)
        by_shell = (
            weighted.reshape(-1, layers.in_shell, *weighted.shape[1:]).sum(axis=1) if layers.in_shell > 1 else weighted
        )
        return (by_shell.reshape(-1, len(matrix)) @ matrix).reshape(*by_shell.shape[:2], -1)

    power = [
        transform(kept_pairs, at_ends[..., ell], row) for ell, row in zip(kernels.ells, kernels.to_bins, strict=True)
    ]
    correlation = [transform(all_pairs[:, 1:], at_middle[..., 2 * n], kernels.to_correlation[n]) for n in range(3)]
    return np.concatenate(power, axis=2), np.concatenate(correlation, axis=2)
