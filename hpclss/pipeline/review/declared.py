"""What suites and files say of their cosmology, redshift, density and volume, matched with their tracer."""

from collections.abc import Sequence
from dataclasses import replace

import numpy as np

from hpclss.cautions import Caution
from hpclss.config.analysis import Analysis
from hpclss.config.inputs import CovarianceSource, DataSource
from hpclss.config.suites import Suite
from hpclss.config.tracers import TracerObservable
from hpclss.consistency.covariances import smallest_volume
from hpclss.consistency.linear import distances
from hpclss.core import Measurement
from hpclss.cosmology.parameters import CosmologyParameters, checked_cosmology
from hpclss.errors import error_context
from hpclss.formats.exported import stated_cosmology
from hpclss.formats.matrix import read_covariance
from hpclss.theory.geometry import Bands

_SAME_DISTANCE = 1e-3
_SAME_VOLUME = 0.05
_BAO_WAVENUMBER = 0.03  # h/Mpc, which a volume must hold to show the acoustic scale
_SAME_DENSITY = 1.25
_SAME_NORMALISATION = 0.07  # in its logarithm; the windows of BOSS and eBOSS are within 0.04
_HIGHEST_DENSITY = 100.0  # (h/Mpc)³, beyond the particles of any box that holds linear scales
# The differences in ln(1 + z) that give a caution and a refusal. A covariance needs only the data's clustering.
_REDSHIFT_LIMITS = (0.003, 0.01)
_COVARIANCE_REDSHIFT_LIMITS = (0.06, 0.17)


def suite_of(analysis: Analysis, source: DataSource | CovarianceSource) -> Suite | None:
    """Return the suite that `source` names, if it names one."""
    return None if source.suite is None else analysis.suites[source.suite]


def _in_header(source: DataSource | CovarianceSource, label: str) -> CosmologyParameters | None:
    values = stated_cosmology(source.file, label) if source.file else None
    with error_context(str(source.file)):
        return checked_cosmology(values) if values else None


def _own_distances(analysis: Analysis, source: DataSource) -> CosmologyParameters | None:
    return box_cosmology(analysis, source) or _in_header(source, "distances")


def box_cosmology(analysis: Analysis, source: DataSource | CovarianceSource) -> CosmologyParameters | None:
    """Return the cosmology of the boxes that `source` names, if it is stated or hpclss has to assume it."""
    suite = suite_of(analysis, source)
    if suite is None:
        return _in_header(source, "cosmology")
    assumed = suite.generate or suite.survey or (suite.catalogues and suite.catalogues.add_rsd)
    return suite.cosmology or (analysis.cosmology.fiducial if assumed else None)


def distance_cosmology(analysis: Analysis, tracer: TracerObservable) -> CosmologyParameters:
    """Return the cosmology in which the distances of a tracer's data are measured. A box's are those of its own."""
    return tracer.fiducial or _own_distances(analysis, tracer.data) or analysis.cosmology.fiducial


def check_distances(analysis: Analysis, tracer: TracerObservable, source: DataSource) -> None:
    """Refuse boxes in redshift space whose distances are not those in which the tracer's model is computed."""
    own = _own_distances(analysis, source)
    if own is None:
        return
    difference = np.abs(distances(own, tracer.z) / distances(distance_cosmology(analysis, tracer), tracer.z) - 1).max()
    if difference <= _SAME_DISTANCE:
        return
    name = f"the suite '{source.suite}'" if source.suite else "this file"
    if source is tracer.data:
        raise ValueError(
            f"a box's distances are those of its own cosmology, and those of {name} differ by {difference:.1%} from "
            "those of the tracer's 'fiducial'. Leave that out, and give a suite its 'cosmology'"
        )
    raise ValueError(
        f"the distances of {name} differ by {difference:.1%} from the data's, which would be taken "
        "for theoretical error. Calibrate on boxes with the data's distances, or leave 'calibration' out"
    )


def check_redshift(
    analysis: Analysis, tracer: TracerObservable, source: DataSource | CovarianceSource, members: Sequence[Measurement]
) -> list[Caution]:
    """Refuse a suite or a file that says it is at another redshift than the tracer."""
    suite = suite_of(analysis, source)
    of_suite = [] if suite is None or suite.z is None else [suite.z]
    stated = of_suite + [member.z for member in members if member.z is not None]
    if not stated:
        return []
    differences = np.abs(np.log1p(stated) - np.log1p(tracer.z))
    notable, most = _COVARIANCE_REDSHIFT_LIMITS if isinstance(source, CovarianceSource) else _REDSHIFT_LIMITS
    message = f"it is at z = {stated[differences.argmax()]:g}, and the tracer at z = {tracer.z:g}"
    may_be_rounded = not of_suite and set(stated) == {round(tracer.z, 1)}
    if differences.max() > most and not may_be_rounded:
        raise ValueError(message)
    return [Caution("redshift", message)] if differences.max() > notable else []


def check_density(
    analysis: Analysis, tracer: TracerObservable, source: DataSource | CovarianceSource, mean: Measurement
) -> list[Caution]:
    """Refuse mocks that are generated with another density than the tracer's, or whose shot noise is far from it."""
    suite = suite_of(analysis, source)
    data_suite = suite_of(analysis, tracer.data)
    nbar = tracer.nbar or (data_suite.nbar if data_suite else None)
    if not nbar:
        return []
    if nbar > _HIGHEST_DENSITY and mean.observable != "Pmm":
        raise ValueError(f"the tracer's nbar is {nbar:g} (h/Mpc)³: is that the shot noise 1/nbar, or a count?")
    if suite and suite.nbar and not 1 / _SAME_DENSITY <= suite.nbar / nbar <= _SAME_DENSITY:
        raise ValueError(f"it has nbar = {suite.nbar:g}, and the tracer {nbar:g}")
    if not mean.shot_noise > 0 or mean.observable not in ("multipoles", "Pgg"):
        return []
    factor = max(mean.shot_noise * nbar, 1 / (mean.shot_noise * nbar))
    message = (
        f"its shot noise is that of nbar = {1 / mean.shot_noise:.3g} (h/Mpc)³, and the tracer has {nbar:g}: "
        "is either in other units, or of another sample?"
    )
    in_a_box = mean.volume or (suite and suite.box_size and not suite.on_sky)  # a survey's nbar is only nominal
    if factor > (2.5 if in_a_box else 10):
        raise ValueError(message)
    return [Caution("density", message)] if factor > (_SAME_DENSITY if in_a_box else 2.5) else []


def check_window_scale(window: Bands, has_monopole: bool) -> list[Caution]:
    """Give a caution for a window that changes a constant monopole. Only the data's normalisation can justify that."""
    if window.matrix is None or not has_monopole:
        return []
    responses = window.matrix[0, :, 0].sum(axis=-1)
    response = np.median(responses[responses != 0]) if responses.any() else 1.0
    if abs(np.log(response)) < _SAME_NORMALISATION:
        return []
    message = (
        f"it turns a constant P0 into {response:.2f} times itself, which moves the fitted amplitude as much: is it "
        "normalised as the data are?"
    )
    return [Caution("window_scale", message)]


def check_volume_units(source: CovarianceSource, data: Measurement, boxes: Sequence[float | None]) -> None:
    """Refuse a volume too small to hold the fitted scales, unless it enters only by its ratio to another as small."""
    settings = {
        "gaussian.volume": source.gaussian.volume if source.gaussian else None,
        "volume": source.volume,
        "mock_volume": source.mock_volume,
    }
    stated = [(key, volume) for key, volume in settings.items() if volume]
    stated += [("the volume of a box_size", volume) for volume in boxes if volume]
    if data.observable == "bao":
        data = replace(data, bins=np.array([[0, _BAO_WAVENUMBER]]))
    small = [(key, volume) for key, volume in stated if volume < smallest_volume(data)]
    if small and (source.gaussian or len(small) < len(stated)):
        key, volume = small[0]
        raise ValueError(
            f"{key} is {volume:g} (Mpc/h)³, too small to hold the fitted scales: is it in (Gpc/h)³, or a box's side? "
            f"{volume:g} (Gpc/h)³ is {volume * 1e9:.3g}"
        )


def same_volume(first: float, second: float) -> bool:
    """Say whether two volumes, or two multiples of one, agree to their usual rounding."""
    return abs(first / second - 1) < _SAME_VOLUME


def unscaled_volume(source: CovarianceSource, suite_volume: float | None, needed: bool) -> float | None:
    """Return the volume that a covariance describes before `scale` and `volume`, in (Mpc/h)³, where that is known.

    A file is asked only if the volume is `needed`, or is also given, since that takes a second reading.
    """
    if source.gaussian:
        return source.gaussian.volume
    if not source.origin:
        return suite_volume or source.mock_volume
    stated = read_covariance(source.origin).volume if needed or source.mock_volume else None
    if not source.mock_volume:
        return stated
    if stated and source.scale == 1 and not same_volume(stated, source.mock_volume):
        raise ValueError(f"{source.origin}: it is for {stated:.4g} (Mpc/h)³, but 'mock_volume' differs")
    return stated if stated and not source.volume else source.mock_volume * source.scale


def check_volume(source: CovarianceSource, effective: float, box: float, count: int, generated: bool) -> list[Caution]:
    """Refuse a covariance of another box than the data's that is not rescaled.

    Args:
        effective: The volume whose covariance `source` gives, after any `scale` and `volume`, (Mpc/h)³.
        box: The volume of one box of the data.
        count: How many boxes the data are the mean of.
        generated: Whether hpclss makes them. Other boxes may be quieter than their volume, by fixed amplitudes.
    """
    if same_volume(effective, box) or same_volume(effective, count * box):
        return []
    of_data = f"{count} boxes of {box:.4g}" if count > 1 else f"a box of {box:.4g}"
    message = f"it is for a volume of {effective:.4g} (Mpc/h)³, and the data are {of_data}"
    unscaled = source.scale == 1 or same_volume(source.scale * count, 1)
    if unscaled and not source.volume and not source.gaussian:
        raise ValueError(f"{message}. To rescale it, give 'volume: {count * box:.4g}' and no 'scale'")
    if generated and effective > 2 * count * box:
        raise ValueError(f"{message}, so the errors would be far smaller than the noise")
    return [] if box < effective < count * box else [Caution("volume", message)]
