"""The default design: a least-squares polynomial through the few points that pin it down best over a cloud."""

from collections.abc import Mapping, Sequence
from math import comb

import numpy as np
from scipy import linalg
from scipy.special import ndtr, ndtri

from hpclss.core import Array
from hpclss.emulator.design import Design, by_kind, needs_class
from hpclss.numerics.chart import (
    AFTER_EPOCHS,
    NO_CHART,
    amplitude_chart,
    early_equation_of_state,
    extend_rows,
    typical_changes,
)
from hpclss.numerics.surface import Surface, constant_surface, monomial_factors
from hpclss.parameters import Prior

# Before any fit, the cloud is about as wide as the posterior of one survey-sized sample.
FIRST_WIDTHS = {
    "ln10As": 0.1,
    "h": 0.013,
    "omega_cdm": 0.005,
    "omega_b": 0.0004,
    "n_s": 0.03,
    "m_nu": 0.1,
    "w0": 0.05,
    "wa": 0.15,
    "Omega_k": 0.02,
    "alpha_par": 0.025,
    "alpha_perp": 0.015,
    "fsigma8": 0.03,
    "m": 0.04,
    "n": 0.04,
    "Sigma": 1.5,
}
# With a chart, it follows the degeneracies of dark energy and curvature: it starts this wide, and is cut down to the
# points that a survey could not tell from the fiducial.
_DEGENERATE_WIDTHS = {"ln10As": 0.3, "h": 0.1, "w0": 0.6, "wa": 1.5, "Omega_k": 0.08}
_CLOUD_SIZE = 2000
_PASSES = 2  # CLASS runs for each coefficient that depends on them alone
_RIDGE = 5e-4  # a chart's coordinates are nearly dependent, so their coefficients need holding down


def first_cloud(centre: Array, priors: Mapping[str, Prior], chart: Array = NO_CHART) -> Array:
    """A Gaussian cloud about the fiducial values `centre`, cut to the priors. It does not depend on the data."""
    lower, upper = np.array([prior.span for prior in priors.values()]).reshape(-1, 2).T
    centre, random = np.clip(centre, lower, upper), np.random.default_rng(0)
    widths = by_kind(FIRST_WIDTHS | (_DEGENERATE_WIDTHS if chart.size else {}), list(priors))
    widths = np.minimum(
        widths, [2 * prior.normal[1] if prior.normal else np.ptp(prior.span) for prior in priors.values()]
    )
    limits = ndtr((lower - centre) / widths), ndtr((upper - centre) / widths)
    cloud = centre + widths * ndtri(random.uniform(*limits, (_CLOUD_SIZE * (50 if chart.size else 1), len(centre))))
    if not chart.size:
        return cloud
    cloud = cloud[early_equation_of_state(cloud, chart) < 0]
    changes = (extend_rows(cloud, chart) - extend_rows(centre[None], chart))[:, len(centre) :] / typical_changes(chart)
    surprise = np.mean(changes[:, :-AFTER_EPOCHS] ** 2, axis=1) - random.gumbel(size=len(cloud))
    return cloud[np.argsort(surprise)[:_CLOUD_SIZE]]


def widened(cloud: Array, covariance: Array, priors: Mapping[str, Prior], chart: Array) -> Array:
    """`cloud` with Gaussian offsets added, cut to the priors."""
    lower, upper = np.array([prior.span for prior in priors.values()]).T
    random, count = np.random.default_rng(0), 50 * _CLOUD_SIZE
    moved = random.choice(cloud, count) + random.multivariate_normal(0 * lower, covariance, count, method="cholesky")
    moved = moved[((lower < moved) & (moved < upper)).all(axis=1)]
    return (moved[early_equation_of_state(moved, chart) < 0] if chart.size else moved)[:_CLOUD_SIZE]


def _frame(cloud: Array, names: Sequence[str], degree: int, chart: Array = NO_CHART) -> Surface:
    """Coordinates in which the cloud is round, and all but its furthest strays lie in the unit ball.

    A chart adds two, and none is stretched beyond what a survey can detect. Without one, A_s stands in for ln10As.
    """
    used = amplitude_chart(names) if "ln10As" in names and not chart.size else chart
    extended = extend_rows(cloud, used) if used.size else cloud
    offsets = extended - (centre := extended.mean(axis=0))
    if chart.size:
        widths = by_kind(FIRST_WIDTHS | dict.fromkeys(["ln10As", "w0", "wa"], np.inf), names)
        units = np.append(widths, typical_changes(chart))
        _, spreads, axes = np.linalg.svd(offsets / units / np.sqrt(len(cloud)), full_matrices=False)
        scaling = (axes / np.maximum(spreads, 1)[:, None] / units)[: len(names) + 2]
    else:
        kept = np.delete(np.eye(len(centre)), used.astype(int), axis=0)
        scaling = np.linalg.solve(np.linalg.cholesky(kept @ offsets.T @ offsets @ kept.T / len(cloud)), kept)
    reach = np.quantile(np.linalg.norm(offsets @ scaling.T, axis=1), 0.995)
    return Surface(centre, scaling / reach, monomial_factors(len(scaling), degree), np.zeros(0), used)


def _most_informative(cloud: Array, frame: Surface, count: int) -> Array:
    """`count` rows of `cloud` a pass that determine a polynomial well: approximate Fekete points, by pivoted QR."""
    radius, monomials = np.linalg.norm(frame.coordinates(cloud), axis=1), frame.monomials(cloud)
    remaining, chosen = np.flatnonzero(radius <= 1), []
    nearly_dependent = len(frame.scaling) > frame.inputs
    basis = monomials if nearly_dependent else linalg.qr(monomials, mode="economic")[0]
    basis = basis * np.exp(-2 * radius**2)[:, None]
    for _ in range(_PASSES):
        order = linalg.qr(basis[remaining].T, mode="r", pivoting=True)[1]
        chosen.append(remaining[order[:count]])
        remaining = remaining[order[count:]]
    return np.concatenate(chosen)


def _copies_around(points: Array, cloud: Array, cheap: Array, copies: int) -> Array:
    """Around each CLASS run, fill the cloud's thickness in the `cheap` inputs."""
    precision = np.linalg.inv(np.cov(cloud.T))
    thickness = np.linalg.inv(precision[np.ix_(cheap, cheap)])
    ridge = -thickness @ precision[np.ix_(cheap, ~cheap)]
    centre, points = cloud.mean(axis=0), np.repeat(points, copies, axis=0)
    offsets = np.random.default_rng(0).uniform(-3, 3, (len(points), cheap.sum())) @ np.linalg.cholesky(thickness).T
    points[:, cheap] = centre[cheap] + (points - centre)[:, ~cheap] @ ridge.T + offsets
    return points


def regression_design(cloud: Array, names: Sequence[str], degree: int, chart: Array = NO_CHART) -> Design:
    """A design for the region that `cloud` fills; its columns are the parameters `names`."""
    if not names:
        return Design(cloud[:1], constant_surface(np.ones(1)))
    cloud, cheap = np.unique(cloud, axis=0), ~needs_class(names)
    frame = _frame(cloud, names, degree, chart)
    if cheap.all() or not cheap.any():
        points = cloud[_most_informative(cloud, frame, comb(len(names) + degree, degree))]
    else:
        costly, count = cloud[:, ~cheap], comb(int(np.sum(~cheap)) + degree, degree)
        runs = (
            _most_informative(cloud, frame, count)
            if chart.size
            else _most_informative(costly, _frame(costly, (), degree), count)
        )
        points = _copies_around(
            cloud[runs], cloud, cheap, max(degree + 1, 4 * comb(len(names) + degree, degree) // len(runs))
        )

    # The middle, where most of the posterior lies, counts for more than the rim.
    emphasis = np.exp(-2 * np.sum(frame.coordinates(points) ** 2, axis=1).clip(max=1))
    system = np.vstack(
        [frame.monomials(points) * emphasis[:, None], _RIDGE * bool(chart.size) * np.eye(len(frame.factors))[1:]]
    )
    return Design(points, frame.with_coefficients(np.linalg.pinv(system)[:, : len(points)] * emphasis))
