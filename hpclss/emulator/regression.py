"""The default design: a least-squares polynomial through the few points that pin it down best over a cloud."""

from collections.abc import Mapping, Sequence

import numpy as np
from scipy import linalg
from scipy.special import ndtr, ndtri

from hpclss.config.cosmology import Prior
from hpclss.core import Array
from hpclss.emulator.design import Design, by_kind, needs_class
from hpclss.numerics.surface import Surface, constant_surface, monomial_factors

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
_CLOUD_SIZE = 2000
_PASSES = 2  # points for each unknown coefficient


def first_cloud(centre: Array, priors: Mapping[str, Prior]) -> Array:
    """A Gaussian cloud about the fiducial values `centre`, cut to the priors. It does not depend on the data."""
    lower, upper = np.array([prior.span for prior in priors.values()]).reshape(-1, 2).T
    centre = np.clip(centre, lower, upper)
    widths = np.minimum(by_kind(FIRST_WIDTHS, list(priors)), upper - lower)
    limits = ndtr((lower - centre) / widths), ndtr((upper - centre) / widths)
    return centre + widths * ndtri(np.random.default_rng(0).uniform(*limits, (_CLOUD_SIZE, len(centre))))


def _frame(cloud: Array, degree: int) -> Surface:
    """Coordinates in which the cloud is round, and all but its furthest strays lie in the unit ball."""
    centre, dimensions = cloud.mean(axis=0), cloud.shape[1]
    scaling = np.linalg.inv(np.linalg.cholesky((cloud - centre).T @ (cloud - centre) / len(cloud)))
    reach = np.quantile(np.linalg.norm((cloud - centre) @ scaling.T, axis=1), 0.995)
    return Surface(centre, scaling / reach, monomial_factors(dimensions, degree), np.zeros(0))


def _most_informative(cloud: Array, degree: int) -> Array:
    """Rows of `cloud` that determine a polynomial well: approximate Fekete points, by pivoted QR."""
    frame = _frame(cloud, degree)
    radius = np.linalg.norm(frame.coordinates(cloud), axis=1)
    remaining, chosen = np.flatnonzero(radius <= 1), []
    basis = linalg.qr(frame.monomials(cloud), mode="economic")[0] * np.exp(-2 * radius**2)[:, None]
    for _ in range(_PASSES):
        order = linalg.qr(basis[remaining].T, mode="r", pivoting=True)[1]
        chosen.append(remaining[order[: basis.shape[1]]])
        remaining = remaining[order[basis.shape[1] :]]
    return np.concatenate(chosen)


def regression_design(cloud: Array, names: Sequence[str], degree: int) -> Design:
    """A design for the region that `cloud` fills; its columns are the parameters `names`."""
    if not names:
        return Design(cloud[:1], constant_surface(np.ones(1)))
    cloud = np.unique(cloud, axis=0)
    frame = _frame(cloud, degree)
    cheap = ~needs_class(names)
    points = cloud[_most_informative(cloud if cheap.all() else cloud[:, ~cheap], degree)]

    if cheap.any() and not cheap.all():  # around each CLASS run, fill the cloud's thickness in the other inputs
        precision = frame.scaling.T @ frame.scaling
        thickness = np.linalg.inv(precision[np.ix_(cheap, cheap)])
        ridge = -thickness @ precision[np.ix_(cheap, ~cheap)]
        copies = max(degree + 1, -(-4 * len(frame.factors) // len(points)))
        points = np.repeat(points, copies, axis=0)
        offsets = np.random.default_rng(0).uniform(-0.8, 0.8, (len(points), cheap.sum()))
        along_ridge = (points - frame.centre)[:, ~cheap] @ ridge.T
        points[:, cheap] = frame.centre[cheap] + along_ridge + offsets @ np.linalg.cholesky(thickness).T

    # The middle, where most of the posterior lies, counts for more than the rim.
    emphasis = np.exp(-2 * np.sum(frame.coordinates(points) ** 2, axis=1))
    weights = np.linalg.pinv(frame.monomials(points) * emphasis[:, None]) * emphasis
    return Design(points, frame.with_coefficients(weights))
