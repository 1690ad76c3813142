"""The Gaussian likelihood of offset + design × linear parameters, on whitened tables.

Points are taken in groups of `LANES`, which are the last axis of every working array. If the points of a group share
the emulator's inputs, they share its terms and the products of those, and each costs little more than a Cholesky
factorisation. Only the last bits of a value depend on the other points of its group.
"""

from typing import Any, NamedTuple

import numpy as np

from hpclss.core import Array
from hpclss.emulator.features import with_features
from hpclss.numerics.jit import expecting, integers, kernel, reals, singles
from hpclss.numerics.lanes import LANES, TILE, empty_lanes, exp, full, load, load_tile, log, spread, sqrt, store

_PIVOTS_A_LOGARITHM = 16  # their product cannot overflow
_LN_100 = float(np.log(100))
Distinct = tuple[Array, Array]  # see `distinct_inputs`
_ONE_RUN = np.zeros(1, int)
MONOMIALS, TERMS, MODES, LINEAR, ERROR_MODES = range(5)  # the columns of `Tables.counts`


class Tables(NamedTuple):
    """The first axis is the block; the others are padded to a common size. Below, x stands for (1, parameters).

    The parameters end with the emulator's features.
    """

    counts: Array  # (block, 5): its sizes without the padding
    inputs: Array  # (block, 1 + input): indices into x
    affine: Array  # (block, 1 + coordinate, 1 + input): from those to (1, the emulator's coordinates)
    factors: Array  # (block, monomial, degree): indices into those, for every monomial but the constant
    constants: Array  # (block, tile, TILE): the tiles run along mode × term. The data are subtracted
    coefficients: Array  # (block, tile, monomial, TILE): the rest, in single precision, since reading them is the cost
    terms: Array  # (block, term, degree): indices into x of each term's multiplier
    starts: Array  # (block, 1 + row): each row's first term. The rows are the linear parameters' and then the offset
    priors: Array  # (block, 2, linear parameter): mean and precision
    sizes: Array  # (block, part): the index into x of each log10 λ, or 0
    scaled: Array  # (block, part, mode, mode): the covariances that enter times λ². They lie in the first few modes


_TABLE_TYPES = Tables(
    counts=integers(2),
    inputs=integers(2),
    affine=reals(3),
    factors=integers(3),
    constants=reals(3),
    coefficients=singles(4),
    terms=integers(3),
    starts=integers(2),
    priors=reals(3),
    sizes=integers(2),
    scaled=reals(4),
)


@expecting(reals(2), reals(2), integers(1))
@kernel
def _find_runs(points: Array, distinct: Array, runs: Array) -> int:
    count = 0
    for n in range(len(points)):
        is_new = n == 0
        for column in range(distinct.shape[1]):
            distinct[count, column] = points[n, column]
            if n and points[n, column] != points[n - 1, column]:
                is_new = True
        count += is_new
        runs[n] = count - 1
    return count


def distinct_inputs(points: Array, inputs: int, features: Array) -> Distinct:
    """Return the first `inputs` columns with their features, once for each run of rows that repeat them.

    The second array has the run of each row.
    """
    if len(points) == 1:
        distinct, runs = points[:, :inputs], _ONE_RUN
    else:
        distinct, runs = np.empty((len(points), inputs)), np.empty(len(points), int)
        distinct = distinct[: _find_runs(points, distinct, runs)]
    return with_features(distinct, features) if len(features) else distinct, runs


@kernel
def _in_lanes(points: Array, extended: Array, runs: Array, inputs: int) -> Array:
    """Return x, shape (groups, 1 + parameters + features, LANES). The last point fills the last group."""
    width = points.shape[1]
    x = empty_lanes(-(-len(points) // LANES), 1 + width + extended.shape[1] - inputs)
    for group in range(len(x)):
        for lane in range(LANES):
            n = min(group * LANES + lane, len(points) - 1)
            x[group, 0, lane] = 1.0
            for column in range(width):
                x[group, 1 + column, lane] = points[n, column]
            for column in range(inputs, extended.shape[1]):
                x[group, 1 + width + column - inputs, lane] = extended[runs[n], column]
    return x


@kernel
def _fill_products(values: Array, place: int, factors: Array, block: int, count: int, products: Array) -> None:
    """Put in `products[0]` the first `count` products of `values[place]` that a block's `factors` list."""
    for n in range(count):
        product = full(1.0)
        for factor in range(factors.shape[2]):
            product *= load(values, (place, factors[block, n, factor]))
        store(products, (0, n), product)


@kernel
def _fill_terms(
    block: int, counts: Array, constants: Array, coefficients: Array, monomials: Array, is_shared: bool, values: Array
) -> None:
    """Put the emulator's value in `values`: a number for each mode and term if it `is_shared`, or else one a point."""
    for tile in range(-(-counts[block, MODES] * counts[block, TERMS] // TILE)):
        if is_shared:
            total = load_tile(constants, (block, tile))
            for m in range(counts[block, MONOMIALS]):
                total += monomials[0, m, 0] * load_tile(coefficients, (block, tile, m))
            store(values, (0, tile * LANES), total)
        else:
            for place in range(0, TILE, LANES):
                total = spread(constants, (block, tile, place))
                for m in range(counts[block, MONOMIALS]):
                    total += load(monomials, (0, m)) * spread(coefficients, (block, tile, m, place))
                store(values, (0, tile * TILE + place), total)


@kernel
def _fill_gram(values: Array, terms: int, first_mode: int, modes: int, gram: Array) -> None:
    """Put the product of the shared terms t ≥ s, over the modes from the first, in `gram[s // LANES, t, s % LANES]`."""
    for t in range(0, terms, LANES):
        for s in range(0, t + 1, LANES):
            total = spread(values, (0, 0, first_mode * terms + t)) * load(values, (0, 0, first_mode * terms + s))
            for mode in range(first_mode + 1, modes):
                total += spread(values, (0, 0, mode * terms + t)) * load(values, (0, 0, mode * terms + s))
            store(gram, (s // LANES, t), total)


@kernel
def _fill_design(
    block: int, counts: Array, starts: Array, multipliers: Array, values: Array, is_shared: bool, design: Array
) -> None:
    """Fill in the design's rows: only in the modes of the error if the terms are shared, and otherwise in all."""
    for row in range(counts[block, LINEAR] + 1):
        for mode in range(counts[block, ERROR_MODES if is_shared else MODES]):
            total = full(0.0)
            for term in range(starts[block, row], starts[block, row + 1]):
                place = mode * counts[block, TERMS] + term
                value = full(values[0, place // LANES, place % LANES]) if is_shared else load(values, (0, place))
                total += load(multipliers, (0, term)) * value
            store(design, (row, mode), total)


@kernel
def _cholesky(lower: Array, size: int, rows: int) -> Any:
    """Factorise a matrix of `size` in place, solve for the further `rows` that border it, and return its ln det."""
    log_determinant, product = full(0.0), full(1.0)
    for j in range(size):
        inverse = full(1.0)
        for i in range(j, size + rows):
            total = load(lower, (i, j))
            for n in range(j):
                total -= load(lower, (i, n)) * load(lower, (j, n))
            if i == j:
                inverse = 1.0 / sqrt(total)
            store(lower, (i, j), total * inverse)
        product *= inverse
        if j % _PIVOTS_A_LOGARITHM == _PIVOTS_A_LOGARITHM - 1 or j == size - 1:
            log_determinant -= 2.0 * log(product)
            product = full(1.0)
    return log_determinant


@kernel
def _whiten_again(
    block: int, group: int, x: Array, counts: Array, sizes: Array, scaled: Array, lower: Array, design: Array
) -> Any:
    """Whiten the first modes of `design` by C = 1 + Σ λ² scaled, and return ln det C. `lower` has room for both."""
    count, rows = counts[block, ERROR_MODES], counts[block, LINEAR] + 1
    for i in range(count):
        for j in range(i + 1):
            store(lower, (i, j), full(i == j))
        for row in range(rows):
            store(lower, (count + row, i), load(design, (row, i)))
    for part in range(sizes.shape[1]):
        if sizes[block, part]:
            variance = exp(_LN_100 * load(x, (group, sizes[block, part])))
            for i in range(count):
                for j in range(i + 1):
                    store(lower, (i, j), load(lower, (i, j)) + variance * scaled[block, part, i, j])
    log_determinant = _cholesky(lower, count, rows)
    for row in range(rows):
        for i in range(count):
            store(design, (row, i), load(lower, (count + row, i)))
    return log_determinant


@kernel
def _fill_normal_equations(
    block: int,
    last: int,
    starts: Array,
    priors: Array,
    multipliers: Array,
    design: Array,
    modes: int,
    gram: Array,
    has_gram: bool,
    lower: Array,
) -> None:
    """Fill in the lower half of F2, bordered by the offset: from `modes` of the design, any `gram`, and the priors."""
    for i in range(last + 1):
        for j in range(i + 1):
            total = full(0.0)
            for mode in range(modes):
                total += load(design, (i, mode)) * load(design, (j, mode))
            for t in range(starts[block, i], starts[block, i + has_gram]):
                with_row = full(0.0)
                for s in range(starts[block, j], starts[block, j + 1]):
                    low, high = (s, t) if s < t else (t, s)
                    with_row += gram[low // LANES, high, low % LANES] * load(multipliers, (0, s))
                total += with_row * load(multipliers, (0, t))
            store(lower, (i, j), total)
    for j in range(last):
        mean, precision = priors[block, 0, j], priors[block, 1, j]
        store(lower, (j, j), load(lower, (j, j)) + precision)
        store(lower, (last, j), load(lower, (last, j)) - mean * precision)
        store(lower, (last, last), load(lower, (last, last)) + mean * mean * precision)


@kernel
def _solve(lower: Array, count: int, linear: Array, block: int, group: int) -> None:
    """Turn the standard normal draws in `linear[block, group]` into the linear parameters, in place."""
    for i in range(count - 1, -1, -1):
        value = load(linear, (block, group, i)) - load(lower, (count, i))
        for j in range(i + 1, count):
            value -= load(lower, (j, i)) * load(linear, (block, group, j))
        store(linear, (block, group, i), value / load(lower, (i, i)))


@kernel
def _is_inside(x: Array, n: int, ellipsoids: Array) -> bool:
    """Return whether each of the affine maps `ellipsoids` takes the point `n` into the unit ball."""
    is_inside = True
    for ellipsoid in range(len(ellipsoids)):
        radius2 = 0.0
        for row in range(ellipsoids.shape[1]):
            coordinate = 0.0
            for j in range(x.shape[1]):
                coordinate += ellipsoids[ellipsoid, row, j] * x[n // LANES, j, n % LANES]
            radius2 += coordinate * coordinate
        is_inside = is_inside and radius2 <= 1
    return is_inside


@expecting(reals(2), reals(2), integers(1), integers(0), reals(0), reals(0), reals(3), reals(4), reals(2), _TABLE_TYPES)
@kernel
def log_likelihoods(
    points: Array,
    extended: Array,
    runs: Array,
    shared: int,
    weight: float,
    constant: float,
    ellipsoids: Array,
    linear: Array,
    parts: Array,
    *tables: Array,
) -> None:
    """Fill in each row's `parts`: `constant`, and each block's −½ (χ² + ln det C + `weight` ln det F2).

    Args:
        extended, runs: The `distinct_inputs` of the first `shared` columns, on which alone the emulators depend.
        ellipsoids: If `parts` has a further column it gets their sum, or NaN outside any of these.
        linear: Empty, or of shape (block, group, linear parameter, LANES). Where it is 0 it gets the best values of
            the linear parameters, and where it is standard normal it gets draws of them.
        tables: The `Tables`, which Numba takes in sooner one by one.
    """
    counts, inputs, affine, factors, constants, coefficients, terms, starts, priors, sizes, scaled = tables
    x = _in_lanes(points, extended, runs, shared)
    one = np.int64(1)  # a literal would compile another copy of each function that it is given to
    coordinates = empty_lanes(one, affine.shape[1])
    monomials = empty_lanes(one, factors.shape[1])
    multipliers = empty_lanes(one, terms.shape[1])
    values = empty_lanes(one, constants.shape[1] * TILE + 1)
    gram = empty_lanes(terms.shape[1] // LANES + 1, terms.shape[1] + LANES)

    for block in range(len(counts)):
        modes, error_modes, last = counts[block, MODES], counts[block, ERROR_MODES], counts[block, LINEAR]
        design = empty_lanes(last + 1, modes)
        lower = empty_lanes(error_modes + last + 1, error_modes + last + 1)
        run_of_values = -1
        for group in range(len(x)):
            first, end = group * LANES, min((group + 1) * LANES, len(points))
            is_shared = runs[first] == runs[end - 1]
            has_gram = is_shared and error_modes < modes
            if not is_shared or runs[first] != run_of_values:
                for i in range(affine.shape[1]):
                    coordinate = full(0.0)
                    for j in range(affine.shape[2]):
                        coordinate += affine[block, i, j] * load(x, (group, inputs[block, j]))
                    store(coordinates, (0, i), coordinate)
                _fill_products(coordinates, one - 1, factors, block, counts[block, MONOMIALS], monomials)
                _fill_terms(block, counts, constants, coefficients, monomials, is_shared, values)
                if has_gram:
                    _fill_gram(values, counts[block, TERMS], error_modes, modes, gram)
                run_of_values = runs[first] if is_shared else -1

            _fill_products(x, group, terms, block, counts[block, TERMS], multipliers)
            _fill_design(block, counts, starts, multipliers, values, is_shared, design)
            total = _whiten_again(block, group, x, counts, sizes, scaled, lower, design)
            in_design = error_modes if is_shared else modes
            _fill_normal_equations(block, last, starts, priors, multipliers, design, in_design, gram, has_gram, lower)
            total += weight * _cholesky(lower, last, one)
            chi2 = load(lower, (last, last))
            for j in range(last):
                chi2 -= load(lower, (last, j)) * load(lower, (last, j))
            if linear.size:
                _solve(lower, last, linear, block, group)
            store(lower, 0, -0.5 * (chi2 + total))
            for n in range(first, end):
                parts[n, 1 + block] = lower[0, 0, n - first]

    for n in range(len(points)):
        parts[n, 0] = constant
        if parts.shape[1] > 1 + len(counts):
            parts[n, -1] = constant if _is_inside(x, n, ellipsoids) else np.nan
            for block in range(len(counts)):
                parts[n, -1] += parts[n, 1 + block]
