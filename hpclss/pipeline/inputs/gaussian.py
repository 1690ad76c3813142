"""The Gaussian covariance of the observables of one volume.

Spectra are correlated with each other and with the BAO parameters. At this order the bispectrum is independent of both.
"""

from collections.abc import Mapping, Sequence
from dataclasses import dataclass, replace
from functools import cached_property

import numpy as np

from hpclss.config.analysis import Analysis
from hpclss.config.inputs import GaussianCovariance
from hpclss.config.tracers import TracerObservable
from hpclss.consistency.linear import bias_from_monopole
from hpclss.core import BAO_QUANTITIES, Array, LinearSpectrum
from hpclss.covariance.bao import Reconstructed
from hpclss.covariance.bispectrum import bispectrum_covariance
from hpclss.covariance.cross import Pair, multitracer_covariance
from hpclss.covariance.gaussian import expected_power, gaussian_covariance, kaiser_multipoles
from hpclss.errors import error_context
from hpclss.formats.binning import TOLERANCE, rows_of
from hpclss.numerics.interpolation import log_interpolate
from hpclss.numerics.triangles import in_triangle_bins
from hpclss.pipeline.inputs.sources import Cut, Sources
from hpclss.pipeline.inputs.synthetic import linear_theory
from hpclss.theory.basis import Sample
from hpclss.theory.loops import GRID
from hpclss.theory.priors import nuisance_rules
from hpclss.theory.resummations.wiggle import split_wiggles

_LINEAR_SCALES = 0.1  # h/Mpc, below which the monopole gives b1
_SPECTRA = ("multipoles", "combination", "Pgg")


def _pair(observable: TracerObservable) -> Pair:
    return observable.cross or (observable.tracer, observable.tracer)


def _settings(observable: TracerObservable) -> GaussianCovariance:
    assert observable.covariance.gaussian
    return observable.covariance.gaussian


def _weights(cut: Cut, bins: Array) -> Array:
    """Return the weight of P0, P2 and P4 in each of `bins` in each fitted value, shape (values, 3 × len(bins))."""
    multipoles, needed, weights = cut.ingredients()
    columns = np.array(multipoles.ells)[:, None] // 2 * len(bins) + rows_of(bins, cut.like.bins)
    matrix = np.zeros((cut.size, 3 * len(bins)))
    matrix[:, columns[needed]] = weights
    return matrix


def _where_known(weights: Array, matrix: Array) -> Array:
    """Return `weights` @ `matrix`, in which NaN matters only where it has a weight."""
    return np.where((weights != 0) @ np.isnan(matrix), np.nan, weights @ np.nan_to_num(matrix))


@dataclass(frozen=True, eq=False)
class _Volume:
    """The observables of one Gaussian covariance, `group`, and the `cuts` of all that may supply a spectrum for it."""

    analysis: Analysis
    group: Sequence[TracerObservable]
    cuts: Mapping[str, Cut]

    def linear(self, observable: TracerObservable) -> LinearSpectrum:
        return linear_theory(self.analysis, self.analysis.cosmology.fiducial).spectrum(observable.z)

    def statistic(self, observable: TracerObservable) -> str:
        return self.cuts[observable.name].like.observable

    def measured(self, pair: Pair) -> list[TracerObservable]:
        """Return the observables whose data hold the monopole of the spectrum of a `pair` of tracers."""
        return [
            each
            for each in self.analysis.observables.values()
            if set(_pair(each)) == set(pair)
            and (whole := self.cuts[each.name].whole).observable in ("multipoles", "Pgg")
            and whole.ells[0] == 0
        ]

    def shot_noise(self, observable: TracerObservable) -> float:
        if observable.cross:
            return 0.0
        stated = [self.cuts[each.name].whole.shot_noise for each in (observable, *self.measured(_pair(observable)))]
        return next(filter(None, stated), 1 / observable.nbar if observable.nbar else 0.0)

    @cached_property
    def spectra(self) -> list[TracerObservable]:
        return [each for each in self.group if self.statistic(each) in _SPECTRA]

    @cached_property
    def bins(self) -> Array:
        """The bins in k that any of the spectra fits."""
        bins = np.concatenate([self.cuts[each.name].like.bins for each in self.spectra])
        bins = bins[np.argsort(bins[:, 0])]
        slack = TOLERANCE * np.diff(bins).min()
        bins = bins[np.append(True, np.abs(np.diff(bins, axis=0)).max(axis=1) > slack)]
        if np.any(bins[1:, 0] < bins[:-1, 1] - slack):
            raise ValueError("spectra that share a Gaussian covariance need the same bins wherever they overlap")
        return bins

    def power(self, pair: Pair) -> Array:
        """Return P0, P2 and P4 of a `pair` of tracers with shot noise in `bins`, or NaN where no data have them."""
        power = np.full((3, len(self.bins)), np.nan)
        for each in self.spectra:
            if _pair(each) == pair and _settings(each).kaiser:
                linear = self.linear(each)
                f = 0.0 if self.statistic(each) == "Pgg" else linear.f
                shape = log_interpolate(linear.k, linear.p, self.bins.mean(axis=1))
                power = kaiser_multipoles(shape, self.kaiser_b1(each), f)
                power[0] += self.shot_noise(each)
                return power
        for each in reversed(self.measured(pair)):
            whole = self.cuts[each.name].whole
            distances = np.abs(self.bins[:, None] - whole.bins).max(axis=2)
            columns, rows = np.nonzero(distances < TOLERANCE * np.diff(self.bins))
            power[:, columns] = 0
            power[np.ix_(np.array(whole.ells) // 2, columns)] = expected_power(whole, self.shot_noise(each))[:, rows]
        power[1:] = np.nan_to_num(power[1:])
        return power

    def of_spectra(self, first: TracerObservable, second: TracerObservable) -> Array:
        tracers = dict.fromkeys([*_pair(first), *_pair(second)])
        power = {(one, other): self.power((one, other)) for one in tracers for other in tracers}
        volume = _settings(first).volume
        size = 3 * len(self.bins)
        matrix = multitracer_covariance([_pair(first), _pair(second)], (0, 2, 4), self.bins, power, volume)
        rows, columns = (_weights(self.cuts[each.name], self.bins) for each in (first, second))
        block = _where_known(columns, _where_known(rows, matrix[:size, size:]).T).T
        if np.isnan(block).any():
            raise ValueError(
                f"a Gaussian covariance of {first.name} needs the multipoles of every spectrum of "
                f"{' and '.join(tracers)}, from P0 on, in all its bins; or for one tracer 'kaiser: true'"
            )
        return block

    def boost(self, observable: TracerObservable) -> tuple[Array, Array] | None:
        """Return wavenumbers, and the tracer's monopole over the linear spectrum there, if its data have one."""
        if not (measured := self.measured(_pair(observable))):
            return None
        whole, linear = self.cuts[measured[0].name].whole, self.linear(observable)
        usable = np.isfinite(whole.poles[0]) & (whole.poles[0] != 0)
        return whole.k[usable], whole.poles[0, usable] / log_interpolate(linear.k, linear.p, whole.k[usable])

    def b1(self, observable: TracerObservable) -> float:
        if b1 := _settings(observable).b1:
            return b1
        k, boost = self.boost(observable) or (np.zeros(0), np.zeros(0))
        if not (large := k < _LINEAR_SCALES).any():
            raise ValueError(f"give 'b1': the tracer has no power spectrum below {_LINEAR_SCALES} h/Mpc to fit it to")
        f = 0.0 if self.statistic(observable) == "Pgg" else self.linear(observable).f
        return bias_from_monopole(float(np.average(boost[large], weights=k[large] ** 2)), f)

    def kaiser_b1(self, observable: TracerObservable) -> float:
        """Return the bias of a Kaiser spectrum: as given, or as the model fixes it for matter, or else the data's."""
        if b1 := _settings(observable).b1:
            return b1
        model, tracer = self.analysis.model, self.analysis.tracers[observable.tracer]
        sample = Sample("Pgg" if self.statistic(observable) == "Pgg" else "multipoles", (0, 2), observable.nbar)
        named_set = nuisance_rules(model.model_copy(update={"nuisance": {}}), sample, {})
        rule = {**named_set, **model.nuisance, **tracer.nuisance}["b1"]
        return rule if isinstance(rule, float) else self.b1(observable)

    def of_bispectrum(self, observable: TracerObservable) -> Array:
        """Return its covariance for the Kaiser spectrum, rescaled to the trend of the data's own monopole."""
        cut, linear, settings = self.cuts[observable.name], self.linear(observable), _settings(observable)
        b1, noise = self.b1(observable), self.shot_noise(observable)
        trend = np.polynomial.Polynomial([1.0])
        if not settings.kaiser and (measured := self.boost(observable)):
            k, boost = measured
            if (
                inside := k <= max(cut.like.bins.max(), _LINEAR_SCALES)
            ).sum() > 3 and k.max() >= cut.like.centres.max():
                kaiser = kaiser_multipoles(np.ones(1), b1, linear.f)[0]
                trend = np.polynomial.Polynomial.fit(k[inside], boost[inside] / kaiser, 1, w=k[inside])

        def power(k: Array, mu: Array) -> Array:
            return trend(k) * (b1 + linear.f * mu**2) ** 2 * log_interpolate(linear.k, linear.p, k) + noise

        suite = self.analysis.suites[observable.data.suite] if observable.data.suite else None
        box = suite.box_size**3 if suite and suite.box_size else cut.whole.volume
        counts = cut.like.modes * (settings.volume / box) ** 2 if box and cut.like.modes is not None else None
        matrix = bispectrum_covariance(cut.like.ells, in_triangle_bins(cut.like.bins), power, settings.volume, counts)
        return matrix[np.ix_(cut.fitted.ravel(), cut.fitted.ravel())]

    def of_bao(self, bao: TracerObservable, other: TracerObservable) -> Array:
        """Return the covariance of BAO parameters with themselves, or with a spectrum of their tracer."""
        linear, data = self.linear(bao), self.cuts[bao.name].whole
        smooth, wiggles = split_wiggles(linear)
        linear = replace(linear, k=GRID.k, p=smooth + wiggles, no_wiggle=smooth)
        field = Reconstructed(linear, self.b1(bao), self.shot_noise(bao), _settings(bao).volume)
        quantities = [BAO_QUANTITIES[index] for index in data.ells]
        if other is bao:
            return field.covariance(quantities, data.poles[:, 0])
        moments = field.covariance_with_spectrum(quantities, data.poles[:, 0], self.bins, self.power(_pair(other)))
        return _where_known(_weights(self.cuts[other.name], self.bins), moments.reshape(len(quantities), -1).T).T

    def of_one(self, observable: TracerObservable) -> Array:
        """Return the covariance of a two-point function that is correlated with nothing else."""
        cut, settings = self.cuts[observable.name], _settings(observable)
        multipoles, needed, weights = cut.ingredients()
        is_kaiser = settings.kaiser and self.statistic(observable) in _SPECTRA
        matrix = gaussian_covariance(
            cut.whole,
            rows_of(cut.whole.bins, cut.like.bins),
            multipoles.ells,
            settings.volume,
            self.shot_noise(observable),
            lambda: self.linear(observable),
            self.kaiser_b1(observable) if is_kaiser else settings.b1,
            settings.kaiser,
        )
        return weights @ matrix[np.ix_(needed.ravel(), needed.ravel())] @ weights.T

    def block(self, first: TracerObservable, second: TracerObservable) -> Array:
        """Return the covariance of one observable's fitted values with another's, or with themselves."""
        statistics = self.statistic(first), self.statistic(second)
        if "bispectrum" in statistics and first is not second:
            return np.zeros((self.cuts[first.name].size, self.cuts[second.name].size))
        if "bispectrum" in statistics:
            return self.of_bispectrum(first)
        if "bao" in statistics:
            return self.of_bao(first, second) if statistics[0] == "bao" else self.of_bao(second, first).T
        is_alone = sum(self.statistic(each) != "bispectrum" for each in self.group) == 1
        if is_alone and not first.cross and self.cuts[first.name].whole.observable != "combination":
            return self.of_one(first)
        return self.of_spectra(first, second)

    def check(self, observable: TracerObservable) -> None:
        """Refuse an observable for which the covariance lacks a setting, or a formula."""
        statistic, settings = self.statistic(observable), _settings(observable)
        if not (self.shot_noise(observable) or observable.cross or statistic == "Pmm" or settings.kaiser):
            raise ValueError("a Gaussian covariance needs the tracer's 'nbar', for the shot noise")
        if settings.volume != _settings(self.group[0]).volume:
            raise ValueError(f"its volume must be that of {self.group[0].tracer}, whose modes it shares")
        if settings.kaiser and any(each.cross for each in self.group):
            raise ValueError("'kaiser' is for one tracer; a cross-spectrum takes the power from the data")
        for other in self.group:
            statistics = {statistic, self.statistic(other)}
            independent = other is observable or ("bispectrum" in statistics and len(statistics) == 2)
            of_one_tracer = other.tracer == observable.tracer and len(statistics) == 2
            known = statistics <= {*_SPECTRA} or (of_one_tracer and statistics <= {*_SPECTRA, "bao"})
            if not (independent or known) or (observable.cross and statistic not in _SPECTRA):
                raise ValueError(
                    f"there is no Gaussian covariance of {observable.name} with {other.name}; use a file or mocks"
                )


def joint_gaussian_covariance(
    analysis: Analysis, group: Sequence[TracerObservable], cuts: Mapping[str, Cut], sources: Mapping[str, Sources]
) -> Array | None:
    """Return the covariance of the fitted values of `group`, or None if the data that it needs are not measured yet."""
    volume = _Volume(analysis, group, cuts)
    for each in group:
        with error_context(each.covariance_key):
            volume.check(each)
    tracers = {tracer for each in group for tracer in (each.tracer, *_pair(each))}
    for each in analysis.observables.values():
        if each.tracer in tracers and each.data.suite and each.data.suite not in sources[each.name].measured:
            return None
    blocks = {}
    for row, first in enumerate(group):
        for second in group[: row + 1]:
            with error_context(first.covariance_key):
                block = volume.block(first, second)
            blocks[second, first] = block.T
            blocks[first, second] = block
    return np.block([[blocks[first, second] for second in group] for first in group])
