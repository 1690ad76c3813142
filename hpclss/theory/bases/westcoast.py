"""The West-Coast basis (Perko et al. 2016), as in Lai et al. (2024), eq. 3.1 and Table 2."""

from hpclss.config.cosmology import Prior
from hpclss.numerics.polynomial import Polynomial, variables
from hpclss.theory.basis import Basis, Rule
from hpclss.theory.loops import one_loop
from hpclss.theory.shapes import P, f, k0, k2, k2P, mu2

_PARAMETERS = "b1 b2 b3 b4 cct cr1 cr2 N0 N_mono N_quad"
b1, b2, b3, b4, cct, cr1, cr2, N0, N_mono, N_quad = variables(_PARAMETERS)


def spectrum(km: float, kr: float) -> Polynomial:
    """P(k, μ). The stochastic amplitudes are in (Mpc/h)³ and multiply a monopole and a quadrupole."""
    z1 = b1 + f * mu2
    counterterms = 2 * z1 * k2P * (cct / km**2 + (cr1 * mu2 + cr2 * mu2**2) / kr**2)
    stochastic = N0 * k0 + (N_mono + N_quad * (3 * mu2 - 1) / 2) * k2 / km**2
    return z1**2 * P + one_loop() + counterterms + stochastic


def boss_maxf(ells: tuple[int, ...]) -> dict[str, Rule]:
    """The "BOSS MaxF" priors. The hexadecapole frees c_r2, which then shares c_r1's width."""
    return {
        "b1": Prior(uniform=(0, 4)),
        "b2": Prior(uniform=(-15, 15)),
        "b3": Prior(normal=(0, 2)),
        "b4": b2,
        "cct": Prior(normal=(0, 2)),
        "cr1": Prior(normal=(0, 4 if 4 in ells else 8)),
        "cr2": Prior(normal=(0, 4)) if 4 in ells else 0.0,
        "N0": Prior(normal=(0, 800)),
        "N_mono": Prior(normal=(0, 20000 / 3)),
        "N_quad": Prior(normal=(0, 20000 / 3)),
    }


BASIS = Basis(tuple(_PARAMETERS.split()), spectrum, {"boss_maxf": boss_maxf})
