"""What one CLASS run yields, and what follows from it without another."""

from dataclasses import dataclass, replace

import numpy as np

from hpclss.core import Array, LinearSpectrum, Record
from hpclss.cosmology.parameters import CosmologyParameters

PIVOT = 0.05  # of the primordial spectrum, 1/Mpc
HUBBLE_DISTANCE = 2997.92458  # c/H0, Mpc/h
_HUBBLE_CONSTANT = 100.0  # km/s per Mpc/h
NEUTRINO_MASS_PER_DENSITY = 93.14  # m_ν / ω_ν, eV


@dataclass(frozen=True, eq=False)
class LinearTheory:
    """One cosmology at several redshifts, in h units.

    Attributes:
        redshifts: Shape (n_z,).
        k: Log-spaced wavenumbers, shape (n_k,).
        power: The cdm+baryon spectrum, shape (n_z, n_k).
        matter_power: The spectrum of all matter, neutrinos included, at z = 0, shape (n_k,).
        growth_factor: The scale-independent D, which is 1 today, shape (n_z,).
        growth_rate: The scale-independent f = d ln D / d ln a, shape (n_z,).
        expansion_rate: H(z)/H0, shape (n_z,).
        distance: The comoving angular-diameter distance D_M, shape (n_z,).
        r_drag: The sound horizon at the drag epoch.
        r_star: The sound horizon at last scattering.
        distance_star: D_M to last scattering.
        Omega_m: The density of all matter today, neutrinos included.
    """

    cosmology: CosmologyParameters
    redshifts: Array
    k: Array
    power: Array
    matter_power: Array
    growth_factor: Array
    growth_rate: Array
    expansion_rate: Array
    distance: Array
    r_drag: float
    r_star: float
    distance_star: float
    Omega_m: float

    def with_primordial(self, ln10As: float, n_s: float) -> "LinearTheory":
        """Return the same cosmology with another primordial spectrum, on which transfer functions do not depend."""
        old = self.cosmology
        ratio = np.exp(ln10As - old.ln10As) * (self.k * old.h / PIVOT) ** (n_s - old.n_s)
        new = old.model_copy(update={"ln10As": ln10As, "n_s": n_s})
        return replace(self, cosmology=new, power=self.power * ratio, matter_power=self.matter_power * ratio)

    def to_record(self) -> Record:
        """Return its fields as plain values and arrays, for a cache."""
        return vars(self) | {"cosmology": self.cosmology.model_dump()}

    @classmethod
    def from_record(cls, record: Record) -> "LinearTheory":
        """Return the theory that `to_record` gave this record for."""
        fields: Record = {**record, "cosmology": CosmologyParameters(**record["cosmology"])}
        return cls(**fields)

    def spectrum(self, z: float) -> LinearSpectrum:
        """Return the cdm+baryon spectrum at one of `redshifts`."""
        row = self.redshifts.tolist().index(z)
        return LinearSpectrum(
            self.k,
            self.power[row],
            f=float(self.growth_rate[row]),
            r_drag=self.r_drag,
            velocity_to_distance=(1 + z) / (_HUBBLE_CONSTANT * float(self.expansion_rate[row])),
        )

    def distortion(self, fiducial: "LinearTheory", z: float) -> tuple[float, float]:
        """Return the Alcock-Paczynski (q∥, q⊥) at `z` of distances worked out in `fiducial`.

        They are eqs. 3.9 and 3.10 of Lai et al. (2024).
        """
        if z == 0:
            return 1.0, 1.0
        row = self.redshifts.tolist().index(z)
        fiducial_row = fiducial.redshifts.tolist().index(z)
        return (
            float(fiducial.expansion_rate[fiducial_row] / self.expansion_rate[row]),
            float(self.distance[row] / fiducial.distance[fiducial_row]),
        )

    @property
    def sigma8(self) -> float:
        """The rms of all matter in spheres of 8 Mpc/h at z = 0."""
        x = 8 * self.k
        top_hat = 3 * (np.sin(x) - x * np.cos(x)) / x**3
        return float(np.sqrt(np.trapezoid(self.k**3 * self.matter_power * top_hat**2, np.log(self.k)) / (2 * np.pi**2)))
