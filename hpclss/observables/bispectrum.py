"""The multipoles of a tracer's tree-level bispectrum, which has the biases of its power spectrum."""

from collections.abc import Mapping
from dataclasses import dataclass

import numpy as np

from hpclss.core import Array, Measurement
from hpclss.numerics.triangles import Triangles, in_triangle_bins
from hpclss.observables.base import Observable, Theory, TracerSample
from hpclss.observables.nuisance import model_ties
from hpclss.parameters import full_name
from hpclss.theory.bases import BASES
from hpclss.theory.bispectrum.envelope import COHERENCE_RATIO, error_covariance, one_loop_envelope
from hpclss.theory.bispectrum.model import OWN_PARAMETERS, BispectrumModel
from hpclss.theory.model import resummation_of

STATISTICS = ("bispectrum",)
_SIZE = "log_lambda"
_OFF_CENTRE = 0.02  # of a shell's width, beyond which a table's sides are the means of its triangles


@dataclass(frozen=True, eq=False, kw_only=True)
class TreeLevel(Observable):
    """The bispectrum, averaged over the closed triangles of each bin.

    Attributes:
        clustering: Its monopole without noise and fingers of God, which sets the size of its theoretical error.
    """

    model: BispectrumModel
    clustering: BispectrumModel
    z: float

    @property
    def identity(self) -> object:
        return self.model.identity, self.z, self.references, self.epochs, self.ties and self.ties.identity

    @property
    def sides(self) -> Array:
        """The centres of the three sides of each value, h/Mpc, shape (size, 3)."""
        assert self.model.triangles.bins is not None
        return np.tile(self.model.triangles.bins.mean(axis=2), (len(self.model.ells), 1))

    def own_terms(self, theory: Theory) -> Array:
        shapes = theory.shared.setdefault(("triangles", self.z), {})
        return self.model.terms(theory.spectrum(self.z), *self.epochs[0].distortion(theory), shared=shapes)

    def tree_monopole(self, theory: Theory, values: Mapping[str, float]) -> Array:
        """Return `clustering` for each value, shape (size,), at the free parameters `values`."""
        values = self.in_basis(values, self.scales(theory))
        names = {name for monomial in self.clustering.monomials for name in monomial}
        biases = {name: values[full_name(self.epochs[0].tracer, name)] for name in names}
        return np.tile(self.clustering(theory.linear.spectrum(self.z), biases)[0], len(self.model.ells))

    def envelope(self, theory: Theory, values: Mapping[str, float]) -> Array:
        """Return the expected size of the one-loop term in each value, (Mpc/h)⁶."""
        growth_factor = theory.linear.growth_factor[theory.linear.redshifts.tolist().index(self.z)]
        return one_loop_envelope(self.sides, self.tree_monopole(theory, values), growth_factor)

    @property
    def error_sizes(self) -> tuple[str, ...]:
        return (_SIZE,)

    def error_covariances(
        self, theory: Theory, values: Mapping[str, float], delta_k: float, delta_ell: float
    ) -> dict[str, Array]:
        ell = np.repeat(self.model.ells, len(self.model.triangles))
        return {_SIZE: error_covariance(self.sides, ell, self.envelope(theory, values), COHERENCE_RATIO * delta_k)}


def triangles_of(data: Measurement) -> Triangles:
    """Return the triangles of each bin. Where the data state their mean sides, the model has the same."""
    are_means = np.any(np.abs(data.scale - data.bins.mean(axis=2)) > _OFF_CENTRE * np.diff(data.bins)[..., 0])
    return in_triangle_bins(data.bins, data.scale.round(9) if are_means else None)


def build(sample: TracerSample) -> TreeLevel:
    """Return the bispectrum of `sample`, in the parameters that its priors leave free."""
    data, settings = sample.data, sample.model
    if sample.parameters.cross:
        raise ValueError("there is no model of a cross-bispectrum")
    shot_noise = data.shot_noise or sample.parameters.sample.shot_noise or (1 / sample.nbar if sample.nbar else 0.0)
    if not shot_noise:
        raise ValueError("a bispectrum needs the tracer's 'nbar', for its noise")
    basis = BASES[settings.basis]
    rules = sample.rules()
    tied = model_ties(rules, sample.tracer, (*basis.parameters, *OWN_PARAMETERS))
    triangles, resummation = triangles_of(data), resummation_of(settings)
    model = BispectrumModel(triangles, data.ells, settings.basis, resummation, tied, shot_noise, bool(data.poisson))

    biases = {name for bias in basis.biases for name in bias.variables}
    silent = dict.fromkeys({*basis.parameters, *OWN_PARAMETERS} - biases, 0.0)
    return TreeLevel(
        size=model.size,
        monomials=tuple(tuple(full_name(sample.tracer, name) for name in monomial) for monomial in model.monomials),
        references=sample.references,
        model=model,
        clustering=BispectrumModel(triangles, (0,), settings.basis, resummation, tied | silent),
        z=sample.z,
    ).with_rules(rules, sample.epochs)
