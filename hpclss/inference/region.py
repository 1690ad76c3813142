"""Where a sampler may go: cosmologies that CLASS accepts, within reach of the emulator.

Each limit is a steep smooth wall, not a rejection: MultiNest renormalises the prior over what is rejected.
"""

from collections.abc import Callable, Mapping
from typing import Any

import numpy as np
from scipy.special import chdtri

from hpclss.config.cosmology import CosmologyParameters
from hpclss.core import Array
from hpclss.inference.target import Structure, Target
from hpclss.likelihood.gaussian import Likelihood
from hpclss.numerics.chart import extend_rows
from hpclss.numerics.jit import kernel
from hpclss.numerics.surface import Surface
from hpclss.parameters import Prior

REACH = 2.5  # in the emulator's coordinates, where nine tenths of an accepted posterior lie within 1.25
_STEEPNESS = 1e6
_SETBACK = 0.006  # of the wall at w0 + wa = 0, so that no sample gets far enough up it for CLASS to refuse


@kernel
def _wall_heights(points: Array, affine: Array, chart: Array, pull: float) -> Array:
    """At each row of the emulator's inputs, with `pull` times the squared radius added.

    The last row of `affine` gives w0 + wa, and the others the emulator's coordinates.
    """
    extended, heights = extend_rows(points, chart), np.empty(len(points))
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
        heights[n] = pull * radius2 + _STEEPNESS * (max(early, 0.0) ** 2 + max(np.sqrt(radius2) - REACH, 0.0) ** 2)
    return heights


def _allowed_share(base: CosmologyParameters, priors: Mapping[str, Prior]) -> float:
    """The share of the prior in which matter dominates early on, w0 + wa < 0."""
    from scipy.stats import norm, uniform

    def distribution(prior: Prior) -> Any:
        return norm(*prior.normal) if prior.normal else uniform(prior.span[0], np.ptp(prior.span))

    first, second = ("w0", "wa") if "wa" in priors else ("wa", "w0")
    others = (
        distribution(priors[first]).ppf((np.arange(2000) + 0.5) / 2000) if first in priors else getattr(base, first)
    )
    return float(np.mean(distribution(priors[second]).cdf(-others)))


def confined(
    likelihood: Likelihood,
    base: CosmologyParameters,
    emulator: Surface,
    instead: Callable[[Array], Any] | None = None,
) -> Target:
    """The target for `likelihood`, whose first parameters are the emulator's inputs, or for a function `instead` of it.

    Its guide is the Gaussian that fills the emulator's grid.
    """
    priors, function = likelihood.priors, instead or likelihood
    inputs, chart = emulator.inputs, emulator.chart
    varied = np.isin(list(priors)[:inputs], ["w0", "wa"])
    affine = np.zeros((len(emulator.scaling) + 1, 1 + len(emulator.centre)))
    affine[:-1] = np.column_stack([-emulator.scaling @ emulator.centre, emulator.scaling])
    affine[-1, : 1 + inputs] = [sum(getattr(base, name) for name in ("w0", "wa") if name not in priors), *varied]
    log_share = np.log(_allowed_share(base, priors)) if varied.any() else 0.0

    guiding = chdtri(max(inputs, 1), 0.005) / 2  # all but 0.5% of the grid's cloud is in the unit ball

    def walls(rows: Array, pull: float = 0.0) -> Array:
        return log_share + _wall_heights(np.ascontiguousarray(rows[:, :inputs]), affine, chart, pull)

    def with_walls(x: Array) -> Any:
        return function(x) - (walls(x[None])[0] if x.ndim == 1 else walls(x))

    def shares(rows: Array) -> Array:
        found = likelihood.shares(rows)
        found[:, 0] -= walls(rows)
        return found

    structure = Structure(shares, likelihood.owners, lambda rows: -walls(rows, guiding))
    return Target(with_walls, priors, None if instead else structure)
