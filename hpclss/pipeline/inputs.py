"""What each tracer's likelihood starts from: data, covariance and calibration, checked and cut to the fitted bins."""

from collections.abc import Mapping
from dataclasses import dataclass, replace
from functools import partial

import numpy as np

from hpclss.cautions import Caution
from hpclss.config.analysis import Analysis
from hpclss.core import Array, Measurement
from hpclss.errors import error_context
from hpclss.pipeline.covariances import unscaled_covariance
from hpclss.pipeline.mock_sets import Mocks, MockSet, mean_of, plan_suites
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
        cautions: What is doubtful about these inputs.
    """

    data: Measurement
    covariance: Array
    covariance_mocks: int | None
    window: Bands | None = None
    calibration: Measurement | None = None
    calibration_covariance: Array | None = None
    calibration_overlap: bool = False
    cautions: tuple[Caution, ...] = ()


def _overlap(first: list[Measurement], second: list[Measurement]) -> bool:
    """Whether two sets share a member or a mean. Values decide, since one mock may come by way of different files."""
    ones, others = (
        np.array([each.poles[0, :8] for each in [*members, mean_of(members)]]) for members in (first, second)
    )
    return any(np.isclose(others, one, rtol=1e-5, atol=0).all(axis=1).any() for one in ones)


def _tracer_inputs(name: str, analysis: Analysis, sources: Sources) -> TracerInputs:
    tracer, source = analysis.tracers[name], analysis.tracers[name].covariance
    with error_context(f"tracers.{name}.data"):
        whole = mean_of(sources.members(tracer.data))
        ells = tracer.ells if whole.observable in ("multipoles", "xi") else (0,)
        rows = fitted_rows(whole.bins, tracer.range)
        fitted = cut_like(replace(whole, ells=ells, bins=whole.bins[rows]), tracer.data, sources)
        data = mean_of(fitted)

    with error_context(f"tracers.{name}.window"):
        if tracer.window and tracer.data.synthetic:
            raise ValueError("synthetic data are those of a periodic box")
        window = read_window(tracer.window, whole, data) if tracer.window else None

    with error_context(f"tracers.{name}.covariance"):
        matrix, count = unscaled_covariance(analysis, tracer, whole, data, sources)
        # One mock's covariance, and the volume that it describes. A file may need `scale` to become that.
        one_mock = matrix * (1 if source.suite else source.scale)
        volume = source.gaussian.volume if source.gaussian else sources.volume(source) or source.mock_volume
        covariance = matrix * source.scale
        if source.volume:
            if not volume:
                raise ValueError(f"rescaling to 'volume' needs the 'box_size' of the suite '{source.suite}'")
            covariance *= volume / source.volume
    if tracer.data.synthetic and tracer.data.synthetic.seed is not None:
        noise = np.random.default_rng([tracer.data.synthetic.seed, *name.encode()]).standard_normal(len(covariance))
        data = replace(data, poles=data.poles + (np.linalg.cholesky(covariance) @ noise).reshape(data.poles.shape))
        fitted = [data]
    with error_context(f"tracers.{name}.calibration"):
        if tracer.calibration and tracer.calibration.synthetic and tracer.calibration.synthetic.seed is not None:
            raise ValueError("only data can be drawn with noise")
        members = cut_like(data, tracer.calibration, sources) if tracer.calibration else fitted
    calibration = tracer.calibration or tracer.data
    calibration_volume = sources.volume(calibration) or source.mock_volume
    in_mock_volumes = calibration_volume / volume if calibration_volume and volume else 1
    of_mean = one_mock / (in_mock_volumes * (calibration.mocks or len(members)))
    if not tracer.calibration:  # only a mean of several mocks is known better than its covariance says
        return TracerInputs(data, covariance, count, window, None, min(of_mean, covariance, key=np.trace))
    return TracerInputs(data, covariance, count, window, mean_of(members), of_mean, _overlap(fitted, members))


def tracer_inputs(
    analysis: Analysis, sets: Mapping[str, MockSet], measured: Mapping[str, Mocks]
) -> dict[str, TracerInputs]:
    """Each tracer's inputs, from the suites `sets` and their mocks in `measured`. Not collective."""
    return {
        name: _tracer_inputs(name, analysis, Sources(sets, measured, partial(synthesise, analysis, tracer)))
        for name, tracer in analysis.tracers.items()
    }


def check_inputs(analysis: Analysis) -> dict[str, TracerInputs]:
    """Make every check that needs no mock measured; return the inputs, with stand-ins for mocks. Not collective.

    Raises:
        InputError: Naming the key or file, and the cause.
    """
    sets = plan_suites(analysis)
    return tracer_inputs(analysis, sets, {name: each.tabulated for name, each in sets.items() if each.tabulated})
