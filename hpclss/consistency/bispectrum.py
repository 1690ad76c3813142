"""A bispectrum against the tree level and its Gaussian covariance."""

from dataclasses import dataclass
from functools import cached_property

import numpy as np

from hpclss.cautions import Caution
from hpclss.consistency.amplitudes import SIGNIFICANT
from hpclss.core import Array, LinearSpectrum, Measurement
from hpclss.covariance.bispectrum import bispectrum_covariance, kaiser_power
from hpclss.formats.binning import rows_inside, take
from hpclss.numerics.triangles import Triangles, in_triangle_bins
from hpclss.theory.bispectrum.model import BispectrumModel

_TREE_LEVEL_K = 0.085  # h/Mpc
_FEWEST_BINS = 8
_MODEL_ERROR = 0.1  # of each bin, for the rough linear spectrum and the discreteness of a box
_AMPLITUDES = (0.1, 10.0)  # of the monopole, over the tree level's at the b1 of the power spectrum
_WEAK = 0.4  # of the tree level without b2 and bG2; BOSS has 1.4, and haloes with b1 = 1 have 0.5
_IMPOSSIBLE = 3.0  # χ² for each bin, with every freedom that the tree level has; BOSS has 0.9
_DECISIVE = 25.0  # Δχ²
_SHAPE_MISFIT = 0.7  # rms of ln(variance / Gaussian one), which is 0.1 for BOSS


@dataclass(frozen=True, eq=False)
class LargeTriangles:
    """A bispectrum's monopole on the scales of the tree level, with what it is compared to.

    Attributes:
        b1: The linear bias that the tracer's power spectrum implies for `linear`, if it has one.
        shot_noise: The tracer's, (Mpc/h)³.
    """

    data: Measurement
    covariance: Array
    linear: LinearSpectrum
    b1: float | None
    shot_noise: float

    @cached_property
    def triangles(self) -> Triangles:
        return in_triangle_bins(self.data.bins)

    def tree_level(self, poisson: bool, **biases: float) -> Array:
        """Return the monopole of the East-Coast `biases`, with or without its Poisson noise."""
        model = BispectrumModel(self.triangles, (0,), "eastcoast", None, None, self.shot_noise, poisson)
        return model(self.linear, biases)[0]


def large_triangles(
    data: Measurement, covariance: Array, linear: LinearSpectrum, b1: float | None, shot_noise: float
) -> LargeTriangles | None:
    """Return the part of `data` that can be judged, or None if it has no monopole or too few large triangles."""
    rows = rows_inside(data.bins, (0, _TREE_LEVEL_K))
    if data.ells[0] != 0 or len(rows) < _FEWEST_BINS or not shot_noise:
        return None
    return LargeTriangles(take(data, (0,), rows), covariance[np.ix_(rows, rows)], linear, b1, shot_noise)


def check_variances(large: LargeTriangles) -> None:
    """Refuse variances that do not change from triangle to triangle as the Gaussian ones do."""
    misfits = []
    for b1 in [large.b1] if large.b1 else [1.0, 2.0, 4.0]:
        power = kaiser_power(large.linear, b1, large.shot_noise)
        gaussian = np.diag(bispectrum_covariance((0,), large.triangles, power, 1.0))
        misfits.append(np.log(gaussian / np.diag(large.covariance)).std())
    if min(misfits) > _SHAPE_MISFIT:
        raise ValueError(
            f"the bispectrum's variances depart from the Gaussian shape by a factor of {np.exp(min(misfits)):.1f}: are "
            "its rows the triangles of the data's table, in the same order?"
        )


def implied_volume(large: LargeTriangles) -> float:
    """Return the volume in (Mpc/h)³ whose Gaussian variances are nearest to these. It needs `b1`."""
    assert large.b1
    power = kaiser_power(large.linear, large.b1, large.shot_noise)
    gaussian = np.diag(bispectrum_covariance((0,), large.triangles, power, 1.0))
    return float(np.exp(np.median(np.log(gaussian / np.diag(large.covariance)))))


def check_amplitude(large: LargeTriangles) -> None:
    """Refuse a monopole that is far from the tree level's size, as a reduced bispectrum or other units are."""
    noise = bool(large.data.poisson)
    expected = np.array([large.tree_level(noise, b1=b1) for b1 in ([large.b1] if large.b1 else [0.7, 2.0, 4.0])])
    rms = np.sqrt(np.mean(large.data.poles[0] ** 2) / np.mean(expected**2, axis=1))
    scatter = np.sqrt(np.trace(large.covariance) / np.sum(expected**2, axis=1))
    if np.all(rms < _AMPLITUDES[0]) or np.all(rms > _AMPLITUDES[1] * (1 + scatter)):
        raise ValueError(
            f"its monopole is {np.median(rms):.2g} times the tree level's. It must be B in (Mpc/h)⁶, and neither "
            "reduced nor multiplied by its sides"
        )


def check_strength(large: LargeTriangles) -> list[Caution]:
    """Refuse a monopole that is negative, and give a caution for a weak one, which a low b2 could also explain."""
    if not large.b1:
        return []
    expected = large.tree_level(bool(large.data.poisson), b1=large.b1)
    weights = np.linalg.solve(large.covariance + np.diag((_MODEL_ERROR * expected) ** 2), expected)
    amplitude = weights @ large.data.poles[0] / (weights @ expected)
    error = (weights @ expected) ** -0.5
    evidence = f"its monopole is {amplitude:.2f} ± {error:.2f} times the tree level's"
    if amplitude + SIGNIFICANT * error < -2 * _WEAK:
        raise ValueError(f"{evidence}: is its sign wrong?")
    message = f"{evidence}: is it multiplied by h⁶ once too often, or is too much Poisson noise taken off?"
    return [Caution("amplitude", message)] if amplitude + 3 * error < _WEAK else []


def _least_chi2(large: LargeTriangles, poisson: bool, freedom: float = 1.0) -> float:
    """Return the χ² of the best tree level at `b1`, with a free amplitude, b2 and bG2, and noise near Poisson's.

    Args:
        freedom: Widens the range of the noise, and frees its constant part.
    """
    assert large.b1
    base = large.tree_level(False, b1=large.b1)
    noise = large.tree_level(True, b1=large.b1) - base
    quadratic = [large.tree_level(False, b1=large.b1, **{name: 1.0}) - base for name in ("b2", "bG2")]
    allowed = [0.3 * base, 3 * quadratic[0], 3 * quadratic[1], 0.15 * freedom * noise]
    allowed.append(np.full(len(base), (freedom - 1) * large.shot_noise**2))
    covariance = large.covariance + np.diag((_MODEL_ERROR * base) ** 2) + sum(np.outer(each, each) for each in allowed)
    residual = large.data.poles[0] - base - (noise if poisson else 0)
    return float(residual @ np.linalg.solve(covariance, residual))


def check_shape(large: LargeTriangles) -> None:
    """Refuse a monopole that no tree level describes, whatever its quadratic biases and its noise."""
    size = len(large.covariance)
    if large.b1 and (chi2 := _least_chi2(large, bool(large.data.poisson), freedom=10)) > _IMPOSSIBLE * size + _DECISIVE:
        raise ValueError(
            f"the nearest tree level leaves χ² = {chi2:.0f} for its {size} largest triangles: is it another multipole, "
            "is B in Mpc⁶, or is the covariance for a larger volume?"
        )


def check_poisson(large: LargeTriangles) -> None:
    """Refuse a monopole that is far more like the tree level with the opposite of its setting `poisson`."""
    stated = bool(large.data.poisson)
    if large.b1 and _least_chi2(large, stated) > _least_chi2(large, not stated) + _DECISIVE:
        holds = "is free of Poisson noise" if stated else "still holds its Poisson noise"
        raise ValueError(f"its shape says that it {holds}: should 'poisson' be {str(not stated).lower()}?")
