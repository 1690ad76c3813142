"""The fit stage: sample, test the emulator on the posterior, and improve it until it passes."""

from collections.abc import Mapping
from dataclasses import dataclass

import numpy as np

from hpclss.config.analysis import SamplerSettings
from hpclss.core import Array
from hpclss.inference.chain import Chain, resample
from hpclss.inference.pilot import explore
from hpclss.inference.target import Target
from hpclss.likelihood.block import Block
from hpclss.likelihood.dataset import DataSet
from hpclss.likelihood.gaussian import Likelihood
from hpclss.numerics.surface import Surface
from hpclss.stages.exact import ExactModel, exact_vectors, nuisance_priors
from hpclss.stages.grid import better_design, build_emulator, first_design
from hpclss.stages.sampling import sample
from hpclss.stages.workspace import Workspace
from hpclss.store.keys import key_of

EMULATOR_TOLERANCE = 0.1  # on the 95th percentile of the χ² between emulator and exact model
TEST_SAMPLES = 24
_MOST_ROUNDS = 10


@dataclass(frozen=True, eq=False)
class Fit:
    """A posterior whose emulator has passed its test.

    Attributes:
        evidence_check: ln Z and its error by importance sampling, unless only the pilot ran.
    """

    emulator: Surface
    likelihood: Likelihood
    chain: Chain
    emulator_chi2: float
    evidence_check: tuple[float, float] | None


def emulated_likelihood(exact: ExactModel, emulator: Surface, datasets: Mapping[str, DataSet]) -> Likelihood:
    terms, _ = exact.split(emulator.coefficients)
    blocks = [
        Block(
            name,
            data,
            exact.names,
            emulator.with_coefficients(terms[name]),
            exact.models[name].monomials,
            nuisance_priors(exact.analysis, name),
        )
        for name, data in datasets.items()
    ]
    return Likelihood(blocks, exact.analysis.cosmology.vary)


def _emulator_chi2(
    exact: ExactModel, workspace: Workspace, likelihood: Likelihood, points: Array, weights: Array
) -> float:
    """The 95th percentile, over posterior samples of all parameters, of the χ² of exact model less emulator."""
    random = np.random.default_rng(0)
    points = points[resample(weights, TEST_SAMPLES, random)]
    samples = likelihood.complete(points, random)
    terms, _ = exact.split(exact_vectors(exact, workspace, points[:, : len(exact.names)]))
    chi2 = np.zeros(len(points))
    for n in range(len(points)):
        values = {name: column[n] for name, column in samples.items()}
        for block in likelihood.blocks:
            chi2[n] += block.chi2(block.model(values, terms[block.tracer][n]) - block.model(values))
    return float(np.percentile(chi2, 95))


def _pilot(workspace: Workspace, target: Target, seed: int, key: str) -> Chain:
    return Chain(**workspace.compute("pilot", key, lambda: vars(explore(target, seed))))


def fit(exact: ExactModel, workspace: Workspace, datasets: Mapping[str, DataSet], sampler: SamplerSettings) -> Fit:
    """Sample the posterior; with no `sampler.name`, only as far as the pilot. Collective."""
    design, inaccurate = first_design(exact.analysis), 0
    for _ in range(_MOST_ROUNDS):
        emulator = build_emulator(exact, workspace, design)
        likelihood = emulated_likelihood(exact, emulator, datasets)
        target = Target(likelihood, likelihood.priors)
        key = key_of(emulator, datasets, likelihood.priors, exact.key, sampler.seed)
        chain = _pilot(workspace, target, sampler.seed, key)
        cloud = target.points(chain.z)[:, : len(exact.names)]

        if design.covers(cloud):
            chain, check = sample(workspace, target, chain, sampler, key) if sampler.name else (chain, None)
            points = target.points(chain.z)
            error = _emulator_chi2(exact, workspace, likelihood, points, chain.weights)
            if error <= EMULATOR_TOLERANCE:
                return Fit(emulator, likelihood, chain, error, check)
            workspace.say(f"The emulator is off by chi2 = {error:.3g} on the posterior; improving it")
            cloud = points[resample(chain.weights, 2 * len(cloud), np.random.default_rng(0)), : len(exact.names)]
            inaccurate += 1
        else:
            workspace.say("The posterior reaches beyond the grid; recentring it")
        design = better_design(exact, cloud, inaccurate)
    raise RuntimeError(
        f"the emulator is still not within chi2 = {EMULATOR_TOLERANCE} of the exact model after {_MOST_ROUNDS} rounds, "
        "so there is no posterior to trust. Narrow the priors of the parameters that the data do not constrain"
    )
