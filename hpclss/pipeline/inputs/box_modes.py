"""Whether a tracer's model is averaged over the modes of a periodic box, and of which."""

import numpy as np

from hpclss.cautions import Caution
from hpclss.config.tracers import TracerObservable
from hpclss.core import Measurement
from hpclss.observables.power import STATISTICS as POWER_SPECTRA
from hpclss.theory.lattice import MOST_FUNDAMENTALS, contradiction

_SAME_SIDE = 1e-4


def box_side(observable: TracerObservable, data: Measurement, volume: float | None) -> float | None:
    """Return the side in Mpc/h of the box over whose modes to average, if it is known and they matter.

    `volume` is what the file or the suite of the `data` says of one box, in (Mpc/h)³.
    """
    side = observable.data.box_size or (volume and float(np.cbrt(volume)))
    is_of_box = not observable.window and data.observable in (*POWER_SPECTRA, "combination")
    if observable.data.box_size and not is_of_box:
        raise ValueError("box_size: it is for the power spectrum of a periodic box, which has no 'window'")
    if side and volume and not np.isclose(side, np.cbrt(volume), rtol=_SAME_SIDE):
        raise ValueError(f"box_size: the file says that the side is {np.cbrt(volume):.6g}, not {side:g}")
    if not side or not is_of_box or observable.mode_averaged is False:
        return None
    return side if side * data.bins.max() / (2 * np.pi) <= MOST_FUNDAMENTALS else None


def checked_side(
    observable: TracerObservable, data: Measurement, side: float | None
) -> tuple[float | None, list[Caution]]:
    """Return `side` unless the data contradict it, and any caution. A volume may be that of a box that is no cube."""
    if side is None or (reason := contradiction(data, side)) is None:
        return side, []
    if observable.data.box_size:
        raise ValueError(f"box_size: it cannot be {side:g} Mpc/h, since {reason}")
    message = f"the model is not averaged over the modes of a cube of side {side:.6g} Mpc/h, since {reason}."
    return None, [Caution("box_modes", f"{observable.name}: {message}")]
