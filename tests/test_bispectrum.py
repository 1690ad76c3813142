"""The bispectrum's estimator against direct sums over points and triangles."""

import numpy as np
import pytest
from agreement import assert_agrees
from scipy.special import eval_legendre

from hpclss import InputError, measure_bispectrum

BOX = 200.0
FUNDAMENTAL = 2 * np.pi / BOX


def clumps(seed, count=600):
    generator = np.random.default_rng(seed)
    centres = generator.uniform(0, BOX, (count // 10, 3))
    return (centres.repeat(10, axis=0) + generator.normal(0, [4, 6, 9], (count, 3))) % BOX


def direct(positions, weights, edges, axis):
    """Shells, counts, mean sides, B0, B2 and B4, and B0's Gaussian error; `edges` are in fundamental modes."""
    top = int(edges[-1])
    cube = np.mgrid[-top : top + 1, -top : top + 1, -top : top + 1].reshape(3, -1).T
    length = np.linalg.norm(cube, axis=1)
    shell = np.where((length > 0) & (length < edges[-1]), np.searchsorted(edges, length, "right") - 1, -1)
    waves = np.exp(-1j * FUNDAMENTAL * cube @ positions.T)
    field = waves @ weights
    pairs = (field * (waves @ weights**2).conj()).real

    first, second = (grid.ravel() for grid in np.meshgrid(*2 * [np.flatnonzero(shell >= 0)]))
    closing = -cube[first] - cube[second]
    third = np.ravel_multi_index((closing + top).T, 3 * [2 * top + 1], mode="clip")
    kept = (abs(closing).max(axis=1) <= top) & (shell[first] >= shell[second]) & (shell[second] >= shell[third])
    modes = np.array([first, second, third])[:, kept & (shell[third] >= 0)]
    shells, triple, counts = np.unique(shell[modes].T, axis=0, return_inverse=True, return_counts=True)

    def mean(values):
        return np.bincount(triple.ravel(), values) / counts

    scale = BOX**6 / weights.sum() ** 3
    distinct = scale * (field[modes].prod(axis=0).real - pairs[modes].sum(axis=0) + 2 * np.sum(weights**3))
    mu = cube[modes[0], axis] / length[modes[0]]
    poles = np.array([mean((2 * ell + 1) * eval_legendre(ell, mu) * distinct) for ell in (0, 2, 4)])
    error = scale * np.sqrt(np.prod([mean(abs(field[side]) ** 2) for side in modes], axis=0) / counts)
    return shells, counts, FUNDAMENTAL * np.array([mean(length[side]) for side in modes]).T, poles, error


@pytest.mark.parametrize(
    ("edges", "los", "weighted"),
    [([0, 1.5, 2.5, 3.7, 5.2], "z", False), ([1, 2, 3, 4, 5], "x", True), ([0.2, 0.6, 1.1, 4.9], "y", True)],
)
def test_the_estimator_matches_direct_sums(edges, los, weighted):
    positions = clumps(1)
    weights = np.random.default_rng(2).uniform(-0.2, 3, len(positions)) if weighted else np.ones(len(positions))
    shells, counts, k, poles, error = direct(positions, weights, np.array(edges), "xyz".index(los))
    ours = measure_bispectrum(
        positions, BOX, FUNDAMENTAL * np.array(edges), (0, 2, 4), los, weights if weighted else None
    )
    np.testing.assert_array_equal(ours.shells, shells)
    np.testing.assert_array_equal(ours.triangles, counts)
    np.testing.assert_allclose(ours.k, k, rtol=1e-10)
    assert_agrees("A box's B_ℓ: in Gaussian errors of B0", (ours.poles - poles) / error, 0.01)


def test_two_points_are_nothing_but_poisson_noise():
    ours = measure_bispectrum(clumps(3)[[0, 50]], BOX, [0.03, 0.1, 0.2], (0, 2), weights=np.array([1.0, 2.5]))
    np.testing.assert_array_less(abs(ours.poles) / ours.poisson[0], 1e-3)


def test_threads_and_the_order_of_multipoles_change_nothing():
    edges = 0.05 * np.arange(1, 9)
    serial = measure_bispectrum(clumps(4), BOX, edges, (0, 2, 4), threads=1)
    threaded = measure_bispectrum(clumps(4), BOX, edges, (4, 0), threads=3)
    np.testing.assert_array_equal(threaded.poles, serial.poles[[2, 0]])
    assert serial.bins.shape == (len(serial.shells), 3, 2)
    np.testing.assert_array_equal(serial.centres_close, serial.shells[:, 0] <= serial.shells[:, 1:].sum(axis=1) + 1)


@pytest.mark.parametrize(
    ("options", "message"),
    [
        ({"edges": [0.001, 0.002]}, "no triangle"),
        ({"edges": [0.2, 0.1]}, "increasing"),
        ({"edges": [10, 200, 300]}, "too large for memory"),
        ({"ells": (1,)}, "ells"),
        ({"weights": np.ones(3)}, "weights must have shape"),
        ({"box_size": 0.2}, "outside the box"),
    ],
)
def test_mistakes_are_named(options, message):
    with pytest.raises(InputError, match=message):
        measure_bispectrum(**{"positions": clumps(5), "box_size": BOX, "edges": [0.05, 0.1]} | options)
