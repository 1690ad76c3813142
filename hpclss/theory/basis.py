"""What a bias basis supplies, and the part of the spectrum that all bases share."""

from collections.abc import Callable, Sequence
from dataclasses import dataclass

from hpclss.numerics.polynomial import Polynomial
from hpclss.parameters import Prior
from hpclss.theory.loops import one_loop
from hpclss.theory.shapes import P, f, mu2

REAL_SPACE = ("Pmm", "Pgm", "Pgg")
_MATTER = (1.0, 1.0, 1.0, 0.0)  # the loop engine's biases of an unbiased tracer

# A nuisance parameter is free with a prior, fixed to a number, or tied to other parameters and the symbols of `scales`.
Rule = Prior | Polynomial | float


@dataclass(frozen=True)
class Sample:
    """What a set of priors may depend on.

    Attributes:
        observable: The statistic that is fitted.
        ells: Its fitted multipoles.
        nbar: The tracer's number density in (h/Mpc)³, where known.
        shot_noise: What was taken off its monopole, (Mpc/h)³, where known.
        bispectrum: Whether its bispectrum is fitted too, which adds c1, Bshot and Ashot to its parameters.
    """

    observable: str
    ells: tuple[int, ...]
    nbar: float | None
    shot_noise: float = 0.0
    bispectrum: bool = False


@dataclass(frozen=True)
class Amplitudes:
    """The size of every one-loop term, in no particular basis.

    Attributes:
        linear: b1.
        quadratic, tidal, cubic: The biases of δ²/2, G2 and Γ3, less those that coevolution gives to a tracer which has
            only b1 at first: 0, −2(b1 − 1)/7 and 23(b1 − 1)/42.
        counterterms: The e in (b1 + f μ²)(e₀ + e₂ μ² + e₄ μ⁴) k² P, (Mpc/h)². P_gm and P_mm have e₀ k² P.
        noise: The n in n₀ + (n₁ + n₂ μ²) k², which is distorted with the rest.
    """

    linear: Polynomial
    quadratic: Polynomial
    tidal: Polynomial
    cubic: Polynomial
    counterterms: tuple[Polynomial, Polynomial, Polynomial]
    noise: tuple[Polynomial, Polynomial | float, Polynomial]


@dataclass(frozen=True)
class Basis:
    """One way to parametrise the one-loop spectrum.

    Attributes:
        parameters: Their names, in the order in which results list them.
        spectrum: From (observable, k_M, k_r) to P(k, μ), a polynomial in the parameters and the symbols of `shapes`.
        resummation: The one that parameter files get by default.
        priors: Its own sets of priors, known by their functions' names. A parameter left out is 0.
        biases: The loop engine's b1, b2, b3 and b4 in these parameters. The bispectrum needs them.
        noise: The constant stochastic power beyond Poisson's, (Mpc/h)³, which the bispectrum shares.
        field_parameters: Those that describe the tracer's field, and so pass to its cross-spectra. The spectrum must
            be at most quadratic in them. A cross-spectrum has its own copy of the rest.
        from_amplitudes: From (`Amplitudes`, observable, k_M, k_r) to its parameters, which may refer to each other.
            With it the basis takes the `common_priors`, and their default in place of the first of its own.
    """

    parameters: tuple[str, ...]
    spectrum: Callable[[str, float, float], Polynomial]
    resummation: str
    priors: tuple[Callable[[Sample], dict[str, Rule]], ...]
    biases: tuple[Polynomial, ...] = ()
    noise: Polynomial | float = 0.0
    field_parameters: tuple[str, ...] = ()
    from_amplitudes: Callable[[Amplitudes, str, float, float], dict[str, Polynomial]] | None = None


def clustering(observable: str, biases: Sequence[Polynomial]) -> Polynomial:
    """Return the tree level and the loops of `observable`, as a polynomial in the parameters and the shapes.

    `biases` are the loop engine's b1, b2, b3 and b4, written in a basis's own parameters.
    """

    def auto(values: Sequence[Polynomial | float]) -> Polynomial:
        tree = (values[0] + f * mu2) ** 2 * P
        loops = one_loop().substitute(dict(zip(["b1", "b2", "b3", "b4"], values, strict=True)))
        spectrum = tree + loops
        return spectrum.substitute({"f": 0.0}) if observable in REAL_SPACE else spectrum

    if observable == "Pgm":  # in real space the spectrum is a quadratic form in the biases
        plus = [bias + matter for bias, matter in zip(biases, _MATTER, strict=True)]
        minus = [bias - matter for bias, matter in zip(biases, _MATTER, strict=True)]
        return (auto(plus) - auto(minus)) / 4
    return auto(_MATTER if observable == "Pmm" else biases)
