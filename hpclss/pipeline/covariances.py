"""A tracer's covariance on its fitted bins: from a file, from mocks, or the Gaussian one."""

from collections.abc import Sequence

import numpy as np

from hpclss.config.analysis import Analysis, Tracer
from hpclss.config.inputs import CovarianceSource
from hpclss.core import Array, Measurement
from hpclss.covariance.checks import checked_covariance
from hpclss.covariance.gaussian import gaussian_covariance
from hpclss.covariance.sample import sample_covariance
from hpclss.errors import error_context
from hpclss.formats.binning import rows_of
from hpclss.formats.matrix import read_covariance
from hpclss.pipeline.sources import Sources, cut_like, fitted_rows
from hpclss.pipeline.synthetic import linear_theory

_MOCKS_BEYOND_DATA = 4  # the Percival factor divides by N_mocks − N_data − 4


def _fitted_part(matrix: Array, ells: Sequence[int], bins: Array, data: Measurement) -> Array:
    """The rows and columns that `data` has, of a matrix over `ells` and `bins`."""
    if missing := set(data.ells) - set(ells):
        raise ValueError(f"has no multipole {min(missing)}, only {list(ells)}")
    fitted = np.concatenate([ells.index(ell) * len(bins) + rows_of(bins, data.bins) for ell in data.ells])
    return matrix[np.ix_(fitted, fitted)]


def _file_covariance(source: CovarianceSource, whole: Measurement, data: Measurement) -> Array:
    assert source.file
    ells = source.ells or whole.ells
    bins = whole.bins[fitted_rows(whole.bins, source.range)] if source.range else whole.bins
    matrix = read_covariance(source.file, len(ells), len(bins), source.block)
    with error_context(str(source.file)):
        return checked_covariance(_fitted_part(matrix, ells, bins, data))


def unscaled_covariance(
    analysis: Analysis, tracer: Tracer, whole: Measurement, data: Measurement, sources: Sources
) -> tuple[Array, int | None]:
    """The covariance before any scaling, and how many mocks made it. Ones stand in for what is not measured yet."""
    source = tracer.covariance
    mocks = [] if source.suite is None else cut_like(data, source, sources)
    count, size = len(mocks) or source.mocks, data.poles.size
    if count and count <= size + _MOCKS_BEYOND_DATA:
        raise ValueError(f"too few mocks: {size} fitted values need more than {size + _MOCKS_BEYOND_DATA}, not {count}")
    if source.file:
        return _file_covariance(source, whole, data), count
    if source.gaussian and not (tracer.nbar or whole.shot_noise or data.observable == "Pmm" or source.gaussian.kaiser):
        raise ValueError("a Gaussian covariance needs the tracer's 'nbar', for the shot noise")
    if (needed := source.suite or tracer.data.suite) and needed not in sources.measured:
        return np.eye(size), count
    if not source.gaussian:
        return checked_covariance(sample_covariance(np.array([mock.poles for mock in mocks]))), count
    matrix = gaussian_covariance(
        whole,
        rows_of(whole.bins, data.bins),
        data.ells,
        source.gaussian.volume,
        whole.shot_noise or (1 / tracer.nbar if tracer.nbar else 0.0),
        lambda: linear_theory(analysis, analysis.cosmology.fiducial).spectrum(tracer.z),
        source.gaussian.b1,
        source.gaussian.kaiser,
    )
    return checked_covariance(matrix), count
