"""The measurements that a tracer names, whether a file, mocks of a suite or the model, cut to its fitted bins."""

from collections.abc import Callable, Mapping
from dataclasses import dataclass, replace

import numpy as np

from hpclss.config.inputs import CovarianceSource, DataSource, Synthetic, WindowSource
from hpclss.core import Array, Measurement
from hpclss.errors import error_context
from hpclss.formats.binning import TOLERANCE, rows_inside, rows_of, take
from hpclss.formats.rows import Rows
from hpclss.formats.spectra import read_measurement
from hpclss.pipeline.mock_sets import Mocks, MockSet


@dataclass(frozen=True)
class Sources:
    """The planned suites, the mocks of those that are measured, and the maker of one tracer's synthetic data."""

    sets: Mapping[str, MockSet]
    measured: Mapping[str, Mocks]
    synthesise: Callable[[Synthetic], Measurement]

    def members(self, source: DataSource | CovarianceSource) -> list[Measurement]:
        """Return the measurements that `source` names. The suite's example stands in for a mock not measured yet."""
        if isinstance(source, DataSource) and source.synthetic:
            return [self.synthesise(source.synthetic)]
        if source.suite is None:
            assert isinstance(source, DataSource) and source.origin
            measurement = read_measurement(source.origin, source)
            if source.mocks and measurement.mocks not in (None, source.mocks):
                raise ValueError(
                    f"{source.origin}: its header says that it is the mean of {measurement.mocks} mocks, but 'mocks' "
                    f"is {source.mocks}"
                )
            return [replace(measurement, mocks=source.mocks or measurement.mocks)]
        mock_set = self.sets[source.suite]
        mocks = self.measured.get(source.suite, {})
        return [mocks.get(number, mock_set.example) for number in mock_set.numbers(source)]

    def volume(self, source: DataSource | CovarianceSource) -> float | None:
        """Return the volume of one mock of the suite that `source` names, (Mpc/h)³, where known."""
        return None if source.suite is None else self.sets[source.suite].volume


def fitted_rows(bins: Array, limits: tuple[float, float]) -> Array:
    """Return the indices of the bins whose centres lie inside `limits`, which they must cover without a gap."""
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


def matrix_rows(
    stated: tuple[Rows, ...], source: CovarianceSource | WindowSource, whole: Measurement
) -> tuple[Rows, ...]:
    """Return what the rows of a covariance or a window are, each with its bins or wavenumbers.

    What the file has `stated` comes first, and the settings may not contradict it. The rest is taken from the
    settings, and else from the data, `whole`.
    """
    if others := [rows.label for rows in stated if rows.observable is None]:
        raise ValueError(
            f"holds {', '.join(others)} beside the multipoles, and these cannot be fitted with them yet; "
            "use the file of the multipoles alone"
        )
    ells = tuple(dict.fromkeys(rows.ell for rows in stated))
    if stated and source.ells not in (None, ells):
        raise ValueError(f"says that it holds the multipoles {list(ells)}, but 'ells' is {list(source.ells or ())}")
    if stated and all(rows.bins is not None or rows.scale is not None for rows in stated):
        centres = np.concatenate([rows.centres for rows in stated])
        lowest, highest = np.nanmin(centres), np.nanmax(centres)
        slack = np.diff(whole.bins).max() / 2
        if source.range and (lowest < source.range[0] - slack or highest > source.range[1] + slack):
            raise ValueError(f"says that its rows run from {lowest:.4g} to {highest:.4g}; remove its 'range'")
        return stated
    bins = whole.bins[fitted_rows(whole.bins, source.range)] if source.range else whole.bins
    if not stated:
        return tuple(Rows(len(bins), whole.observable, ell, bins) for ell in source.ells or whole.ells)
    if stated[0].size != len(bins):
        raise ValueError(
            f"wrong size: its header says that it has {stated[0].size} bins, and the data have {len(bins)}; "
            "give the 'range' that it covers"
        )
    return tuple(replace(rows, bins=bins) for rows in stated)


def _cut(measurement: Measurement, ells: tuple[int, ...], bins: Array) -> Measurement:
    if missing := set(ells) - set(measurement.ells):
        raise ValueError(f"has no multipole {min(missing)}, only {list(measurement.ells)}")
    cut = take(measurement, ells, rows_of(measurement.bins, bins))
    usable = np.isfinite(cut.poles).all(axis=0) & (cut.modes is None or cut.modes > 0)
    if not usable.all():
        raise ValueError("the bin from {:.4g} to {:.4g} is empty, NaN or infinite".format(*bins[usable.argmin()]))
    return cut


def cut_like(data: Measurement, source: DataSource | CovarianceSource, sources: Sources) -> list[Measurement]:
    """Return what `source` names, in the multipoles and bins of `data`."""
    members = sources.members(source)
    if members[0].observable != data.observable:
        raise ValueError(f"holds the observable '{members[0].observable}', and the data '{data.observable}'")
    cuts = []
    numbers = () if source.suite is None else sources.sets[source.suite].numbers(source)
    for index, member in enumerate(members):
        with error_context(f"mock {numbers[index]} of the suite '{source.suite}'" if numbers else str(source.origin)):
            cuts.append(_cut(member, data.ells, data.bins))
    return cuts
