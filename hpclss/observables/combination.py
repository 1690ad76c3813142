"""Linear combinations of a tracer's power-spectrum multipoles, such as Q0."""

from dataclasses import replace

from hpclss.observables.base import TracerSample
from hpclss.observables.power import OneLoop, bands_of, one_loop
from hpclss.theory.geometry import combine_multipoles

STATISTICS = ("combination",)


def build(sample: TracerSample) -> OneLoop:
    """Return the combinations of the multipoles as the sample observes them: distorted, windowed and binned."""
    assert sample.combine
    multipoles = replace(sample.data, observable="multipoles")
    bands = bands_of(replace(sample, data=replace(multipoles, ells=(0, 2, 4))))
    return one_loop(replace(sample, data=multipoles), combine_multipoles(bands, sample.combine))
