"""Where a sampler may go: cosmologies that CLASS accepts, within reach of the emulator.

Each limit is a steep smooth penalty, not a rejection: MultiNest renormalises the prior over what is rejected.
"""

from collections.abc import Callable, Mapping
from dataclasses import dataclass
from typing import Any

import numpy as np
from scipy.special import chdtri

from hpclss.core import Array
from hpclss.cosmology.parameters import CosmologyParameters
from hpclss.emulator.exact import ExactModel
from hpclss.emulator.features import with_features
from hpclss.emulator.polynomial import Emulator
from hpclss.likelihood.gaussian import Likelihood
from hpclss.likelihood.posterior import BlockStructure, Posterior
from hpclss.numerics.jit import kernel
from hpclss.parameters import Prior

REACH = 2.5  # in the emulator's coordinates, where nine tenths of an accepted posterior lie within 1.25
_STEEPNESS = 1e6
_FLOOR = -1e30  # ln L where it cannot be computed; MultiNest would reject −∞
_SETBACK = 0.006  # of the penalty at w0 + wa = 0, so that no sample gets far enough up it for CLASS to refuse


@kernel
def _penalties(points: Array, affine: Array, features: Array, pull: float) -> Array:
    """Return the penalty at each row of the emulator's inputs, with `pull` times the squared radius added.

    The last row of `affine` gives w0 + wa, and the others the emulator's coordinates.
    """
    extended, penalties = with_features(points, features), np.empty(len(points))
    for n in range(len(points)):
        radius2 = early = 0.0
        for row in range(len(affine)):
            value = affine[row, 0]
            for column in range(extended.shape[1]):
                value += affine[row, 1 + column] * extended[n, column]
            if row < len(affine) - 1:
                radius2 += value**2
            else:
                early = value + _SETBACK
        penalties[n] = pull * radius2 + _STEEPNESS * (max(early, 0.0) ** 2 + max(np.sqrt(radius2) - REACH, 0.0) ** 2)
    return penalties


def _allowed_share(fiducial: CosmologyParameters, priors: Mapping[str, Prior]) -> float:
    """The share of the prior in which matter dominates early on, w0 + wa < 0."""
    from scipy.stats import norm, uniform

    def distribution(prior: Prior) -> Any:
        return norm(*prior.normal) if prior.normal else uniform(prior.span[0], np.ptp(prior.span))

    first, second = ("w0", "wa") if "wa" in priors else ("wa", "w0")
    others = (
        distribution(priors[first]).ppf((np.arange(2000) + 0.5) / 2000) if first in priors else getattr(fiducial, first)
    )
    return float(np.mean(distribution(priors[second]).cdf(-others)))


def _is_lost(values: Array, penalties: Array) -> Array:
    """Say which values are NaN far outside the emulator's reach, where that is no fault: its features overflow."""
    return np.isnan(values) & ~(penalties < _STEEPNESS)


@dataclass(frozen=True, eq=False)
class _Penalised:
    """A function of points, less the penalty on their first `inputs` columns and ln of the prior's allowed share."""

    function: Callable[[Array], Any]
    function_by_block: Callable[[Array], Array]
    inputs: int
    affine: Array
    features: Array
    log_share: float

    def _penalty(self, rows: Array, pull: float = 0.0) -> Array:
        points = np.ascontiguousarray(rows[:, : self.inputs])
        return self.log_share + _penalties(points, self.affine, self.features, pull)

    def __call__(self, x: Array) -> Any:
        penalty = self._penalty(x[None])[0] if x.ndim == 1 else self._penalty(x)
        values = self.function(x) - penalty
        if x.ndim == 1 and values == values:  # not NaN, in a tenth of the time that NumPy takes to say so
            return values
        return np.where(_is_lost(values, penalty), _FLOOR, values)[()]

    def by_block(self, rows: Array) -> Array:
        parts = self.function_by_block(rows)
        penalties = self._penalty(rows)
        parts[:, 0] -= penalties
        parts[_is_lost(parts.sum(axis=1), penalties)] = _FLOOR
        return parts

    def guide(self, rows: Array) -> Array:
        """ln of the Gaussian that has all but 0.5% of its weight in the unit ball, as the training samples have."""
        penalties = self._penalty(rows, chdtri(max(self.inputs, 1), 0.005) / 2)
        return np.where(np.isnan(penalties), -np.inf, -penalties)  # a wide prior has corners with no history


def restrict_to_emulator(
    likelihood: Likelihood,
    exact: ExactModel,
    emulator: Emulator,
    function: Callable[[Array], Any] | None = None,
    by_block: Callable[[Array], Array] | None = None,
) -> Posterior:
    """Return the posterior of `likelihood`, with a steep penalty outside the emulator's reach and at w0 + wa ≥ 0.

    A `function` of the same parameters, such as the profile or the exact likelihood, takes its place if it is given.
    """
    priors, fiducial = likelihood.priors, exact.cosmology.fiducial
    is_dark_energy = np.isin(exact.names, ["w0", "wa"])
    fixed_part = sum(getattr(fiducial, name) for name in ("w0", "wa") if name not in priors)
    affine = np.zeros((len(emulator.scaling) + 1, 1 + len(emulator.centre)))
    affine[:-1] = np.column_stack([-emulator.scaling @ emulator.centre, emulator.scaling])
    affine[-1, : 1 + emulator.inputs] = [fixed_part, *is_dark_energy]
    log_share = np.log(_allowed_share(fiducial, priors)) if is_dark_energy.any() else 0.0
    penalised = _Penalised(
        function or likelihood, by_block or likelihood.by_block, emulator.inputs, affine, emulator.features, log_share
    )
    factorises = function is None or by_block is not None
    structure = BlockStructure(penalised.by_block, likelihood.owners, penalised.guide) if factorises else None
    precedence = {each.name: each.traits.precedence for each in exact.inputs}
    return Posterior(penalised, priors, structure, precedence=precedence)
