"""What each observable's likelihood starts from: data, covariance and calibration, checked and cut to its range."""

from collections.abc import Iterator, Mapping
from dataclasses import dataclass, field, replace
from functools import partial

import numpy as np

from hpclss.cautions import Caution
from hpclss.config.analysis import Analysis
from hpclss.config.inputs import CovarianceSource, DataSource
from hpclss.config.tracers import TracerObservable
from hpclss.core import Array, Measurement, Record
from hpclss.cosmology.parameters import CosmologyParameters
from hpclss.errors import error_context
from hpclss.pipeline.inputs.box_modes import box_side, checked_side
from hpclss.pipeline.inputs.covariances import JointCovariance, covariance_up_to, unscaled_covariances
from hpclss.pipeline.inputs.likelihood_files import check_likelihood_files
from hpclss.pipeline.inputs.sources import Cut, Sources, cut_members, cut_of
from hpclss.pipeline.inputs.synthetic import synthesise
from hpclss.pipeline.inputs.windows import fitted_window
from hpclss.pipeline.review import independence
from hpclss.pipeline.review.declared import distance_cosmology, same_volume, unscaled_volume
from hpclss.pipeline.review.joint import review_together
from hpclss.pipeline.review.observable import Review, Selection
from hpclss.pipeline.suites.mock_sets import Mocks, MockSet, mean_of, plan_suites, quickly_read
from hpclss.pipeline.suites.surveys.tracers import check_survey_tracers, compare_windows
from hpclss.theory.geometry import Bands


@dataclass(frozen=True, eq=False)
class TracerInputs:
    """The inputs of one of a tracer's observables, on its fitted multipoles and bins.

    Attributes:
        data: What is fitted.
        covariance: Ell-major and scaled, with no Hartlap or Percival factor, shape (n, n).
        covariance_mocks: How many mocks it was estimated from; None if it is exact.
        window: How the true spectrum appears in the data, unless it is just averaged in bins.
        calibration: The mean of the calibration mocks.
        calibration_covariance: The covariance of that mean, or without mocks that of the data's, shape (n, n).
        calibration_overlap: Whether the calibration is, or includes, the fitted data.
        fiducial: The cosmology in which the data's distances are measured; None for `cosmology.fiducial`.
        cautions: What is doubtful about these inputs.
        fitted: Which values of `data` the covariances are of, if its multipoles have ranges of their own.
        cross_covariances: Its covariance with each other observable of its joint vector, by name.
        box_size: The side of the cube over whose modes the model is averaged, Mpc/h.
        survey: The effective redshift, footprint and n(z), if the data are a suite on the sky.
    """

    data: Measurement
    covariance: Array
    covariance_mocks: int | None
    window: Bands | None = None
    calibration: Measurement | None = None
    calibration_covariance: Array | None = None
    calibration_overlap: bool = False
    fiducial: CosmologyParameters | None = None
    cautions: tuple[Caution, ...] = ()
    fitted: Array | None = None
    cross_covariances: Mapping[str, Array] = field(default_factory=dict)
    box_size: float | None = None
    survey: Record | None = None

    @property
    def fitted_sides(self) -> Array | None:
        """The centres of the three sides of each fitted value of a bispectrum, shape (n, 3)."""
        if self.data.observable != "bispectrum":
            return None
        sides = np.tile(self.data.bins.mean(axis=2), (len(self.data.ells), 1))
        return sides if self.fitted is None else sides[self.fitted.ravel()]

    def fitted_values(self, measurement: Measurement) -> Array:
        """Return the values of the data or the calibration that are fitted, shape (n,)."""
        return measurement.poles.ravel() if self.fitted is None else measurement.poles[self.fitted]


@dataclass(frozen=True)
class _Scaling:
    """What `scale` and `volume` do to a covariance.

    Attributes:
        factors: What they multiply it by, in turn.
        mock_volume: The volume of one of its mocks, (Mpc/h)³, where known.
        described: The volume that it describes before that, (Mpc/h)³, where known.
    """

    factors: tuple[float, float]
    mock_volume: float | None
    described: float | None

    @property
    def factor(self) -> float:
        return self.factors[0] * self.factors[1]


def _selection(source: DataSource | CovarianceSource, cut: Cut | None, sources: Sources) -> Selection:
    """Return what `source` names, with its members in the fitted form if a `cut` is given."""
    members = sources.members(source)
    whole = mean_of(members)
    if cut:
        members = cut_members(cut, source, sources)
    if source.suite is None:
        side = source.box_size if isinstance(source, DataSource) and source.origin else None
        volume = whole.volume or (side**3 if side else None)
        return Selection(source, whole, members, True, source.mocks or whole.mocks, volume)
    count = sum(member.mocks or 1 for member in members) * sources.count(source) // len(members)
    volume = sources.volume(source) or whole.volume
    return Selection(source, whole, members, source.suite in sources.measured, count, volume)


def _calibration_covariance(
    source: CovarianceSource, matrix: Array, volume: float | None, cut: Cut, data: Selection, calibration: Selection
) -> Array:
    """Return the covariance of the mean of `calibration`, from the unscaled `matrix`, which describes `volume`.

    A file may need `scale` to become one mock's, or `scale` may take it from one mock's to the mean's, or it may be
    the mean's already. The number of mocks tells the first two apart, and their scatter all three.
    """
    counts = [each.count for each in (data, calibration) if each.count and each.count > 1]
    scaled_to_mean = not source.mock_volume and any(same_volume(source.scale * n, 1) for n in counts)
    scale = 1 if source.suite or scaled_to_mean else source.scale
    calibration_volume = calibration.volume or source.mock_volume
    in_mock_volumes = calibration_volume / volume if calibration_volume and volume else 1
    one_mock = matrix * scale
    if not source.suite and calibration.known and len(calibration.members) > 2:
        variances = np.var([member.poles[cut.fitted] for member in calibration.members], axis=0, ddof=1)
        scatter = in_mock_volumes * np.mean(variances / np.diag(one_mock))
        factors = np.array([1, 1 / scale, *counts])
        if scatter > 1.5:  # a mock's variance is seldom modelled worse than this
            one_mock = one_mock * factors[np.abs(np.log(factors / scatter)).argmin()]
    return one_mock / (in_mock_volumes * (calibration.count or 1))


def _scaling(source: CovarianceSource, data: Selection, mocks: Selection | None) -> _Scaling:
    volume = source.gaussian.volume if source.gaussian else mocks.volume if mocks else source.mock_volume
    described = unscaled_volume(source, volume, needed=bool(data.volume or source.volume))
    if not source.volume:
        return _Scaling((source.scale, 1.0), volume, described)
    if not (volume := volume or described):
        missing = f"'box_size' of the suite '{source.suite}'" if mocks else "'mock_volume' that it describes"
        raise ValueError(f"rescaling to 'volume' needs the {missing}")
    return _Scaling((source.scale, volume / source.volume), volume, described)


def _scaled(joint: JointCovariance, scalings: Mapping[str, _Scaling]) -> JointCovariance:
    """Scale each observable's covariance by its own factors, which leaves every correlation as it is."""
    matrix = joint.matrix
    for factors in np.array([scalings[name].factors for name in joint.observable]).T:
        matrix = matrix * (factors[0] if np.ptp(factors) == 0 else np.sqrt(np.outer(factors, factors)))
    return replace(joint, matrix=matrix)


def _with_noise(
    joint: JointCovariance,
    observables: Mapping[str, TracerObservable],
    cuts: Mapping[str, Cut],
    data: Mapping[str, Selection],
) -> dict[str, Selection]:
    """Return the synthetic data of `joint` that have a seed, with one draw from their joint covariance added."""
    synthetic = {name: observables[name].data.synthetic for name in joint.names}
    seeds = {name: [each.seed, *name.encode()] for name, each in synthetic.items() if each and each.seed is not None}
    if not seeds:
        return {}
    seeded = joint.of(list(seeds))
    draws = [np.random.default_rng(seed).standard_normal(cuts[name].size) for name, seed in seeds.items()]
    noise = np.linalg.cholesky(seeded.matrix) @ np.concatenate(draws)
    noisy = {}
    for name in seeds:
        mean = mean_of(data[name].members)
        mean.poles[cuts[name].fitted] += noise[seeded.rows(name)]
        noisy[name] = replace(data[name], members=[mean])
    return noisy


def _window(observable: TracerObservable, cut: Cut) -> Bands | None:
    with error_context(f"{observable.key}.window"):
        if observable.window and observable.data.synthetic:
            raise ValueError("synthetic data are those of a periodic box")
        return fitted_window(observable.window, cut) if observable.window else None


def _calibration(observable: TracerObservable, cut: Cut, sources: Sources) -> Selection | None:
    if not (source := observable.calibration):
        return None
    with error_context(f"{observable.key}.calibration"):
        if source.synthetic and source.synthetic.seed is not None:
            raise ValueError("only data can be drawn with noise")
        calibration = _selection(source, cut, sources)
        if calibration.whole.poisson != cut.whole.poisson:
            raise ValueError("one of it and the data holds its Poisson noise, and the other does not")
    return calibration


def _joint_inputs(
    analysis: Analysis,
    unscaled: JointCovariance,
    cuts: Mapping[str, Cut],
    sources: Mapping[str, Sources],
    data: Mapping[str, Selection],
) -> Iterator[tuple[TracerInputs, Review]]:
    """Yield the inputs of the observables that share one covariance, each with the review that it has passed alone."""
    everyone = analysis.observables
    observables = {name: everyone[name] for name in unscaled.names}
    mocks = {}
    scalings = {}
    for name, observable in observables.items():
        source = observable.covariance
        with error_context(observable.covariance_key):
            mocks[name] = None if source.suite is None else _selection(source, None, sources[name])
            scalings[name] = _scaling(source, data[name], mocks[name])
    joint = _scaled(unscaled, scalings)
    data = {**data, **_with_noise(joint, observables, cuts, data)}

    for name, observable in observables.items():
        cut, scaling, covariance = cuts[name], scalings[name], joint.block(name, name)
        geometry = sources[name].sets[observable.data.suite].geometry if observable.data.suite else None
        window = fitted_window(geometry.bands, cut) if geometry else _window(observable, cut)
        calibration = _calibration(observable, cut, sources[name])
        of_mean = _calibration_covariance(
            observable.covariance,
            unscaled.block(name, name),
            scaling.mock_volume,
            cut,
            data[name],
            calibration or data[name],
        )
        volume = scaling.described / scaling.factor if scaling.described else None
        up_to = partial(covariance_up_to, name=name, analysis=analysis, cuts=cuts, sources=sources)
        review = Review(
            observable, analysis, cut, data[name], mocks[name], calibration, joint, scaling.factor, volume, up_to
        )
        review.run(of_mean)
        if window and not geometry:
            review.check_window(window)
        mean = mean_of(data[name].members)
        with error_context(f"{observable.key}.data"):
            box_size, doubts = checked_side(observable, mean, box_side(observable, mean, data[name].volume))
        inputs = TracerInputs(
            mean,
            covariance,
            joint.mocks,
            window,
            calibration=mean_of(calibration.members) if calibration else None,
            # Without a calibration, only a mean of several mocks is known better than its covariance says.
            calibration_covariance=of_mean if calibration else min(of_mean, covariance, key=np.trace),
            calibration_overlap=bool(
                calibration and independence.share_values(data[name].members, calibration.members)
            ),
            fiducial=distance_cosmology(analysis, observable),
            cautions=(*doubts, *compare_windows(observable, cut, sources[name])),
            fitted=None if cut.fitted.all() else cut.fitted,
            cross_covariances={other: joint.block(name, other) for other in observables if other != name},
            box_size=box_size,
            survey=geometry.overview() if geometry else None,
        )
        yield inputs, review


def tracer_inputs(
    analysis: Analysis, sets: Mapping[str, MockSet], measured: Mapping[str, Mocks]
) -> dict[str, TracerInputs]:
    """Return the inputs of each of `analysis.observables`, from the suites `sets` and their mocks in `measured`.

    Raises:
        InputError: If the inputs contradict each other, or cannot be what they are said to be.
    """
    check_survey_tracers(analysis)
    sources = {}
    cuts = {}
    data = {}
    for name, observable in analysis.observables.items():
        sources[name] = Sources(sets, measured, partial(synthesise, analysis, observable))
        with error_context(f"{observable.key}.data"):
            cuts[name] = cut_of(observable, mean_of(sources[name].members(observable.data)))
            data[name] = _selection(observable.data, cuts[name], sources[name])
    independence.check_combinations(analysis, cuts)
    covariances = unscaled_covariances(analysis, cuts, sources)
    independence.check_cross_spectra(analysis, cuts, covariances)
    members = {name: each.members for name, each in data.items() if each.known}
    independence.check_tracers(analysis, sets, cuts, members, covariances)
    inputs = {}
    reviews = {}
    for covariance in covariances:
        for each, review in _joint_inputs(analysis, covariance, cuts, sources, data):
            inputs[review.observable.name] = each
            reviews[review.observable.name] = review
    review_together(reviews)
    return {name: replace(inputs[name], cautions=(*reviews[name].cautions, *inputs[name].cautions)) for name in cuts}


def check_inputs(analysis: Analysis) -> dict[str, TracerInputs]:
    """Make every check that needs no mock measured, and return the inputs with stand-ins for those mocks.

    Raises:
        InputError: Naming the key or file, and the cause.
    """
    sets = plan_suites(analysis)
    independence.check_suite_files(analysis, sets)
    independence.check_external(analysis)
    check_likelihood_files(analysis)
    return tracer_inputs(analysis, sets, quickly_read(analysis, sets))
