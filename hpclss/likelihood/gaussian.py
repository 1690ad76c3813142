"""The joint likelihood of independent blocks, with the linear parameters marginalised analytically."""

from collections.abc import Mapping, Sequence
from dataclasses import replace
from typing import Any

import numpy as np
from numpy.typing import ArrayLike
from scipy.linalg import cholesky, solve_triangular

from hpclss.core import Array
from hpclss.emulator.polynomial import Emulator
from hpclss.errors import InputError, check_choice
from hpclss.likelihood.block import Block
from hpclss.likelihood.kernels import Distinct, Tables, distinct_inputs, log_likelihoods
from hpclss.measure.simd import aligned_zeros
from hpclss.numerics.lanes import LANES, TILE
from hpclss.parameters import Prior

Points = ArrayLike | Mapping[str, ArrayLike]
_NO_LINEAR = np.zeros((0, 0, 0, 0))
_NEGLIGIBLE = 1e-5  # of a term's size
_NEGLIGIBLE_VARIANCE = 0.01  # of the data's, in a mode of the scaled covariances at their largest


def _error_modes(block: Block, scaled: Array) -> tuple[Array, Array]:
    """Split the whitened bins into the few modes in which the `scaled` covariances can matter, and the others."""
    largest = [100 ** block.priors[name].span[1] for name in block.data.scaled]
    variances, modes = np.linalg.eigh(np.tensordot(largest, scaled, 1))
    matters = variances > _NEGLIGIBLE_VARIANCE
    return modes.T[matters], modes.T[~matters]


def _leading_modes(curves: Array) -> Array:
    """Return the modes that span the rows of `curves`."""
    _, singular, modes = np.linalg.svd(np.linalg.qr(curves, mode="r"), full_matrices=False)
    return modes[singular > _NEGLIGIBLE]


def _compress(block: Block) -> tuple[Block, Array, Array, Array, float]:
    """Whiten, and keep only the few combinations of bins along which the model can move, or its error lie.

    All coefficients but the emulator's constant are rounded to single precision, which is far below `_NEGLIGIBLE`.

    Returns:
        The block as the likelihood will see it; its coefficients and its data in the kept modes; its scaled
        covariances, which lie in the first of those; and the part of −2 ln L that no parameter changes.
    """
    lower = cholesky(block.data.covariance, lower=True)
    whitening = solve_triangular(lower, np.eye(len(lower)), lower=True).T
    coefficients, data = block.terms.coefficients @ whitening, block.data.values @ whitening

    sizes = np.linalg.norm(coefficients, axis=(0, 2))
    curves = (coefficients / np.where(sizes > 0, sizes, 1)[:, None]).reshape(-1, len(data))
    if block.data.scaled:
        scaled = whitening.T @ np.array(list(block.data.scaled.values())) @ whitening
        first, others = _error_modes(block, scaled)
        modes = np.concatenate([first, _leading_modes(curves @ others.T) @ others])
        scaled = first @ scaled @ first.T
    else:
        modes, scaled = _leading_modes(curves), np.zeros((0, 0, 0))

    coefficients, kept_data = coefficients @ modes.T, modes @ data
    coefficients[1:] = coefficients[1:].astype(np.float32)
    constant = np.sum((data - kept_data @ modes) ** 2) + np.sum(np.log(2 * np.pi * np.diag(lower) ** 2))
    as_seen = replace(block, terms=block.terms.with_coefficients(coefficients @ modes @ lower.T))
    return as_seen, coefficients, kept_data, scaled, float(constant)


def stack(arrays: Sequence[Array]) -> Array:
    """Stack `arrays`, padding each axis with zeros to the longest."""
    shape = map(max, zip(*(array.shape for array in arrays), strict=True))
    stacked = np.zeros((len(arrays), *shape), arrays[0].dtype)
    for slot, array in zip(stacked, arrays, strict=True):
        slot[tuple(map(slice, array.shape))] = array
    return stacked


def _in_tiles(coefficients: Array) -> Array:
    """Return coefficients of shape (monomials, terms, modes) in the shape (tiles, monomials, TILE)."""
    count, terms, modes = coefficients.shape
    flat = np.zeros((count, -(-modes * terms // TILE) * TILE))
    flat[:, : modes * terms] = coefficients.swapaxes(1, 2).reshape(count, -1)
    return flat.reshape(count, flat.shape[1] // TILE, TILE).swapaxes(0, 1)


def _on_cache_lines(tiles: Array) -> Array:
    """Return a copy of `tiles` in single precision, placed where the kernel reads them fastest."""
    aligned = aligned_zeros(tiles.shape, np.float32)
    aligned[:] = tiles
    return aligned


def coordinate_map(emulator: Emulator, inputs: Sequence[str], names: Sequence[str]) -> Array:
    """Return the affine map from (1, the parameters `names`, features) to (1, the coordinates of the `emulator`)."""
    features = len(emulator.centre) - len(inputs)
    affine = np.zeros((1 + len(emulator.scaling), 1 + len(names) + features))
    affine[:, 0] = [1, *-emulator.scaling @ emulator.centre]
    affine[1:, [*(1 + names.index(name) for name in inputs), *range(-features, 0)]] = emulator.scaling
    return affine


def _tables_of(block: Block, coefficients: Array, data: Array, scaled: Array, names: Sequence[str]) -> Tables:
    """Return one block's part of the tables, from what `_compress` gives."""
    linear, monomials = block.linear, list(block.monomials)
    if () not in monomials:
        monomials.append(())
        coefficients = np.concatenate([coefficients, np.zeros((len(coefficients), 1, len(data)))], axis=1)
    less_data = coefficients.copy()
    less_data[0, monomials.index(())] -= data

    rows = [next((linear.index(name) for name in product if name in linear), len(linear)) for product in monomials]
    order = np.argsort(rows, kind="stable")
    terms = [np.array([1 + names.index(name) for name in monomials[n] if name not in linear], int) for n in order]
    tiles = _in_tiles(less_data[:, order])
    affine = coordinate_map(block.terms, block.inputs, names)
    inputs = np.flatnonzero(affine.any(axis=0))
    return Tables(
        counts=np.array([len(coefficients) - 1, len(monomials), len(data), len(linear), scaled.shape[1]]),
        inputs=inputs,
        affine=affine[:, inputs],
        factors=block.terms.factors[1:],
        constants=tiles[:, 0],
        coefficients=tiles[:, 1:],
        terms=stack(terms),
        starts=np.searchsorted(sorted(rows), np.arange(len(linear) + 2)),
        priors=_linear_priors(block),
        sizes=np.array([1 + names.index(name) for name in block.data.scaled], int),
        scaled=scaled,
    )


def _linear_priors(block: Block) -> Array:
    """Means and precisions, shape (2, linear parameters)."""
    mean, sigma = np.array([block.priors[name].normal or (0, np.inf) for name in block.linear], float).reshape(-1, 2).T
    return np.array([mean, sigma**-2])


class Likelihood:
    """ln L as a function of the sampled parameters (Lai et al. 2024, eq. 3.13), normalised over the data.

    A point is a sequence in the order of `names`, or a dict by name. An array has a point in each row, and a dict may
    hold columns.

    Args:
        shared: The priors of the parameters on which the blocks' terms depend.
        jeffreys: Leave out the marginalisation's determinant, as a Jeffreys prior on the linear parameters does.

    Attributes:
        names: The sampled parameters.
        priors: Their priors, which the likelihood leaves out.
        owners: For each, the column of `by_block` that alone depends on it, or 0.
        linear_names: The marginalised parameters, whose priors it includes.
    """

    def __init__(self, blocks: Sequence[Block], shared: Mapping[str, Prior], jeffreys: bool = False) -> None:
        self.blocks, coefficients, data, scaled, constants = zip(*map(_compress, blocks), strict=True)
        self.priors = dict(shared)
        for block in blocks:
            self.priors |= {name: prior for name, prior in block.priors.items() if name not in block.linear}
        self.names = list(self.priors)
        owners = {name: column for column, block in enumerate(blocks, 1) for name in block.priors}
        self.owners = np.array([owners.get(name, 0) for name in self.names], int)
        self.linear_names = [name for block in blocks for name in block.linear]

        by_block = [_tables_of(*each, self.names) for each in zip(blocks, coefficients, data, scaled, strict=True)]
        tables = Tables(*map(stack, zip(*by_block, strict=True)))
        self._tables = tables._replace(coefficients=_on_cache_lines(tables.coefficients))
        self._shared = len(shared)
        self._features = blocks[0].terms.features  # blocks with features share their emulator, whose inputs come first
        self._ellipsoids = np.zeros((0, 0, 0))  # outside any of which the kernel gives NaN
        self._is_linear = stack([np.ones(len(block.linear), bool) for block in blocks])
        self._constant = -sum(constants) / 2
        # A flat prior has unit density, so only differences of evidence between models that share it mean anything.
        precisions = np.concatenate([each.priors[1] for each in by_block])
        prior_volume = np.log(np.where(precisions > 0, precisions, 2 * np.pi)).sum() / 2
        self._marginalised = (0.0, self._constant) if jeffreys else (1.0, self._constant + prior_volume)
        self._not_gaussian = [
            (block, [self.names.index(name) for name in block.inputs]) for block in self.blocks if block.data.mixture
        ]

    def __setstate__(self, state: dict[str, Any]) -> None:
        tables = state["_tables"]
        vars(self).update(state, _tables=tables._replace(coefficients=_on_cache_lines(tables.coefficients)))

    @property
    def identity(self) -> object:
        """Everything that the values depend on."""
        return self.priors, [*self._tables, self._features], self._marginalised, [b.data.mixture for b in self.blocks]

    def __call__(self, x: Points) -> Any:
        """Return the marginalised ln L at one point, or an array of it at several."""
        return self._evaluate(x, *self._marginalised)

    def profile(self, x: Points) -> Any:
        """Return ln L with the linear parameters at their best values, with the χ² of their priors and ln det C."""
        return self._evaluate(x, 0.0, self._constant)

    def _as_array(self, x: Points) -> Array:
        if type(x) is not np.ndarray and isinstance(x, Mapping):
            for name in x:
                if name in self.linear_names:
                    raise InputError(f"{name} is marginalised, so the likelihood takes no value for it")
                check_choice("parameters", name, self.names)
            if missing := [name for name in self.names if name not in x]:
                raise InputError(f"parameters: give a value for {', '.join(missing)}")
            x = np.stack(np.broadcast_arrays(*(x[name] for name in self.names)), axis=-1)
        points = np.ascontiguousarray(x, float)
        if points.ndim > 2 or points.shape[-1] != len(self.names):
            raise InputError(f"a point has {len(self.names)} values, for {self.names}; got shape {points.shape}")
        return points

    def _evaluate(self, x: Points, determinant_weight: float, constant: float) -> Any:
        points = self._as_array(x)
        rows = points[None] if points.ndim == 1 else points
        parts = np.empty((len(rows), 2 + len(self.blocks)))
        self._fill(parts, rows, determinant_weight, constant)
        return parts[0, -1] if points.ndim == 1 else parts[:, -1]

    def _fill(
        self,
        parts: Array,
        rows: Array,
        determinant_weight: float,
        constant: float,
        distinct: Distinct | None = None,
        linear: Array = _NO_LINEAR,
    ) -> None:
        """Fill in `parts` and `linear`; see `log_likelihoods`."""
        extended, runs = distinct or distinct_inputs(rows, self._shared, self._features)
        settings = self._shared, determinant_weight, constant, self._ellipsoids
        log_likelihoods(rows, extended, runs, *settings, linear, parts, *self._tables)
        for block, inputs in self._not_gaussian:
            first_and_sum = parts[:, :: 1 + len(self.blocks)]
            first_and_sum += block.data.mixture.log_ratio(block.terms(rows[:, inputs])[:, 0])[:, None]

    def by_block(self, rows: Array, distinct: Distinct | None = None) -> Array:
        """Return the marginalised ln L split into independent blocks, shape (points, 1 + blocks).

        Column 0 holds the terms that are common to all. A caller that has the rows' `distinct_inputs` may give them.
        """
        parts = np.empty((len(rows), 1 + len(self.blocks)))
        self._fill(parts, self._as_array(rows), *self._marginalised, distinct)
        return parts

    def profile_by_block(self, rows: Array, distinct: Distinct | None = None) -> Array:
        """Return the emulator's `profile`, split as in `by_block`."""
        parts = np.empty((len(rows), 1 + len(self.blocks)))
        self._fill(parts, self._as_array(rows), 0.0, self._constant, distinct)
        return parts

    def complete(self, x: Points, random: np.random.Generator | None = None) -> dict[str, Array]:
        """Return every parameter by name at each point: the linear ones at their best, or drawn with `random`."""
        points = np.atleast_2d(self._as_array(x))
        shape = (len(self.blocks), -(-len(points) // LANES), self._is_linear.shape[1], LANES)
        in_lanes = random.standard_normal(shape) if random else np.zeros(shape)
        self._fill(np.empty((len(points), 1 + len(self.blocks))), points, *self._marginalised, linear=in_lanes)
        linear = in_lanes.swapaxes(1, 2)[self._is_linear].reshape(-1, shape[1] * LANES)[:, : len(points)]
        return dict(zip(self.names + self.linear_names, [*points.T, *linear], strict=True))

    def chi2(self, values: Mapping[str, float]) -> float:
        """Return the data's χ², without priors, at the `values` of all parameters."""
        return sum(block.data.at_sizes(values).chi2(block.data.values - block.model(values)) for block in self.blocks)
