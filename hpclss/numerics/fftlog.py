"""FFTLog (Hamilton 2000): a function on a logarithmic grid as a sum of complex power laws."""

from dataclasses import dataclass
from functools import cached_property

import numpy as np
from scipy import fft
from scipy.special import erfc, loggamma

from hpclss.core import Array


def fade_out(x: Array, middle: float, width: float) -> Array:
    """Return a step from 1 down to 0, over about `width` around `middle`, that is smooth enough not to ring."""
    return erfc((x - middle) / width) / 2


@dataclass(frozen=True)
class LogGrid:
    """A grid of `size` wavenumbers from `start`, equally spaced in ln k, that repeats after a factor `period`."""

    start: float
    period: float
    size: int

    @cached_property
    def k(self) -> Array:
        """The wavenumbers, h/Mpc, shape (size,)."""
        return self.start * self.period ** (np.arange(self.size) / self.size)

    @cached_property
    def ln_k(self) -> Array:
        """The natural logarithms of the wavenumbers."""
        return np.log(self.k)

    def exponents(self, bias: float) -> Array:
        """Return the ν of the power laws (k/start)^ν whose amplitudes are the real FFT of F(k)/k^bias."""
        return bias + 2j * np.pi * np.arange(self.size // 2 + 1) / np.log(self.period)

    def bessel_matrix(self, ell: int, r: Array) -> Array:
        """Return the matrix from F(k) on the grid to ∫ k² dk F(k) j_ℓ(kr) / 2π², shape (len(r), size).

        k^1.5 F must vanish at both ends of the grid.
        """
        nu = self.exponents(1.5)
        mellin = np.sqrt(np.pi) * 2 ** (nu - 2) * np.exp(loggamma((ell + nu) / 2) - loggamma((3 + ell - nu) / 2))
        response = mellin * (self.start * r[:, None]) ** -nu
        return fft.irfft(response.conj(), self.size) * (self.start * self.k) ** 1.5 / (2 * np.pi**2)
