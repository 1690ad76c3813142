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
from hpclss.likelihood.kernels import UNROLL, Tables, linear_parameters, log_likelihood_by_block, log_likelihoods
from hpclss.parameters import Prior

Points = ArrayLike | Mapping[str, ArrayLike]
_NEGLIGIBLE = 1e-5  # of a term's size
_NEGLIGIBLE_VARIANCE = 0.01  # of the data's, in a mode of the scaled covariances at their largest


def _error_modes(block: Block, scaled: Array) -> tuple[Array, Array]:
    """Split the whitened bins into the few modes in which the `scaled` covariances can matter, and the others."""
    largest = [100 ** block.priors[name].span[1] for name in block.data.scaled]
    variances, modes = np.linalg.eigh(np.tensordot(largest, scaled, 1))
    matters = variances > _NEGLIGIBLE_VARIANCE
    return modes.T[matters], modes.T[~matters]


def _leading_modes(curves: Array, beside: int = 0) -> Array:
    """Return the modes that span the rows of `curves`, and more to make a multiple of eight with those `beside`."""
    _, singular, modes = np.linalg.svd(curves, full_matrices=False)
    count = np.count_nonzero(singular > _NEGLIGIBLE)
    return modes[: count + -(count + beside) % 8]


def _compress(block: Block) -> tuple[Block, Array, Array, Array, float]:
    """Whiten, and keep only the few combinations of bins along which the model can move, or its error lie.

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
        modes = np.concatenate([first, _leading_modes(curves @ others.T, len(first)) @ others])
        scaled = first @ scaled @ first.T
    else:
        modes, scaled = _leading_modes(curves), np.zeros((0, 0, 0))

    coefficients, kept_data = coefficients @ modes.T, modes @ data
    constant = np.sum((data - kept_data @ modes) ** 2) + np.sum(np.log(2 * np.pi * np.diag(lower) ** 2))
    as_seen = replace(block, terms=block.terms.with_coefficients(coefficients @ modes @ lower.T))
    return as_seen, coefficients, kept_data, scaled, float(constant)


def stack(arrays: Sequence[Array], fill: float = 0, multiple: int = 1) -> Array:
    """Stack `arrays`, padding each axis to the longest, and the first also to a `multiple`."""
    shape = np.max([array.shape for array in arrays], axis=0)
    shape[0] += -shape[0] % multiple
    stacked = np.full((len(arrays), *shape), fill, arrays[0].dtype)
    for slot, array in zip(stacked, arrays, strict=True):
        slot[tuple(map(slice, array.shape))] = array
    return stacked


def coordinate_map(emulator: Emulator, inputs: Sequence[str], names: Sequence[str]) -> Array:
    """Return the affine map from (1, the parameters `names`, features) to (1, the coordinates of the `emulator`)."""
    features = len(emulator.centre) - len(inputs)
    affine = np.zeros((1 + len(emulator.scaling), 1 + len(names) + features))
    affine[:, 0] = [1, *-emulator.scaling @ emulator.centre]
    affine[1:, [*(1 + names.index(name) for name in inputs), *range(-features, 0)]] = emulator.scaling
    return affine


def _term_indices(block: Block, names: Sequence[str]) -> Array:
    linear = block.linear
    indices = np.zeros((len(block.monomials), 1 + max(map(len, block.monomials))), np.int64)
    for row, product in zip(indices, block.monomials, strict=True):
        row[0] = next((linear.index(name) for name in product if name in linear), -1)
        sampled = [1 + names.index(name) for name in product if name not in linear]
        row[1 : 1 + len(sampled)] = sampled
    return indices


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

        linear_priors = [_linear_priors(block) for block in blocks]
        padded = stack(coefficients, multiple=UNROLL)
        self._tables = Tables(
            affine=stack([coordinate_map(block.terms, block.inputs, self.names) for block in blocks]),
            factors=stack([block.terms.factors for block in blocks], multiple=UNROLL),
            coefficients=padded.reshape(*padded.shape[:2], -1),
            terms=stack([_term_indices(block, self.names) for block in blocks]),
            data=stack(data),
            priors=stack(linear_priors, fill=1),
            sizes=stack(
                [np.array([1 + self.names.index(name) for name in block.data.scaled], int) for block in blocks]
            ),
            scaled=stack(scaled),
            features=blocks[0].terms.features,  # blocks with features share their emulator, whose inputs come first
        )
        self._ellipsoids = np.zeros((0, 0, 0))  # outside any of which the kernel gives NaN
        self._is_linear = stack([np.ones(len(block.linear), bool) for block in blocks])
        self._constant = -sum(constants) / 2
        # A flat prior has unit density, so only differences of evidence between models that share it mean anything.
        precisions = np.concatenate([precision for _, precision in linear_priors])
        prior_volume = np.log(np.where(precisions > 0, precisions, 2 * np.pi)).sum() / 2
        self._marginalised = (0.0, self._constant) if jeffreys else (1.0, self._constant + prior_volume)
        self._not_gaussian = [
            (block, [self.names.index(name) for name in block.inputs]) for block in self.blocks if block.data.mixture
        ]

    @property
    def identity(self) -> object:
        """Everything that the values depend on."""
        return self.priors, list(self._tables), self._marginalised, [block.data.mixture for block in self.blocks]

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
        values = log_likelihoods(rows, determinant_weight, constant, self._ellipsoids, *self._tables)
        if self._not_gaussian:
            values += self._beyond_gaussian(rows)
        return values[0] if points.ndim == 1 else values

    def _beyond_gaussian(self, rows: Array) -> Any:
        return sum(
            block.data.mixture.log_ratio(block.terms(rows[:, inputs])[:, 0]) for block, inputs in self._not_gaussian
        )

    def by_block(self, rows: Array) -> Array:
        """Return the marginalised ln L split into independent blocks, shape (points, 1 + blocks).

        Column 0 holds the terms that are common to all.
        """
        parts = log_likelihood_by_block(np.ascontiguousarray(rows, float), *self._marginalised, self._tables)
        parts[:, 0] += self._beyond_gaussian(rows)
        return parts

    def complete(self, x: Points, random: np.random.Generator | None = None) -> dict[str, Array]:
        """Return every parameter by name at each point: the linear ones at their best, or drawn with `random`."""
        points = np.atleast_2d(self._as_array(x))
        shape = (len(points), *self._is_linear.shape)
        noise = random.standard_normal(shape) if random else np.zeros(shape)
        linear = linear_parameters(points, noise, self._tables)[:, self._is_linear]
        return dict(zip(self.names + self.linear_names, [*points.T, *linear.T], strict=True))

    def chi2(self, values: Mapping[str, float]) -> float:
        """Return the data's χ², without priors, at the `values` of all parameters."""
        return sum(block.data.at_sizes(values).chi2(block.data.values - block.model(values)) for block in self.blocks)
