"""The values that travel between packages. Units are h/Mpc, Mpc/h and (Mpc/h)³ throughout."""

from dataclasses import dataclass
from typing import Any, Literal

import numpy as np
from numpy.typing import NDArray

from hpclss.errors import InputError

Array = NDArray[Any]
Record = dict[str, Any]  # what a cache or a file holds: arrays, numbers, strings and nested records
TwoPoint = Literal["multipoles", "xi", "Pmm", "Pgm", "Pgg"]
Statistic = Literal[TwoPoint, "combination", "bispectrum", "bao"]
BAO_QUANTITIES = (
    *("qpar", "qper", "qiso", "qap", "alpha_par", "alpha_perp"),
    *("DM_over_rd", "DH_over_rd", "DV_over_rd", "DM_over_DH"),
)


@dataclass(frozen=True, eq=False)
class LinearSpectrum:
    """The linear cdm+baryon spectrum at one redshift.

    Attributes:
        k: Increasing wavenumbers, h/Mpc, shape (n,).
        p: Power, (Mpc/h)³, shape (n,).
        f: Scale-independent growth rate.
        r_drag: Sound horizon at the drag epoch, Mpc/h.
        no_wiggle: The smooth part of `p`, in place of the wiggle resummation's own split.
        velocity_to_distance: (1 + z) / (100 E(z)) at its redshift, Mpc/h per km/s, which the mock generator needs.
    """

    k: Array
    p: Array
    f: float
    r_drag: float | None = None
    no_wiggle: Array | None = None
    velocity_to_distance: float | None = None

    def __post_init__(self) -> None:
        k, p = np.ascontiguousarray(self.k, float), np.ascontiguousarray(self.p, float)
        if k.ndim != 1 or k.shape != p.shape or k.size < 16:
            raise InputError(f"k and p must be 1-D, of one length, 16 or more; got shapes {k.shape} and {p.shape}")
        if not (k[0] > 0 and np.all(k[1:] > k[:-1]) and np.isfinite(k[-1])):
            raise InputError("k must be positive, finite and strictly increasing")
        if not (p.min() > 0 and np.isfinite(p.max()) and np.isfinite(self.f)):
            raise InputError("p must be positive and finite, and f finite")
        if self.r_drag is not None and not 30 < self.r_drag < 300:
            raise InputError(f"r_drag must lie between 30 and 300 Mpc/h, not at {self.r_drag}")
        if self.no_wiggle is not None:
            object.__setattr__(self, "no_wiggle", LinearSpectrum(k, self.no_wiggle, self.f).p)
        object.__setattr__(self, "k", k)
        object.__setattr__(self, "p", p)


@dataclass(frozen=True, eq=False)
class Measurement:
    """Binned multipoles of a power spectrum, a correlation function or a bispectrum; or BAO parameters.

    A bispectrum has three sides k₁ ≥ k₂ ≥ k₃ in each bin, so `bins` has shape (n, 3, 2) and `scale` (n, 3), and its
    `modes` are triangles. BAO parameters share one nominal bin, and their `ells` are indices into `BAO_QUANTITIES`.

    Attributes:
        observable: What was measured.
        ells: The multipoles, in the order of the rows of `poles`.
        bins: Each bin's [lower, upper) edges in k or s, shape (n, 2).
        scale: Each bin's mean k or s, shape (n,).
        poles: Shape (len(ells), n). Shot noise is taken off the monopole alone.
        modes: Modes (both ±k, without k = 0) or pairs in each bin, shape (n,), where known.
        shot_noise: What was taken off the monopole, (Mpc/h)³.
        errors: The standard deviations of `poles`, where its file has them.
        mocks: How many mocks it is the mean of, where its file says.
        volume: That of the periodic box, or of each box of a mean, (Mpc/h)³, where its file says.
        z: The redshift, where its file says.
        poisson: Whether a bispectrum still holds its Poisson noise, where that is known.
    """

    observable: Statistic
    ells: tuple[int, ...]
    bins: Array
    scale: Array
    poles: Array
    modes: Array | None = None
    shot_noise: float = 0.0
    errors: Array | None = None
    mocks: int | None = None
    volume: float | None = None
    z: float | None = None
    poisson: bool | None = None

    @property
    def centres(self) -> Array:
        """The middle of each bin, shape (n,); for a bispectrum, that of its longest side."""
        return self.bins.reshape(len(self.bins), -1, 2)[:, 0].mean(axis=1)

    @property
    def k(self) -> Array:
        """The mode-averaged wavenumbers of a power spectrum, h/Mpc, shape (n,)."""
        return self.scale

    @property
    def s(self) -> Array:
        """The mean separations of a correlation function, Mpc/h, shape (n,)."""
        return self.scale


@dataclass(frozen=True, eq=False)
class Catalogue:
    """Points in a periodic box.

    Attributes:
        positions: Mpc/h, shape (n, 3).
        velocities: Peculiar velocities, km/s, shape (n, 3), where known.
        weights: Shape (n,), where the points are weighted.
        velocity_to_distance: (1 + z) / (100 E(z)) of the snapshot, Mpc/h per km/s, where known.
    """

    positions: Array
    velocities: Array | None = None
    weights: Array | None = None
    velocity_to_distance: float | None = None


def correlation_of(covariance: Array) -> Array:
    """Return the correlation matrix of a covariance."""
    return covariance / np.sqrt(np.outer(covariance.diagonal(), covariance.diagonal()))
