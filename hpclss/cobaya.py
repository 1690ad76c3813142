"""The likelihood of a parameter file for Cobaya, on the linear theory of Cobaya's own `classy`."""

from collections.abc import Mapping, Sequence
from functools import partial
from pathlib import Path
from typing import Any

import numpy as np
from cobaya.likelihood import Likelihood
from scipy.interpolate import CubicSpline

from hpclss.api import with_executor
from hpclss.config.analysis import Analysis
from hpclss.config.load import load_analysis
from hpclss.cosmology.boltzmann import K_MAX, wavenumbers
from hpclss.cosmology.linear import HUBBLE_DISTANCE, LinearTheory
from hpclss.cosmology.parameters import CosmologyParameters
from hpclss.errors import InputError
from hpclss.names import identifiers, label
from hpclss.observables.base import Theory
from hpclss.parameters import Prior, tracer_of
from hpclss.pipeline.checks import check_analysis
from hpclss.pipeline.stages import exact_likelihood_terms
from hpclss.problem import DERIVED, Problem

_CDM_AND_BARYONS = ("delta_nonu", "delta_nonu")


def _load(file: str | None, overrides: Sequence[str] | None) -> Analysis:
    if not file:
        raise InputError("hpclss.cobaya.FullShape needs 'file', the path of a parameter file")
    if isinstance(overrides, str | Mapping):
        raise InputError("overrides: must be a list of texts, such as ['theory_error=null']")
    analysis = load_analysis(Path(file), overrides or ())
    if analysis.method != "full" or not analysis.tracers:
        raise InputError(f"{file}: the Cobaya likelihood needs tracers and 'method: full'")
    if analysis.external:
        raise InputError(
            f"{file}: give 'external' data to Cobaya itself, and drop them here: overrides: ['external={{}}']"
        )
    return analysis


def _sampled(problem: Problem) -> dict[str, Prior]:
    """Return the priors of the tracers' parameters that are not marginalised."""
    return {name: prior for name, prior in problem.sampled.items() if tracer_of(name)}


def _declaration(name: str, prior: Prior) -> dict[str, Any]:
    """Return one parameter's entry in Cobaya's `params`."""
    lower, upper = prior.span
    density = {"dist": "norm", "loc": prior.normal[0], "scale": prior.normal[1]} if prior.normal else None
    return {"prior": density or {"min": lower, "max": upper}, "proposal": (upper - lower) / 100, "latex": label(name)}


def _linear_theory(provider: Any, base: CosmologyParameters, redshifts: tuple[float, ...]) -> LinearTheory:
    """Return Cobaya's current linear theory in h units.

    Spectra use neither its `cosmology`, which stays `base`, nor the fields that are NaN.
    """
    background = provider.get_CLASS_background()
    z = np.array(redshifts)
    recent = background["z"] < 2 * z.max() + 1

    def at_redshifts(column: str) -> Any:
        return CubicSpline(-background["z"][recent], background[column][recent])(-z)

    hubble = background["H [1/Mpc]"][-1]
    # Ω_k is not asked for by name: Cobaya would then hand it to this likelihood, and not to CLASS.
    h = hubble * HUBBLE_DISTANCE
    k = wavenumbers(1 - background["(.)rho_tot"][-1] / hubble**2)
    power = provider.get_Pk_interpolator(_CDM_AND_BARYONS, nonlinear=False)
    k = k[(k * h >= power.kmin) & (k * h <= power.kmax)]
    return LinearTheory(
        cosmology=base,
        redshifts=z,
        k=k,
        power=np.array([power.P(each, k * h) for each in z]) * h**3,
        matter_power=np.full(len(k), np.nan),
        growth_factor=at_redshifts("gr.fac. D"),
        growth_rate=at_redshifts("gr.fac. f"),
        expansion_rate=at_redshifts("H [1/Mpc]") / hubble,
        distance=at_redshifts("ang.diam.dist.") * (1 + z) * h,
        r_drag=provider.get_param("rs_drag") * h,
        r_star=np.nan,
        distance_star=np.nan,
        Omega_m=np.nan,
    )


class FullShape(Likelihood):
    """The exact one-loop model, with the linear parameters marginalised.

    Attributes:
        file: The parameter file. Its cosmological priors are not used: those are Cobaya's to set.
        overrides: Changes to it, each as after `--set`.
    """

    type = "LSS"
    stop_at_error = True  # or Cobaya would take a fault here for a point of zero likelihood
    file: str | None = None
    overrides: Sequence[str] | None = None

    @classmethod
    def get_modified_defaults(cls, defaults: dict[str, Any], input_options: Any = None) -> dict[str, Any]:
        """Declare the sampled nuisance parameters, with the file's priors."""
        options = defaults | dict(input_options or {})
        (problem,) = check_analysis(_load(options["file"], options["overrides"]))
        priors = _sampled(problem)
        return defaults | {
            "params": {valid: _declaration(name, priors[name]) for name, valid in identifiers(priors).items()}
        }

    def initialize(self) -> None:
        """Prepare the data and their theoretical error, once."""
        self._terms = with_executor(None, partial(exact_likelihood_terms, _load(self.file, self.overrides)))
        self._names = identifiers(_sampled(self._terms.problem))
        self._made_from: tuple[Any, dict[str, float]] | None = None

    def initialize_with_params(self) -> None:
        """Refuse input that has lost one of the nuisance parameters."""
        if lost := [name for name in self._names.values() if name not in self.input_params]:
            raise InputError(
                f"params: {', '.join(lost)} must have a prior or a value; Cobaya drops it for a 'ref' alone"
            )

    def get_requirements(self) -> dict[str, Any]:
        """Return what the likelihood needs of Cobaya's `classy`."""
        spectrum = {"z": [0.0, *self._terms.problem.exact.redshifts], "k_max": K_MAX, "nonlinear": False}
        return {
            "Pk_interpolator": spectrum | {"vars_pairs": [_CDM_AND_BARYONS]},
            "CLASS_background": None,
            "rs_drag": None,
        }

    def _nuisance_likelihood(self, inputs: Mapping[str, float]) -> Any:
        """Return the likelihood of the nuisance parameters at Cobaya's cosmology, and the tracers' own `inputs`."""
        problem = self._terms.problem
        linear = _linear_theory(self.provider, problem.exact.cosmology.fiducial, problem.exact.redshifts)
        theory = Theory(linear, self._terms.references, inputs)
        terms = {
            name: problem.exact.fitted_terms(name, theory) for name in problem.exact.observables if name != DERIVED
        }
        return problem.nuisance_likelihood(self._terms.data, terms)

    def logp(self, **by_identifier: Any) -> float:
        """Return ln L at Cobaya's current cosmology and these nuisance parameters."""
        values = {name: by_identifier[identifier] for name, identifier in self._names.items()}
        inputs = {name: value for name, value in values.items() if name in self._terms.problem.exact.names}
        # Cobaya makes one interpolator a cosmology, so a step in the biases alone needs no new loops.
        made_from = self.provider.get_Pk_interpolator(_CDM_AND_BARYONS, nonlinear=False), inputs
        if made_from != self._made_from:
            self._likelihood = self._nuisance_likelihood(inputs)
            self._made_from = made_from
        return float(self._likelihood([values[name] for name in self._likelihood.names]))
