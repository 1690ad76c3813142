"""Derive hpclss/theory/kernels.json from the redshift-space kernels: `python tools/dev/derive_kernels.py`.

With k = 1, x = q² and y = |k − q|², the azimuthal mean of 2 Z2² is a Laurent polynomial in x and y. Its monomial
xᵐyⁿ is the integral that the table calls I(m,n). The 13 loop reduces to two integrals, called alpha and beta.
docs/model.md gives the kernels.
"""

import json
from collections import defaultdict
from pathlib import Path

import sympy as sp

TABLE = Path(__file__).parents[2] / "hpclss" / "theory" / "kernels.json"
FACTORS = b1, b2, b3, b4, f, mu2 = sp.symbols("b1 b2 b3 b4 f mu2")
x, y, mu, across = sp.symbols("x y mu across")


def loop_22():
    """2 Z2², averaged over the azimuth of q about k, as a sum over I(m,n) with m ≥ n."""
    along = (1 + x - y) / 2  # the part of q along k
    q_z = mu * along + across  # `across` is what the rest of q adds along the line of sight
    p_z = mu - q_z
    dot = (1 - x - y) / 2
    shift, cosine2 = dot * (1 / x + 1 / y) / 2, dot**2 / (x * y)
    density = b1 * shift + b2 * (5 + 2 * cosine2) / 7 + b4
    velocity = shift + (3 + 4 * cosine2) / 7
    mapping = q_z / x * (b1 + f * p_z**2 / y) + p_z / y * (b1 + f * q_z**2 / x)
    z2 = sp.expand(density + f * mu**2 * velocity + f * mu * mapping / 2)

    radius2 = (1 - mu**2) * (x - along**2)
    squared = sp.expand(2 * z2**2)
    mean = sum(squared.coeff(across, 2 * n) * radius2**n * sp.binomial(2 * n, n) / 4**n for n in range(3))
    total = 0
    for (m, n), coefficient in sp.Poly(sp.expand(mean * x**2 * y**2), x, y).terms():
        total += coefficient.subs(mu, sp.sqrt(mu2)) * sp.Symbol(f"I({max(m, n) - 2},{min(m, n) - 2})")
    return total


def loop_13():
    """Without the term that cancels the infrared part of the 22 loop; FFTLog drops both."""
    alpha, beta = sp.symbols("alpha beta")
    z1 = b1 + f * mu2
    return z1 * (alpha * z1 * (1 + 2 * f * mu2) - beta * (b3 + 3 * f * mu2 + 9 * f**2 * mu2 * (1 + mu2) / 4))


def derive():
    """{product of biases, f and μ²: {integral: rational coefficient}}."""
    table = defaultdict(dict)
    for powers, integrals in sorted(sp.Poly(sp.expand(loop_22() + loop_13()), *FACTORS).terms()):
        product = " ".join(name.name for name, power in zip(FACTORS, powers, strict=True) for _ in range(power))
        for integral, coefficient in sorted(integrals.as_coefficients_dict().items(), key=str):
            table[product][integral.name] = str(coefficient)
    return dict(table)


if __name__ == "__main__":
    rows = [f"{json.dumps(product)}: {json.dumps(integrals)}" for product, integrals in derive().items()]
    TABLE.write_text("{\n" + ",\n".join(rows) + "\n}\n")
