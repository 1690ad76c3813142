"""A tracer whose data are a suite on the sky: what may go with them, and their Gaussian covariance."""

from collections.abc import Mapping, Sequence
from itertools import combinations

import numpy as np

from hpclss.cautions import Caution
from hpclss.config.analysis import Analysis
from hpclss.config.surveys import SurveyCatalogues
from hpclss.config.tracers import TracerObservable
from hpclss.core import Array
from hpclss.errors import InputError
from hpclss.formats.binning import rows_of
from hpclss.pipeline.inputs.sources import Cut, Sources

_SAME_WINDOW = 0.02  # of P0


def _check_observable(analysis: Analysis, observable: TracerObservable) -> None:
    suite = analysis.suites.get(observable.data.suite or "")
    on_sky = bool(suite and suite.on_sky)
    covariance = observable.covariance
    if covariance.survey and not on_sky:
        raise InputError(
            f"{observable.covariance_key}: 'survey' needs data from a suite with 'survey' or 'cut_sky', and those of "
            f"{observable.name} are not"
        )
    if not suite or not (suite.measures_boxes or on_sky):
        return
    others = {
        f"{observable.key}.calibration": observable.calibration.suite if observable.calibration else None,
        observable.covariance_key: None if covariance.volume else covariance.suite,
    }
    for key, name in others.items():
        if (other := analysis.suites.get(name or "")) and (other.measures_boxes if on_sky else other.on_sky):
            raise InputError(f"{key}: of the suite '{name}' and the data, one is a survey and the other periodic boxes")
    if not on_sky:
        return
    if observable.window:
        raise InputError(f"{observable.key}.window: the suite '{observable.data.suite}' brings its own; remove this")
    if covariance.gaussian:
        raise InputError(f"{observable.covariance_key}: 'gaussian' is a periodic box's; give 'survey: true'")
    if bool(observable.cross) != bool(suite.of):
        holds = "a cross-spectrum, so the tracer needs 'cross'" if suite.of else "no cross-spectrum; make one with 'of'"
        raise InputError(f"{observable.key}.data: the suite '{observable.data.suite}' holds {holds}")
    if observable.cross and covariance.survey:
        raise InputError(
            f"{observable.covariance_key}: a survey's cross-spectrum has no Gaussian covariance; give a 'suite' of "
            "mocks or a 'file'"
        )
    if suite.survey and not suite.survey.z_range[0] <= observable.z <= suite.survey.z_range[1]:
        raise InputError(
            f"{observable.key}.z: {observable.z:g} is outside the z_range of the suite '{observable.data.suite}', "
            f"{list(suite.survey.z_range)}"
        )


def _share_galaxies(first: SurveyCatalogues, second: SurveyCatalogues) -> bool:
    from hpclss.pipeline.suites.surveys.catalogues import share_tables  # brings in the survey's estimator

    layouts = [[cap.galaxies for cap in survey.caps.values()] for survey in (first, second)]
    overlap = max(first.z_range[0], second.z_range[0]) < min(first.z_range[1], second.z_range[1])
    return overlap and share_tables(*layouts)


def check_survey_tracers(analysis: Analysis) -> None:
    """Refuse settings that do not go with a survey's data, and galaxies that analytic covariances would count twice."""
    observables = analysis.observables.values()
    for observable in observables:
        _check_observable(analysis, observable)
    for first, second in combinations([each for each in observables if each.covariance.survey], 2):
        one, other = (analysis.suites[str(each.data.suite)].survey for each in (first, second))
        if first.tracer == second.tracer and first.data != second.data:
            raise InputError(f"{first.covariance_key}: with 'survey', all the observables must have the same 'data'")
        if first.data.suite != second.data.suite and one and other and _share_galaxies(one, other):
            raise InputError(
                f"{second.key}.data: it has galaxies in common with {first.name}, at the same redshifts. Their "
                "covariance does not correlate them, so they would count twice"
            )


def compare_windows(observable: TracerObservable, cut: Cut, sources: Sources) -> list[Caution]:
    """Give a caution if the calibration's suite has another window than the data's, through which both are modelled."""
    names = [source.suite for source in (observable.data, observable.calibration) if source and source.suite]
    responses = []
    for name in names:
        if geometry := sources.sets[name].geometry:
            assert geometry.bands.matrix is not None
            rows = rows_of(sources.sets[name].example.bins, cut.like.bins)
            responses.append(geometry.bands.matrix[:, rows, 0] @ (1 / (0.02 + np.ravel(geometry.bands.k))))
    if len(responses) < 2:
        return []
    difference = np.abs((responses[1] - responses[0]) / responses[0][0]).max()
    if difference <= _SAME_WINDOW:
        return []
    message = (
        f"{observable.key}.calibration: the windows of the suites '{names[1]}' and '{names[0]}' differ by up to "
        f"{difference:.0%} of P0, which is taken for theoretical error. Give them one footprint, n(z) and θ-cut"
    )
    return [Caution("window", message)]


def survey_covariance(
    group: Sequence[TracerObservable], cuts: Mapping[str, Cut], sources: Mapping[str, Sources]
) -> Array | None:
    """Return the Gaussian covariance of one tracer's fitted values, or None if its suite is not measured yet."""
    geometry = sources[group[0].name].sets[str(group[0].data.suite)].geometry
    if geometry is None:
        return None
    maps = []
    for each in group:
        whole = cuts[each.name].whole
        multipoles, needed, weights = cuts[each.name].ingredients()
        places = np.arange(whole.poles.size).reshape(whole.poles.shape)
        places = places[
            np.ix_([whole.ells.index(ell) for ell in multipoles.ells], rows_of(whole.bins, multipoles.bins))
        ]
        maps.append(weights @ np.eye(whole.poles.size)[places[needed]])
    to_fitted = np.vstack(maps)
    return to_fitted @ geometry.covariance @ to_fitted.T
