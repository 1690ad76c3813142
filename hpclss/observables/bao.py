"""A tracer's BAO parameters, as measured after reconstruction."""

from dataclasses import dataclass

from hpclss.core import BAO_QUANTITIES
from hpclss.observables.base import Theory, TracerSample
from hpclss.observables.compressed import Quantities
from hpclss.theory.quantities import acoustic_scales

STATISTICS = ("bao",)


@dataclass(frozen=True, eq=False, kw_only=True)
class AcousticScales(Quantities):
    """Distances over the sound horizon, or their ratios to those of the one reference. They need no spectrum."""

    def _all_at(self, z: float | None, theory: Theory) -> dict[str, float]:
        assert z is not None
        return acoustic_scales(theory.linear, theory.references[self.references[0]], z)


def build(sample: TracerSample) -> AcousticScales:
    """Return the sample's quantities at its redshift, relative to the cosmology of its distances."""
    if sample.z == 0:
        raise ValueError("BAO parameters need a redshift above 0")
    entries = tuple((BAO_QUANTITIES[index], sample.z) for index in sample.data.ells)
    return AcousticScales(size=len(entries), entries=entries, references=(sample.fiducial,), dewiggle="")
