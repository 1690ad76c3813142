"""The Gaussian covariance of the observables of one volume."""

from collections.abc import Mapping, Sequence

import numpy as np

from hpclss.config.analysis import Analysis
from hpclss.config.tracers import TracerObservable
from hpclss.core import Array
from hpclss.covariance.gaussian import gaussian_covariance
from hpclss.errors import error_context
from hpclss.formats.binning import rows_of
from hpclss.pipeline.sources import Cut, Sources
from hpclss.pipeline.synthetic import linear_theory


def _shot_noise(observable: TracerObservable, cut: Cut) -> float:
    return cut.whole.shot_noise or (1 / observable.nbar if observable.nbar else 0.0)


def _of_one(analysis: Analysis, observable: TracerObservable, cut: Cut) -> Array:
    """Return the covariance of one two-point function."""
    settings = observable.covariance.gaussian
    assert settings
    multipoles, needed, weights = cut.ingredients()
    matrix = gaussian_covariance(
        cut.whole,
        rows_of(cut.whole.bins, cut.like.bins),
        multipoles.ells,
        settings.volume,
        _shot_noise(observable, cut),
        lambda: linear_theory(analysis, analysis.cosmology.fiducial).spectrum(observable.z),
        settings.b1,
        settings.kaiser,
    )
    return weights @ matrix[np.ix_(needed.ravel(), needed.ravel())] @ weights.T


def joint_gaussian_covariance(
    analysis: Analysis, group: Sequence[TracerObservable], cuts: Mapping[str, Cut], sources: Mapping[str, Sources]
) -> Array | None:
    """Return the covariance of the fitted values of `group`, or None if their data are not measured yet."""
    for each in group:
        assert each.covariance.gaussian
        cut = cuts[each.name]
        with error_context(each.covariance_key):
            if len(group) > 1:
                raise ValueError("several observables need a covariance from a file or from mocks")
            if not (_shot_noise(each, cut) or cut.like.observable == "Pmm" or each.covariance.gaussian.kaiser):
                raise ValueError("a Gaussian covariance needs the tracer's 'nbar', for the shot noise")
    if any(each.data.suite and each.data.suite not in sources[each.name].measured for each in group):
        return None
    with error_context(group[0].covariance_key):
        return _of_one(analysis, group[0], cuts[group[0].name])
