"""The measurements that a tracer names, whether a file, mocks of a suite or the model, cut to its fitted bins."""

from collections.abc import Callable, Mapping
from dataclasses import dataclass

import numpy as np

from hpclss.config.inputs import CovarianceSource, DataSource, Synthetic
from hpclss.core import Array, Measurement
from hpclss.errors import error_context
from hpclss.formats.binning import TOLERANCE, rows_inside, rows_of, take
from hpclss.formats.spectra import read_measurement
from hpclss.pipeline.mock_sets import Mocks, MockSet


@dataclass(frozen=True)
class Sources:
    """The planned suites, the mocks of those that are measured, and the maker of one tracer's synthetic data."""

    sets: Mapping[str, MockSet]
    measured: Mapping[str, Mocks]
    synthesise: Callable[[Synthetic], Measurement]

    def members(self, source: DataSource | CovarianceSource) -> list[Measurement]:
        """The file or the mocks that `source` names. The suite's example stands in for a mock not measured yet."""
        if isinstance(source, DataSource) and source.synthetic:
            return [self.synthesise(source.synthetic)]
        if source.suite is None:
            assert isinstance(source, DataSource) and source.file
            return [read_measurement(source.file, source)]
        mock_set, mocks = self.sets[source.suite], self.measured.get(source.suite, {})
        return [mocks.get(number, mock_set.example) for number in mock_set.numbers(source)]

    def volume(self, source: DataSource | CovarianceSource) -> float | None:
        return None if source.suite is None else self.sets[source.suite].volume


def fitted_rows(bins: Array, limits: tuple[float, float]) -> Array:
    rows = rows_inside(bins, limits)
    span = f"the data run from {bins[0, 0]:.4g} to {bins[-1, 1]:.4g}"
    if not rows.size:
        raise ValueError(f"no bin has its centre in {list(limits)}; {span}")
    first, last = bins[rows[0]], bins[rows[-1]]
    below, above = first.mean() - np.ptp(first), last.mean() + np.ptp(last)
    if (rows[0] == 0 and below > limits[0]) or (rows[-1] == len(bins) - 1 and above < limits[1]):  # a bin is missing
        raise ValueError(f"the data do not cover {list(limits)}; {span}")
    lower, upper = bins[rows].T
    if (gaps := np.flatnonzero(lower[1:] - upper[:-1] > TOLERANCE * np.ptp(first))).size:
        raise ValueError(f"the data have no bin from {upper[gaps[0]]:.4g} to {lower[gaps[0] + 1]:.4g}")
    return rows


def _cut(measurement: Measurement, ells: tuple[int, ...], bins: Array) -> Measurement:
    if missing := set(ells) - set(measurement.ells):
        raise ValueError(f"has no multipole {min(missing)}, only {list(measurement.ells)}")
    cut = take(measurement, ells, rows_of(measurement.bins, bins))
    usable = np.isfinite(cut.poles).all(axis=0) & (cut.modes is None or cut.modes > 0)
    if not usable.all():
        raise ValueError("the bin from {:.4g} to {:.4g} is empty, NaN or infinite".format(*bins[usable.argmin()]))
    return cut


def cut_like(data: Measurement, source: DataSource | CovarianceSource, sources: Sources) -> list[Measurement]:
    """What `source` names, in the multipoles and bins of `data`."""
    members = sources.members(source)
    if members[0].observable != data.observable:
        raise ValueError(f"holds the observable '{members[0].observable}', and the data '{data.observable}'")
    cuts = []
    numbers = () if source.suite is None else sources.sets[source.suite].numbers(source)
    for index, member in enumerate(members):
        with error_context(f"mock {numbers[index]} of the suite '{source.suite}'" if numbers else str(source.file)):
            cuts.append(_cut(member, data.ells, data.bins))
    return cuts
