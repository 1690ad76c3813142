"""Check one observable's inputs against each other, in an order that names the likeliest cause."""

from collections.abc import Iterator
from contextlib import contextmanager
from dataclasses import dataclass, field, replace
from functools import cached_property
from typing import get_args

import numpy as np

from hpclss.cautions import Caution
from hpclss.config.analysis import Analysis
from hpclss.config.inputs import CovarianceSource, DataSource
from hpclss.config.tracers import TracerObservable
from hpclss.consistency import amplitudes, covariances, noise
from hpclss.consistency.amplitudes import Observed
from hpclss.core import Array, Measurement, TwoPoint
from hpclss.errors import error_context
from hpclss.formats.binning import take
from hpclss.pipeline.inputs.covariances import JointCovariance
from hpclss.pipeline.inputs.sources import Cut
from hpclss.pipeline.review import declared, plausibility
from hpclss.pipeline.review.plausibility import Expectation
from hpclss.pipeline.suites.mock_sets import mean_of
from hpclss.theory.basis import REAL_SPACE
from hpclss.theory.common_priors import COMMON_PRIORS, USUAL_SHOT_NOISE
from hpclss.theory.geometry import Bands
from hpclss.theory.priors import with_named_priors

# The largest factors between the monopoles of the data and of mocks.
_TUNED_MOCKS = 1.3  # which stand for the data in a calibration
_ROUGH_MOCKS = 1.7  # which give a covariance, or which hpclss makes for data from elsewhere
_SMALL_SURVEY = 1e8  # (Mpc/h)³, for the errors that mocks of unknown volume will give


@dataclass(frozen=True, eq=False)
class Selection:
    """What one of a tracer's `data`, `covariance` and `calibration` names.

    Attributes:
        whole: The mean, in all its multipoles and bins.
        members: The file, or each mock. Those of data and calibration are cut to the fitted multipoles and bins.
        known: Whether they hold values, and are not stand-ins for mocks that are not measured yet.
        count: How many mocks they are the mean of, where that is said.
        volume: That of one of those mocks, (Mpc/h)³, where known.
    """

    source: DataSource | CovarianceSource
    whole: Measurement
    members: list[Measurement]
    known: bool
    count: int | None
    volume: float | None


@dataclass(frozen=True, eq=False)
class Review:
    """The inputs of one `observable`, and the cautions that their checks have given so far.

    Attributes:
        mocks: Those of the covariance, if it is a suite's.
        joint: The covariance of all the observables that share one with it, scaled.
        rescaling: The factor that `scale` and `volume` have put on it.
        volume: What it is the covariance of after that, (Mpc/h)³, where known.
    """

    observable: TracerObservable
    analysis: Analysis
    cut: Cut
    data: Selection
    mocks: Selection | None
    calibration: Selection | None
    joint: JointCovariance
    rescaling: float
    volume: float | None
    cautions: list[Caution] = field(default_factory=list)

    def run(self, calibration_covariance: Array) -> None:
        """Make every check that needs no other observable."""
        settings = self.analysis.theory_error if self.fitted.observable != "xi" else None
        calibration = self.calibration if settings and not settings.file and settings.envelope != "inferred" else None
        for role, selection in {"data": self.data, "covariance": self.mocks, "calibration": calibration}.items():
            if selection:
                self._check_declared(role, selection)
        self._check_covariance_settings()
        observed = self.observed()
        if observed is None:
            return

        # Data and covariance are each judged by the other, so what shows without that is looked for first.
        self._check_not_multiplied("data", self.data, observed)
        desi = self.analysis.tracers[self.observable.tracer].desi
        is_desis = desi and desi == self.observable.covariance.file  # its systematics are unlike any Gaussian error
        is_analytic = self.observable.covariance.gaussian or self.observable.covariance.survey
        if not self.mocks and not is_analytic and not is_desis:
            self._check_matrix(observed)
        self._check_measurement("data", self.data, observed)
        if self.mocks and self.mocks.known:
            self._check_covariance_mocks(self.mocks, observed)
        if not is_analytic and not is_desis and (not self.mocks or self.mocks.known):
            self._check_noise(observed)
        if not self.mocks or self.mocks.known:
            with self.about("covariance", self.observable.covariance):
                covariances.check_scatter(
                    np.array([each.poles[self._judged] for each in self.data.members]), self.covariance
                )
        if calibration and calibration.known:
            self._check_calibration(calibration, observed, calibration_covariance)
        if settings and settings.file:
            self._check_stored_calibration(observed)

    @cached_property
    def _judged(self) -> Array:
        """The mask of the values that are judged: the bins that all multipoles fit, or else the first multipole's."""
        fitted = self.cut.fitted
        shared = fitted & fitted.all(axis=0)
        return shared if shared.any() else fitted & (np.arange(len(fitted)) == 0)[:, None]

    @cached_property
    def fitted(self) -> Measurement:
        """The data in those multipoles and bins."""
        member = mean_of(self.data.members)
        return take(member, member.ells[: self._judged.any(axis=1).sum()], np.flatnonzero(self._judged[0]))

    @cached_property
    def covariance(self) -> Array:
        """The covariance of those values."""
        rows = self._judged[self.cut.fitted]
        return self.joint.block(self.observable.name, self.observable.name)[np.ix_(rows, rows)]

    @cached_property
    def expected(self) -> Expectation:
        """The linear spectra that the data may follow."""
        return Expectation(self.analysis, self.observable)

    @property
    def shot_noise(self) -> float | None:
        """What the data or the tracer say it is, (Mpc/h)³."""
        return self.data.whole.shot_noise or (1 / self.observable.nbar if self.observable.nbar else None)

    @contextmanager
    def about(self, role: str, source: DataSource | CovarianceSource) -> Iterator[list[Caution]]:
        """Name the setting and its file or suite in an error, and in each caution added to the list that is yielded."""
        key = self.observable.covariance_key if role == "covariance" else f"{self.observable.key}.{role}"
        if source.origin or source.suite:
            key += f": {source.origin}" if source.origin else f": the suite '{source.suite}'"
        cautions: list[Caution] = []
        with error_context(key):
            yield cautions
        self.cautions.extend(replace(each, message=f"{key}: {each.message}") for each in cautions)

    def made_here(self, selection: Selection) -> bool:
        """Say whether hpclss makes these measurements itself, so that their units and order are right."""
        suite = declared.suite_of(self.analysis, selection.source)
        return bool(suite.generate if suite else getattr(selection.source, "synthetic", None))

    def _measured_here(self, selection: Selection) -> bool:
        """Say whether hpclss makes or measures these, and so has taken off their shot noise."""
        suite = declared.suite_of(self.analysis, selection.source)
        return self.made_here(selection) or bool(suite and not suite.spectra)

    def _said_to_differ(self, mocks: Selection) -> bool:
        """Say whether the data and `mocks` are declared to be of different cosmologies."""
        synthetic = self.observable.data.synthetic
        own, other = (declared.box_cosmology(self.analysis, each.source) for each in (self.data, mocks))
        return bool(synthetic and synthetic.cosmology) or bool(own and other and own != other)

    def _check_declared(self, role: str, selection: Selection) -> None:
        source = selection.source
        with self.about(role, source) as cautions:
            cautions += declared.check_redshift(self.analysis, self.observable, source, selection.members)
            cautions += declared.check_density(self.analysis, self.observable, source, selection.whole)
            if isinstance(source, DataSource) and selection.whole.observable not in REAL_SPACE:
                declared.check_distances(self.analysis, self.observable, source)

    def _check_covariance_settings(self) -> None:
        source = self.observable.covariance
        with error_context(f"tracers.{self.observable.tracer}"):
            parameters = plausibility.parameter_count(self.analysis, self.observable, self.fitted)
        is_first = self.observable.name == self.joint.names[0]  # which speaks for the joint vector
        boxes = [each.volume for each in (self.data, self.mocks, self.calibration) if each]
        with self.about("covariance", source) as cautions:
            declared.check_volume_units(source, self.fitted, boxes)
            if self.volume and self.data.volume:
                count = self.data.count or 1
                cautions += declared.check_volume(
                    source, self.volume, self.data.volume, count, self.made_here(self.data)
                )
            if self.joint.mocks and is_first:
                cautions += covariances.check_mock_count(self.joint.mocks, len(self.joint.matrix), parameters)
            is_analytic = source.gaussian or source.survey
            if not self.mocks and not is_analytic and self.fitted.observable not in ("bispectrum", "bao"):
                covariances.check_layout(self.covariance, self.fitted)
        if caution := self.joint.cautions.get(self.observable.name):
            self.cautions.append(caution)

    def observed(self) -> Observed | None:
        """Return the data's first multipoles with their covariance, or None if there is nothing to judge them by."""
        if self.fitted.observable not in get_args(TwoPoint) or self.observable.cross:
            return None
        observed = plausibility.first_multipoles(self.data.whole, self.fitted, self.covariance)
        if observed is None or not self.data.known:
            return None
        if not self.mocks or self.mocks.known:
            return observed
        if self.made_here(self.data) or len(observed.data.scale) < 2:
            return None
        volume = self.volume * min(1, self.rescaling) if self.volume else _SMALL_SURVEY
        rough = covariances.rough_covariance(observed.data, self.expected.linear, self.shot_noise or 0, volume)
        return replace(observed, covariance=rough)

    def _check_not_multiplied(self, role: str, selection: Selection, observed: Observed) -> None:
        if not self.made_here(selection):
            with self.about(role, selection.source):
                amplitudes.check_not_multiplied(observed.data, self.expected.linear, self.expected.flattest)

    def _check_measurement(self, role: str, selection: Selection, observed: Observed) -> None:
        if not self.made_here(selection):
            with self.about(role, selection.source) as cautions:
                shot_noise = selection.whole.shot_noise or self.shot_noise
                cautions += plausibility.check_measurement(
                    observed, self.expected, shot_noise, self._measured_here(selection)
                )

    def _check_noise(self, observed: Observed) -> None:
        """Compare the shot noise that a covariance from a file or from mocks shows with the tracer's."""
        if observed.data.observable not in ("multipoles", "Pgg") or (self.mocks and self.made_here(self.mocks)):
            return
        level = noise.unexpected_noise(observed, self.expected.linear, self.shot_noise or USUAL_SHOT_NOISE)
        if level is None:
            return
        scaled_by_noise = with_named_priors(self.analysis.model).priors in COMMON_PRIORS
        nbar = self.observable.nbar
        with self.about("covariance", self.observable.covariance) as cautions:
            if self.shot_noise:
                cautions += noise.check_not_understated(level, self.shot_noise, scaled_by_noise and bool(nbar))
            elif scaled_by_noise:
                cautions += noise.check_density_is_needless(level, USUAL_SHOT_NOISE)
        already_doubted = any(caution.kind == "shot_noise" for caution in self.cautions)
        if self.shot_noise and not self._measured_here(self.data):
            with self.about("data", self.data.source) as cautions:
                from_mocks = bool(self.joint.mocks)
                doubts = noise.check_taken_off(observed, self.expected.linear, level, self.shot_noise, from_mocks)
                cautions += [] if already_doubted else doubts

    def check_window(self, window: Bands) -> None:
        """Check the scale of a window from a file, unless that file holds the data too."""
        source = self.observable.window
        assert source
        file = source.matrix or source.multipoles
        if file != self.observable.data.origin:
            cautions = declared.check_window_scale(window, self.cut.ingredients()[0].ells[0] == 0)
            prefix = f"{self.observable.key}.window: {file}"
            self.cautions.extend(replace(each, message=f"{prefix}: {each.message}") for each in cautions)

    def _check_matrix(self, observed: Observed) -> None:
        """Compare a covariance from a file with the Gaussian one."""
        unscaled = replace(observed, covariance=observed.covariance / self.rescaling)
        with self.about("covariance", self.observable.covariance) as cautions:
            match = covariances.match_gaussian(unscaled, self.expected.linear, self.shot_noise)
            covariances.check_multipole_variances(self.covariance, self.fitted)
            if match:
                cautions += covariances.check_match(match, self.fitted, 1 / self.rescaling)
                cautions += covariances.check_noise_level(unscaled, self.expected.linear, match)
            if match and self.data.volume and self.rescaling == 1:
                cautions += plausibility.check_implied_volume(match, self.data.volume, self.data.count)

    def _check_covariance_mocks(self, mocks: Selection, observed: Observed) -> None:
        """Compare the mocks' mean with the data. Their small scales and their shot noise are free to differ."""
        simulated = plausibility.first_multipoles(mocks.whole, self.fitted, self.covariance)
        if simulated is None or mocks.source.suite == self.data.source.suite or self._said_to_differ(mocks):
            return
        self._check_not_multiplied("covariance", mocks, simulated)
        # A covariance that is rescaled to a larger volume may understate the noise of the data.
        observed = replace(observed, covariance=observed.covariance / min(1, self.rescaling))
        with self.about("covariance", mocks.source) as cautions:
            covariances.check_multipole_variances(self.covariance, self.fitted)
            cautions += amplitudes.check_same_tracer(
                observed, simulated.data, self.expected.linear, _ROUGH_MOCKS, damped=True
            )

    def _check_calibration(self, calibration: Selection, observed: Observed, of_mean: Array) -> None:
        """Check the calibration as the data are, and against them. `of_mean` is the covariance of its values."""
        simulated = plausibility.first_multipoles(calibration.whole, self.fitted, self.covariance)
        if simulated is None or np.array_equal(simulated.data.poles, observed.data.poles):
            return
        variance_ratio = of_mean.diagonal()[self._judged[self.cut.fitted]].sum() / np.trace(self.covariance)
        if simulated.data.ells == observed.data.ells:
            simulated = replace(simulated, covariance=observed.covariance * max(1, variance_ratio))
        self._check_not_multiplied("calibration", calibration, simulated)
        self._check_measurement("calibration", calibration, simulated)
        if self._said_to_differ(calibration):
            return
        difference = replace(observed, covariance=observed.covariance * (1 + variance_ratio))
        tolerance = _TUNED_MOCKS if self.made_here(calibration) == self.made_here(self.data) else _ROUGH_MOCKS
        with self.about("calibration", calibration.source) as cautions:
            cautions += amplitudes.check_same_tracer(difference, simulated.data, self.expected.linear, tolerance)

    def _check_stored_calibration(self, observed: Observed) -> None:
        """Compare the mocks behind `theory_error.file` with the data."""
        assert self.analysis.theory_error
        stored = plausibility.stored_calibration(self.analysis, self.observable.name, observed.data)
        if stored is None or self._said_to_differ(self.data):
            return
        role = f"data, against the mocks of theory_error.file {self.analysis.theory_error.file}"
        with self.about(role, self.data.source) as cautions:
            cautions += amplitudes.check_same_tracer(observed, stored, self.expected.linear, _TUNED_MOCKS)
