"""The likelihood of a parameter file for Cobaya, on the linear theory of Cobaya's own `classy`."""

from collections.abc import Mapping, Sequence
from dataclasses import replace
from pathlib import Path
from typing import Any

import numpy as np
from cobaya.likelihood import Likelihood
from scipy.interpolate import CubicSpline

from hpclss.config.analysis import Analysis
from hpclss.config.cosmology import CosmologyParameters
from hpclss.config.load import load_analysis
from hpclss.cosmology.boltzmann import K_MAX, wavenumbers
from hpclss.cosmology.linear import HUBBLE_DISTANCE, LinearTheory
from hpclss.emulator.exact import ExactModel
from hpclss.errors import InputError
from hpclss.parameters import Prior, tracer_of
from hpclss.pipeline.checks import check_analysis
from hpclss.pipeline.likelihoods import nuisance_likelihood
from hpclss.pipeline.problems import Problem
from hpclss.pipeline.stages import load_problem
from hpclss.report.names import identifiers, label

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


def _spectra_alone(problem: Problem) -> ExactModel:
    """The exact model without its cosmological inputs, which are Cobaya's. Only damping scales remain."""
    exact = problem.exact
    own = np.array([bool(tracer_of(name)) for name in exact.names], bool)
    return replace(
        exact,
        priors={name: prior for name, prior in exact.priors.items() if tracer_of(name)},
        centre=exact.centre[own],
        parts={name: exact.parts[name] for name in problem.tracers},
    )


def _sampled(problem: Problem) -> dict[str, Prior]:
    """The priors of the tracers' parameters that are not marginalised."""
    return {name: prior for name, prior in problem.sampled.items() if tracer_of(name)}


def _declaration(name: str, prior: Prior) -> dict[str, Any]:
    lower, upper = prior.span
    density = {"dist": "norm", "loc": prior.normal[0], "scale": prior.normal[1]} if prior.normal else None
    return {"prior": density or {"min": lower, "max": upper}, "proposal": (upper - lower) / 100, "latex": label(name)}


def _linear_theory(provider: Any, base: CosmologyParameters, redshifts: tuple[float, ...]) -> LinearTheory:
    """Cobaya's current cosmology in h units. Spectra use neither `cosmology`, which stays `base`, nor what is NaN."""
    background, z = provider.get_CLASS_background(), np.array(redshifts)
    recent = background["z"] < 2 * z.max() + 1

    def at_redshifts(column: str) -> Any:
        return CubicSpline(-background["z"][recent], background[column][recent])(-z)

    hubble = background["H [1/Mpc]"][-1]
    # Ω_k is not asked for by name: Cobaya would then hand it to this likelihood, and not to CLASS.
    h, k = hubble * HUBBLE_DISTANCE, wavenumbers(1 - background["(.)rho_tot"][-1] / hubble**2)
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
        self._problem, self._datasets, self._references = load_problem(_load(self.file, self.overrides))
        self._exact, self._names = _spectra_alone(self._problem), identifiers(_sampled(self._problem))
        self._made_from: tuple[Any, list[float]] | None = None

    def initialize_with_params(self) -> None:
        if lost := [name for name in self._names.values() if name not in self.input_params]:
            raise InputError(
                f"params: {', '.join(lost)} must have a prior or a value; Cobaya drops it for a 'ref' alone"
            )

    def get_requirements(self) -> dict[str, Any]:
        spectrum = {"z": [0.0, *self._exact.redshifts], "k_max": K_MAX, "nonlinear": False}
        return {
            "Pk_interpolator": spectrum | {"vars_pairs": [_CDM_AND_BARYONS]},
            "CLASS_background": None,
            "rs_drag": None,
        }

    def logp(self, **given: Any) -> float:
        values, exact = {name: given[valid] for name, valid in self._names.items()}, self._exact
        # Cobaya makes one interpolator a cosmology, so a step in the biases alone needs no new loops.
        inputs = self.provider.get_Pk_interpolator(_CDM_AND_BARYONS, nonlinear=False), [values[n] for n in exact.names]
        if inputs != self._made_from:
            theory = _linear_theory(self.provider, exact.base, exact.redshifts)
            terms = exact.split(exact.vector(np.array(inputs[1]), theory, self._references))
            self._likelihood, self._made_from = nuisance_likelihood(self._problem, self._datasets, terms), inputs
        return float(self._likelihood([values[name] for name in self._likelihood.names]))
