"""The wavenumbers, multipoles and distortions that the models accept."""

from collections.abc import Sequence

from hpclss.errors import InputError

K_LIMITS = (5e-4, 2.2)  # h/Mpc
Q_LIMITS = (0.5, 2.0)


def check_multipoles(ells: Sequence[int]) -> tuple[int, ...]:
    """Return `ells` as a tuple, or raise InputError unless they are among 0, 2 and 4."""
    if not len(ells) or not set(ells) <= {0, 2, 4}:
        raise InputError(f"ells: choose from 0, 2 and 4, not {ells}")
    return tuple(int(ell) for ell in ells)


def check_wavenumbers(k_min: float, k_max: float) -> None:
    """Raise InputError unless the range, in h/Mpc, lies within `K_LIMITS`."""
    if not K_LIMITS[0] <= k_min <= k_max <= K_LIMITS[1]:
        raise InputError(f"the model needs wavenumbers between {K_LIMITS[0]} and {K_LIMITS[1]} h/Mpc")


def check_distortion(q_par: float, q_perp: float) -> None:
    """Raise InputError unless both Alcock-Paczynski factors lie within `Q_LIMITS`."""
    if not all(Q_LIMITS[0] <= q <= Q_LIMITS[1] for q in (q_par, q_perp)):
        raise InputError(f"q_par and q_perp must lie in {list(Q_LIMITS)}, not at {q_par:.3g} and {q_perp:.3g}")
