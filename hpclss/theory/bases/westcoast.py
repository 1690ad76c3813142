"""The West-Coast basis (Perko et al. 2016), as in Lai et al. (2024), eq. 3.1 and Table 2."""

from hpclss.numerics.polynomial import Polynomial, variables
from hpclss.parameters import Prior
from hpclss.theory.basis import Amplitudes, Basis, Rule, Sample, clustering
from hpclss.theory.shapes import f, k0, k2, k2P, mu2

_PARAMETERS = "b1 b2 b3 b4 cct cr1 cr2 N0 N_mono N_quad"
b1, b2, b3, b4, cct, cr1, cr2, N0, N_mono, N_quad = variables(_PARAMETERS)
_FLAT = Prior(flat=True)
_WIDE = Prior(uniform=(-15, 15))
# The paper's "local Lagrangian" relations. Its b3 is 2/3 for unbiased tracers, where coevolution gives 1 at any b1.
_MINIMAL: dict[str, Rule] = {"b2": 1.0, "b3": (294 - 1015 * (b1 - 1)) / 441, "b4": _WIDE, "N_mono": 0.0}


def spectrum(observable: str, km: float, kr: float) -> Polynomial:
    """Return P(k, μ). The stochastic amplitudes are in (Mpc/h)³, and multiply a monopole and a quadrupole."""
    tree_and_loops = clustering(observable, (b1, b2, b3, b4))
    match observable:
        case "Pmm" | "Pgm":  # in a cross spectrum, cct stands for the mean of the two fields' counterterms
            return tree_and_loops + 2 * cct * k2P / km**2
        case "Pgg":
            return tree_and_loops + 2 * b1 * cct * k2P / km**2 + N0 * k0 + N_mono * k2 / km**2
    counterterms = 2 * (b1 + f * mu2) * k2P * (cct / km**2 + (cr1 * mu2 + cr2 * mu2**2) / kr**2)
    return tree_and_loops + counterterms + N0 * k0 + (N_mono + N_quad * (3 * mu2 - 1) / 2) * k2 / km**2


def from_amplitudes(amplitudes: Amplitudes, observable: str, km: float, kr: float) -> dict[str, Polynomial]:
    """Return the parameters that give each term its amplitude. Each brings in one, so any can be set by hand."""
    e0, e2, e4 = amplitudes.counterterms
    constant, isotropic, along = amplitudes.noise
    return {
        "b1": amplitudes.linear,
        "b2": 1 + 3.5 * amplitudes.tidal,
        "b3": 1 + 30 / 7 * (b2 - 1) + 6 * amplitudes.cubic,
        "b4": b1 - b2 + amplitudes.quadratic / 2,
        "cct": km**2 * e0 / 2,
        "cr1": kr**2 * e2 / 2,
        "cr2": kr**2 * e4 / 2,
        "N0": constant,
        "N_mono": km**2 * isotropic + N_quad / 2,
        "N_quad": km**2 * along * 2 / 3,
    }


def boss_maxf(sample: Sample) -> dict[str, Rule]:
    """Return the BOSS priors with maximal freedom. A fitted P4 frees c_r2, which then shares c_r1's width."""
    return {
        "b1": Prior(uniform=(0, 4)),
        "b2": _WIDE,
        "b3": Prior(normal=(0, 2)),
        "b4": b2,
        "cct": Prior(normal=(0, 2)),
        "cr1": Prior(normal=(0, 4 if 4 in sample.ells else 8)),
        "cr2": Prior(normal=(0, 4)) if 4 in sample.ells else 0.0,
        "N0": Prior(normal=(0, 800)),
        "N_mono": Prior(normal=(0, 20000 / 3)),
        "N_quad": Prior(normal=(0, 20000 / 3)),
    }


def maxf(sample: Sample) -> dict[str, Rule]:
    """Return priors with free biases, and none on the counterterms and stochastic terms."""
    biases = {"b1": Prior(uniform=(0, 4)), "b2": _WIDE, "b3": Prior(normal=(0, 10)), "b4": _WIDE}
    unbounded = ["cct", "cr1", "N0", "N_quad"]
    if 4 in sample.ells:
        unbounded.append("cr2")
    return {**biases, **dict.fromkeys(unbounded, _FLAT)}


def boss_minf(sample: Sample) -> dict[str, Rule]:
    """Return the BOSS priors with minimal freedom, in which b1 fixes b2 and b3."""
    return boss_maxf(sample) | _MINIMAL


def minf(sample: Sample) -> dict[str, Rule]:
    """Return the priors of `maxf` with minimal freedom, in which b1 fixes b2 and b3."""
    return maxf(sample) | _MINIMAL


def boss_coevolution(sample: Sample) -> dict[str, Rule]:
    """Return the priors of `boss_minf`, with the b3 of coevolution."""
    return boss_minf(sample) | {"b3": 1.0}


def coevolution(sample: Sample) -> dict[str, Rule]:
    """Return the priors of `minf`, with the b3 of coevolution."""
    return minf(sample) | {"b3": 1.0}


BASIS = Basis(
    tuple(_PARAMETERS.split()),
    spectrum,
    "lagrangian",
    (boss_maxf, boss_minf, maxf, minf, boss_coevolution, coevolution),
    biases=(b1, b2, b3, b4),
    noise=N0,
    field_parameters=("b1", "b2", "b3", "b4", "cct", "cr1", "cr2"),
    from_amplitudes=from_amplitudes,
)
