"""Twelve tracers in 26 dimensions, each with two modes of its own, where posterior and evidence are known."""

from dataclasses import replace

import numpy as np
import pytest
from scipy.stats import norm

from hpclss.inference.chain import Chain
from hpclss.inference.evidence import importance_evidence
from hpclss.inference.refinement import refine
from hpclss.inference.samplers import multinest
from hpclss.inference.settings import SamplerSettings
from hpclss.inference.smc import run_smc
from hpclss.inference.unit_cube import fit_unit_cube
from hpclss.likelihood.optimiser import best_fit
from hpclss.likelihood.posterior import BlockStructure, Posterior
from hpclss.parameters import Prior
from hpclss.runner.runner import Runner

TRACERS = 12
PRIORS = dict.fromkeys(["u", "v", *(f"{n}.{name}" for n in range(TRACERS) for name in "ab")], Prior(uniform=(-20, 20)))
OWNERS = np.repeat(np.arange(TRACERS + 1), 2)


def by_block(x):
    """Each block is a normalised density, of (u, v) or of a tracer's (a, b) given them."""
    u, v, a, b = x[:, :1], x[:, 1:2], x[:, 2::2], x[:, 3::2]
    two_modes = np.logaddexp(np.log(0.8) - (b - 1) ** 2 / 0.5, np.log(0.2) - (b + 3) ** 2 / 0.5)
    own = two_modes - (a - 2 * u) ** 2 / 0.02 - np.log(2 * np.pi * 0.05)
    return np.hstack([-((u - 1) ** 2 / 0.25 + (v - u) ** 2) / 2 - np.log(np.pi), own])


TARGET = Posterior(
    lambda x: by_block(x).sum(axis=1), PRIORS, BlockStructure(by_block, OWNERS, lambda x: np.zeros(len(x)))
)
LOG_EVIDENCE = -len(PRIORS) * np.log(40)


def check_posterior(chain, allowed):
    """`allowed` is in σ: about four times the scatter of the means between seeds."""
    points = TARGET.points(chain.z)
    mean = chain.weights @ points
    std = np.sqrt(chain.weights @ (points - mean) ** 2)
    np.testing.assert_array_less(abs(mean[:3] - [1, 1, 2]) / std[:3], allowed)
    np.testing.assert_allclose(std[:3], np.sqrt([0.25, 1.25, 1.01]), rtol=0.7 * allowed)
    assert np.mean(chain.weights @ (points[:, 3::2] < -1)) == pytest.approx(0.2, abs=0.02)
    scatter = points[:, 2::2] - 2 * points[:, :1]
    assert np.mean(chain.weights @ (abs(scatter) < 0.1)) == pytest.approx(2 * norm.cdf(1) - 1, abs=0.02)


@pytest.fixture(scope="module")
def pilot():
    return run_smc(TARGET, seed=1)


def test_the_pilot_weighs_every_tracers_modes(pilot):
    check_posterior(pilot, 0.3)


def test_importance_sampling_finds_the_evidence(pilot):
    value, error = importance_evidence(TARGET, pilot, seed=1, runner=Runner())
    assert abs(value - LOG_EVIDENCE) < 3 * error < 0.1


@pytest.mark.multinest
def test_multinest_finds_both(pilot):
    state, step = None, 0
    while not isinstance(state, Chain):
        state, step = multinest.advance(TARGET, pilot, SamplerSettings(), step, state), step + 1
    check_posterior(state, 0.1)
    assert abs(state.log_evidence - LOG_EVIDENCE) < 3 * state.log_evidence_error < 0.3


def test_importance_sampling_mends_a_pilot_that_is_narrow_and_off_centre(pilot):
    mean = pilot.z.mean(axis=0)
    rough = replace(pilot, z=mean + 0.4 * (pilot.z - mean) + pilot.z.std(axis=0) * (OWNERS == 0))
    check_posterior(refine(TARGET, rough, np.random.default_rng(0)), 0.2)


def test_the_integral_on_a_shifted_lattice_is_unbiased(pilot):
    problem = fit_unit_cube(TARGET, pilot)
    estimates = np.exp(problem.samples(np.random.default_rng(0).random((4000, 2)))[:, -1] - LOG_EVIDENCE)
    assert abs(estimates.mean() - 1) < 3 * estimates.std() / np.sqrt(len(estimates)) < 0.05


def test_the_best_fit_moves_every_tracer_at_once():
    best = best_fit(TARGET, np.random.default_rng(0).uniform(0, 2, (1, len(PRIORS))), np.full(len(PRIORS), 0.1))
    np.testing.assert_allclose(best, [1, 1, *[2, 1] * TRACERS], atol=1e-4)


def test_the_pilot_keeps_separate_modes_of_the_shared_parameters():
    def two_peaks(x):
        near, far = (np.sum((x[:, :3] - centre) ** 2, axis=1) / 0.18 for centre in (5, -5))
        return np.column_stack(
            [np.logaddexp(np.log(0.8) - near, np.log(0.2) - far), -((x[:, 3] - x[:, 0]) ** 2) / 0.02]
        )

    structure = BlockStructure(two_peaks, np.array([0, 0, 0, 1]), lambda x: np.zeros(len(x)))
    target = Posterior(lambda x: two_peaks(x).sum(axis=1), dict.fromkeys("abcd", Prior(uniform=(-10, 10))), structure)
    assert np.mean(target.points(run_smc(target, seed=1).z)[:, 0] > 0) == pytest.approx(0.8, abs=0.1)
