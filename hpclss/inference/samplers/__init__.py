"""Samplers. To add one, write a module with the functions of `Sampler` and name it here."""

from importlib import import_module
from typing import Protocol

from hpclss.core import Record
from hpclss.errors import InputError, check_choice
from hpclss.inference.chain import Chain
from hpclss.inference.settings import SamplerSettings
from hpclss.likelihood.posterior import Posterior


class Sampler(Protocol):
    """One run on one rank, in steps of about a second, between which the caller can save the state or stop."""

    def why_missing(self) -> str | None:
        """Return why the sampler cannot run here, or None if it can."""

    def advance(
        self, posterior: Posterior, pilot: Chain, settings: SamplerSettings, seed: int, state: Record | None
    ) -> Record | Chain:
        """Return the next state, which depends on the arguments alone, or the chain once it has converged."""


_MODULES = ("multinest", "emcee")  # in order of preference
SAMPLERS: dict[str, Sampler] = {name: import_module(f"{__name__}.{name}") for name in _MODULES}


def choose_sampler(name: str | None) -> str:
    """Return `name` if that sampler can run here, or without a name the first that can."""
    if name is None:
        return next(name for name, sampler in SAMPLERS.items() if sampler.why_missing() is None)
    check_choice("sampler.name", name, SAMPLERS)
    if reason := SAMPLERS[name].why_missing():
        raise InputError(f"sampler.name: {name} cannot run: {reason}")
    return name
