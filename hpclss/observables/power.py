"""The one-loop power spectrum of a tracer: its multipoles in redshift space, or a spectrum in real space."""

from dataclasses import dataclass

import numpy as np

from hpclss.core import Array
from hpclss.observables.base import Observable, Theory, TracerSample
from hpclss.parameters import Parameter, Prior, Traits, full_name
from hpclss.theory.basis import REAL_SPACE, Sample
from hpclss.theory.geometry import Bands, in_bins
from hpclss.theory.model import DAMPING, Model, model_of
from hpclss.theory.priors import nuisance_rules

STATISTICS = ("multipoles", *REAL_SPACE)
_DAMPING_TRAITS = Traits("nuisance", width=1.5, step=0.5)


@dataclass(frozen=True, eq=False, kw_only=True)
class OneLoop(Observable):
    """Any linear map of the one-loop spectrum. Its one reference is the cosmology of the data's distances.

    Attributes:
        damping: The scale of Gaussian fingers of God in Mpc/h, or the name of the input that it is.
    """

    model: Model
    z: float
    damping: float | str

    @property
    def identity(self) -> object:
        return self.model.identity, self.z, self.damping, self.references

    def damping_at(self, theory: Theory) -> float:
        """Return the damping scale at a point."""
        return theory.inputs[self.damping] if isinstance(self.damping, str) else self.damping

    def terms(self, theory: Theory) -> Array:
        if self.model.observable in REAL_SPACE:  # these come from simulations, whose distances are known
            q_par = q_perp = 1.0
        else:
            q_par, q_perp = theory.linear.distortion(theory.references[self.references[0]], self.z)
        loops = theory.shared.setdefault(("loops", self.z), {})
        return self.model.terms(theory.linear.spectrum(self.z), q_par, q_perp, self.damping_at(theory), shared=loops)


def one_loop(sample: TracerSample, bands: Bands) -> OneLoop:
    """Return the one-loop model of `sample` as `bands` observe it, in the parameters that its priors leave free."""
    data = sample.data
    rules = nuisance_rules(sample.model, Sample(data.observable, data.ells, sample.nbar), sample.nuisance)
    damping = rules.pop(DAMPING, 0.0)
    tied = {name: rule for name, rule in rules.items() if not isinstance(rule, Prior)}
    model = model_of(sample.model, data.observable, data.ells, bands, tied)
    in_use = {name for monomial in model.monomials for name in monomial}

    inputs: tuple[Parameter, ...] = ()
    if isinstance(damping, Prior):
        if damping.flat:
            raise ValueError(f"{DAMPING} is sampled, so needs a uniform or normal prior in 'nuisance', not a flat one")
        inputs = (Parameter(full_name(sample.tracer, DAMPING), damping, float(np.mean(damping.span)), _DAMPING_TRAITS),)
    return OneLoop(
        size=model.size,
        monomials=tuple(tuple(full_name(sample.tracer, name) for name in monomial) for monomial in model.monomials),
        nuisance={
            full_name(sample.tracer, name): rule
            for name, rule in rules.items()
            if isinstance(rule, Prior) and name in in_use
        },
        inputs=inputs,
        references=(sample.fiducial,),
        model=model,
        z=sample.z,
        damping=damping if isinstance(damping, float) else inputs[0].name,
    )


def build(sample: TracerSample) -> OneLoop:
    """Return the spectrum through the sample's window, or else averaged over its bins."""
    if sample.window and sample.mode_averaged:
        raise ValueError("'mode_averaged' is for a periodic box, and cannot go with a 'window'")
    mean_k = sample.data.scale if sample.mode_averaged else None
    return one_loop(sample, sample.window or in_bins(sample.data.bins, mean_k))
