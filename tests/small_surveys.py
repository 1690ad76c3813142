"""Small surveys of several shapes, and sums over their points and pairs that use no mesh."""

import numpy as np
from scipy.special import eval_legendre, spherical_jn

from hpclss.survey.points import Points

# RA and Dec in degrees, and distance in Mpc/h
SHAPES = {
    "cone": ((20, 60), (10, 40), (400, 600)),
    "distant": ((-3, 3), (-33, -27), (2900, 3100)),
    "around the observer": ((0, 360), (-90, 90), (0, 150)),
    "thin stripe": ((-50, 50), (-2, 2), (200, 400)),
}


def uniform(shape, count, rng):
    ra, dec, distance = SHAPES[shape]
    angle = np.radians(rng.uniform(*ra, count))
    sine = rng.uniform(*np.sin(np.radians(dec)), count)
    radius = np.cbrt(rng.uniform(*np.power(distance, 3.0), count))
    cosine = np.sqrt(1 - sine**2)
    positions = radius[:, None] * np.column_stack([cosine * np.cos(angle), cosine * np.sin(angle), sine])
    return Points(positions, rng.uniform(0.5, 1.5, count))


def clustered(shape, count, rng):
    """Pairs of galaxies, stretched along the line of sight."""
    parents = np.repeat(uniform(shape, count // 2, rng).positions, 2, axis=0)
    radial = parents / np.linalg.norm(parents, axis=1, keepdims=True)
    offsets = rng.normal(0, 1, parents.shape) + rng.normal(0, 6, (len(parents), 1)) * radial
    return Points(parents + offsets, rng.uniform(0.5, 1.5, len(parents)))


def overdensity(galaxies, randoms):
    alpha = galaxies.weights.sum() / randoms.weights.sum()
    positions = np.concatenate([galaxies.positions, randoms.positions])
    return Points(positions, np.concatenate([galaxies.weights, -alpha * randoms.weights]))


def binned_modes(box, edges):
    """One of each pair of modes ±k, and its bin."""
    ranges = [np.arange(-n, n + 1) for n in (edges[-1] * box.sides / (2 * np.pi)).astype(int)]
    n = np.stack(np.meshgrid(*ranges, indexing="ij"), axis=-1).reshape(-1, 3)
    k = 2 * np.pi * n[len(n) // 2 + 1 :] / box.sides @ box.axes
    bins = np.digitize(np.linalg.norm(k, axis=1), edges) - 1
    inside = (bins >= 0) & (bins < len(edges) - 1)
    return k[inside], bins[inside]


def direct_power(first, second, box, edges, ells):
    """(2ℓ + 1) <F_0 F_ℓ*>, with F_0 from `first` and F_ℓ from `second`, and the number of modes."""
    k, bins = binned_modes(box, edges)
    modes = np.bincount(bins, minlength=len(edges) - 1)
    waves = np.exp(-1j * k @ second.positions.T)
    monopole = (waves if first is second else np.exp(-1j * k @ first.positions.T)) @ first.weights
    mu = unit(k) @ unit(second.positions).T
    rows = []
    for ell in ells:
        power = (2 * ell + 1) * monopole * np.conj(waves * eval_legendre(ell, mu) @ second.weights)
        rows.append(np.bincount(bins, power.imag if ell % 2 else power.real, len(modes)) / np.maximum(modes, 1))
    return np.array(rows), 2 * modes


def pair_power(positions, first, second, pair_weights, k, ell):
    """(2ℓ + 1) (−i)^ℓ Σ weight j_ℓ(ks) L_ℓ(ŝ·x̂₁) over the pairs of rows `first` and `second`."""
    separations = positions[second] - positions[first]
    mu = np.sum(unit(separations) * unit(positions[first]), axis=1)
    steps = np.rint(np.linalg.norm(separations, axis=1) / 0.02).astype(int)
    sums = np.bincount(steps, pair_weights * eval_legendre(ell, mu))
    used = np.flatnonzero(sums)
    power = (2 * ell + 1) * (-1j) ** ell * spherical_jn(ell, np.outer(k, 0.02 * used)) @ sums[used]
    return power.imag if ell % 2 else power.real


def unit(vectors):
    return vectors / np.maximum(np.linalg.norm(vectors, axis=-1, keepdims=True), 1e-30)
