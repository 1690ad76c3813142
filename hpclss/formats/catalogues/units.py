"""Units of length and of speed, as catalogues spell them."""

import re
from dataclasses import dataclass

_IN_MEGAPARSECS = {"pc": 1e-6, "kpc": 1e-3, "mpc": 1.0, "gpc": 1e3}
_IN_KILOMETRES = {"km": 1.0, "m": 1e-3, "cm": 1e-5}

_INVERSE = r"\s*(?:\^|\*\*)?[{(]?(?:[-−]1|⁻¹)[})]?"
_H = r"(?:little)?h"
# Mpc, ckpc, Mpc/h, Mpc_h, h^-1 Mpc, Mpc h-1 and Mpc / littleh
LENGTH = (
    rf"(?<![a-z])(?P<h_before>{_H}{_INVERSE}[\s.*$]*|1/h\s*)?c?(?P<parsecs>[kmg]?pc)"
    rf"(?P<h_after>\s*(?:/|_per_|_over_|_)?\s*{_H}(?![a-z])(?!\s*=)(?:{_INVERSE})?)?(?![a-z])"
)
# km/s, km s-1, km_s and kms
SPEED = rf"(?<![a-z])(?P<metres>[kc]?m)(?:\s*(?:/|_per_|_)\s*s(?:ec)?|[\s.*]*s{_INVERSE}|(?<=km)p?s)(?![a-z])"


@dataclass(frozen=True)
class LengthUnit:
    """A unit that is `size` Mpc/h if `over_h`, and otherwise `size` Mpc."""

    size: float
    over_h: bool


def length_unit(text: str) -> LengthUnit | None:
    """Return the first unit of length that `text` mentions, if any."""
    match = re.search(LENGTH, text, re.IGNORECASE)
    if not match:
        return None
    return LengthUnit(_IN_MEGAPARSECS[match["parsecs"].lower()], bool(match["h_before"] or match["h_after"]))


def speed_unit(text: str) -> float | None:
    """Return the first unit of speed that `text` mentions, in km/s, if any."""
    match = re.search(SPEED, text, re.IGNORECASE)
    return _IN_KILOMETRES[match["metres"].lower()] if match else None


def has_factor(text: str) -> bool:
    """Whether a unit starts with a number, as `100 km/s` does."""
    return bool(re.match(r"\s*(?!1/h)\d", text))


def is_unit(text: str) -> bool:
    """Whether `text` is a unit of length or of speed and nothing else, apart from brackets."""
    return bool(re.fullmatch(rf"[\[(]?(?:{LENGTH}|{SPEED})[\])]?", text, re.IGNORECASE))
