"""Where a sampler may go: cosmologies that CLASS accepts, within reach of the emulator.

Each limit is a steep smooth penalty, not a rejection: MultiNest renormalises the prior over what is rejected.
"""

from collections.abc import Callable, Mapping
from dataclasses import dataclass
from typing import Any

import numpy as np
from scipy.special import chdtri, ndtr, ndtri

from hpclss.core import Array
from hpclss.cosmology.parameters import CosmologyParameters
from hpclss.emulator.exact import ExactModel
from hpclss.emulator.polynomial import Emulator
from hpclss.likelihood.gaussian import Likelihood
from hpclss.likelihood.kernels import Distinct, distinct_inputs
from hpclss.likelihood.posterior import BlockStructure, Posterior
from hpclss.numerics.jit import expecting, integers, kernel, reals
from hpclss.parameters import Prior

REACH = 2.5  # in the emulator's coordinates, where nine tenths of an accepted posterior lie within 1.25
_STEEPNESS = 1e6
_FLOOR = -1e30  # ln L where it cannot be computed; MultiNest would reject −∞
_SETBACK = 0.006  # of the penalty at w0 + wa = 0, so that no sample gets far enough up it for CLASS to refuse


@expecting(reals(2), reals(2), integers(1), reals(2), reals(0), reals(0))
@kernel
def _penalise(parts: Array, extended: Array, runs: Array, affine: Array, log_share: float, pull: float) -> None:
    """Take the penalty, `log_share`, and `pull` times the squared radius from the first column of `parts`.

    Args:
        extended, runs: The `distinct_inputs` of the rows.
        affine: Its last row gives w0 + wa, and the others the emulator's coordinates.
    """
    penalty = 0.0
    for n in range(len(parts)):
        if n == 0 or runs[n] != runs[n - 1]:
            radius2 = value = 0.0
            for row in range(len(affine)):
                radius2 += value * value
                value = affine[row, 0]
                for column in range(extended.shape[1]):
                    value += affine[row, 1 + column] * extended[runs[n], column]
            early, beyond = value + _SETBACK, np.sqrt(radius2) - REACH
            excess = (0.0 if early < 0 else early * early) + (0.0 if beyond < 0 else beyond * beyond)
            penalty = log_share + pull * radius2 + _STEEPNESS * excess
        parts[n, 0] -= penalty
        if not penalty < _STEEPNESS:  # so far outside the emulator's reach, NaN is no fault: its features overflow
            is_lost = False
            for column in range(parts.shape[1]):
                is_lost |= np.isnan(parts[n, column])
            for column in range(parts.shape[1] if is_lost else 0):
                parts[n, column] = _FLOOR


def _allowed_share(fiducial: CosmologyParameters, priors: Mapping[str, Prior]) -> float:
    """The share of the prior in which matter dominates early on, w0 + wa < 0."""
    first, second = ("w0", "wa") if "wa" in priors else ("wa", "w0")
    levels = (np.arange(2000) + 0.5) / 2000
    if first not in priors:
        others = getattr(fiducial, first)
    elif normal := priors[first].normal:
        others = normal[0] + normal[1] * ndtri(levels)
    else:
        others = np.interp(levels, [0, 1], priors[first].span)
    if normal := priors[second].normal:
        return float(np.mean(ndtr((-others - normal[0]) / normal[1])))
    return float(np.mean(np.interp(-others, priors[second].span, [0, 1])))


@dataclass(frozen=True, eq=False)
class _Penalised:
    """A function of points, less the penalty on their first `inputs` columns and ln of the prior's allowed share."""

    function: Callable[[Array], Any]
    function_by_block: Callable[[Array, Distinct], Array]
    inputs: int
    affine: Array
    features: Array
    log_share: float

    def _distinct(self, rows: Array) -> Distinct:
        return distinct_inputs(np.ascontiguousarray(rows), self.inputs, self.features)

    def __call__(self, x: Array) -> Any:
        values = np.array(self.function(x)).reshape(-1, 1)
        _penalise(values, *self._distinct(np.atleast_2d(x)), self.affine, self.log_share, 0.0)
        return values[0, 0] if x.ndim == 1 else values[:, 0]

    def by_block(self, rows: Array) -> Array:
        distinct = self._distinct(rows)
        parts = self.function_by_block(rows, distinct)
        _penalise(parts, *distinct, self.affine, self.log_share, 0.0)
        return parts

    def guide(self, rows: Array) -> Array:
        """ln of the Gaussian that has all but 0.5% of its weight in the unit ball, as the training samples have."""
        logs, pull = np.zeros(len(rows)), chdtri(max(self.inputs, 1), 0.005) / 2
        _penalise(logs.reshape(-1, 1), *self._distinct(rows), self.affine, self.log_share, pull)
        return np.where(logs == _FLOOR, -np.inf, logs)  # a wide prior has corners with no history


def restrict_to_emulator(
    likelihood: Likelihood,
    exact: ExactModel,
    emulator: Emulator,
    function: Callable[[Array], Any] | None = None,
    by_block: Callable[[Array, Distinct], Array] | None = None,
) -> Posterior:
    """Return the posterior of `likelihood`, with a steep penalty outside the emulator's reach and at w0 + wa ≥ 0.

    A `function` of the same parameters and its split `by_block`, such as the exact likelihood's, may take its place.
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
    structure = BlockStructure(penalised.by_block, likelihood.owners, penalised.guide)
    precedence = {each.name: each.traits.precedence for each in exact.inputs}
    return Posterior(penalised, priors, structure, precedence=precedence)


def profiled_posterior(likelihood: Likelihood, exact: ExactModel, emulator: Emulator) -> Posterior:
    """Return `restrict_to_emulator` with the linear parameters at their best values, in place of marginalised."""
    return restrict_to_emulator(likelihood, exact, emulator, likelihood.profile, likelihood.profile_by_block)
