"""What data can be compared with. To add a statistic of a tracer, write a module and name it here.

The module lists its `STATISTICS`, and its `build(sample)` returns an `Observable` for a `TracerSample`.
"""

from importlib import import_module
from types import ModuleType

from hpclss.errors import check_choice
from hpclss.observables.base import Observable, TracerSample

_MODULES = ("power", "correlation", "combination", "bispectrum", "bao")

BUILDERS: dict[str, ModuleType] = {
    statistic: module
    for module in (import_module(f"{__name__}.{name}") for name in _MODULES)
    for statistic in module.STATISTICS
}


def observable_of(sample: TracerSample) -> Observable:
    """Return the model of the sample's data."""
    check_choice("observable", sample.data.observable, BUILDERS)
    return BUILDERS[sample.data.observable].build(sample)
