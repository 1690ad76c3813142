"""Put a tracer's data, covariance and mocks through the checks against linear theory."""

import json
from dataclasses import dataclass, replace
from functools import cached_property, lru_cache
from typing import get_args

import numpy as np
from scipy.linalg import block_diag

from hpclss.cautions import Caution
from hpclss.config.analysis import Analysis
from hpclss.config.tracers import TracerObservable
from hpclss.consistency import amplitudes, covariances, lengths
from hpclss.consistency.amplitudes import Observed
from hpclss.consistency.linear import rough_spectrum
from hpclss.consistency.published import PLANCK
from hpclss.core import Array, LinearSpectrum, Measurement, TwoPoint
from hpclss.cosmology.parameters import CosmologyParameters
from hpclss.formats.binning import rows_of, take
from hpclss.formats.files import reading
from hpclss.observables.nuisance import is_of_bispectrum
from hpclss.parameters import Prior
from hpclss.pipeline.review.declared import box_cosmology
from hpclss.theory.basis import Sample
from hpclss.theory.priors import nuisance_rules
from hpclss.theory.settings import SHAPEFIT_PRIORS

_H_MARGIN = 1.2  # the truth may be this far from the fiducial, whatever the priors; it also covers distorted distances
_LOW_H = 0.55  # always allowed, since the square of a high fiducial h is an ordinary one
_DENSITY_MARGIN = 1.4
_SHAPES = 7
_MOST_PRECISE = 4.0  # times the volume of the data, for a covariance of unknown volume

_spectrum = lru_cache(maxsize=256)(rough_spectrum)


@dataclass(frozen=True, eq=False)
class Expectation:
    """The linear spectra that a tracer's data may follow."""

    analysis: Analysis
    tracer: TracerObservable

    @cached_property
    def cosmology(self) -> CosmologyParameters:
        """The best guess at the data's cosmology."""
        return box_cosmology(self.analysis, self.tracer.data) or self.analysis.cosmology.fiducial

    @property
    def linear(self) -> LinearSpectrum:
        """Its spectrum."""
        return _spectrum(self.cosmology, self.tracer.z)

    @property
    def references(self) -> list[LinearSpectrum]:
        """The spectra with which amplitudes are compared."""
        return [self.linear, _spectrum(PLANCK, self.tracer.z)]

    def span(self, name: str, margin: float) -> tuple[float, float]:
        """Return the range that holds a parameter's prior, Planck's value, and a `margin` around the best guess."""
        centre = getattr(self.cosmology, name)
        prior = self.analysis.cosmology.vary.get(name)
        values = [centre / margin, centre * margin, getattr(PLANCK, name), *(prior.span if prior else ())]
        return min(values), max(values)

    @property
    def shapes(self) -> list[LinearSpectrum]:
        """Spectra across the range of omega_cdm."""
        densities = np.geomspace(*self.span("omega_cdm", _DENSITY_MARGIN), _SHAPES).tolist()
        return [_spectrum(self.cosmology.model_copy(update={"omega_cdm": each}), 0.0) for each in densities]

    @property
    def flattest(self) -> LinearSpectrum:
        """The spectrum that falls most slowly with k."""
        corner = {"omega_cdm": self.span("omega_cdm", 1)[1], "h": self.span("h", 1)[0]}
        return _spectrum(self.cosmology.model_copy(update=corner), 0.0)


def parameter_count(analysis: Analysis, tracer: TracerObservable, data: Measurement) -> int:
    """Return about how many parameters an observable's data are fitted with."""
    shared = SHAPEFIT_PRIORS | analysis.shapefit.vary if analysis.method == "shapefit" else analysis.cosmology.vary
    if data.observable == "bao":
        return len(shared)
    statistic = data.observable if data.observable in get_args(TwoPoint) else "multipoles"
    sample = Sample(statistic, data.ells, tracer.nbar or 1.0, bispectrum=True)  # the widths do not matter
    rules = nuisance_rules(analysis.model, sample, analysis.tracers[tracer.tracer].nuisance)
    if data.observable != "bispectrum":
        rules = {name: rule for name, rule in rules.items() if not is_of_bispectrum(name)}
    return len(shared) + sum(isinstance(rule, Prior) for rule in rules.values())


def first_multipoles(whole: Measurement, data: Measurement, covariance: Array) -> Observed | None:
    """Return the monopole and quadrupole of `whole` in the bins of `data`, or None if there is no monopole.

    A multipole that is not fitted takes the covariance of the first that is, in proportion to 2ℓ + 1.
    """
    poles = dict(zip(whole.ells, whole.poles[:, rows_of(whole.bins, data.bins)], strict=True))
    ells = tuple(ell for ell in (0, 2) if ell in poles and np.isfinite(poles[ell]).all() and poles[ell].any())
    if 0 not in ells:
        return None
    size = len(data.scale)
    if data.ells[: len(ells)] == ells:
        matrix = covariance[: len(ells) * size, : len(ells) * size]
    else:
        matrix = block_diag(*(covariance[:size, :size] * (2 * ell + 1) / (2 * data.ells[0] + 1) for ell in ells))
    values = np.array([poles[ell] for ell in ells])
    return Observed(Measurement(data.observable, ells, data.bins, data.scale, values), matrix)


def check_measurement(
    observed: Observed, expected: Expectation, shot_noise: float | None, measured_here: bool
) -> list[Caution]:
    """Refuse multipoles that are out of order, in other units, or hold their `shot_noise`, (Mpc/h)³."""
    h = expected.cosmology.h
    cautions = amplitudes.check_order(observed, expected.references)
    lowest, highest = expected.span("h", _H_MARGIN)
    cautions += lengths.check_lengths(observed, expected.shapes, h, (min(lowest, _LOW_H), highest))
    if observed.data.observable not in ("xi", "Pgm") and not measured_here:
        nbar = 1 / shot_noise if shot_noise else None
        cautions += amplitudes.check_shot_noise(observed, expected.references, expected.flattest, nbar)
    return cautions + amplitudes.check_amplitude(observed, expected.references, h, 2 in expected.tracer.ells)


def check_implied_volume(
    match: covariances.GaussianMatch, rescaling: float, box: float, count: int | None
) -> list[Caution]:
    """Refuse a covariance far too small for data that are the mean of `count` boxes of volume `box`, (Mpc/h)³.

    Where `count` is unknown the data may be a mean of any number, and one too large may be a survey's on purpose.
    One that has a `rescaling` may be a forecast's, and gives at most a caution.
    """
    volume = match.volume / rescaling
    message = (
        f"its variances are the Gaussian ones of about {volume:.2g} (Mpc/h)³, and the data are "
        f"{f'{count} boxes' if count and count > 1 else 'of a box'} of {box:.3g}: is it for another volume, or are "
        "it and the data in different units?"
    )
    too_small = count and volume > _MOST_PRECISE * count * box and match.misfit < 0.5
    if too_small and rescaling == 1:
        raise ValueError(message)
    too_large = rescaling == 1 and volume < box / _MOST_PRECISE
    return [Caution("volume", message)] if too_small or too_large else []


def stored_calibration(analysis: Analysis, name: str, data: Measurement) -> Measurement | None:
    """Return the mean of the mocks behind `theory_error.file` in the bins of `data`, or None if it has none."""
    assert analysis.theory_error and analysis.theory_error.file
    with reading(analysis.theory_error.file):
        try:
            stored = json.loads(analysis.theory_error.file.read_bytes())["tracers"][name]
            ell, k, mean = (np.array(stored[key]) for key in ("ell", "k", "mean_of_mocks"))
            centres = data.bins.mean(axis=1)
            data = take(data, tuple(each for each in data.ells if each == 0 or each in ell), np.arange(len(centres)))
            poles = [np.interp(centres, k[ell == each], mean[ell == each], np.nan, np.nan) for each in data.ells]
        except (KeyError, TypeError, IndexError, ValueError):
            return None  # reading the theoretical error itself says what is wrong
    if stored.get("observable") != data.observable:
        return None
    return replace(data, poles=np.where(np.isfinite(poles), poles, data.poles))  # bins that it lacks do not differ
