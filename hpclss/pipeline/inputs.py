"""What each tracer's likelihood starts from: data, covariance and calibration, checked and cut to the fitted bins."""

from collections.abc import Mapping, Sequence
from dataclasses import dataclass, replace
from functools import partial

import numpy as np

from hpclss.cautions import Caution
from hpclss.config.analysis import Analysis, Tracer
from hpclss.config.inputs import CovarianceSource, DataSource
from hpclss.core import Array, Measurement
from hpclss.cosmology.parameters import CosmologyParameters
from hpclss.errors import error_context
from hpclss.pipeline import independence
from hpclss.pipeline.covariances import unscaled_covariance
from hpclss.pipeline.declared import distance_cosmology, same_volume, unscaled_volume
from hpclss.pipeline.mock_sets import Mocks, MockSet, mean_of, plan_suites, quickly_read
from hpclss.pipeline.review import Review, Selection
from hpclss.pipeline.sources import Sources, cut_like, fitted_rows
from hpclss.pipeline.synthetic import synthesise
from hpclss.pipeline.windows import read_window
from hpclss.theory.geometry import Bands


@dataclass(frozen=True, eq=False)
class TracerInputs:
    """One tracer's inputs on its fitted multipoles and bins.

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


def _selection(source: DataSource | CovarianceSource, like: Measurement | None, sources: Sources) -> Selection:
    """Return what `source` names, with its members cut to the multipoles and bins of `like` if that is given."""
    members = sources.members(source)
    whole = mean_of(members)
    if like:
        members = cut_like(like, source, sources)
    if source.suite is None:
        return Selection(source, whole, members, True, source.mocks or whole.mocks, whole.volume)
    count = sum(member.mocks or 1 for member in members)
    volume = sources.volume(source) or whole.volume
    return Selection(source, whole, members, source.suite in sources.measured, count, volume)


def _fitted_selection(tracer: Tracer, sources: Sources) -> Selection:
    whole = mean_of(sources.members(tracer.data))
    ells = tracer.ells if whole.observable in ("multipoles", "xi") else (0,)
    like = replace(whole, ells=ells, bins=whole.bins[fitted_rows(whole.bins, tracer.range)])
    return _selection(tracer.data, like, sources)


def _calibration_covariance(
    source: CovarianceSource, matrix: Array, volume: float | None, data: Selection, calibration: Selection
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
        variances = np.var([member.poles.ravel() for member in calibration.members], axis=0, ddof=1)
        scatter = in_mock_volumes * np.mean(variances / np.diag(one_mock))
        factors = np.array([1, 1 / scale, *counts])
        if scatter > 1.5:  # a mock's variance is seldom modelled worse than this
            one_mock = one_mock * factors[np.abs(np.log(factors / scatter)).argmin()]
    return one_mock / (in_mock_volumes * (calibration.count or 1))


def _with_noise(data: Measurement, covariance: Array, seed: Sequence[int]) -> Measurement:
    noise = np.linalg.cholesky(covariance) @ np.random.default_rng(seed).standard_normal(len(covariance))
    return replace(data, poles=data.poles + noise.reshape(data.poles.shape))


def _tracer_inputs(name: str, analysis: Analysis, sources: Sources, data: Selection) -> TracerInputs:
    tracer = analysis.tracers[name]
    source = tracer.covariance
    mean = mean_of(data.members)

    with error_context(f"tracers.{name}.window"):
        if tracer.window and tracer.data.synthetic:
            raise ValueError("synthetic data are those of a periodic box")
        window = read_window(tracer.window, data.whole, mean) if tracer.window else None

    with error_context(f"tracers.{name}.covariance"):
        matrix, count = unscaled_covariance(analysis, tracer, data.whole, mean, sources)
        mocks = None if source.suite is None else _selection(source, None, sources)
        volume = source.gaussian.volume if source.gaussian else mocks.volume if mocks else source.mock_volume
        described = unscaled_volume(source, volume, needed=bool(data.volume or source.volume))
        covariance = matrix * source.scale
        if source.volume:
            if not (volume := volume or described):
                missing = f"'box_size' of the suite '{source.suite}'" if mocks else "'mock_volume' that it describes"
                raise ValueError(f"rescaling to 'volume' needs the {missing}")
            covariance *= volume / source.volume

    if tracer.data.synthetic and tracer.data.synthetic.seed is not None:
        mean = _with_noise(mean, covariance, [tracer.data.synthetic.seed, *name.encode()])
        data = replace(data, members=[mean])
    with error_context(f"tracers.{name}.calibration"):
        if tracer.calibration and tracer.calibration.synthetic and tracer.calibration.synthetic.seed is not None:
            raise ValueError("only data can be drawn with noise")
        calibration = _selection(tracer.calibration, mean, sources) if tracer.calibration else None
    of_mean = _calibration_covariance(source, matrix, volume, data, calibration or data)

    rescaling = covariance[0, 0] / matrix[0, 0]
    effective_volume = described / rescaling if described else None
    review = Review(name, analysis, data, mocks, calibration, covariance, rescaling, effective_volume)
    return TracerInputs(
        mean,
        covariance,
        count,
        window,
        calibration=mean_of(calibration.members) if calibration else None,
        # Without a calibration, only a mean of several mocks is known better than its covariance says.
        calibration_covariance=of_mean if calibration else min(of_mean, covariance, key=np.trace),
        calibration_overlap=bool(calibration and independence.share_values(data.members, calibration.members)),
        fiducial=distance_cosmology(analysis, tracer),
        cautions=review.run(count, of_mean),
    )


def tracer_inputs(
    analysis: Analysis, sets: Mapping[str, MockSet], measured: Mapping[str, Mocks]
) -> dict[str, TracerInputs]:
    """Return each tracer's inputs, from the suites `sets` and their mocks in `measured`.

    Raises:
        InputError: If the inputs contradict each other, or cannot be what they are said to be.
    """
    sources = {}
    data = {}
    for name, tracer in analysis.tracers.items():
        sources[name] = Sources(sets, measured, partial(synthesise, analysis, tracer))
        with error_context(f"tracers.{name}.data"):
            data[name] = _fitted_selection(tracer, sources[name])
    fitted = {name: each.members[0] for name, each in data.items()}
    independence.check_tracers(
        analysis, sets, fitted, {name: each.members for name, each in data.items() if each.known}
    )
    return {name: _tracer_inputs(name, analysis, sources[name], data[name]) for name in analysis.tracers}


def check_inputs(analysis: Analysis) -> dict[str, TracerInputs]:
    """Make every check that needs no mock measured, and return the inputs with stand-ins for those mocks.

    Raises:
        InputError: Naming the key or file, and the cause.
    """
    sets = plan_suites(analysis)
    independence.check_suite_files(analysis, sets)
    independence.check_external(analysis)
    return tracer_inputs(analysis, sets, quickly_read(analysis, sets))
