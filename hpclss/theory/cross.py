"""The cross-spectrum of two tracers, from the auto-spectrum of a basis.

The auto-spectrum is quadratic in a tracer's field, and the cross-spectrum is the symmetric bilinear form that goes with
it: x y becomes (xᴬyᴮ + xᴮyᴬ)/2, and a lone x becomes (xᴬ + xᴮ)/2. No new integral is needed.
"""

from hpclss.errors import InputError
from hpclss.numerics.polynomial import Polynomial, variable
from hpclss.theory.basis import Basis


def of_tracer(tracer: str, name: str) -> str:
    """Return the name by which a cross-spectrum knows one tracer's parameter."""
    return f"{tracer}.{name}"


def cross_parameters(basis: Basis, tracers: tuple[str, str]) -> tuple[str, ...]:
    """Return the first tracer's parameters, the second's, and then the cross-spectrum's own."""
    if isinstance(tracers, str) or len(tracers) != 2 or tracers[0] == tracers[1]:
        raise InputError(f"tracers: a cross-spectrum needs two different names, not {tracers!r}")
    if not basis.field_parameters:
        raise InputError("this basis does not define a cross-spectrum")
    inherited = [of_tracer(tracer, name) for tracer in tracers for name in basis.field_parameters]
    return (*inherited, *(name for name in basis.parameters if name not in basis.field_parameters))


def cross_spectrum(auto: Polynomial, basis: Basis, tracers: tuple[str, str]) -> Polynomial:
    """Return P_AB(k, μ) from the basis's spectrum `auto`, by P_AB = 2 P[(θᴬ + θᴮ)/2] − (P[θᴬ] + P[θᴮ])/2."""
    first, second = (_field_variables(basis, tracer) for tracer in tracers)
    mean = {name: (first[name] + second[name]) / 2 for name in basis.field_parameters}
    return 2 * auto.substitute(mean) - (auto.substitute(first) + auto.substitute(second)) / 2


def _field_variables(basis: Basis, tracer: str) -> dict[str, Polynomial]:
    return {name: variable(of_tracer(tracer, name)) for name in basis.field_parameters}
