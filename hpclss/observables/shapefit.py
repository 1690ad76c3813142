"""A tracer's clustering from a ShapeFit template, in place of a cosmology."""

from collections.abc import Mapping
from dataclasses import dataclass, replace

import numpy as np

from hpclss.core import Array
from hpclss.observables.base import Observable, Theory
from hpclss.observables.power import OneLoop, spread_between
from hpclss.parameters import Parameter, Prior, Traits, full_name, own_name
from hpclss.theory.basis import REAL_SPACE
from hpclss.theory.model import DAMPING
from hpclss.theory.scales import scale_values
from hpclss.theory.shapefit import template_terms, tilted_template

_WIDTHS = {"alpha_par": 0.025, "alpha_perp": 0.015, "fsigma8": 0.03, "m": 0.04, "n": 0.04}


@dataclass(frozen=True, eq=False, kw_only=True)
class ShapeFit(Observable):
    """The `clustering` of a template that its inputs stretch and tilt. The fit's own cosmology is the template's.

    Attributes:
        recompute_loops: Whether the loops are those of the tilted spectrum, and not the template's rescaled.
    """

    clustering: OneLoop
    recompute_loops: bool

    @property
    def identity(self) -> object:
        return "ShapeFit", self.clustering.identity, self.recompute_loops

    def _values(self, theory: Theory) -> dict[str, float]:
        values = {own_name(each.name): theory.inputs[each.name] for each in self.inputs}
        return values | {DAMPING: self.clustering.damping_at(theory)}

    def scales(self, theory: Theory) -> dict[str, float]:
        (epoch,) = self.clustering.epochs
        values = self._values(theory)
        linear = tilted_template(theory.linear, epoch.z, values)
        scales = scale_values(linear, values["alpha_par"], values["alpha_perp"])
        return {full_name(epoch.tracer, name): value for name, value in scales.items()}

    def own_terms(self, theory: Theory) -> Array:
        values = self._values(theory)
        return template_terms(self.clustering.model, theory.linear, self.clustering.z, values, self.recompute_loops)

    @property
    def error_sizes(self) -> tuple[str, ...]:
        return self.clustering.error_sizes

    def error_covariances(
        self, theory: Theory, values: Mapping[str, float], delta_k: float, delta_ell: float
    ) -> dict[str, Array]:
        other = replace(self, clustering=self.clustering.with_other_resummation())
        of_template = self.clustering.two_loop_covariances(theory, values, delta_k, delta_ell)
        return of_template | {"resummation": spread_between(self, other, theory, values)}


def with_template(
    clustering: Observable,
    tracer: str,
    priors: Mapping[str, Prior],
    fiducial: Mapping[str, float],
    recompute_loops: bool,
) -> ShapeFit:
    """Return ShapeFit's form of a tracer's observable.

    Args:
        priors: Those of alpha_par, alpha_perp, fsigma8 and m, and of n if it varies.
        fiducial: Their values in the fiducial cosmology. One that is left out starts in the middle of its prior.
    """
    if not isinstance(clustering, OneLoop) or clustering.model.observable in REAL_SPACE:
        raise ValueError("ShapeFit needs a power spectrum or correlation function in redshift space")
    shape = [
        Parameter(
            full_name(tracer, name),
            prior,
            fiducial.get(name, float(np.mean(prior.span))),
            Traits("nuisance", _WIDTHS[name], step=_WIDTHS[name]),
        )
        for name, prior in priors.items()
    ]
    return ShapeFit(
        size=clustering.size,
        monomials=clustering.monomials,
        nuisance=clustering.nuisance,
        inputs=(*shape, *clustering.inputs),
        ties=clustering.ties,
        clustering=clustering,
        recompute_loops=recompute_loops,
    )
