"""Check the statistics that linear theory alone cannot judge, by the power spectra that are fitted beside them."""

from collections.abc import Mapping

import numpy as np

from hpclss.cautions import Caution
from hpclss.consistency import bispectrum, covariances
from hpclss.consistency.linear import bias_from_monopole, power_at
from hpclss.consistency.published import check_distance
from hpclss.core import BAO_QUANTITIES, Array, Measurement
from hpclss.covariance.gaussian import mode_counts
from hpclss.pipeline.review.observable import Review

_LINEAR_SCALES = 0.1  # h/Mpc
_SAME_VOLUME = 8.0  # the factor within which the variances of one tracer's statistics must imply one volume
_BAO_ERRORS = (1e-5, 0.5)  # relative
_CORRELATION_MARGIN = 0.02
_CROSS_EXCESS = 1.35  # over the geometric mean of two monopoles, whose windows and redshifts may differ from its own


def _linear_bias(spectrum: Review | None) -> float | None:
    """Return the b1 that the large scales of a power spectrum's monopole imply."""
    if spectrum is None:
        return None
    whole, linear = spectrum.data.whole, spectrum.expected.linear
    large = (whole.k < _LINEAR_SCALES) & np.isfinite(whole.poles[0])
    if not large.any():
        return None
    boost = np.average(whole.poles[0, large] / power_at(linear, whole.k[large]), weights=whole.k[large] ** 2)
    b1 = bias_from_monopole(float(boost), linear.f)
    return b1 if b1 > 0.3 else None


def _volume(spectrum: Review | None) -> float | None:
    """Return the volume, in (Mpc/h)³, that the variances of a power spectrum imply."""
    observed = spectrum.observed() if spectrum else None
    match = (
        spectrum and observed and covariances.match_gaussian(observed, spectrum.expected.linear, spectrum.shot_noise)
    )
    return match.volume if match else None


def _require_same_volume(volume: float, spectrum: Review | None) -> None:
    if spectrum and (other := _volume(spectrum)) and not 1 / _SAME_VOLUME < volume / other < _SAME_VOLUME:
        raise ValueError(
            f"its variances are those of {volume:.2g} (Mpc/h)³, and those of {spectrum.observable.name} of "
            f"{other:.2g}: are its rows where 'order' says, and in the data's units?"
        )


def _check_bispectrum(review: Review, spectrum: Review | None) -> None:
    shot_noise = review.shot_noise or (spectrum and spectrum.shot_noise) or 0.0
    linear = review.expected.linear
    large = bispectrum.large_triangles(review.fitted, review.covariance, linear, _linear_bias(spectrum), shot_noise)
    if large is None:
        return
    if review.observable.covariance.origin:
        with review.about("covariance", review.observable.covariance):
            if large.b1:
                _require_same_volume(bispectrum.implied_volume(large), spectrum)
            bispectrum.check_variances(large)
    if not review.made_here(review.data):
        with review.about("data", review.data.source) as cautions:
            bispectrum.check_amplitude(large)
            bispectrum.check_poisson(large)
            cautions += bispectrum.check_strength(large)
            bispectrum.check_shape(large)


def _check_combination(review: Review, spectrum: Review | None) -> None:
    """Compare the variance of the first combination with that which its size implies in the spectrum's volume."""
    if not review.observable.covariance.origin:
        return
    data = review.fitted
    variances = np.diag(review.covariance)[: len(data.bins)]
    power = np.abs(data.poles[0]) + (review.shot_noise or 0.0)
    volume = np.median(2 * power**2 / (mode_counts(data.bins, 1.0) * variances))
    assert review.cut.combine
    if review.cut.combine[0][0] and review.shot_noise:
        with review.about("covariance", review.observable.covariance):
            _require_same_volume(volume * np.square(review.cut.combine[0]) @ [1, 5, 9], spectrum)


def _check_bao(review: Review) -> None:
    """Refuse BAO parameters or errors that cannot be what they are named, and two distances that are swapped."""
    data, z = review.fitted, review.observable.z
    errors = np.sqrt(np.diag(review.covariance))
    for index, value, error in zip(data.ells, data.poles[:, 0], errors, strict=True):
        name = BAO_QUANTITIES[index]
        with review.about("data", review.data.source):
            if z:
                check_distance(name, z, value, 0.0, review.expected.cosmology)
        with review.about("covariance", review.observable.covariance):
            if not _BAO_ERRORS[0] < error / value < _BAO_ERRORS[1]:
                raise ValueError(f"it gives {name} an error of {error:.3g}: are its rows where 'order' says?")
    names = [BAO_QUANTITIES[index] for index in data.ells]
    relative = dict(zip(names, errors / data.poles[:, 0], strict=True))
    for radial, transverse in (("qpar", "qper"), ("alpha_par", "alpha_perp"), ("DH_over_rd", "DM_over_rd")):
        if radial in relative and relative.get(transverse, 0) > 1.3 * relative[radial]:
            with review.about("covariance", review.observable.covariance) as cautions:
                message = f"{radial} is known better than {transverse}, which is unusual: are the two swapped?"
                cautions.append(Caution("bao_order", message))


def _monopole_with_noise(spectrum: Review, like: Measurement) -> Array:
    whole = spectrum.data.whole
    return np.interp(like.k, whole.k, whole.poles[0], np.nan, np.nan) + (spectrum.shot_noise or 0.0)


def _check_cross(review: Review, first: Review | None, second: Review | None) -> None:
    """Refuse a cross-spectrum larger than its two tracers allow."""
    data = review.fitted
    if not first or not second or data.observable not in ("multipoles", "Pgg") or data.ells[0] != 0:
        return
    most = np.sqrt(np.abs(_monopole_with_noise(first, data) * _monopole_with_noise(second, data)))
    known = np.isfinite(most) & (data.k < 2 * _LINEAR_SCALES)
    if known.sum() > 3 and (ratio := np.median(np.abs(data.poles[0, known]) / most[known])) > _CROSS_EXCESS:
        with review.about("data", review.data.source):
            raise ValueError(
                f"its monopole is {ratio:.2g} times the geometric mean of those of {first.observable.name} and "
                f"{second.observable.name}, which a cross-spectrum cannot exceed: are the files mixed up?"
            )


def _correlation(one: Review, other: Review) -> tuple[float, int]:
    """Return the mean correlation of two spectra's first multipoles in the bins that both fit, and the bins' number."""
    joint = one.joint
    centres = [each.cut.like.centres[each.cut.fitted[0]] for each in (one, other)]
    rows, columns = np.nonzero(np.isclose(centres[0][:, None], centres[1], rtol=1e-3))
    rows, columns = joint.rows(one.observable.name)[rows], joint.rows(other.observable.name)[columns]
    errors = np.sqrt(np.diag(joint.matrix))
    correlations = joint.matrix[rows, columns] / (errors[rows] * errors[columns])
    return float(abs(correlations.sum())) / max(1, len(rows)), len(rows)


def _check_cross_blocks(review: Review, first: Review | None, second: Review | None) -> None:
    """Refuse a file in which two auto-spectra are more correlated with each other than with their cross-spectrum."""
    if not first or not second or not review.observable.covariance.origin:
        return
    if not review.joint is first.joint is second.joint:
        return
    (direct, *through_cross), bins = zip(
        *(_correlation(*pair) for pair in ((first, second), (first, review), (second, review))), strict=True
    )
    noise = 4 / np.sqrt((review.joint.mocks or covariances.USUAL_MOCKS) * max(1, min(bins)))
    if min(bins) > 3 and direct > min(through_cross) + noise + _CORRELATION_MARGIN:
        with review.about("covariance", review.observable.covariance):
            raise ValueError(
                f"it correlates {first.observable.name} and {second.observable.name} by {direct:.2f}, and one of them "
                f"with their cross-spectrum by only {min(through_cross):.2f}: is each 'block' or the 'order' right?"
            )


def review_together(reviews: Mapping[str, Review]) -> None:
    """Check each bispectrum, combination, cross-spectrum and set of BAO parameters, and add to their cautions."""
    spectra: dict[str, Review] = {}
    for review in reviews.values():
        whole = review.data.whole
        if review.data.known and whole.observable in ("multipoles", "Pgg") and whole.ells[0] == 0:
            known = spectra.get(review.observable.tracer)
            if known is None or known.cut.combine:
                spectra[review.observable.tracer] = review
    for review in reviews.values():
        if not (review.data.known and review.joint.known):
            continue
        spectrum = spectra.get(review.observable.tracer)
        if review.observable.cross:
            _check_cross(review, *map(spectra.get, review.observable.cross))
            _check_cross_blocks(review, *map(spectra.get, review.observable.cross))
        elif review.fitted.observable == "combination":
            _check_combination(review, spectrum)
        elif review.fitted.observable == "bispectrum":
            _check_bispectrum(review, spectrum)
        if review.fitted.observable == "bao":
            _check_bao(review)
