"""Polynomials in named variables, so that a bias expansion can be written as it is printed."""

from collections import defaultdict
from collections.abc import Iterable, Mapping
from dataclasses import dataclass
from math import prod

Monomial = tuple[str, ...]  # sorted names, one a factor: b1² f is ("b1", "b1", "f")


@dataclass(frozen=True)
class Polynomial:
    """A sum of monomials. `terms` maps each one to its real coefficient, which is never zero."""

    terms: Mapping[Monomial, float]

    @property
    def variables(self) -> set[str]:
        """The names that it holds."""
        return {name for monomial in self.terms for name in monomial}

    def __add__(self, other: "Polynomial | float") -> "Polynomial":
        return _collect([*self.terms.items(), *as_polynomial(other).terms.items()])

    def __mul__(self, other: "Polynomial | float") -> "Polynomial":
        factor = as_polynomial(other).terms.items()
        return _collect((tuple(sorted(a + b)), x * y) for a, x in self.terms.items() for b, y in factor)

    __radd__, __rmul__ = __add__, __mul__

    def __neg__(self) -> "Polynomial":
        return self * -1

    def __sub__(self, other: "Polynomial | float") -> "Polynomial":
        return self + -other

    def __rsub__(self, other: float) -> "Polynomial":
        return -self + other

    def __truediv__(self, divisor: float) -> "Polynomial":
        return self * (1 / divisor)

    def __pow__(self, power: int) -> "Polynomial":
        return prod([self] * power, start=as_polynomial(1))

    def substitute(self, values: Mapping[str, "Polynomial | float"]) -> "Polynomial":
        """Return the polynomial with the variables in `values` replaced, all at once, by numbers or polynomials."""
        terms: list[tuple[Monomial, float]] = []
        for monomial, coefficient in self.terms.items():
            kept = tuple(name for name in monomial if name not in values)
            replaced = (values[name] for name in monomial if name in values)
            terms += as_polynomial(prod(replaced, start=Polynomial({kept: coefficient}))).terms.items()
        return _collect(terms)


def _collect(terms: Iterable[tuple[Monomial, float]]) -> Polynomial:
    """Add up the coefficients of equal monomials, and drop those that cancel."""
    sums: dict[Monomial, float] = defaultdict(float)
    for monomial, coefficient in terms:
        total = sums[monomial] + coefficient
        sums[monomial] = total if abs(total) > 1e-12 * abs(coefficient) else 0.0  # what cancels, cancels exactly
    return Polynomial({monomial: coefficient for monomial, coefficient in sums.items() if coefficient})


def as_polynomial(value: Polynomial | float) -> Polynomial:
    """Return a number as a constant polynomial, and a polynomial as it is."""
    return value if isinstance(value, Polynomial) else Polynomial({(): value})


def variable(name: str) -> Polynomial:
    """Return the polynomial that is the variable `name` alone."""
    return Polynomial({(name,): 1.0})


def variables(names: str) -> list[Polynomial]:
    """Return one variable for each word of `names`."""
    return [variable(name) for name in names.split()]
