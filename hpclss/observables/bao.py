"""A tracer's BAO parameters, as measured after reconstruction."""

from hpclss.core import BAO_QUANTITIES
from hpclss.observables.base import TracerSample
from hpclss.observables.compressed import Quantities, quantities

STATISTICS = ("bao",)


def build(sample: TracerSample) -> Quantities:
    """Return the sample's quantities at its redshift, relative to the cosmology of its distances."""
    if sample.z == 0:
        raise ValueError("BAO parameters need a redshift above 0")
    return quantities(
        [(BAO_QUANTITIES[index], sample.z) for index in sample.data.ells], (sample.fiducial, sample.fiducial)
    )
