"""The one place that calls CLASS."""

from collections.abc import Sequence
from dataclasses import dataclass
from functools import lru_cache
from typing import Any

import numpy as np
from pydantic import ValidationError

from hpclss.core import Array, LinearSpectrum
from hpclss.cosmology.linear import HUBBLE_DISTANCE, LinearTheory
from hpclss.cosmology.parameters import TABLE, CosmologyParameters
from hpclss.errors import InputError
from hpclss.schema import describe_errors

K_MAX = 3.0  # h/Mpc; the loop engine continues the spectrum beyond
_N_EFF_OF_MASSIVE_SPECIES = 1.0132  # at CLASS's default neutrino temperature

# These halve the run time, and move P(k < 1 h/Mpc) by less than 2e-4.
PRECISION = {
    "background_Nloga": 2000,
    "thermo_Nz_lin": 2000,
    "thermo_Nz_log": 500,
    "tol_perturbations_integration": 1e-2,
}
_BACKGROUND_PRECISION = {"background_Nloga": 500}  # distances and growth stay good to 1e-7
_ROUGH_LAST_SCATTERING = 1090.0
_RADIATION_ERA = 3e4  # a redshift at which dark energy and curvature do not yet matter


@dataclass(frozen=True, eq=False)
class Background:
    """The expansion and growth of one cosmology, with the fields of `LinearTheory` that they settle.

    Attributes:
        growth_since_radiation: The growth factor today over that deep in the radiation era.
        early_ln_a: Increasing values of ln a about recombination.
        sound_horizon, early_distance: The comoving sound horizon, and D_M, at each of those, Mpc/h.
    """

    growth_factor: Array
    growth_rate: Array
    expansion_rate: Array
    distance: Array
    Omega_m: float
    growth_since_radiation: float
    early_ln_a: Array
    sound_horizon: Array
    early_distance: Array


def class_settings(cosmology: CosmologyParameters, z_max: float | None) -> dict[str, Any]:
    """Return CLASS's input for spectra up to the redshift `z_max`, or if that is None for the thermal history alone."""
    settings: dict[str, Any] = {str(TABLE[name].class_name): value for name, value in cosmology} | PRECISION
    if z_max is None:
        del settings["ln_A_s_1e10"], settings["n_s"]
    else:
        settings |= {"output": "mPk", "P_k_max_h/Mpc": 1.02 * K_MAX, "z_max_pk": max(2.0, z_max + 0.1)}
    if cosmology.m_nu > 0:
        settings |= {"N_ncdm": 1, "N_ur": cosmology.N_eff - _N_EFF_OF_MASSIVE_SPECIES}
    else:
        del settings["m_ncdm"]
    if (cosmology.w0, cosmology.wa) == (-1, 0):
        del settings["w0_fld"], settings["wa_fld"]
    else:
        settings["Omega_Lambda"] = 0
    return settings


def _computed(cosmology: CosmologyParameters, z_max: float | None, background_only: bool = False) -> Any:
    """Return a `classy.Class` that has run with `class_settings`. The caller must free it."""
    import classy

    solver = classy.Class()
    solver.set(class_settings(cosmology, z_max) | (_BACKGROUND_PRECISION if background_only else {}))
    try:
        if z_max is None:
            solver.compute(["background" if background_only else "thermodynamics"])
        else:
            solver.compute()
    except classy.CosmoError as error:
        raise InputError(f"CLASS rejects the cosmology {cosmology}: {error.message.split('=>')[-1].strip()}") from None
    return solver


def wavenumbers(Omega_k: float) -> Array:
    """Return where the linear spectrum is tabulated, h/Mpc. Curvature removes the longest modes."""
    return np.geomspace(max(1e-4, 4 * abs(Omega_k) ** 0.5 / HUBBLE_DISTANCE), K_MAX, 700)


def _last_scattering(solver: Any) -> tuple[float, float]:
    """Return the sound horizon and D_M in Mpc at Planck's z*, where the optical depth is 1 without reionisation.

    CLASS's own z* counts reionisation in, which moves θ* by ten times its error.
    """
    history = solver.get_thermodynamics()
    background = solver.get_background()
    z = np.interp(-np.exp(-1 - solver.tau_reio()), -history["exp(-kappa)"], history["z"])
    horizon, distance = (
        np.exp(np.interp(-np.log1p(z), -np.log1p(background["z"][:-1]), np.log(background[name][:-1])))
        for name in ("comov.snd.hrz.", "ang.diam.dist.")
    )
    return float(horizon), float(distance * (1 + z))


def acoustic_angle(cosmology: CosmologyParameters) -> float:
    """Return 100 θ*. It needs no perturbations, so takes a tenth of the time of `solve`."""
    solver = _computed(cosmology, None)
    horizon, distance = _last_scattering(solver)
    solver.struct_cleanup()
    return 100 * horizon / distance


def _late_history(solver: Any, h: float, redshifts: Sequence[float]) -> dict[str, Any]:
    return {
        "growth_factor": np.array([solver.scale_independent_growth_factor(z) for z in redshifts]),
        "growth_rate": np.array([solver.scale_independent_growth_factor_f(z) for z in redshifts]),
        "expansion_rate": np.array([solver.Hubble(z) * HUBBLE_DISTANCE / h for z in redshifts]),
        "distance": np.array([solver.angular_distance(z) * (1 + z) * h for z in redshifts]),
        "Omega_m": solver.Omega_m(),
    }


def solve_background(cosmology: CosmologyParameters, redshifts: Sequence[float]) -> Background:
    """Return the expansion and growth at `redshifts`, in a hundredth of the time of `solve`."""
    solver = _computed(cosmology, None, background_only=True)
    table = solver.get_background()
    early = (table["z"] > 500) & (table["z"] < 2000)
    background = Background(
        **_late_history(solver, cosmology.h, redshifts),
        growth_since_radiation=1 / solver.scale_independent_growth_factor(_RADIATION_ERA),
        early_ln_a=-np.log1p(table["z"][early]),
        sound_horizon=table["comov.snd.hrz."][early] * cosmology.h,
        early_distance=(table["ang.diam.dist."] * (1 + table["z"]))[early] * cosmology.h,
    )
    solver.struct_cleanup()
    return background


def rough_acoustic_angle(cosmology: CosmologyParameters) -> float:
    """Return 100 θ* to about 0.5%, from the background alone."""
    background = solve_background(cosmology, ())
    angles = 100 * background.sound_horizon / background.early_distance
    return float(np.interp(-np.log1p(_ROUGH_LAST_SCATTERING), background.early_ln_a, angles))


def solve(cosmology: CosmologyParameters, redshifts: Sequence[float], spectra: bool = True) -> LinearTheory:
    """Run CLASS once, and return the linear theory at all `redshifts`.

    Without `spectra` it solves no perturbations, which takes a tenth of the time, and the spectra are NaN.

    Raises:
        InputError: If CLASS rejects the cosmology.
    """
    if not all(0 <= z <= 100 for z in redshifts):
        raise InputError(f"redshifts must lie between 0 and 100, not {list(redshifts)}")
    solver = _computed(cosmology, max(redshifts) if spectra else None)
    h = cosmology.h
    k = wavenumbers(cosmology.Omega_k)

    def power(z: float, cdm_and_baryons: bool) -> Any:
        if not spectra:
            return np.full(len(k), np.nan)
        return solver.get_pk_all(k * h, z, nonlinear=False, cdmbar=cdm_and_baryons and cosmology.m_nu > 0) * h**3

    r_star, distance_star = _last_scattering(solver)
    theory = LinearTheory(
        cosmology=cosmology,
        redshifts=np.array(redshifts, float),
        k=k,
        power=np.array([power(z, cdm_and_baryons=True) for z in redshifts]),
        matter_power=power(0.0, cdm_and_baryons=False),
        r_drag=solver.rs_drag() * h,
        r_star=r_star * h,
        distance_star=distance_star * h,
        **_late_history(solver, h, redshifts),
    )
    solver.struct_cleanup()
    return theory


@lru_cache(maxsize=16)
def solve_once(cosmology: CosmologyParameters, redshifts: tuple[float, ...]) -> LinearTheory:
    """Call `solve` and keep its result, for the few cosmologies that one process needs again and again."""
    return solve(cosmology, redshifts)


class Cosmology(CosmologyParameters):
    """A cosmology that can compute its own linear theory. Each call of `linear` or `solve` runs CLASS.

    Give the parameters by keyword. `H0` or `theta_star` can stand in for `h`, `Omega_m` or `f_b` for `omega_cdm`,
    `Omega_b` for `omega_b`, and `sigma8` for `ln10As`. `dict(cosmology)` has CLASS's own inputs.
    """

    def __init__(self, **values: float) -> None:
        try:
            super().__init__(**values)
        except ValidationError as error:
            raise InputError(describe_errors(error)) from None

    def linear(self, z: float) -> LinearSpectrum:
        """Return the linear cdm+baryon spectrum at redshift `z`, with its growth rate and sound horizon."""
        return self.solve([z]).spectrum(z)

    def solve(self, redshifts: Sequence[float]) -> LinearTheory:
        """Return the spectra, growth rates and distances at `redshifts`, with r_drag, Ω_m and σ8, from one run."""
        return solve(self, redshifts)
