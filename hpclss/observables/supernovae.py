"""The Hubble diagram of standardised supernovae, whose offset is marginalised.

A magnitude is m = 5 log10[(1 + z_hel) z] + g(z) + offset, with g = 5 log10[D_M(z) H0 / (c z)]. The first term is
known, and is subtracted from the data. g is so smooth in ln(1 + z) that a polynomial through a few nodes gives it at
every supernova.
"""

from dataclasses import dataclass
from typing import TYPE_CHECKING

import numpy as np
from numpy.polynomial.chebyshev import chebpts2, chebvander
from scipy.linalg import cholesky, solve_triangular
from scipy.special import chdtrc

from hpclss.core import Array
from hpclss.cosmology.linear import HUBBLE_DISTANCE
from hpclss.data import DataVector, of_quantities
from hpclss.observables.base import Theory
from hpclss.observables.compressed import Quantities
from hpclss.parameters import Prior, full_name

if TYPE_CHECKING:
    from hpclss.formats.supernovae import HubbleDiagram

NODES = 10
MOST_ROWS = 64  # a longer diagram is reduced to the modes along which its model can move
_OFFSET_PRIOR = Prior(normal=(0, 100))  # in magnitudes, and as good as flat
_IMPOSSIBLE = 1e-6  # the probability of a scatter that its covariance cannot describe


@dataclass(frozen=True, eq=False, kw_only=True)
class Supernovae(Quantities):
    """Two terms: the shape of the Hubble diagram, and its offset. The `entries` are the nodes but z = 0, where g = 0.

    Attributes:
        response: The change of each value of the data with g at each node, shape (size, NODES).
        rows: What each value of the data is.
        nearest: The lowest redshift of the sample.
    """

    response: Array
    rows: tuple[str, ...]
    nearest: float

    @property
    def labels(self) -> list[str]:
        return list(self.rows)

    def terms(self, theory: Theory) -> Array:
        nodes = np.array([z for _, z in self.entries])
        distances = theory.linear.distance[[theory.linear.redshifts.tolist().index(z) for z in nodes]]
        shape = 5 * np.log10(distances / (HUBBLE_DISTANCE * nodes))
        return np.array([self.response[:, 1:] @ shape, self.response.sum(axis=1)])


def _polynomials(z: Array) -> tuple[Array, Array, Array]:
    """Return nodes from 0 to the furthest of `z`, and Chebyshev's polynomials in ln(1 + z) at them and at `z`."""
    span = np.log1p(z.max())
    nodes = np.expm1(span * (1 + chebpts2(NODES)) / 2).round(7)

    def at(redshifts: Array) -> Array:
        return chebvander(2 * np.log1p(redshifts) / span - 1, NODES - 1)

    return nodes, at(nodes), at(z)


def _check_scatter(chi2: float, dof: int) -> None:
    if chdtrc(dof, chi2) < _IMPOSSIBLE:
        raise ValueError(
            f"the supernovae scatter about any smooth curve with chi2 = {chi2:.0f} for {dof} degrees of freedom. Is "
            "the covariance theirs, and in the order of their rows?"
        )


def supernovae(name: str, diagram: "HubbleDiagram") -> tuple[Supernovae, DataVector]:
    """Return the model and the data of the data set `name`.

    A diagram of more than `MOST_ROWS` becomes `NODES` independent modes of unit variance. That loses nothing: the rest
    of its χ² is the same in every cosmology.
    """
    nodes, at_nodes, polynomials = _polynomials(diagram.z)
    values = diagram.magnitude - 5 * np.log10((1 + diagram.z_helio) * diagram.z)
    covariance = diagram.covariance
    rows = tuple(f"m({z:g})" for z in diagram.z)
    if len(values) > MOST_ROWS:
        lower = cholesky(covariance, lower=True)
        whitened = solve_triangular(lower, values, lower=True)
        modes, polynomials = np.linalg.qr(solve_triangular(lower, polynomials, lower=True))
        values = whitened @ modes
        _check_scatter(np.sum((whitened - modes @ values) ** 2), len(whitened) - NODES)
        covariance = np.eye(NODES)
        rows = tuple(f"mode {number}" for number in range(NODES))

    offset = full_name(name, "offset")
    observable = Supernovae(
        size=len(values),
        monomials=((), (offset,)),
        nuisance={offset: _OFFSET_PRIOR},
        entries=tuple(("D_M", z) for z in nodes[1:].tolist()),
        dewiggle="",
        response=np.linalg.solve(at_nodes.T, polynomials.T).T,
        rows=rows,
        nearest=float(diagram.z.min()),
    )
    return observable, of_quantities(name, values, covariance)
