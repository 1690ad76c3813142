"""The Gaussian likelihood of offset + design × linear parameters, on whitened tables."""

from typing import NamedTuple

import numpy as np

from hpclss.core import Array
from hpclss.emulator.features import with_features
from hpclss.numerics.jit import kernel

UNROLL = 4  # the count of monomials is padded to a multiple of this


class Tables(NamedTuple):
    """The first axis is the block; the others are padded to a common size. Below, x stands for (1, parameters).

    The parameters end with the emulator's `features`.
    """

    affine: Array  # (block, 1 + coordinate, 1 + parameter): from x to (1, the emulator's coordinates)
    factors: Array  # (block, monomial, degree): indices into those
    coefficients: Array  # (block, monomial, term × mode)
    terms: Array  # (block, term, 1 + degree): the term's row of the design, then indices into x of its multiplier
    data: Array  # (block, mode)
    priors: Array  # (block, 2, linear parameter): mean and precision
    sizes: Array  # (block, part): the index into x of each log10 λ, or 0
    scaled: Array  # (block, part, mode, mode): the covariances that enter times λ². They lie in the first few modes
    features: Array


@kernel
def _update_terms(tables: Tables, block: int, x: Array, scratch: Array) -> None:
    """Put the emulator's value in the first row of `scratch`, unless its coordinates are those of the last call."""
    affine, factors, coefficients = tables.affine[block], tables.factors[block], tables.coefficients[block]
    values, monomials, coordinates = scratch[0, : coefficients.shape[1]], scratch[1], scratch[2]
    moved = False
    for i in range(len(affine)):
        coordinate = affine[i, 0]
        for j in range(len(x)):
            coordinate += affine[i, 1 + j] * x[j]
        moved, coordinates[i] = moved or coordinate != coordinates[i], coordinate
    if not moved:
        return
    for m in range(len(factors)):
        monomials[m] = 1.0
        for factor in range(factors.shape[1]):
            monomials[m] *= coordinates[factors[m, factor]]

    values[:] = 0.0
    for m in range(0, len(factors), UNROLL):
        a, b, c, d = monomials[m], monomials[m + 1], monomials[m + 2], monomials[m + 3]
        with_a, with_b, with_c, with_d = coefficients[m], coefficients[m + 1], coefficients[m + 2], coefficients[m + 3]
        for n in range(len(values)):
            values[n] += a * with_a[n] + b * with_b[n] + c * with_c[n] + d * with_d[n]


@kernel
def _fill_design(tables: Tables, block: int, x: Array, scratch: Array, design: Array) -> None:
    """One row for each linear parameter, then the offset less the data."""
    _update_terms(tables, block, x, scratch)
    terms, modes, values = tables.terms[block], design.shape[1], scratch[0]
    design[:] = 0.0
    for n in range(modes):
        design[-1, n] = -tables.data[block, n]
    for term in range(len(terms)):
        multiplier = 1.0
        for factor in range(1, terms.shape[1]):
            multiplier *= x[terms[term, factor] - 1] if terms[term, factor] else 1.0
        row, source = design[terms[term, 0]], values[term * modes :]
        for n in range(modes):
            row[n] += multiplier * source[n]


@kernel
def _whiten_again(tables: Tables, block: int, x: Array, rows: Array, design: Array) -> float:
    """Whiten the first modes of `design` by C = 1 + Σ λ² scaled, and return ln det C.

    This is the Cholesky factorisation of C, bordered by the design. `rows` has room for both.
    """
    sizes, scaled, count = tables.sizes[block], tables.scaled[block], tables.scaled.shape[2]
    for i in range(count):
        for j in range(count):
            rows[i, j] = 1.0 if i == j else 0.0
        for row in range(len(design)):
            rows[i, count + row] = design[row, i]
    for part in range(len(sizes)):
        variance = 100.0 ** x[sizes[part] - 1] if sizes[part] else 0.0
        for i in range(count):
            for j in range(count):
                rows[i, j] += variance * scaled[part, i, j]

    log_determinant, product = 0.0, 1.0
    for i in range(count):
        pivot = rows[i, i]
        product *= pivot
        if product > 1e200:
            log_determinant += np.log(product)
            product = 1.0
        for j in range(i + 1, count):
            ratio = rows[i, j] / pivot
            for n in range(rows.shape[1]):
                rows[j, n] -= ratio * rows[i, n]
        for row in range(len(design)):
            design[row, i] = rows[i, count + row] / np.sqrt(pivot)
    return log_determinant + np.log(product)


@kernel
def _factorise(design: Array, priors: Array, lower: Array) -> tuple[float, float]:
    """Cholesky-factorise the normal equations, bordered by the offset. Return the least χ², and ln det F2."""
    last = len(design) - 1
    determinant = 1.0
    for i in range(last + 1):
        for j in range(i + 1):
            total = 0.0
            for n in range(design.shape[1]):
                total += design[i, n] * design[j, n]
            if j < last:
                total += priors[1, j] if i == j else -priors[0, j] * priors[1, j] if i == last else 0.0
            for n in range(j):
                total -= lower[i, n] * lower[j, n]
            if j < i:
                lower[i, j] = total / lower[j, j]
            elif i < last:
                lower[i, i] = np.sqrt(total)
                determinant *= total
    for n in range(last):
        total += priors[0, n] ** 2 * priors[1, n]
    return total, np.log(determinant)


@kernel
def _workspace(tables: Tables) -> tuple[Array, Array, Array, Array]:
    rows = tables.priors.shape[2] + 1
    longest = max(tables.coefficients.shape[1], tables.coefficients.shape[2], tables.affine.shape[1])
    count = tables.scaled.shape[2]
    bordered = np.zeros((count, count + rows))
    return np.empty((3, longest)), np.empty((rows, tables.data.shape[1])), np.empty((rows, rows)), bordered


@kernel
def _by_block(extended: Array, determinant_weight: float, constant: float, tables: Tables) -> Array:
    scratch, design, lower, bordered = _workspace(tables)
    result = np.full((len(extended), 1 + len(tables.data)), constant)
    for block in range(len(tables.data)):
        scratch[2] = np.nan
        for n in range(len(extended)):
            _fill_design(tables, block, extended[n], scratch, design)
            volume = _whiten_again(tables, block, extended[n], bordered, design) if len(bordered) else 0.0
            chi2, log_determinant = _factorise(design, tables.priors[block], lower)
            result[n, 1 + block] = -(chi2 + determinant_weight * log_determinant) / 2
            if len(bordered):
                result[n, 1 + block] -= volume / 2
    return result


@kernel
def log_likelihood_by_block(points: Array, determinant_weight: float, constant: float, tables: Tables) -> Array:
    """Return, at each row, `constant` and then each block's −½ (least χ² + ln det C + determinant_weight ln det F2)."""
    return _by_block(with_features(points, tables.features), determinant_weight, constant, tables)


@kernel
def is_inside(x: Array, ellipsoids: Array) -> bool:
    """Return whether each of the affine maps `ellipsoids` takes `x`, a point with its features, into the unit ball."""
    for ellipsoid in ellipsoids:
        radius2 = 0.0
        for row in ellipsoid:
            coordinate = row[0]
            for j in range(len(x)):
                coordinate += row[1 + j] * x[j]
            radius2 += coordinate**2
        if not radius2 <= 1:
            return False
    return True


@kernel
def log_likelihoods(
    points: Array, determinant_weight: float, constant: float, ellipsoids: Array, *arrays: Array
) -> Array:
    """Return the sum over blocks at each row, or NaN where it is outside any of the `ellipsoids`.

    `arrays` are the `Tables`, which Numba takes in sooner one by one.
    """
    tables = Tables(*arrays)
    extended = with_features(points, tables.features)
    by_block, result = _by_block(extended, determinant_weight, constant, tables), np.zeros(len(points))
    for n in range(len(points)):
        for part in by_block[n]:
            result[n] += part
        if not is_inside(extended[n], ellipsoids):
            result[n] = np.nan
    return result


@kernel
def linear_parameters(points: Array, noise: Array, tables: Tables) -> Array:
    """The linear parameters given each row: their best values where `noise` is 0, draws where it is standard normal.

    `noise` and the result have shape (points, block, linear parameter).
    """
    scratch, design, lower, bordered = _workspace(tables)
    points = with_features(points, tables.features)
    result = noise.copy()
    for block in range(len(tables.data)):
        scratch[2] = np.nan
        for n in range(len(points)):
            _fill_design(tables, block, points[n], scratch, design)
            if len(bordered):
                _whiten_again(tables, block, points[n], bordered, design)
            _factorise(design, tables.priors[block], lower)
            values = result[n, block]
            for i in range(len(values) - 1, -1, -1):
                values[i] -= lower[-1, i]
                for j in range(i + 1, len(values)):
                    values[i] -= lower[j, i] * values[j]
                values[i] /= lower[i, i]
    return result
