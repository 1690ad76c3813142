"""Check one observable's inputs against each other, in an order that names the likeliest cause."""

from collections.abc import Callable, Iterator
from contextlib import contextmanager
from dataclasses import dataclass, field, replace
from functools import cached_property, partial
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
_NOISE_LIMITS = (noise.SCALES[1], 0.25, 0.2)  # h/Mpc; the first that the inputs reach is used
_FEWEST_FOR_NOISE = 10  # mocks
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
        up_to: Gives the data and their unscaled covariance up to any wavenumber, or None if they end before it.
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
    up_to: Callable[[float], tuple[Measurement, Array] | None]
    cautions: list[Caution] = field(default_factory=list)

    def run(self, calibration_covariance: Array) -> None:
        """Make every check that needs no other observable."""
        settings = self.analysis.theory_error if self.fitted.observable != "xi" else None
        calibration = self.calibration if settings and not settings.file and settings.envelope != "inferred" else None
        for role, selection in {"data": self.data, "covariance": self.mocks, "calibration": calibration}.items():
            if selection:
                self._check_declared(role, selection)
        self._check_covariance_settings()
        if self.data.known and self.joint.known:
            with self.about("data", self.data.source):
                covariances.check_not_errors(self.fitted, self.covariance / self.rescaling)
        observed = self.observed()
        if observed is None:
            return

        # Data and covariance are each judged by the other, so what shows without that is looked for first.
        self._check_not_multiplied("data", self.data, observed)
        desi = self.analysis.tracers[self.observable.tracer].desi
        is_desis = desi and desi == self.observable.covariance.file  # its systematics are unlike any Gaussian error
        is_analytic = self.observable.covariance.gaussian or self.observable.covariance.survey
        is_file = not self.mocks and not is_analytic and not is_desis
        match = self._check_matrix(observed) if is_file else None
        self._check_measurement("data", self.data, observed)
        if self.mocks and self.mocks.known:
            self._check_covariance_mocks(self.mocks, observed)
        if is_analytic:
            self._check_noise_of_scatter(observed)
        elif is_file or (self.mocks and self.mocks.known):
            is_judged = self._check_noise(observed)
            if match and not is_judged:
                with self.about("covariance", self.observable.covariance) as cautions:
                    cautions += covariances.check_noise_level(self._unscaled(observed), self.expected.linear, match)
        if is_file:
            self._check_geometry(observed)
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

    def _noise_level(self, observed: Observed) -> noise.NoiseLevel | None:
        """Return any unexpected shot noise that the covariance shows. Bins beyond the fitted ones may sharpen it."""
        measure = partial(
            noise.unexpected_noise,
            linear=self.expected.linear,
            expected=self.shot_noise or USUAL_SHOT_NOISE,
            mocks=self.joint.mocks,
        )
        level = measure(observed)
        if level is None:
            return None
        for limit in (each for each in _NOISE_LIMITS if each > self.observable.range[1]):
            if unfitted := self.up_to(limit):
                data, matrix = unfitted
                wider = plausibility.first_multipoles(self.data.whole, data, self.rescaling * matrix)
                sharper = measure(wider) if wider else None
                return sharper if sharper and sharper.agrees_with(level) else level
        return level

    def _check_noise(self, observed: Observed) -> bool:
        """Compare the shot noise that a covariance from a file or from mocks shows with the tracer's.

        Returns:
            Whether it could be measured, and is not near the tracer's.
        """
        if observed.data.observable not in ("multipoles", "Pgg") or (self.mocks and self.made_here(self.mocks)):
            return False
        level = self._noise_level(observed)
        if level is None:
            return False
        source = self.observable.covariance
        has_nbar = bool(self.observable.nbar)
        from_mocks = bool(self.joint.mocks)
        with self.about("covariance", source) as cautions:
            if self.shot_noise:
                cautions += noise.check_not_understated(level, self.shot_noise, has_nbar)
            elif with_named_priors(self.analysis.model).priors in COMMON_PRIORS:
                cautions += noise.check_density_is_needless(level, USUAL_SHOT_NOISE)
        if self.shot_noise and not self._measured_here(self.data):
            with self.about("data", self.data.source) as cautions:
                doubts = noise.check_taken_off(observed, self.expected.linear, level, self.shot_noise, from_mocks)
                cautions += [] if self._doubts_noise else doubts
        if self.shot_noise and not self._doubts_noise:
            with self.about("covariance", source) as cautions:
                cautions += noise.check_not_overstated(level, self.shot_noise, has_nbar, from_mocks)
        return True

    @property
    def _doubts_noise(self) -> bool:
        return any(caution.kind == "shot_noise" for caution in self.cautions)

    def _check_noise_of_scatter(self, observed: Observed) -> None:
        """Compare the tracer's nbar with the scatter of the data's own mocks, where the covariance is made from it.

        This only gives a caution, since mocks with fixed amplitudes scatter otherwise.
        """
        members, nbar = self.data.members, self.observable.nbar
        is_auto = observed.data.observable in ("multipoles", "Pgg")
        if not nbar or not is_auto or self.data.whole.shot_noise or len(members) < _FEWEST_FOR_NOISE:
            return
        variances = np.var([each.poles[self._judged] for each in members], axis=0, ddof=1) / len(members)
        scatter = plausibility.first_multipoles(self.data.whole, self.fitted, np.diag(variances))
        if not scatter or not variances.all():
            return
        if level := noise.unexpected_noise(scatter, self.expected.linear, 1 / nbar, len(members)):
            with self.about("data", self.data.source) as cautions:
                cautions += noise.check_not_understated(level, 1 / nbar, may_refuse=False)
                cautions += noise.check_not_overstated(level, 1 / nbar, may_refuse=False, from_mocks=True)

    def _check_geometry(self, observed: Observed) -> None:
        """Compare the correlations in a file's covariance with those that the data's box or window implies."""
        suite = declared.suite_of(self.analysis, self.data.source)
        if observed.data.observable != "multipoles" or self.observable.data.synthetic or (suite and suite.on_sky):
            return
        has_window = bool(self.observable.window)
        has_modes = self.data.whole.modes is not None
        in_a_box = not has_window and self.data.volume
        with self.about("covariance", self.observable.covariance) as cautions:
            if not in_a_box:
                cautions += covariances.check_mixing(observed, self.joint.mocks, has_window)
            if self.joint.mocks and (in_a_box or (has_modes and not has_window)):
                noisiest = replace(observed, covariance=observed.covariance / min(1, self.rescaling))
                covariances.check_anisotropy(noisiest, self.expected.linear, self.shot_noise, self.joint.mocks)

    def check_window(self, window: Bands) -> None:
        """Check the scale of a window from a file, unless that file holds the data too."""
        source = self.observable.window
        assert source
        file = source.matrix or source.multipoles
        if file != self.observable.data.origin:
            cautions = declared.check_window_scale(window, self.cut.ingredients()[0].ells[0] == 0)
            prefix = f"{self.observable.key}.window: {file}"
            self.cautions.extend(replace(each, message=f"{prefix}: {each.message}") for each in cautions)

    def _unscaled(self, observed: Observed) -> Observed:
        return replace(observed, covariance=observed.covariance / self.rescaling)

    def _check_matrix(self, observed: Observed) -> covariances.GaussianMatch | None:
        """Compare a covariance from a file with the Gaussian one, and return their match."""
        with self.about("covariance", self.observable.covariance) as cautions:
            is_averaged = covariances.is_averaged_over_axes(observed)
            gaussian_part = self._unscaled(observed.monopole() if is_averaged else observed)
            match = covariances.match_gaussian(gaussian_part, self.expected.linear, self.shot_noise)
            if is_averaged:
                message = "its quadrupole is as precise as a mean over three lines of sight: are the data such a mean?"
                cautions.append(Caution("covariance_shape", message))
            else:
                covariances.check_multipole_variances(self.covariance, self.fitted)
            if match:
                cautions += covariances.check_match(match, self.fitted, 1 / self.rescaling)
            if match and self.data.volume and (self.rescaling == 1 or not self.volume):
                cautions += plausibility.check_implied_volume(match, self.rescaling, self.data.volume, self.data.count)
        return match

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
