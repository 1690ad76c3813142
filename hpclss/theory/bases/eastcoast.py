"""The East-Coast basis (Ivanov, Simonović & Zaldarriaga 2020), as in Chudaykin, Ivanov & Simonović (2021)."""

from hpclss.errors import InputError
from hpclss.numerics.polynomial import Polynomial, as_polynomial, variable, variables
from hpclss.parameters import Prior
from hpclss.theory.basis import Amplitudes, Basis, Rule, Sample, clustering
from hpclss.theory.common_priors import K_NOISE
from hpclss.theory.scales import scale
from hpclss.theory.shapes import f, k2, k2P, k4P, mu2, shot

_PARAMETERS = "b1 b2 bG2 bGamma3 c0 c2 c4 c6 b4 Pshot a0 a2 gamma Rstar2 Sigma"
b1, b2, bG2, bGamma3, c0, c2, c4, c6, b4, Pshot, a0, a2, gamma, Rstar2, _ = variables(_PARAMETERS)
_ENGINE_BIASES = (b1, b1 + 3.5 * bG2, b1 + 15 * bG2 + 6 * bGamma3, b2 / 2 - 3.5 * bG2)
_FLAT = Prior(flat=True)


def spectrum(observable: str, km: float, kr: float) -> Polynomial:
    """Return P(k, μ). `km` and `kr` are not used, since this basis has its counterterms in powers of Mpc/h."""
    tree_and_loops = clustering(observable, _ENGINE_BIASES)
    match observable:
        case "Pmm":
            return tree_and_loops - 2 * gamma * k2P
        case "Pgm":
            return tree_and_loops - (2 * gamma * b1 + Rstar2) * k2P
        case "Pgg":
            return tree_and_loops - 2 * b1 * (gamma * b1 + Rstar2) * k2P + Pshot * shot + a0 * k2 / K_NOISE**2
    # Each c_ℓ enters one multipole.
    counterterms = c0 + c2 * f * (mu2 - 1 / 3) + c4 * f**2 * (mu2**2 - 6 / 7 * mu2 + 3 / 35)
    counterterms += c6 * f**3 * (mu2**3 - 15 / 11 * mu2**2 + 5 / 11 * mu2 - 5 / 231)
    fingers_of_god = b4 * (f**2 * mu2) ** 2 * (b1 + f * mu2) ** 2 * k4P
    return tree_and_loops - 2 * counterterms * k2P - fingers_of_god + Pshot * shot + (a0 + a2 * mu2) * k2 / K_NOISE**2


def _counterterms_of(amplitudes: Amplitudes, observable: str) -> dict[str, Polynomial]:
    e0, e2, e4 = amplitudes.counterterms
    match observable:
        case "Pmm":
            return {"gamma": -e0 / 2}
        case "Pgm":
            return {"Rstar2": -e0}
        case "Pgg":
            return {"Rstar2": -e0 / 2}
    growth = scale("f")
    by_power = (b1 * e0, b1 * e2 + growth * e0, b1 * e4 + growth * e2, growth * e4)  # of μ²
    return {
        "c0": -(by_power[0] + by_power[1] / 3 + by_power[2] / 5 + by_power[3] / 7) / 2,
        "c2": -(by_power[1] + 6 / 7 * by_power[2] + 5 / 7 * by_power[3]) * scale("f", -1) / 2,
        "c4": -(by_power[2] + 15 / 11 * by_power[3]) * scale("f", -2) / 2,
        "c6": -by_power[3] * scale("f", -3) / 2,
    }


def from_amplitudes(amplitudes: Amplitudes, observable: str, km: float, kr: float) -> dict[str, Polynomial]:
    """Return the parameters that give each term its amplitude. The k⁴ term is of higher order, and has none."""
    constant, isotropic, along = amplitudes.noise
    return _counterterms_of(amplitudes, observable) | {
        "b1": amplitudes.linear,
        "b2": amplitudes.quadratic,
        "bG2": -2 / 7 * (b1 - 1) + amplitudes.tidal,
        "bGamma3": 23 / 42 * (b1 - 1) + amplitudes.cubic,
        "Pshot": constant * scale("A_AP"),
        "a0": as_polynomial(K_NOISE**2 * isotropic),
        "a2": K_NOISE**2 * along,
    }


def _counterterms(sample: Sample) -> dict[str, Rule]:
    """Return flat priors on b4, and on the c_ℓ of each fitted multipole."""
    return dict.fromkeys(["b4", *(f"c{ell}" for ell in sample.ells)], _FLAT)


def galaxies(sample: Sample) -> dict[str, Rule]:
    """Return the priors of eqs. 6.1-6.3 and 7.1. γ is degenerate with R*² in a galaxy spectrum, so it is 0 there."""
    if sample.observable == "Pmm":
        return matter(sample)
    if sample.observable in ("multipoles", "Pgg") and not sample.nbar:
        raise InputError("the prior on Pshot needs the tracer's 'nbar'")
    return _counterterms(sample) | {
        "b1": Prior(uniform=(0.5, 5)),
        "b2": Prior(uniform=(-15, 15)),
        "bG2": Prior(uniform=(-5, 5)),
        "bGamma3": Prior(normal=(23 / 42 * (2.2 - 1), 1)),  # coevolution at b1 = 2.2
        "Pshot": Prior(normal=(0, 0.3 / sample.nbar)) if sample.nbar else 0.0,
        "Rstar2": _FLAT,
    }


def boss(sample: Sample) -> dict[str, Rule]:
    """Return the priors of the BOSS DR12 likelihood of Philcox et al. (2020), on biases not scaled by √A_s."""
    normals = {"b2": (0, 1), "bG2": (0, 1), "b4": (500, 500), "Pshot": (0, 5000)}
    normals |= {f"c{ell}": (30 if ell == 2 else 0, 30) for ell in sample.ells}
    return {"b1": Prior(uniform=(1, 4)), **{name: Prior(normal=normal) for name, normal in normals.items()}}


def boss_bispectrum(sample: Sample) -> dict[str, Rule]:
    """Return the priors of Philcox & Ivanov (2022), with BOSS's bispectrum. bGamma3 is centred on coevolution."""
    if not sample.nbar:
        raise InputError("the priors on the stochastic terms need the tracer's 'nbar'")
    noise = Prior(normal=(0, 1 / sample.nbar))
    rules = boss(sample) | dict.fromkeys(("Pshot", "a0", "a2"), noise)
    rules |= {"bGamma3": 23 / 42 * (b1 - 1) + variable("bGamma3_scaled"), "bGamma3_scaled": Prior(normal=(0, 1))}
    return rules | {"c1": Prior(normal=(0, 5)), "Bshot": noise} if sample.bispectrum else rules


def matter(sample: Sample) -> dict[str, Rule]:
    """Return the priors for dark matter: eq. 4.1 in real space, and model (c) of section 5.1 in redshift space."""
    return _counterterms(sample) | {"b1": 1.0, "gamma": _FLAT}


def matter_no_b4(sample: Sample) -> dict[str, Rule]:
    """Return the priors of model (b), which is the EFT without the k⁴ term."""
    return matter(sample) | {"b4": 0.0}


def spt_fog(sample: Sample) -> dict[str, Rule]:
    """Return the priors of model (a), eq. 5.6, which damps one-loop SPT by a Gaussian."""
    return {"b1": 1.0, "Sigma": Prior(uniform=(0, 12))}


def eft_fog(sample: Sample) -> dict[str, Rule]:
    """Return the priors of eq. 5.8, which adds one isotropic counterterm to `spt_fog`."""
    return spt_fog(sample) | {"c0": _FLAT}


BASIS = Basis(
    tuple(_PARAMETERS.split()),
    spectrum,
    "wiggle",
    (galaxies, boss, boss_bispectrum, matter, matter_no_b4, spt_fog, eft_fog),
    biases=_ENGINE_BIASES,
    noise=Pshot,
    # The c_ℓ and b4 absorb factors of b1, so they belong to a spectrum and not to a field.
    field_parameters=("b1", "b2", "bG2", "bGamma3", "Rstar2"),
    from_amplitudes=from_amplitudes,
)
