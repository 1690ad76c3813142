"""What each tracer's likelihood starts from: data, covariance and calibration, checked and cut to the fitted bins."""

from collections.abc import Iterator
from contextlib import contextmanager
from dataclasses import dataclass

import numpy as np

from hpclss.config.analysis import Analysis, Tracer
from hpclss.config.inputs import CovarianceSource, DataSource
from hpclss.core import Array, Measurement
from hpclss.errors import InputError
from hpclss.formats.binning import TOLERANCE, rows_inside, rows_of, take
from hpclss.formats.matrix import read_covariance
from hpclss.formats.spectra import read_measurement
from hpclss.parallel.world import on_root
from hpclss.stages.workspace import Workspace


@dataclass(frozen=True, eq=False)
class TracerInputs:
    """One tracer's inputs on its fitted multipoles and bins.

    Attributes:
        data: What is fitted.
        covariance: Ell-major and scaled, with no Hartlap or Percival factor, shape (n, n).
        covariance_mocks: How many mocks it was estimated from; None if it is exact.
        calibration: The mean of the calibration mocks.
        calibration_covariance: The covariance of that mean, shape (n, n).
        calibration_overlap: Whether the calibration is, or includes, the fitted data.
    """

    data: Measurement
    covariance: Array
    covariance_mocks: int | None
    calibration: Measurement | None = None
    calibration_covariance: Array | None = None
    calibration_overlap: bool = False


@contextmanager
def under(key: str) -> Iterator[None]:
    """Name the setting that a bad value came from."""
    try:
        yield
    except ValueError as error:
        raise InputError(f"{key}: {error}") from None


def _read(source: DataSource) -> Measurement:
    assert source.file
    return read_measurement(source.file, source.format, source.columns, source.bin_width)


def _fitted_rows(bins: Array, limits: tuple[float, float]) -> Array:
    rows = rows_inside(bins, limits)
    span = f"the data run from {bins[0, 0]:.4g} to {bins[-1, 1]:.4g}"
    if not rows.size:
        raise ValueError(f"no bin has its centre in {list(limits)}; {span}")
    first, last = bins[rows[0]], bins[rows[-1]]
    below, above = first.mean() - np.ptp(first), last.mean() + np.ptp(last)
    if (rows[0] == 0 and below > limits[0]) or (rows[-1] == len(bins) - 1 and above < limits[1]):
        raise ValueError(f"the data do not cover {list(limits)}; {span}")
    lower, upper = bins[rows].T
    if (gaps := np.flatnonzero(lower[1:] - upper[:-1] > TOLERANCE * np.ptp(first))).size:
        raise ValueError(f"the data have no bin from {upper[gaps[0]]:.4g} to {lower[gaps[0] + 1]:.4g}")
    return rows


def _cut(measurement: Measurement, ells: tuple[int, ...], bins: Array) -> Measurement:
    if missing := set(ells) - set(measurement.ells):
        raise ValueError(f"has no multipole {min(missing)}, only {list(measurement.ells)}")
    cut = take(measurement, ells, rows_of(measurement.bins, bins))
    if not (finite := np.isfinite(cut.poles).all(axis=0)).all():
        raise ValueError("the bin from {:.4g} to {:.4g} is empty, NaN or infinite".format(*bins[finite.argmin()]))
    return cut


def _file_covariance(source: CovarianceSource, whole: Measurement, data: Measurement) -> Array:
    assert source.file
    ells = source.ells or whole.ells
    bins = whole.bins[rows_inside(whole.bins, source.range)] if source.range else whole.bins
    matrix = read_covariance(source.file, len(ells), len(bins), source.block)
    rows = rows_of(bins, data.bins)
    fitted = np.concatenate([ells.index(ell) * len(bins) + rows for ell in data.ells])
    matrix = matrix[np.ix_(fitted, fitted)]
    if not np.isfinite(matrix).all() or np.abs(matrix - matrix.T).max() > 1e-4 * np.abs(matrix).max():
        raise ValueError(f"{source.file}: the covariance is not symmetric")
    if np.linalg.eigvalsh(matrix)[0] <= 0:
        raise ValueError(f"{source.file}: the covariance is not positive definite on the fitted bins")
    return source.scale * (matrix + matrix.T) / 2


def _tracer_inputs(name: str, tracer: Tracer) -> TracerInputs:
    with under(f"tracers.{name}.data"):
        whole = _read(tracer.data)
        data = _cut(whole, tracer.ells, whole.bins[_fitted_rows(whole.bins, tracer.range)])
    with under(f"tracers.{name}.covariance"):
        source = tracer.covariance
        one_mock = _file_covariance(source, whole, data)
        if source.mocks and source.mocks <= data.poles.size + 4:
            raise ValueError(f"too few mocks: {data.poles.size} fitted values need more than {data.poles.size + 4}")
    covariance = one_mock * (source.mock_volume / source.volume if source.volume and source.mock_volume else 1)
    if not tracer.calibration:
        return TracerInputs(data, covariance, source.mocks)
    with under(f"tracers.{name}.calibration"):
        calibration = _cut(_read(tracer.calibration), data.ells, data.bins)
    overlap = bool(np.allclose(calibration.poles, data.poles, rtol=1e-5))
    return TracerInputs(
        data, covariance, source.mocks, calibration, one_mock / (tracer.calibration.mocks or 1), overlap
    )


def check_inputs(analysis: Analysis) -> None:
    """Make every check that needs no costly work. Not collective."""
    for name, tracer in analysis.tracers.items():
        _tracer_inputs(name, tracer)


def load_inputs(analysis: Analysis, workspace: Workspace) -> dict[str, TracerInputs]:
    """Each tracer's inputs, the same on every rank. Collective."""
    return on_root(lambda: {name: _tracer_inputs(name, tracer) for name, tracer in analysis.tracers.items()})
