"""The sets of priors that are the same in every basis. They are on scaled parameters, which the basis's follow from."""

from collections.abc import Sequence

from hpclss.numerics.polynomial import Polynomial, variables
from hpclss.parameters import Prior
from hpclss.theory.basis import REAL_SPACE, Amplitudes, Rule, Sample
from hpclss.theory.scales import scale

USUAL_SHOT_NOISE = 3000.0  # (Mpc/h)³; it scales the priors of a tracer that states neither its density nor its noise
K_NOISE = 0.45  # h/Mpc; the stochastic terms in k² are measured against it


def _normal(sigma: float) -> Prior:
    return Prior(normal=(0, sigma))


def _shot_noise(sample: Sample) -> float:
    return 1 / sample.nbar if sample.nbar else sample.shot_noise or USUAL_SHOT_NOISE


def physical(sample: Sample, biases: Sequence[Polynomial]) -> tuple[Amplitudes, dict[str, Rule]]:
    """Return every one-loop term, each with its prior on the combination that the data measure.

    An operator of order n in the density is scaled by σⁿ. All lengths are the observer's, including the 8 Mpc/h of σ,
    so that an isotropic Alcock-Paczynski distortion changes the size of no term. b1 also takes the usual √A_AP, which
    offsets the volume that each tracer's other parameters gain along the degeneracy of h with dark energy.
    """
    b1, b2, bG2, bGamma3 = variables("b1_s b2_s bG2_s bGamma3_s")
    ct0, ct2, ct4, constant, isotropic, along = variables("ct0_s ct2_s ct4_s N0_s Nk_s Nmu_s")
    per_sigma = scale("sigma8_AP", -1)
    area = scale("A_AP", -2 / 3)
    noise = _shot_noise(sample) * scale("A_AP", -1)
    amplitudes = Amplitudes(
        linear=b1 * per_sigma * scale("A_AP", -1 / 2),
        quadratic=b2 * per_sigma**2,
        tidal=bG2 * per_sigma**2,
        cubic=bGamma3 * per_sigma**3,
        counterterms=(ct0 * area * per_sigma, ct2 * area * per_sigma, ct4 * area * per_sigma),
        noise=(constant * noise, isotropic * noise * area / K_NOISE**2, along * noise * area / K_NOISE**2),
    )
    rules: dict[str, Rule] = {
        "b1_s": Prior(uniform=(0, 4)),
        "b2_s": _normal(0.7),
        "bG2_s": _normal(0.3),
        "bGamma3_s": _normal(0.2),
        "ct0_s": _normal(7),
        "ct2_s": _normal(20),
        "ct4_s": _normal(15),
        "N0_s": _normal(1),
        "Nk_s": _normal(2),
        "Nmu_s": 0.0 if sample.observable in REAL_SPACE else _normal(5),
    }
    return amplitudes, rules


def bispectrum_rules(sample: Sample) -> dict[str, Rule]:
    """Return the rules of the bispectrum's own parameters, scaled as `physical` scales, for any set that has none."""
    c1, Bshot, Ashot = variables("c1_s Bshot_s Ashot_s")
    noise = _shot_noise(sample) * scale("A_AP", -1)
    return {
        "c1": c1 * scale("A_AP", -2 / 3) * scale("sigma8_AP", -1),
        "Bshot": Bshot * noise,
        "Ashot": Ashot * noise**2,
        "c1_s": _normal(3),
        "Bshot_s": _normal(1),
        "Ashot_s": _normal(1),
    }


def desi(sample: Sample, biases: Sequence[Polynomial]) -> tuple[Amplitudes, dict[str, Rule]]:
    """Return the baseline of DESI DR1 (DESI 2024 V), whose biases are Lagrangian.

    f_sat and sigma_v, in Mpc/h, are constants that only scale the prior of sn2p. They start at those of the LRGs.
    """
    b1p, b2p, bsp, b3p, alpha0p, alpha2p, alpha4p = variables("b1p b2p bsp b3p alpha0p alpha2p alpha4p")
    sn0p, sn2p, f_sat, sigma_v = variables("sn0p sn2p f_sat sigma_v")
    b1, b2, _, b4 = biases
    tidal = (b2 - 1) / 3.5
    per_sigma = scale("sigma8", -1)
    shot_noise = sample.shot_noise or _shot_noise(sample)
    limit_of_p22 = 2 * (b2 + b4 - b1) ** 2 * scale("P_squared")  # velocileptors keeps it, and our loops do not
    amplitudes = Amplitudes(
        linear=b1p * per_sigma,
        quadratic=b2p * per_sigma**2 + 4 / 3 * tidal,
        tidal=bsp * per_sigma**2,
        cubic=-2.5 * tidal - b3p * per_sigma**3 / 2,
        counterterms=(b1 * alpha0p, scale("f") * alpha2p, scale("f") * alpha4p),
        noise=(shot_noise * sn0p + limit_of_p22, 0.0, shot_noise * f_sat * sigma_v**2 * sn2p),
    )
    return amplitudes, {
        "b1p": Prior(uniform=(0, 3)),
        "b2p": _normal(5),
        "bsp": _normal(5),
        "b3p": 0.0,
        "alpha0p": _normal(12.5),
        "alpha2p": _normal(12.5),
        "alpha4p": _normal(12.5) if 4 in sample.ells else 0.0,
        "sn0p": _normal(2),
        "sn2p": 0.0 if sample.observable in REAL_SPACE else _normal(5),
        "f_sat": 0.15,
        "sigma_v": 6.1939,
    }


# Each takes the sample, and the loop engine's biases in the basis's parameters. The default comes first.
COMMON_PRIORS = {function.__name__: function for function in (physical, desi)}
