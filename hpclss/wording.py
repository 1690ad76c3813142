"""How the terminal and the report both put a summary into words."""

from math import floor, log10

from hpclss.core import Record

CONSTANT = 1e-7  # a derived parameter that does not depend on any that vary has no more spread than this
_OVERTAKES = {
    "xi": "in xi{} up to s = {:.3g}",
    "combination": "in Q{} from k = {:.3g}",
    "bispectrum": "in B{} from k1 = {:.3g}",
}


def rounded(value: float, std: float) -> str:
    """Return `value` as text, to the second digit of `std`."""
    decimals = max(0, 1 - floor(log10(std))) if std > CONSTANT else 5
    return f"{value:.{decimals}f}"


def extent(error: Record) -> str:
    """Return how large a tracer's theoretical error is: its k_fid, or its sizes and where it overtakes the noise."""
    if error["envelope"] != "inferred":
        return f"k_fid = {error['k_fid']:g}"
    sizes = ", ".join(
        "{} = {:.2g} ({:.2g} to {:.2g})".format(name, size["median"], *size["interval_68"])
        for name, size in error["sizes"].items()
    )
    phrase = _OVERTAKES.get(error["observable"], "in P{} from k = {:.3g}")
    places = [phrase.format(ell, scale) for ell, scale in error["overtakes_at"].items() if scale]
    return f"{sizes}; above the statistical error {', '.join(places) or 'in no multipole'}"


def origin(error: Record) -> str:
    """Return a phrase that says where a tracer's theoretical error came from."""
    if error["envelope"] == "inferred":
        return "inferred with the other parameters"
    if error["envelope"] != "calibrated":
        return f"from {error['envelope']}, with zero mean"
    is_on_data = error["calibrated_on_fitted_data"]
    if error["stored"]:
        return "from a stored calibration, made on the fitted data" if is_on_data else "from a stored calibration"
    if error["iterated"]:
        return "calibrated on the fitted data, at its own best fit"
    return "calibrated on the fitted data, which flatters it" if is_on_data else "calibrated on other mocks"
