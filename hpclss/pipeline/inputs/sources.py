"""The measurements that an observable names, whether a file, mocks of a suite or the model, cut to its fitted bins."""

from collections.abc import Callable, Mapping
from dataclasses import dataclass, replace

import numpy as np

from hpclss.config.inputs import CovarianceSource, DataSource, Synthetic, WindowSource
from hpclss.config.tracers import Coefficients, TracerObservable
from hpclss.core import Array, Measurement
from hpclss.errors import check_choice, error_context
from hpclss.formats.binning import TOLERANCE, rows_inside, rows_of, take
from hpclss.formats.layout import HAVE_MULTIPOLES, value_name
from hpclss.formats.rows import Rows
from hpclss.formats.spectra import read_measurement
from hpclss.observables import BUILDERS
from hpclss.pipeline.suites.mock_sets import Mocks, MockSet


@dataclass(frozen=True)
class Sources:
    """The planned suites, the mocks of those that are measured, and the maker of one observable's synthetic data."""

    sets: Mapping[str, MockSet]
    measured: Mapping[str, Mocks]
    synthesise: Callable[[Synthetic], Measurement]

    def members(self, source: DataSource | CovarianceSource) -> list[Measurement]:
        """Return the measurements that `source` names.

        A suite's example stands in for its mocks until they are measured.
        Two stand-ins are as good as a million, so `count` says how many there are.
        """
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
        numbers = mock_set.numbers(source)
        return [mocks.get(number, mock_set.example) for number in (numbers if mocks else numbers[:2])]

    def count(self, source: DataSource | CovarianceSource) -> int:
        """Return how many members `source` selects of its suite."""
        return len(self.sets[str(source.suite)].numbers(source))

    def volume(self, source: DataSource | CovarianceSource) -> float | None:
        """Return the volume of one mock of the suite that `source` names, (Mpc/h)³, where known."""
        return None if source.suite is None else self.sets[source.suite].volume


def fitted_rows(bins: Array, limits: tuple[float, float]) -> Array:
    """Return the indices of the bins whose centres lie inside `limits`, which they must cover without a gap."""
    if bins.ndim == 3:  # the shells of a bispectrum's sides must cover them
        fitted_rows(np.unique(bins.reshape(-1, 2).round(9), axis=0), limits)
        if not (rows := rows_inside(bins, limits)).size:
            raise ValueError(f"no triangle has the centres of all three sides in {list(limits)}")
        return rows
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
    if any(rows.observable is None for rows in stated):  # such as BAO parameters, of which the settings say nothing
        described = iter(matrix_rows(tuple(rows for rows in stated if rows.observable), source, whole))
        return tuple(next(described) if rows.observable else rows for rows in stated)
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


@dataclass(frozen=True, eq=False)
class Cut:
    """Which of an observable's values are fitted.

    Attributes:
        whole: The mean of the data in all their multipoles and bins, before any combination is formed.
        like: A measurement with the fitted statistic and multipoles, in the bins that any of those has in its range.
        fitted: Whether each of its values is in its own multipole's range, shape (multipoles, bins).
        combine: The coefficients of P0, P2 and P4 in each of its multipoles, if they are combinations.
    """

    whole: Measurement
    like: Measurement
    fitted: Array
    combine: Coefficients | None = None

    @property
    def size(self) -> int:
        """The number of fitted values."""
        return int(self.fitted.sum())

    def ingredients(self) -> tuple[Measurement, Array, Array]:
        """Return how the fitted values are made from the multipoles of a power spectrum.

        Returns:
            A measurement with the multipoles that enter, in the bins of `like`; the mask of its values that do; and the
            weight of each of those in each fitted value, shape (self.size, values that enter).
        """
        coefficients = np.array(self.combine) if self.combine else np.eye(3)[np.array(self.like.ells) // 2]
        enters = coefficients.any(axis=0)
        weights = np.kron(coefficients[:, enters], np.eye(len(self.like.bins)))[self.fitted.ravel()]
        needed = weights.any(axis=0).reshape(enters.sum(), -1)
        ells = tuple((2 * np.flatnonzero(enters)).tolist())
        multipoles = replace(self.like, observable="multipoles", ells=ells, poles=np.zeros(needed.shape), errors=None)
        return multipoles, needed, weights[:, needed.ravel()]

    def of(self, measurement: Measurement) -> Measurement:
        """Return `measurement` in the form of `like`. Values that it lacks and that are not fitted are 0."""
        if self.combine and measurement.observable == "multipoles":
            multipoles, needed, weights = self.ingredients()
            cut = _cut(measurement, multipoles, needed)
            poles = np.zeros(self.fitted.shape)
            poles[self.fitted] = weights @ cut.poles[needed]
            return replace(cut, observable="combination", ells=self.like.ells, poles=poles, errors=None)
        return _cut(measurement, self.like, self.fitted)


def _cut(measurement: Measurement, like: Measurement, needed: Array) -> Measurement:
    if missing := set(like.ells) - set(measurement.ells):
        if like.observable == "bao":
            raise ValueError(f"has no {value_name('bao', min(missing))}")
        raise ValueError(f"has no multipole {min(missing)}, only {list(measurement.ells)}")
    cut = take(measurement, like.ells, rows_of(measurement.bins, like.bins))
    finite = np.isfinite(cut.poles)
    usable = (finite | ~needed).all(axis=0) & (cut.modes is None or cut.modes > 0)
    if not usable.all():
        edges = like.bins[usable.argmin()].reshape(-1, 2)
        where = " by ".join(f"from {lower:.4g} to {upper:.4g}" for lower, upper in edges)
        what = "a value" if like.observable == "bao" else f"the bin {where}"
        raise ValueError(f"{what} is empty, NaN or infinite")
    return replace(cut, poles=np.where(finite, cut.poles, 0.0))


def cut_of(observable: TracerObservable, whole: Measurement) -> Cut:
    """Return what the settings of `observable` fit of its data, `whole`."""
    statistic = whole.observable
    check_choice("observable", statistic, BUILDERS)
    if observable.combine and statistic not in ("multipoles", "combination"):
        raise ValueError(f"'combine' needs the multipoles of a power spectrum, and the data are '{statistic}'")
    if statistic == "combination" and not observable.combine:
        raise ValueError("holds combinations of multipoles: say which by 'combine', such as Q0 or chained")
    if statistic == "bao":
        if observable.ranges:
            raise ValueError("BAO parameters have no 'range'")
        return Cut(whole, whole, np.ones(whole.poles.shape, bool))
    rows = fitted_rows(whole.bins, observable.range)
    ranges = dict(sorted(observable.ranges.items())) if statistic in HAVE_MULTIPOLES else {0: observable.range}
    fitted = np.array([np.isin(rows, fitted_rows(whole.bins, limits)) for limits in ranges.values()])
    like = replace(take(whole, whole.ells[:1], rows), ells=tuple(ranges), poles=np.zeros(fitted.shape), errors=None)
    if observable.combine:
        like = replace(like, observable="combination")
    return Cut(whole, like, fitted, observable.combine)


def cut_members(cut: Cut, source: DataSource | CovarianceSource, sources: Sources) -> list[Measurement]:
    """Return what `source` names, in the fitted multipoles and bins."""
    members = sources.members(source)
    combines = cut.combine and members[0].observable == "multipoles"
    if members[0].observable != cut.like.observable and not combines:
        raise ValueError(f"holds the observable '{members[0].observable}', and the data '{cut.like.observable}'")
    cuts = []
    numbers = () if source.suite is None else sources.sets[source.suite].numbers(source)
    for index, member in enumerate(members):
        with error_context(f"mock {numbers[index]} of the suite '{source.suite}'" if numbers else str(source.origin)):
            cuts.append(cut.of(member))
    return cuts
