"""The fits that each method takes: one for full modelling; for ShapeFit one a tracer, and then the conversion."""

from collections.abc import Mapping, Sequence

import numpy as np

from hpclss.config.analysis import Analysis
from hpclss.config.fitting import SHAPEFIT_PRIORS
from hpclss.likelihood.dataset import DataSet, of_quantities
from hpclss.likelihood.mixture import Mixture, fit_mixture
from hpclss.pipeline.exact import linear_theories
from hpclss.pipeline.fit import Fit, fit
from hpclss.pipeline.inputs import TracerInputs
from hpclss.pipeline.problems import Problem, all_redshifts, converts, cosmology_problem, tracer_problems
from hpclss.pipeline.workspace import Workspace
from hpclss.store.keys import key_of


def spectrum_problems(analysis: Analysis, workspace: Workspace, inputs: Mapping[str, TracerInputs]) -> list[Problem]:
    """The problems that fit the tracers' own data. Collective."""
    redshifts = all_redshifts(analysis)
    return tracer_problems(analysis, inputs, lambda cosmologies: linear_theories(workspace, cosmologies, redshifts))


def _compressed_data(workspace: Workspace, shapefit: Fit) -> DataSet:
    """A tracer's ShapeFit posterior as data (Lai et al. 2024, eq. 3.21)."""
    samples, weights = shapefit.points[:, : len(SHAPEFIT_PRIORS)], shapefit.chain.weights
    mixture = None
    if shapefit.problem.analysis.shapefit.conversion == "samples":
        mixture = Mixture(
            **workspace.compute("mixture", key_of(samples, weights), lambda: vars(fit_mixture(samples, weights)))
        )
    return of_quantities(weights @ samples, np.cov(samples.T, aweights=weights, ddof=0), mixture)


def run_method(problems: Sequence[Problem], workspace: Workspace, key: str) -> tuple[list[Fit], Fit | None]:
    """The fits to the data, which are independent of each other, and any conversion of them. Collective."""
    analysis, fits = problems[0].analysis, [fit(problem, workspace, key) for problem in problems]
    if not converts(analysis):
        return fits, None
    workspace.say(f"Converting to {', '.join(analysis.cosmology.vary)}")
    compressed = {name: _compressed_data(workspace, each) for name, each in zip(analysis.tracers, fits, strict=True)}
    return fits, fit(cosmology_problem(analysis, {}, compressed), workspace, key)
