"""The covariance of the fitted values: from a file, from mocks, or the Gaussian one.

A tracer's observables always have one covariance. Tracers join it if they name parts of one file, suites of the same
mocks, or Gaussian covariances that a cross-spectrum links.
"""

from collections.abc import Hashable, Mapping, Sequence
from dataclasses import dataclass, field, replace
from itertools import combinations
from pathlib import Path

import numpy as np
from scipy.linalg import block_diag
from scipy.sparse.csgraph import connected_components

from hpclss.cautions import Caution
from hpclss.config.analysis import Analysis
from hpclss.config.suites import mock_family
from hpclss.config.tracers import TracerObservable
from hpclss.consistency.covariances import check_mock_count
from hpclss.core import Array, Measurement
from hpclss.covariance.checks import checked_covariance
from hpclss.covariance.cross_blocks import are_correlated
from hpclss.covariance.sample import sample_covariance
from hpclss.errors import InputError, error_context
from hpclss.formats.exported import value_names
from hpclss.formats.matrix import read_covariance
from hpclss.pipeline.inputs.covariance_files import agreed_mocks, fitted_rows_of, order_of
from hpclss.pipeline.inputs.gaussian import joint_gaussian_covariance
from hpclss.pipeline.inputs.sources import Cut, Sources, cut_members, cut_of
from hpclss.pipeline.outputs import input_hash
from hpclss.pipeline.suites.surveys.tracers import survey_covariance

_MOCKS_BEYOND_DATA = 4  # the Percival factor divides by N_mocks − N_data − 4


@dataclass(frozen=True, eq=False)
class JointCovariance:
    """The covariance of some observables' fitted values, before any scaling.

    Attributes:
        observable: The name of each row's observable, shape (n,).
        matrix: Shape (n, n). The identity stands in for that of mocks that are not measured yet.
        counts: How many mocks each observable's rows were estimated from; None if they are exact.
        known: Whether it is no such stand-in.
        cautions: Any doubt about an observable's rows, by its name.
    """

    observable: Array
    matrix: Array
    counts: Mapping[str, int | None]
    known: bool = True
    cautions: dict[str, Caution] = field(default_factory=dict)

    @property
    def mocks(self) -> int | None:
        """The first observable's number of mocks, which is that of all that are correlated with it."""
        return self.counts[self.observable[0]]

    @property
    def names(self) -> list[str]:
        """Its observables, in order."""
        return list(dict.fromkeys(self.observable.tolist()))

    def rows(self, *names: str) -> Array:
        """Return the indices of the rows of some observables."""
        return np.flatnonzero(np.isin(self.observable, names))

    def block(self, first: str, second: str) -> Array:
        """Return the covariance of one observable with another, or with itself."""
        return self.matrix[np.ix_(self.rows(first), self.rows(second))]

    def of(self, names: Sequence[str]) -> "JointCovariance":
        """Return the covariance of some of its observables."""
        rows = self.rows(*names)
        return replace(self, observable=self.observable[rows], matrix=self.matrix[np.ix_(rows, rows)])

    def correlates(self, first: Sequence[str], second: Sequence[str]) -> bool:
        """Say whether two sets of its observables are correlated by more than the noise of its mocks."""
        return not self.known or are_correlated(self.matrix, self.rows(*first), self.rows(*second), self.mocks)


def _components(items: Sequence[str], links: Array) -> list[list[str]]:
    count, labels = connected_components(links)
    return [[item for item, own in zip(items, labels, strict=True) if own == label] for label in range(count)]


def _row_names(group: Sequence[TracerObservable], cuts: Mapping[str, Cut]) -> Array:
    return np.repeat([each.name for each in group], [cuts[each.name].size for each in group])


def _file_identity(observable: TracerObservable) -> Hashable:
    origin = observable.covariance.origin
    with error_context(observable.covariance_key):
        return input_hash(origin) if isinstance(origin, Path) else origin


def _suites_of(observable: TracerObservable, analysis: Analysis) -> set[str | None]:
    """Return the suites of a tracer's covariance. Two that name the same suite each take an independent copy of it."""
    source = analysis.tracers[observable.tracer].covariance
    return {source.suite, *source.suites.values()}


def _share_covariance(analysis: Analysis, first: TracerObservable, second: TracerObservable) -> bool:
    """Say whether the settings of two observables put them in one covariance."""
    one, other = first.covariance, second.covariance
    if first.tracer == second.tracer:
        return True
    if one.gaussian and other.gaussian:
        return first.tracer in (second.cross or ())
    if one.suite and other.suite:
        families = {mock_family(analysis.suites, each) for each in (one.suite, other.suite)}
        return len(families) == 1 and _suites_of(first, analysis).isdisjoint(_suites_of(second, analysis))
    with error_context(first.covariance_key):
        if one.order and second.name in order_of(first, analysis.observables):
            if _file_identity(first) != _file_identity(second):
                raise ValueError(f"order: it names {second.name}, whose own covariance is not this file")
            return True
    return bool(one.block and other.block) and (
        one.origin == other.origin or _file_identity(first) == _file_identity(second)
    )


def _is_copy(first: TracerObservable, second: TracerObservable) -> bool:
    """Say whether two tracers name one block, which each then takes as its own independent covariance."""
    block = first.covariance.block
    return first.tracer != second.tracer and block is not None and block == second.covariance.block


def _from_file(group: Sequence[TracerObservable], analysis: Analysis, cuts: Mapping[str, Cut]) -> JointCovariance:
    """Return the fitted part of a file's covariance."""
    origin = group[0].covariance.origin
    assert origin
    with error_context(group[0].covariance_key):
        stored = read_covariance(origin)
    observables = analysis.observables
    counts = {}
    rows = {}
    for each in group:
        with error_context(f"{each.covariance_key}: {each.covariance.origin}"):
            counts[each.name] = agreed_mocks(stored, each.covariance)
            rows[each] = fitted_rows_of(stored, each.name, observables, cuts)

    def block(first: TracerObservable, second: TracerObservable) -> Array:
        covariance = rows[first].covariance_with(rows[second], stored.matrix)
        return np.zeros_like(covariance) if _is_copy(first, second) else covariance

    matrix = np.block([[block(first, second) for second in group] for first in group])
    cautions = {}
    if stored.remark and counts[group[0].name] is None:
        message = (
            f"{group[0].covariance_key}: {group[0].covariance.origin}: it is taken as exact, but its header says "
            f"'{stored.remark[:80]}'. If it is estimated from mocks, give their number as 'mocks'"
        )
        cautions[group[0].name] = Caution("mock_count", message)
    joint = JointCovariance(_row_names(group, cuts), matrix, counts, cautions=cautions)
    for first, second in combinations(group, 2):
        where = f"{second.covariance_key}: {second.covariance.origin}"
        if first.tracer == second.tracer:
            continue
        if _is_copy(first, second):
            message = f"{where}: {first.tracer} names block {first.covariance.block} too; is that meant?"
            others = [each.name for each in group if each.covariance.block != first.covariance.block]
            if others and joint.correlates([first.name], others):
                raise InputError(f"{message} It is correlated with other fitted blocks, so it can be only one tracer's")
            joint = replace(joint, cautions=joint.cautions | {second.name: Caution("cross_blocks", message)})
        elif np.intersect1d(rows[first].indices, rows[second].indices).size:
            raise InputError(f"{where}: {first.name} and {second.name} take the same rows; check their 'order'")
        elif counts[first.name] != counts[second.name] and joint.block(first.name, second.name).any():
            raise InputError(f"{where}: 'mocks' differs from that of {first.tracer}, which takes another part of it")
    return joint


def _from_mocks(
    group: Sequence[TracerObservable], cuts: Mapping[str, Cut], sources: Mapping[str, Sources]
) -> tuple[Array | None, int]:
    """Return the sample covariance, or None if its mocks are not measured yet, and the number of mocks."""
    numbers = {each: sources[each.name].sets[str(each.covariance.suite)].numbers(each.covariance) for each in group}
    values = []
    for each in group:
        with error_context(each.covariance_key):
            if numbers[each] != numbers[group[0]]:
                raise ValueError(
                    f"{each.name} has {len(numbers[each])} mocks of the suite '{each.covariance.suite}', and "
                    f"{group[0].name} has {len(numbers[group[0]])} of '{group[0].covariance.suite}'. Their joint "
                    "covariance needs the same mocks of both"
                )
            cut = cuts[each.name]
            values.append([mock.poles[cut.fitted] for mock in cut_members(cut, each.covariance, sources[each.name])])
    count = len(numbers[group[0]])
    if count < 2 or any(each.covariance.suite not in sources[each.name].measured for each in group):
        return None, count
    return sample_covariance(np.hstack(values)), count


def _from_errors(observable: TracerObservable, cut: Cut, sources: Sources) -> Array:
    """Return the diagonal covariance of the errors in the data's own table."""
    with error_context(observable.covariance_key):
        data = cut_members(cut, observable.data, sources)[0]
        names = [f"sigma_{name}" for name in value_names(data)]
        if not observable.data.origin or data.errors is None:
            raise ValueError(f"'errors' needs the data to be one table with the columns {', '.join(names)}")
        for name, errors, fitted in zip(names, data.errors, cut.fitted, strict=True):
            if not np.all(np.isfinite(errors[fitted]) & (errors[fitted] > 0)):
                raise ValueError(
                    f"{observable.data.origin}: the column {name} must be there, and positive in each fitted bin"
                )
    return np.diag(data.errors[cut.fitted] ** 2)


def _of_group(
    group: Sequence[TracerObservable], analysis: Analysis, cuts: Mapping[str, Cut], sources: Mapping[str, Sources]
) -> JointCovariance:
    source = group[0].covariance
    matrix: Array | None
    mocks = None
    if source.origin:
        return _from_file(group, analysis, cuts)
    if source.suite:
        matrix, mocks = _from_mocks(group, cuts, sources)
    elif source.survey:
        matrix = survey_covariance(group, cuts, sources)
    elif source.errors:
        matrix = block_diag(*(_from_errors(each, cuts[each.name], sources[each.name]) for each in group))
    else:
        matrix = joint_gaussian_covariance(analysis, group, cuts, sources)
    names = _row_names(group, cuts)
    counts = {each.name: mocks for each in group}
    return JointCovariance(names, np.eye(len(names)) if matrix is None else matrix, counts, matrix is not None)


def covariance_up_to(
    limit: float, name: str, analysis: Analysis, cuts: Mapping[str, Cut], sources: Mapping[str, Sources]
) -> tuple[Measurement, Array] | None:
    """Return an observable's data and unscaled covariance as if it were fitted up to the wavenumber `limit`.

    It is None if the data or the covariance do not reach so far.
    """
    observable = analysis.observables[name]
    wider = replace(observable, ranges=dict.fromkeys(observable.ranges, (observable.range[0], limit)))
    try:
        cut = cut_of(wider, cuts[name].whole)
        data = cut.of(cut.whole)
        matrix = _of_group([wider], analysis, {**cuts, name: cut}, sources).matrix
    except ValueError:
        return None
    return (data, matrix) if np.isfinite(matrix).all() and np.diag(matrix).min() > 0 else None


def _checked(joint: JointCovariance, observables: Mapping[str, TracerObservable]) -> JointCovariance:
    """Return it made exactly symmetric, or refuse it if it has too few mocks or is no covariance."""
    first, size = observables[joint.names[0]], len(joint.matrix)
    with error_context(first.covariance_key + (f": {origin}" if (origin := first.covariance.origin) else "")):
        if joint.mocks and joint.mocks <= size + _MOCKS_BEYOND_DATA:
            together = f" of {', '.join(joint.names)} together" if len(joint.names) > 1 else ""
            raise ValueError(
                f"too few mocks: {size} fitted values{together} need more than {size + _MOCKS_BEYOND_DATA}, not "
                f"{joint.mocks}"
            )
        return replace(joint, matrix=checked_covariance(joint.matrix))


def _independent_parts(joint: JointCovariance, analysis: Analysis) -> list[JointCovariance]:
    """Split a covariance between tracers where its cross blocks are zero, and check each part.

    Cross blocks of a file that hold only noise are dropped where they cannot be used: if there are too few mocks for
    the joint vector, or if ShapeFit is to compress each tracer alone.
    """
    observables = analysis.observables
    names = joint.names

    def linked(first: str, second: str) -> bool:
        same_tracer = observables[first].tracer == observables[second].tracer
        return same_tracer or not joint.known or bool(joint.block(first, second).any())

    parts = []
    for members in _components(names, np.array([[linked(first, second) for first in names] for second in names])):
        part = joint.of(members)
        by_tracer: dict[str, list[str]] = {}
        for name in members:
            by_tracer.setdefault(observables[name].tracer, []).append(name)
        if len(by_tracer) == 1 or not observables[members[0]].covariance.origin:
            parts.append(_checked(part, observables))
            continue
        separate = [_checked(part.of(own), observables) for own in by_tracer.values()]
        try:
            if analysis.method == "shapefit":
                raise InputError(
                    f"method: ShapeFit compresses each tracer alone, and {', '.join(by_tracer)} are correlated"
                )
            part = _checked(part, observables)
            if part.mocks:
                with error_context(observables[members[0]].covariance_key):
                    check_mock_count(part.mocks, len(part.matrix), 0)
            parts.append(part)
        except ValueError:
            if any(part.correlates(*pair) for pair in combinations(by_tracer.values(), 2)):
                raise
            message = (
                f"{observables[members[0]].covariance_key}: the cross blocks of {', '.join(by_tracer)} cannot be used "
                "in this fit, and are no more than the noise of a sample covariance, so they are taken as zero"
            )
            parts += [replace(separate[0], cautions={members[0]: Caution("cross_blocks", message)}), *separate[1:]]
    return parts


def unscaled_covariances(
    analysis: Analysis, cuts: Mapping[str, Cut], sources: Mapping[str, Sources]
) -> list[JointCovariance]:
    """Return the covariance of each independent set of tracers, given every observable's `cuts` and `sources`."""
    observables = analysis.observables
    if not observables:
        return []
    links = [
        [_share_covariance(analysis, first, second) for first in observables.values()]
        for second in observables.values()
    ]
    groups = [[observables[name] for name in names] for names in _components(list(observables), np.array(links))]
    return [
        part for group in groups for part in _independent_parts(_of_group(group, analysis, cuts, sources), analysis)
    ]
