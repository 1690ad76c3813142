"""The rows of a covariance's file that each observable fits."""

from collections.abc import Mapping, Sequence
from dataclasses import dataclass, replace

import numpy as np

from hpclss.config.inputs import CovarianceSource
from hpclss.config.tracers import TracerObservable
from hpclss.core import Array, Measurement
from hpclss.errors import nearest
from hpclss.formats.matrix import StoredCovariance
from hpclss.formats.rows import Rows, locate, total_size
from hpclss.parameters import full_name
from hpclss.pipeline.inputs.sources import Cut, matrix_rows

_SAME_REDSHIFT = 0.03  # in Δz / (1 + z)
_SIMILAR_REDSHIFT = 0.185  # as for a suite, whose mocks need only cluster as the data do


@dataclass(frozen=True, eq=False)
class FittedRows:
    """Rows of a matrix that are an observable's fitted values, or that `weights` combine into them."""

    indices: Array
    weights: Array | None = None

    def covariance_with(self, other: "FittedRows", matrix: Array) -> Array:
        """Return the covariance of these values with those of `other`, if `matrix` is that of the rows."""
        block = matrix[np.ix_(self.indices, other.indices)]
        block = block if self.weights is None else self.weights @ block
        return block if other.weights is None else block @ other.weights.T


def agreed_mocks(stored: StoredCovariance, source: CovarianceSource) -> int | None:
    """Return how many mocks made a file's covariance. The file and the setting must not disagree."""
    if source.mocks and (stored.exact or stored.mocks not in (None, source.mocks)):
        claim = "is exact" if stored.exact else f"comes from {stored.mocks} mocks"
        raise ValueError(f"its header says that it {claim}, but 'mocks' is {source.mocks}; remove the wrong one")
    return source.mocks or stored.mocks


def order_of(observable: TracerObservable, observables: Mapping[str, TracerObservable]) -> list[str | int]:
    """Return the full names in the `order` of an observable's covariance, and its numbers of rows to skip."""
    order: list[str | int] = []
    for entry in observable.covariance.order or ():
        if isinstance(entry, str) and full_name(observable.tracer, entry) in observables:
            entry = full_name(observable.tracer, entry)
        if isinstance(entry, str) and entry not in observables:
            names = [name.removeprefix(f"{observable.tracer}.") for name in observables]
            raise ValueError(
                f"order: there is no observable or tracer '{entry}'; {nearest(entry, names)} "
                "For one that is not fitted, give its number of rows"
            )
        if isinstance(entry, str) and entry in order:
            raise ValueError(f"order: {entry} is there twice")
        order.append(entry)
    return order


def _fitted_rows(axis: Sequence[Rows], cut: Cut, block: int) -> FittedRows:
    """Find the fitted values along `axis`. Combinations that it does not hold are formed from its multipoles."""
    if cut.combine and not any(rows.observable == "combination" and rows.block == block for rows in axis):
        multipoles, needed, weights = cut.ingredients()
        return FittedRows(locate(axis, multipoles, block, needed)[needed], weights)
    return FittedRows(locate(axis, cut.like, block, cut.fitted)[cut.fitted])


def _require_block(source: CovarianceSource, blocks: int) -> None:
    if source.block is None and blocks > 1:
        raise ValueError(f"holds {blocks} measurements: give 'block', counted from 1")
    if source.block and source.block > blocks:
        raise ValueError(f"there is no block {source.block}: it holds {blocks}, counted from 1")


def _labelled_rows(stored: StoredCovariance, source: CovarianceSource, cut: Cut) -> FittedRows:
    """Return the fitted rows of a file that says what its rows are."""
    if source.order:
        raise ValueError("says itself what its rows are; remove 'order'")
    axis = stored.rows if cut.like.observable == "bao" else matrix_rows(stored.rows, source, cut.whole)
    _require_block(source, max(rows.block for rows in axis))
    return _fitted_rows(axis, cut, source.block or 1)


def _own_axis(source: CovarianceSource, cut: Cut, combined: bool) -> tuple[Rows, ...]:
    """Return the rows that one observable takes up in a file that does not say, as combinations if `combined`."""
    whole: Measurement = cut.whole
    if whole.observable in ("bispectrum", "bao"):
        return tuple(Rows(len(whole.bins), whole.observable, ell, whole.bins) for ell in whole.ells)
    if cut.combine and combined:
        whole = replace(whole, observable="combination", ells=cut.like.ells)
        source = source.model_copy(update={"ells": None})
    return matrix_rows((), source, whole)


def _wrong_size(size: int, sizes: Mapping[str, int], axis: Sequence[Rows], has_order: bool) -> ValueError:
    if has_order:
        listed = ", ".join(f"{name}: {count}" for name, count in sizes.items())
        return ValueError(
            f"wrong size: the covariance is {size}×{size}, but 'order' adds up to {sum(sizes.values())} rows ({listed})"
        )
    return ValueError(
        f"wrong size: the covariance is {size}×{size}, but {len(axis)} multipoles in {axis[0].size} bins need "
        f"{total_size(axis)}×{total_size(axis)}. If it holds other multipoles or fewer bins than the data, give its "
        "'ells' or 'range'; only if it holds several tracers, give 'block', or 'order' if they differ in size"
    )


def _unlabelled_rows(
    size: int, name: str, observables: Mapping[str, TracerObservable], cuts: Mapping[str, Cut]
) -> FittedRows:
    """Return the fitted rows of the observable `name` in a file of `size` rows that does not say what they are."""
    observable = observables[name]
    source = observable.covariance
    siblings = [other for other, each in observables.items() if each.tracer == observable.tracer]
    if len(siblings) > 1 and not source.order:
        listed = ", ".join(other.removeprefix(f"{observable.tracer}.") for other in siblings)
        raise ValueError(f"does not say what its rows are: give their 'order', such as [{listed}]")
    order = order_of(observable, observables) or [name]
    holder = name
    if name not in order:  # a combination's covariance follows from that of the multipoles that it is formed from
        same_data = [other for other in siblings if other in order and observables[other].data == observable.data]
        if not same_data:
            raise ValueError(f"order: it leaves out {name}")
        holder = same_data[0]

    readings = []
    for combined in (True, False):
        axes = {
            entry: _own_axis(observables[entry].covariance, cuts[entry], combined)
            for entry in order
            if isinstance(entry, str)
        }
        sizes = [total_size(axes[entry]) if isinstance(entry, str) else entry for entry in order]
        readings.append((axes[holder], sizes))
    fitting = [each for each in readings if (size % sum(each[1]) == 0 if source.block else size == sum(each[1]))]
    if not fitting:
        axis, sizes = readings[0]
        labels = [entry if isinstance(entry, str) else f"skipped at {place + 1}" for place, entry in enumerate(order)]
        raise _wrong_size(size, dict(zip(labels, sizes, strict=True)), axis, bool(source.order))
    if len(fitting) > 1 and source.block and fitting[0][1] != fitting[1][1] and not source.ells:
        raise ValueError(
            "its blocks may hold the combinations or the multipoles: for the multipoles give their 'ells', and for "
            "the combinations give 'order' in place of 'block'"
        )
    same_size = len(fitting) > 1 and fitting[0][1] == fitting[1][1]
    axis, sizes = fitting[-1] if source.ells or same_size else fitting[0]
    _require_block(source, size // sum(sizes))
    start = ((source.block or 1) - 1) * sum(sizes) + sum(sizes[: order.index(holder)])
    rows = _fitted_rows(axis, cuts[name], 1)
    return replace(rows, indices=start + rows.indices)


def _match_redshift(stored: StoredCovariance, observable: TracerObservable, whole: Measurement) -> None:
    """Refuse a covariance at another redshift. One redshift in the header of a joint file is not every block's."""
    if stored.z is None or (not stored.rows and (observable.covariance.block or observable.covariance.order)):
        return
    z = observable.z if whole.z is None else whole.z
    limit = _SAME_REDSHIFT if stored.rows and whole.z is not None else _SIMILAR_REDSHIFT
    if abs(stored.z - z) > limit * (1 + z):
        raise ValueError(f"is for z = {stored.z:g}, and the data for z = {z:g}; is it another sample's?")


def fitted_rows_of(
    stored: StoredCovariance, name: str, observables: Mapping[str, TracerObservable], cuts: Mapping[str, Cut]
) -> FittedRows:
    """Return the rows of `stored` that the observable `name` fits, given the `cuts` of all `observables`."""
    observable, whole = observables[name], cuts[name].whole
    _match_redshift(stored, observable, whole)
    if not stored.rows:
        return _unlabelled_rows(len(stored.matrix), name, observables, cuts)
    statistics = {
        cuts[other].like.observable for other, each in observables.items() if each.tracer == observable.tracer
    }
    if (labels := [rows.label for rows in stored.rows if rows.observable is None]) and "bao" not in statistics:
        raise ValueError(
            f"holds {', '.join(labels)} beside the multipoles. Add them to the tracer by 'observables: {{BAO: {{data: "
            "{file: ..., observable: bao}}}', or use the file of the multipoles alone"
        )
    return _labelled_rows(stored, observable.covariance, cuts[name])
