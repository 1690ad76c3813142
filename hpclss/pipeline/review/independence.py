"""Refuse information that the likelihood would count twice."""

from collections.abc import Collection, Hashable, Mapping, Sequence
from dataclasses import dataclass
from itertools import combinations, permutations

import numpy as np

from hpclss.config.analysis import Analysis
from hpclss.config.inputs import DataSource
from hpclss.config.suites import mock_family
from hpclss.consistency.repeats import originals, repeated_rows
from hpclss.core import Array, Measurement
from hpclss.errors import InputError
from hpclss.formats.binning import TOLERANCE
from hpclss.observables.compressed import Entry
from hpclss.observables.supernovae import Supernovae
from hpclss.pipeline.inputs.covariances import JointCovariance
from hpclss.pipeline.inputs.external import read_external
from hpclss.pipeline.inputs.sources import Cut
from hpclss.pipeline.suites.mock_sets import MockSet, mean_of
from hpclss.theory.quantities import AT_REDSHIFT, DISTANCES

_TWICE = "Their covariance does not correlate them, so they would count twice"
_SHARED_REDSHIFTS = 3
_SPECTRA = {"multipoles", "combination"}
_NEARBY = 0.1


def _files(analysis: Analysis, name: str, mock_set: MockSet) -> dict[int, str]:
    """Return the file of each mock, for a suite that has one file a mock."""
    suite = analysis.suites[name]
    if suite.generate or suite.survey or mock_set.tabulated or len(suite.parents) == 2:
        return {}
    return dict(mock_set.origins)


def check_suite_files(analysis: Analysis, sets: Mapping[str, MockSet]) -> None:
    """Refuse a suite among whose files are copies of, or links to, each other."""
    for name, mock_set in sets.items():
        first_of = originals(_files(analysis, name, mock_set).values())
        copies = [path for path, original in first_of.items() if path != original]
        if copies:
            raise InputError(
                f"suites.{name}: {copies[0]} is a duplicate of {first_of[copies[0]]}, and {len(copies)} of its "
                f"{len(first_of)} files are duplicates. Does the pattern match backup copies or links?"
            )


def _identities(
    analysis: Analysis, sets: Mapping[str, MockSet], sources: Mapping[str, DataSource]
) -> dict[str, dict[Hashable, str]]:
    """For each tracer, map what identifies each of its files or mocks to a description of it."""
    paths: dict[str, list[str]] = {}
    identities: dict[str, dict[Hashable, str]] = {}
    for name, source in sources.items():
        if source.suite is None:
            paths[name] = [str(source.file)] if source.file else []
            identities[name] = {}
        else:
            numbers = sets[source.suite].numbers(source)
            files = _files(analysis, source.suite, sets[source.suite])
            paths[name] = [files[number] for number in numbers if files]
            family = mock_family(analysis.suites, source.suite)
            identities[name] = {(family, each): f"mock {each} of the suite '{source.suite}'" for each in numbers}
    first_of = originals(path for own in paths.values() for path in own)
    for name, source in sources.items():
        suite = None if source.suite is None else analysis.suites[source.suite]
        layout = (suite.catalogues or suite.spectra) if suite else source
        part = repr([getattr(layout, key, None) for key in ("columns", "dataset")])  # one file may hold two samples
        identities[name] |= {(first_of[path], part): path for path in paths[name]}
    return identities


def _share_scales(first: Measurement, second: Measurement) -> bool:
    """Say whether two cuts of one catalogue's statistics hold some of the same information."""
    overlap = min(first.bins.max(), second.bins.max()) - max(first.bins.min(), second.bins.min())
    overlaps = overlap > 0.01 * np.diff(first.bins).flat[0]
    if "combination" in (first.observable, second.observable) and {first.observable, second.observable} <= _SPECTRA:
        return overlaps
    return first.observable != second.observable or (bool(set(first.ells) & set(second.ells)) and overlaps)


def _values(members: Sequence[Measurement], ell: int, rows: Array) -> Array:
    return np.array([each.poles[each.ells.index(ell), rows] for each in [*members, mean_of(members)]])


def share_values(first: Sequence[Measurement], second: Sequence[Measurement]) -> bool:
    """Say whether two sets have a member or a mean in common, in the bins and the first multipole that both hold."""
    ells = sorted(set(first[0].ells) & set(second[0].ells))
    if not ells or first[0].bins.ndim != second[0].bins.ndim:
        return False
    if first[0].observable == second[0].observable == "bao":
        values = [[[each.poles[each.ells.index(ell), 0] for ell in ells] for each in side] for side in (first, second)]
        is_forecast = np.allclose(values[0], 1)  # which puts every sample at the fiducial cosmology
        return not is_forecast and repeated_rows(*map(np.array, values)) is not None
    centres, other_centres = (each[0].bins.mean(axis=-1).reshape(len(each[0].bins), -1) for each in (first, second))
    rows, other_rows = np.nonzero(np.isclose(centres[:, None], other_centres, rtol=1e-3).all(axis=-1))
    if not rows.size:
        return False
    return repeated_rows(_values(first, ells[0], rows), _values(second, ells[0], other_rows)) is not None


def check_combinations(analysis: Analysis, cuts: Mapping[str, Cut]) -> None:
    """Refuse a tracer whose multipoles and combinations, in some bin of k, follow from each other."""
    fitted: dict[tuple[str, float], list[tuple[str, Array]]] = {}
    observables = analysis.observables
    for name, cut in cuts.items():
        if cut.like.observable in _SPECTRA:
            coefficients = np.array(cut.combine) if cut.combine else np.eye(3)[np.array(cut.like.ells) // 2]
            for row, column in np.argwhere(cut.fitted):
                place = observables[name].tracer, round(float(cut.like.centres[column]), 6)
                fitted.setdefault(place, []).append((name, coefficients[row]))
    for (_, k), entries in sorted(fitted.items()):
        names, rows = zip(*entries, strict=True)
        if any(cuts[name].combine for name in names) and np.linalg.matrix_rank(rows, tol=TOLERANCE) < len(rows):
            raise InputError(
                f"{observables[names[-1]].key}.range: at k = {k:g}, the values of {' and '.join(dict.fromkeys(names))} "
                "follow from each other, so they would count twice. Start a combination where the multipoles end"
            )


def check_cross_spectra(analysis: Analysis, cuts: Mapping[str, Cut], covariances: Sequence[JointCovariance]) -> None:
    """Refuse a cross-spectrum that is fitted as independent of its tracers' own spectra, on scales that they share."""
    observables = analysis.observables
    covariance_of = {name: joint for joint in covariances for name in joint.names}
    for cross, auto in permutations(observables.values(), 2):
        one, other = cuts[cross.name].like, cuts[auto.name].like
        are_spectra = {one.observable, other.observable}.isdisjoint({"bao", "bispectrum"})
        if auto.tracer not in (cross.cross or ()) or not are_spectra or not _share_scales(one, other):
            continue
        if covariance_of[cross.name] is not covariance_of[auto.name]:
            raise InputError(
                f"{cross.covariance_key}: it has the modes of {auto.name}, which would count twice unless the two have "
                "a joint covariance: parts of one file, suites of the same mocks, or both Gaussian"
            )


def check_tracers(
    analysis: Analysis,
    sets: Mapping[str, MockSet],
    cuts: Mapping[str, Cut],
    members: Mapping[str, Sequence[Measurement]],
    covariances: Sequence[JointCovariance],
) -> None:
    """Refuse two observables that fit the same file, the same mocks or the same numbers as if they were independent.

    Args:
        cuts: What each observable fits.
        members: The measurements that its data are the mean of, for those whose values are known yet.
        covariances: Those of the observables, which may correlate them.
    """
    observables = analysis.observables
    sources = {name: each.data for name, each in observables.items() if not each.data.synthetic}
    if len(sources) < 2:
        return
    identities = _identities(analysis, sets, sources)
    covariance_of = {name: joint for joint in covariances for name in joint.names}
    for first, second in combinations(sources, 2):
        one, other = cuts[first].like, cuts[second].like
        same_tracer = observables[first].tracer == observables[second].tracer
        if (same_tracer and one.observable != other.observable) or not _share_scales(one, other):
            continue
        shared = [text for identity, text in identities[second].items() if identity in identities[first]]
        if shared:
            problem = f"{shared[0]} is the same as the data of {first}"
        elif first in members and second in members and share_values(members[first], members[second]):
            origin = sources[second].origin or f"the suite '{sources[second].suite}'"
            problem = f"{origin} has the same numbers as the data of {first}"
        else:
            continue
        joint = covariance_of[first]
        is_measured_together = bool(observables[first].covariance.suite) and not same_tracer
        if joint is not covariance_of[second] or not (is_measured_together or joint.correlates([first], [second])):
            raise InputError(f"{observables[second].key}.data: {problem}. {_TWICE}")


@dataclass(frozen=True)
class _Constraint:
    """One Gaussian measurement, and the setting that gives it. `z` is 0 for a quantity that has no redshift."""

    key: str
    quantity: str
    z: float
    value: float
    error: float

    def repeats(self, other: "_Constraint") -> bool:
        """Say whether the two are one measurement, to the digits that papers quote."""
        same_quantity = self.quantity == other.quantity and abs(self.z - other.z) < 0.01
        same_value = abs(self.value - other.value) < 0.05 * self.error
        return same_quantity and same_value and abs(other.error / self.error - 1) < 0.05


def _check_supernovae(diagrams: Mapping[str, Supernovae]) -> None:
    anchored = [name for name, diagram in diagrams.items() if diagram.nearest < _NEARBY]
    if len(anchored) > 1:
        raise InputError(
            f"external.{anchored[1]}: it has supernovae below z = {_NEARBY}, as external.{anchored[0]} has. Published "
            "compilations share those, which would count twice; fit one at a time"
        )


def _effective_redshifts(entries: Sequence[Entry], names: Collection[str] = AT_REDSHIFT) -> set[float]:
    """Return the redshifts of the quantities `names` that are a survey's own. Forecasts share round ones."""
    return {round(z, 3) for name, z in entries if z and name in names and round(1000 * z) % 50}


def _check_surveys(entries: Mapping[str, Sequence[Entry]]) -> None:
    """Refuse two results of one survey: they share several redshifts, or all those at which one has distances."""
    for one, other in combinations(entries, 2):
        shared = _effective_redshifts(entries[one]) & _effective_redshifts(entries[other])
        fewer, more = sorted((_effective_redshifts(entries[key], DISTANCES) for key in (one, other)), key=len)
        if len(shared) >= _SHARED_REDSHIFTS or (fewer and fewer <= more and len(more) >= _SHARED_REDSHIFTS):
            raise InputError(
                f"{other}: it has the same effective redshifts as {one}, {sorted(shared)}. Two results of one survey "
                "share their galaxies, which would count twice"
            )


def check_external(analysis: Analysis) -> None:
    """Refuse an external measurement that is given twice, or also as a prior, and two releases of one survey."""
    constraints = [
        _Constraint(f"cosmology.vary.{name}", name, 0.0, *prior.normal)
        for name, prior in analysis.cosmology.vary.items()
        if prior.normal
    ]
    external = read_external(analysis)
    diagrams = {name: part for name, (part, _) in external.items() if isinstance(part, Supernovae)}
    _check_supernovae(diagrams)
    entries = {}
    for name, (part, data) in external.items():
        if name in diagrams:
            continue
        errors = np.sqrt(np.diag(data.covariance))
        for (quantity, z), value, error in zip(part.entries, data.values, errors, strict=True):
            constraints.append(_Constraint(f"external.{name}", quantity, z or 0.0, value, error))
        entries[f"external.{name}"] = part.entries

    for first, second in combinations(constraints, 2):
        if second.repeats(first):
            quantity = f"{second.quantity} at z = {second.z:g}" if second.z else second.quantity
            raise InputError(f"{second.key}: {quantity} has the same value and error in {first.key}, so counts twice")
    observables = [each for each in analysis.observables.values() if not each.data.synthetic]
    samples = [each for each in observables if analysis.tracers[each.tracer].desi]
    label = "the tracers' DESI files" if samples else "the tracers' BAO"
    samples += [each for each in observables if not each.ranges]  # only BAO parameters have none
    _check_surveys({label: [("qiso", each.z) for each in samples]} | entries)
