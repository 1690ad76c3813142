"""The multipoles of a tracer's correlation function."""

from hpclss.observables.base import TracerSample
from hpclss.observables.power import OneLoop, one_loop
from hpclss.theory.correlation import in_separations

STATISTICS = ("xi",)


def build(sample: TracerSample) -> OneLoop:
    """Return the Hankel transform of the one-loop spectrum, averaged over the sample's shells."""
    return one_loop(sample, in_separations(sample.data.bins, sample.data.ells))
