"""A tracer's covariance on its fitted bins: from a file, from mocks, or the Gaussian one."""

from collections.abc import Sequence
from dataclasses import replace

import numpy as np

from hpclss.config.analysis import Analysis, Tracer
from hpclss.config.inputs import CovarianceSource
from hpclss.core import Array, Measurement
from hpclss.covariance.checks import checked_covariance
from hpclss.covariance.cross_blocks import are_correlated
from hpclss.covariance.gaussian import gaussian_covariance
from hpclss.covariance.sample import sample_covariance
from hpclss.errors import error_context
from hpclss.formats.binning import rows_of
from hpclss.formats.exported import value_names
from hpclss.formats.matrix import StoredCovariance, read_covariance
from hpclss.formats.rows import Rows, locate, total_size, with_indices
from hpclss.pipeline.sources import Sources, cut_like, matrix_rows
from hpclss.pipeline.synthetic import linear_theory

_MOCKS_BEYOND_DATA = 4  # the Percival factor divides by N_mocks − N_data − 4
_SAME_REDSHIFT = 0.03  # in Δz / (1 + z)


def _agreed_mocks(stored: StoredCovariance, source: CovarianceSource) -> int | None:
    """Return how many mocks made a file's covariance. The file and the setting must not disagree."""
    if source.mocks and (stored.exact or stored.mocks not in (None, source.mocks)):
        claim = "is exact" if stored.exact else f"comes from {stored.mocks} mocks"
        raise ValueError(f"its header says that it {claim}, but 'mocks' is {source.mocks}; remove the wrong one")
    return source.mocks or stored.mocks


def _covariance_rows(stored: StoredCovariance, source: CovarianceSource, whole: Measurement) -> tuple[Rows, ...]:
    """Return what each row of a file's covariance is. A file that does not say may hold blocks of one size."""
    axis = matrix_rows(stored.rows, source, whole)
    if not stored.rows:
        size = len(stored.matrix)
        blocks, remainder = divmod(size, total_size(axis))
        if remainder or (source.block is None and blocks != 1):
            raise ValueError(
                f"wrong size: the covariance is {size}×{size}, but {len(axis)} multipoles in {axis[0].size} bins need "
                f"{total_size(axis)}×{total_size(axis)}. If it holds other multipoles or fewer bins than the data, "
                "give its 'ells' or 'range'; only if it holds several tracers, give 'block'"
            )
        axis = tuple(replace(rows, block=block) for block in range(1, blocks + 1) for rows in axis)
    blocks = max(rows.block for rows in axis)
    if source.block is None and blocks > 1:
        raise ValueError(f"holds {blocks} measurements: give 'block', counted from 1")
    if source.block and source.block > blocks:
        raise ValueError(f"there is no block {source.block}: it holds {blocks}, counted from 1")
    return axis


def _fitted_by(tracer: Tracer, axis: Sequence[Rows]) -> Array:
    """Return the rows of a joint covariance that lie in a tracer's block, multipoles and range."""
    fitted: list[int] = []
    for rows, indices in with_indices(axis):
        of_its_multipoles = rows.ell in tracer.ells or rows.observable not in ("multipoles", "xi")
        if rows.block == tracer.covariance.block and of_its_multipoles:
            fitted.extend(indices[(rows.centres >= tracer.range[0]) & (rows.centres <= tracer.range[1])])
    return np.array(fitted, int)


def _refuse_cross_blocks(
    analysis: Analysis, source: CovarianceSource, stored: StoredCovariance, axis: Sequence[Rows], fitted: Array
) -> None:
    """Refuse a block that is correlated with one that another tracer fits, since tracers are taken as independent."""
    for name, other in analysis.tracers.items():
        origin = other.covariance.origin
        if origin is None or other.covariance.block in (None, source.block):
            continue
        if origin != source.origin and not np.array_equal(read_covariance(origin).matrix, stored.matrix):
            continue
        rows = _fitted_by(other, axis)
        if rows.size and are_correlated(stored.matrix, fitted, rows, source.mocks or stored.mocks):
            raise ValueError(
                f"block {source.block} is correlated with block {other.covariance.block}, which {name} fits, by more "
                "than the noise of a sample covariance. Tracers are fitted as independent, so the cross blocks would "
                "be dropped and the errors wrong; fit one at a time"
            )


def _file_covariance(
    analysis: Analysis, source: CovarianceSource, whole: Measurement, data: Measurement
) -> tuple[Array, int | None]:
    """Return the part of a file's covariance that `data` needs, and how many mocks made it."""
    assert source.origin
    stored = read_covariance(source.origin)
    with error_context(str(source.origin)):
        mocks = _agreed_mocks(stored, source)
        _require_enough_mocks(mocks, data.poles.size)
        if stored.z is not None and whole.z is not None and abs(stored.z - whole.z) > _SAME_REDSHIFT * (1 + whole.z):
            raise ValueError(f"is for z = {stored.z:g}, and the data for z = {whole.z:g}; is it another sample's?")
        axis = _covariance_rows(stored, source, whole)
        fitted = locate(axis, data, source.block or 1).ravel()
        matrix = checked_covariance(stored.matrix[np.ix_(fitted, fitted)])
        if source.block:
            _refuse_cross_blocks(analysis, source, stored, axis, fitted)
    return matrix, mocks


def _error_covariance(tracer: Tracer, data: Measurement) -> Array:
    """Return the diagonal covariance of the errors in the data's own table."""
    names = [f"sigma_{name}" for name in value_names(data)]
    if not tracer.data.origin or data.errors is None:
        raise ValueError(f"'errors' needs the data to be one table with the columns {', '.join(names)}")
    for name, errors in zip(names, data.errors, strict=True):
        if not np.all(np.isfinite(errors) & (errors > 0)):
            raise ValueError(f"{tracer.data.origin}: the column {name} must be there, and positive in each fitted bin")
    return np.diag(data.errors.ravel() ** 2)


def _require_enough_mocks(count: int | None, size: int) -> None:
    if count and count <= size + _MOCKS_BEYOND_DATA:
        raise ValueError(f"too few mocks: {size} fitted values need more than {size + _MOCKS_BEYOND_DATA}, not {count}")


def unscaled_covariance(
    analysis: Analysis, tracer: Tracer, whole: Measurement, data: Measurement, sources: Sources
) -> tuple[Array, int | None]:
    """Return the covariance before any scaling, and how many mocks made it. Ones stand in for unmeasured mocks."""
    source = tracer.covariance
    if source.origin:
        return _file_covariance(analysis, source, whole, data)
    if source.errors:
        return _error_covariance(tracer, data), None
    mocks = [] if source.suite is None else cut_like(data, source, sources)
    count = len(mocks) or None
    _require_enough_mocks(count, data.poles.size)
    if source.gaussian and not (tracer.nbar or whole.shot_noise or data.observable == "Pmm" or source.gaussian.kaiser):
        raise ValueError("a Gaussian covariance needs the tracer's 'nbar', for the shot noise")
    if (needed := source.suite or tracer.data.suite) and needed not in sources.measured:
        return np.eye(data.poles.size), count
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
