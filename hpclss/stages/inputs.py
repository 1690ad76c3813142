"""What each tracer's likelihood starts from: data, covariance and calibration, checked and cut to the fitted bins."""

from collections.abc import Callable, Mapping, Sequence
from dataclasses import dataclass, replace
from functools import partial

import numpy as np

from hpclss.config.analysis import Analysis, Tracer
from hpclss.config.cosmology import CosmologyParameters
from hpclss.config.inputs import CovarianceSource, DataSource, Synthetic
from hpclss.core import Array, Measurement
from hpclss.formats.binning import TOLERANCE, rows_inside, rows_of, take
from hpclss.formats.matrix import read_covariance
from hpclss.formats.spectra import read_measurement
from hpclss.measure.covariance import gaussian_covariance, sample_covariance
from hpclss.parallel.world import on_root
from hpclss.stages.mock_sets import Mocks, MockSet, mean_of, measure_suites, plan_suites, under
from hpclss.stages.synthetic import linear_theory, synthesise
from hpclss.stages.windows import read_window
from hpclss.stages.workspace import Workspace
from hpclss.theory.geometry import Bands

_MOCKS_BEYOND_DATA = 4  # the Percival factor divides by N_mocks − N_data − 4
_ASYMMETRY = 1e-4  # of a correlation coefficient: what rounding in a text file leaves
_SMALLEST_EIGENVALUE = 1e-12  # of the correlation matrix; below it, rounding decides the sign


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
    """

    data: Measurement
    covariance: Array
    covariance_mocks: int | None
    window: Bands | None = None
    calibration: Measurement | None = None
    calibration_covariance: Array | None = None
    calibration_overlap: bool = False


@dataclass(frozen=True)
class _Suites:
    """The planned suites, and the mocks of those that are measured."""

    sets: Mapping[str, MockSet]
    measured: Mapping[str, Mocks]
    synthesise: Callable[[Synthetic], Measurement]

    def members(self, source: DataSource | CovarianceSource) -> list[Measurement]:
        """The file or the mocks that `source` names. The suite's example stands in for a mock not measured yet."""
        if isinstance(source, DataSource) and source.synthetic:
            return [self.synthesise(source.synthetic)]
        if source.suite is None:
            assert isinstance(source, DataSource) and source.file
            return [read_measurement(source.file, source)]
        mock_set, mocks = self.sets[source.suite], self.measured.get(source.suite, {})
        return [mocks.get(number, mock_set.example) for number in mock_set.numbers(source)]

    def volume(self, source: DataSource | CovarianceSource) -> float | None:
        return None if source.suite is None else self.sets[source.suite].volume


def _fitted_rows(bins: Array, limits: tuple[float, float]) -> Array:
    rows = rows_inside(bins, limits)
    span = f"the data run from {bins[0, 0]:.4g} to {bins[-1, 1]:.4g}"
    if not rows.size:
        raise ValueError(f"no bin has its centre in {list(limits)}; {span}")
    first, last = bins[rows[0]], bins[rows[-1]]
    below, above = first.mean() - np.ptp(first), last.mean() + np.ptp(last)
    if (rows[0] == 0 and below > limits[0]) or (rows[-1] == len(bins) - 1 and above < limits[1]):  # a bin is missing
        raise ValueError(f"the data do not cover {list(limits)}; {span}")
    lower, upper = bins[rows].T
    if (gaps := np.flatnonzero(lower[1:] - upper[:-1] > TOLERANCE * np.ptp(first))).size:
        raise ValueError(f"the data have no bin from {upper[gaps[0]]:.4g} to {lower[gaps[0] + 1]:.4g}")
    return rows


def _cut(measurement: Measurement, ells: tuple[int, ...], bins: Array) -> Measurement:
    if missing := set(ells) - set(measurement.ells):
        raise ValueError(f"has no multipole {min(missing)}, only {list(measurement.ells)}")
    cut = take(measurement, ells, rows_of(measurement.bins, bins))
    usable = np.isfinite(cut.poles).all(axis=0) & (cut.modes is None or cut.modes > 0)
    if not usable.all():
        raise ValueError("the bin from {:.4g} to {:.4g} is empty, NaN or infinite".format(*bins[usable.argmin()]))
    return cut


def _cut_like(data: Measurement, source: DataSource | CovarianceSource, suites: _Suites) -> list[Measurement]:
    """What `source` names, in the multipoles and bins of `data`."""
    members = suites.members(source)
    if members[0].observable != data.observable:
        raise ValueError(f"holds the observable '{members[0].observable}', and the data '{data.observable}'")
    cuts = []
    numbers = () if source.suite is None else suites.sets[source.suite].numbers(source)
    for index, member in enumerate(members):
        with under(f"mock {numbers[index]} of the suite '{source.suite}'" if numbers else str(source.file)):
            cuts.append(_cut(member, data.ells, data.bins))
    return cuts


def checked_covariance(matrix: Array) -> Array:
    """`matrix` made exactly symmetric, if it is a covariance."""
    if not np.isfinite(matrix).all():
        raise ValueError("the covariance holds NaN or infinity in the fitted bins")
    if np.diag(matrix).min() <= 0:
        raise ValueError(f"the covariance is not positive definite: a fitted variance is {np.diag(matrix).min():g}")
    correlation = matrix / np.sqrt(np.outer(np.diag(matrix), np.diag(matrix)))
    if (asymmetry := np.abs(correlation - correlation.T).max()) > _ASYMMETRY:
        raise ValueError(f"the covariance is not symmetric: its correlations differ by up to {asymmetry:.2g}")
    if (smallest := np.linalg.eigvalsh(correlation)[0]) < _SMALLEST_EIGENVALUE:
        raise ValueError(
            f"the covariance is not positive definite on the fitted bins: its correlation matrix has the eigenvalue "
            f"{smallest:.2g}"
        )
    return (matrix + matrix.T) / 2


def _fitted_part(matrix: Array, ells: Sequence[int], bins: Array, data: Measurement) -> Array:
    """The rows and columns that `data` has, of a matrix over `ells` and `bins`."""
    if missing := set(data.ells) - set(ells):
        raise ValueError(f"has no multipole {min(missing)}, only {list(ells)}")
    fitted = np.concatenate([ells.index(ell) * len(bins) + rows_of(bins, data.bins) for ell in data.ells])
    return matrix[np.ix_(fitted, fitted)]


def _file_covariance(source: CovarianceSource, whole: Measurement, data: Measurement) -> Array:
    assert source.file
    ells = source.ells or whole.ells
    bins = whole.bins[_fitted_rows(whole.bins, source.range)] if source.range else whole.bins
    matrix = read_covariance(source.file, len(ells), len(bins), source.block)
    with under(str(source.file)):
        return checked_covariance(_fitted_part(matrix, ells, bins, data))


def _covariance(
    tracer: Tracer, fiducial: CosmologyParameters, whole: Measurement, data: Measurement, suites: _Suites
) -> tuple[Array, int | None]:
    """The covariance before any scaling, and how many mocks made it. Ones stand in for what is not measured yet."""
    source = tracer.covariance
    mocks = [] if source.suite is None else _cut_like(data, source, suites)
    count, size = len(mocks) or source.mocks, data.poles.size
    if count and count <= size + _MOCKS_BEYOND_DATA:
        raise ValueError(f"too few mocks: {size} fitted values need more than {size + _MOCKS_BEYOND_DATA}, not {count}")
    if source.file:
        return _file_covariance(source, whole, data), count
    if source.gaussian and not (tracer.nbar or whole.shot_noise or data.observable == "Pmm" or source.gaussian.kaiser):
        raise ValueError("a Gaussian covariance needs the tracer's 'nbar', for the shot noise")
    if (needed := source.suite or tracer.data.suite) and needed not in suites.measured:
        return np.eye(size), count
    if not source.gaussian:
        return checked_covariance(sample_covariance(np.array([mock.poles for mock in mocks]))), count
    matrix = gaussian_covariance(
        whole,
        rows_of(whole.bins, data.bins),
        data.ells,
        source.gaussian.volume,
        whole.shot_noise or (1 / tracer.nbar if tracer.nbar else 0.0),
        lambda: linear_theory(fiducial, tracer.z).spectrum(tracer.z),
        source.gaussian.b1,
        source.gaussian.kaiser,
    )
    return checked_covariance(matrix), count


def _overlap(first: list[Measurement], second: list[Measurement]) -> bool:
    """Whether two sets share a member or a mean. Values decide, since one mock may come by way of different files."""
    ones, others = (
        np.array([each.poles[0, :8] for each in [*members, mean_of(members)]]) for members in (first, second)
    )
    return any(np.isclose(others, one, rtol=1e-5, atol=0).all(axis=1).any() for one in ones)


def _tracer_inputs(name: str, analysis: Analysis, suites: _Suites) -> TracerInputs:
    tracer, source = analysis.tracers[name], analysis.tracers[name].covariance
    with under(f"tracers.{name}.data"):
        whole = mean_of(suites.members(tracer.data))
        ells = tracer.ells if whole.observable in ("multipoles", "xi") else (0,)
        rows = _fitted_rows(whole.bins, tracer.range)
        fitted = _cut_like(replace(whole, ells=ells, bins=whole.bins[rows]), tracer.data, suites)
        data = mean_of(fitted)

    with under(f"tracers.{name}.window"):
        if tracer.window and tracer.data.synthetic:
            raise ValueError("synthetic data are those of a periodic box")
        window = read_window(tracer.window, whole, data) if tracer.window else None

    with under(f"tracers.{name}.covariance"):
        matrix, count = _covariance(tracer, analysis.cosmology.fiducial, whole, data, suites)
        # One mock's covariance, and the volume that it describes. A file may need `scale` to become that.
        one_mock = matrix * (1 if source.suite else source.scale)
        volume = source.gaussian.volume if source.gaussian else suites.volume(source) or source.mock_volume
        covariance = matrix * source.scale
        if source.volume:
            if not volume:
                raise ValueError(f"rescaling to 'volume' needs the 'box_size' of the suite '{source.suite}'")
            covariance *= volume / source.volume
    if tracer.data.synthetic and tracer.data.synthetic.seed is not None:
        noise = np.random.default_rng([tracer.data.synthetic.seed, *name.encode()]).standard_normal(len(covariance))
        data = replace(data, poles=data.poles + (np.linalg.cholesky(covariance) @ noise).reshape(data.poles.shape))
        fitted = [data]
    with under(f"tracers.{name}.calibration"):
        if tracer.calibration and tracer.calibration.synthetic and tracer.calibration.synthetic.seed is not None:
            raise ValueError("only data can be drawn with noise")
        members = _cut_like(data, tracer.calibration, suites) if tracer.calibration else fitted
    calibration = tracer.calibration or tracer.data
    calibration_volume = suites.volume(calibration) or source.mock_volume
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
        name: _tracer_inputs(name, analysis, _Suites(sets, measured, partial(synthesise, analysis, tracer)))
        for name, tracer in analysis.tracers.items()
    }


def check_inputs(analysis: Analysis) -> dict[str, TracerInputs]:
    """Make every check that needs no mock measured; return the inputs, with stand-ins for mocks. Not collective.

    Raises:
        InputError: Naming the key or file, and the cause.
    """
    sets = plan_suites(analysis)
    return tracer_inputs(analysis, sets, {name: each.tabulated for name, each in sets.items() if each.tabulated})


def load_mocks(analysis: Analysis, workspace: Workspace) -> tuple[dict[str, MockSet], dict[str, Mocks]]:
    """Measure the mocks that the tracers need, and return what `tracer_inputs` takes. Collective."""
    planned = on_root(lambda: plan_suites(analysis, workspace.threads))
    sets = {name: each for name, each in planned.items() if each.used}
    return sets, measure_suites(sets, workspace)


def load_inputs(analysis: Analysis, workspace: Workspace) -> dict[str, TracerInputs]:
    """Each tracer's inputs, the same on every rank, after measuring the mocks that they need. Collective."""
    mocks = load_mocks(analysis, workspace)
    return on_root(lambda: tracer_inputs(analysis, *mocks))
