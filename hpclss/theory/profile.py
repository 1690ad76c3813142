"""A linear spectrum as an amplitude times a profile, so that spectra which differ in amplitude share their integrals.

The points of a grid that share a CLASS run have one profile, as have all the points of a ShapeFit template and all the
observables of one tracer. A function of the profile alone is worked out once, under `per_profile`.
"""

from dataclasses import dataclass
from functools import lru_cache

import numpy as np

from hpclss.core import Array, LinearSpectrum
from hpclss.theory.loops import on_log_grid

per_profile = lru_cache(maxsize=64)  # a grid point has one profile for each redshift
_DROPPED_BITS = 18  # of the 52 in a mantissa


@dataclass(frozen=True)
class Profile:
    """A `LinearSpectrum` without its amplitude and its growth rate. The tables are bytes, so that it can be a key."""

    k: bytes
    p: bytes
    r_drag: float | None
    no_wiggle: bytes | None

    def on_log_grid(self, table: bytes) -> Array:
        """Return `p` or `no_wiggle` on the loops' grid."""
        return on_log_grid(np.frombuffer(self.k), np.frombuffer(table))


def _rounded(values: Array) -> bytes:
    """Round to 3e-11, which hides the last digits that a change of amplitude leaves behind."""
    half = 1 << (_DROPPED_BITS - 1)
    return ((values.view(np.int64) + half) & -(2 * half)).tobytes()


def split_amplitude(linear: LinearSpectrum) -> tuple[float, Profile]:
    """Return the amplitude of `linear` in (Mpc/h)³, and the profile that it multiplies."""
    amplitude = float(linear.p[len(linear.p) // 2])
    no_wiggle = None if linear.no_wiggle is None else _rounded(linear.no_wiggle / amplitude)
    r_drag = None if linear.r_drag is None else float(linear.r_drag)
    return amplitude, Profile(linear.k.tobytes(), _rounded(linear.p / amplitude), r_drag, no_wiggle)
