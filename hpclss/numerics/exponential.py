"""An exponential for use in kernels."""

from hpclss.numerics.jit import kernel


@kernel
def decay(a: float) -> float:
    """Return e⁻ᵃ to 1e-9, for a ≥ −1, in arithmetic that vectorises, which the library's exp does not."""
    x = min(a, 64.0) / 256
    value = 1 - x * (1 - x * (1 / 2 - x * (1 / 6 - x * (1 / 24 - x / 120))))
    for _ in range(8):
        value *= value
    return value
