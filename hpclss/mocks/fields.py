"""A Gaussian initial field on a lattice, and its second-order Lagrangian displacements."""

from dataclasses import dataclass
from functools import lru_cache

import ducc0
import numpy as np
from scipy.interpolate import CubicSpline

from hpclss.core import Array, LinearSpectrum
from hpclss.errors import InputError


@dataclass(frozen=True, eq=False)
class Lattice:
    """These tables serve all seeds. They broadcast against the modes of a real FFT, shape (size, size, size // 2 + 1).

    Attributes:
        size: Nodes along each axis.
        k: Components of the wavevector, h/Mpc.
        inverse_k_squared: 1 / k² inside the Nyquist sphere; 0 outside it and at k = 0, which keeps the field isotropic.
        amplitude: √(P / 2V) inside that sphere: the rms of a mode's real part.
        sharpen: The inverse of a cell's window. Reading a field from the nearest node smooths it by that window, and
            linear interpolation by its square.
        variance: Variance of the sharpened linear density at a node.
    """

    size: int
    k: tuple[Array, ...]
    inverse_k_squared: Array
    amplitude: Array
    sharpen: Array
    variance: float


@dataclass(frozen=True, eq=False)
class LagrangianFields:
    """One realisation at the lattice's nodes, sharpened for the way that each field is read.

    Attributes:
        density: The linear density contrast, to be read from the nearest node; shape (size,) * 3.
        displacements: First order along x, y and z, then second order, in Mpc/h, to be interpolated linearly;
            shape (6, size, size, size).
    """

    density: Array
    displacements: Array


@lru_cache(maxsize=1)
def build_lattice(linear: LinearSpectrum, box_size: float, size: int) -> Lattice:
    """Tabulate the spectrum on the lattice's modes. The last result is kept, for the next mock of a suite."""
    fundamental = 2 * np.pi / box_size
    nyquist = fundamental * size / 2
    if linear.k[0] > fundamental or linear.k[-1] < nyquist:
        raise InputError(
            f"the mocks need the linear spectrum from k = {fundamental:.3g} to {nyquist:.3g} h/Mpc; "
            f"it runs from {linear.k[0]:.3g} to {linear.k[-1]:.3g}"
        )
    signed = np.fft.ifftshift(np.arange(size) - size // 2)
    n = np.meshgrid(signed, signed, np.arange(size // 2 + 1), indexing="ij", sparse=True)
    shell = n[0] ** 2 + n[1] ** 2 + n[2] ** 2
    shell[shell >= (size // 2) ** 2] = 0
    k = fundamental * np.sqrt(np.arange(1, (size // 2) ** 2))
    power = np.exp(CubicSpline(np.log(linear.k), np.log(linear.p))(np.log(k)))

    def on_modes(of_shells: Array) -> Array:
        return np.concatenate([[0], of_shells]).astype(np.float32)[shell]

    amplitude = on_modes(np.sqrt(power / (2 * box_size**3)))
    sharpen = (1 / (np.sinc(n[0] / size) * np.sinc(n[1] / size) * np.sinc(n[2] / size))).astype(np.float32)
    variance = np.sum(2 * (amplitude * sharpen) ** 2 * np.where(n[2] > 0, 2, 1), dtype=float)
    components = tuple((fundamental * component).astype(np.float32) for component in n)
    return Lattice(size, components, on_modes(k**-2), amplitude, sharpen, float(variance))


def realise_fields(lattice: Lattice, rng: np.random.Generator) -> LagrangianFields:
    """Draw δ, and solve ∇·Ψ1 = -δ and ∇·Ψ2 = -(3/7) Σ_{i<j} (φ_ii φ_jj - φ_ij²), where ∇²φ = δ.

    This is second-order Lagrangian perturbation theory (Scoccimarro 1998, astro-ph/9711187, appendix D).
    """
    k = lattice.k
    size = lattice.size
    delta = _draw_modes(lattice, rng)
    potential = delta * lattice.inverse_k_squared

    def tide(i: int, j: int) -> Array:
        return _to_nodes(potential * (k[i] * k[j]))

    xx, yy = tide(0, 0), tide(1, 1)
    source = xx * yy + (xx + yy) * tide(2, 2)
    del xx, yy
    for i, j in ((0, 1), (0, 2), (1, 2)):
        source -= tide(i, j) ** 2
    second_potential = ducc0.fft.r2c(source, inorm=2) * (3 / 7 * lattice.inverse_k_squared)
    del source

    displacements = np.empty((6, size, size, size), np.float32)
    for order, modes in enumerate((potential, second_potential)):
        modes *= lattice.sharpen**2
        for axis in range(3):
            _to_nodes(modes * (1j * k[axis]), out=displacements[3 * order + axis])
    return LagrangianFields(_to_nodes(delta * lattice.sharpen), displacements)


def _draw_modes(lattice: Lattice, rng: np.random.Generator) -> Array:
    modes = rng.standard_normal((*lattice.amplitude.shape, 2), np.float32).view(np.complex64)[..., 0]
    # A real field has δ(-k) = δ(k)*, and the plane k_z = 0 holds both.
    opposite = -np.arange(lattice.size)
    modes[:, :, 0] = (modes[:, :, 0] + modes[opposite[:, None], opposite, 0].conj()) / 2**0.5
    modes *= lattice.amplitude
    return modes


def _to_nodes(modes: Array, out: Array | None = None) -> Array:
    """Return the real field with these modes, which are overwritten."""
    return ducc0.fft.c2r(modes, lastsize=len(modes), forward=False, out=out, allow_overwriting_input=True)
