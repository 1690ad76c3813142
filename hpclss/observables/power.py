"""The one-loop power spectrum of a tracer: its multipoles in redshift space, or a spectrum in real space."""

from collections.abc import Mapping
from dataclasses import dataclass, replace
from math import prod

import numpy as np

from hpclss.core import Array, LinearSpectrum
from hpclss.numerics.polynomial import Polynomial
from hpclss.observables.base import Observable, Theory, TracerSample
from hpclss.observables.nuisance import in_analysis, model_ties
from hpclss.parameters import Parameter, Prior, Traits, full_name, own_name
from hpclss.theory.bases import BASES
from hpclss.theory.basis import REAL_SPACE
from hpclss.theory.cross import cross_parameters
from hpclss.theory.geometry import Bands, in_bins
from hpclss.theory.lattice import in_box
from hpclss.theory.model import DAMPING, Model, model_of
from hpclss.theory.scales import scale_values
from hpclss.theory.truncation import observed_covariance, true_wavenumbers, two_loop_envelopes

STATISTICS = ("multipoles", *REAL_SPACE)
_SIZES = ("log_lambda0", "log_lambda4")  # of the isotropic error, and of that along the line of sight
_DAMPING_TRAITS = Traits("nuisance", width=1.5, step=0.5)


@dataclass(frozen=True, eq=False, kw_only=True)
class OneLoop(Observable):
    """Any linear map of the one-loop spectrum. Its first reference is the cosmology of the data's distances.

    Attributes:
        damping: The scale of Gaussian fingers of God in Mpc/h, or the name of the input that it is.
    """

    model: Model
    z: float
    damping: float | str

    @property
    def identity(self) -> object:
        return self.model.identity, self.z, self.damping, self.references, self.epochs, self.ties and self.ties.identity

    def damping_at(self, theory: Theory) -> float:
        """Return the damping scale at a point."""
        return theory.inputs[self.damping] if isinstance(self.damping, str) else self.damping

    def linear_bias(self, nuisance: Mapping[str, float], linear: LinearSpectrum) -> float:
        """Return b1 from the free parameters by full name, for an undistorted `linear` spectrum.

        That of a cross-spectrum is the geometric mean of its two tracers'.
        """
        scales = scale_values(linear)
        values = self.in_basis(
            nuisance, {full_name(at.tracer, key): scales[key] for at in self.epochs for key in scales}
        )
        names = [name for name in (*self.model.parameters, *self.model.fixed) if own_name(name) == "b1"]
        biases = [
            values.get(in_analysis(self.epochs[0].tracer, name), self.model.fixed.get(name, 1.0)) for name in names
        ]
        return float(np.abs(np.prod(biases)) ** (1 / len(biases))) if biases else 1.0

    def own_terms(self, theory: Theory) -> Array:
        q_par, q_perp = self.epochs[0].distortion(theory)
        loops = theory.shared.setdefault(("loops", self.z), {})
        return self.model.terms(theory.spectrum(self.z), q_par, q_perp, self.damping_at(theory), shared=loops)

    @property
    def error_sizes(self) -> tuple[str, ...]:
        return _SIZES[:1] if self.model.observable in REAL_SPACE else _SIZES

    def with_other_resummation(self) -> "OneLoop":
        """Return the same spectrum, resummed in the other way."""
        return replace(self, model=self.model.with_other_resummation())

    def two_loop_covariances(
        self, theory: Theory, values: Mapping[str, float], delta_k: float, delta_ell: float
    ) -> dict[str, Array]:
        """Return the parts of `error_covariances` whose sizes are fitted."""
        model, linear = self.model, theory.linear.spectrum(self.z)
        b1 = self.linear_bias(values, linear)
        biases = {"Pmm": (1.0, 1.0), "Pgm": (b1, 1.0)}.get(model.observable, (b1, b1))
        f = 0.0 if model.observable in REAL_SPACE else linear.f
        envelopes = two_loop_envelopes(true_wavenumbers(model.bands), linear, biases, f)
        return {
            size: observed_covariance(envelope, model.bands, model.ells, delta_k, delta_ell)
            for size, envelope in zip(self.error_sizes, envelopes, strict=False)
        }

    def error_covariances(
        self, theory: Theory, values: Mapping[str, float], delta_k: float, delta_ell: float
    ) -> dict[str, Array]:
        resummation = spread_between(self, self.with_other_resummation(), theory, values)
        return self.two_loop_covariances(theory, values, delta_k, delta_ell) | {"resummation": resummation}


def spread_between(one: Observable, other: Observable, theory: Theory, values: Mapping[str, float]) -> Array:
    """Return d dᵀ, where d is the difference between two forms of an observable at the nuisance parameters `values`."""
    factors = np.array([prod(values[name] for name in monomial) for monomial in one.monomials])
    difference = factors @ (one.terms(theory) - other.terms(theory)).reshape(-1, one.size)
    return np.outer(difference, difference)


def one_loop(sample: TracerSample, bands: Bands) -> OneLoop:
    """Return the one-loop model of `sample` as `bands` observe it, in the parameters that its priors leave free.

    If its tracer is a cross of two, that is their cross-spectrum.
    """
    data = sample.data
    rules = sample.rules()
    damping = rules.pop(full_name(sample.tracer, DAMPING), 0.0)
    if isinstance(damping, Polynomial):
        raise ValueError(f"nuisance.{DAMPING}: its prior can have no 'times' or 'about'")
    basis = BASES[sample.model.basis]
    pair = sample.parameters.pair
    tied = model_ties(rules, sample.tracer, cross_parameters(basis, pair) if pair else basis.parameters)
    model = model_of(sample.model, data.observable, data.ells, bands, tied, pair)

    inputs: tuple[Parameter, ...] = ()
    if isinstance(damping, Prior):
        if damping.flat:
            raise ValueError(f"{DAMPING} is sampled, so needs a uniform or normal prior in 'nuisance', not a flat one")
        inputs = (Parameter(full_name(sample.tracer, DAMPING), damping, float(np.mean(damping.span)), _DAMPING_TRAITS),)
    return OneLoop(
        size=model.size,
        monomials=tuple(tuple(in_analysis(sample.tracer, name) for name in monomial) for monomial in model.monomials),
        inputs=inputs,
        references=sample.references,
        model=model,
        z=sample.z,
        damping=damping if isinstance(damping, float) else inputs[0].name,
    ).with_rules(rules, sample.epochs)


def bands_of(sample: TracerSample) -> Bands:
    """Return how a sample's spectrum is observed: through its window, on its box's modes, or else in its bins."""
    if sample.window and sample.mode_averaged:
        raise ValueError("'mode_averaged' is for a periodic box, and cannot go with a 'window'")
    if sample.box_size:
        return in_box(sample.data, sample.box_size, None if sample.parameters.cross else sample.nbar)
    return sample.window or in_bins(sample.data.bins, sample.data.scale if sample.mode_averaged else None)


def build(sample: TracerSample) -> OneLoop:
    """Return the spectrum as the sample observes it."""
    return one_loop(sample, bands_of(sample))
