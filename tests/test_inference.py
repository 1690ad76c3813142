import sys
from pathlib import Path

import launch
import numpy as np
import pytest

from hpclss.inference.chain import Chain, merge
from hpclss.inference.evidence import importance_evidence
from hpclss.inference.samplers import SAMPLERS
from hpclss.inference.settings import SamplerSettings
from hpclss.inference.smc import run_smc
from hpclss.likelihood.optimiser import best_fit
from hpclss.likelihood.posterior import Posterior
from hpclss.parameters import Prior
from hpclss.runner.runner import Runner

PRIORS = {
    "a": Prior(uniform=(-20, 30)),
    "b": Prior(uniform=(-40, 40)),
    "c": Prior(normal=(1, 1)),
    "d": Prior(uniform=(0, 50)),
}
# A banana in (a, b); in c the product of two Gaussians; in d half of one, against the edge of the prior.
MEAN = np.array([0, 0.3, 0.5, np.sqrt(2 / np.pi)])
STD = np.sqrt([1, 1 + 2 * 0.3**2, 0.5, 1 - 2 / np.pi])
LOG_EVIDENCE = np.log(0.5 / (50 * 80 * 50) * np.exp(-0.25) / np.sqrt(4 * np.pi))


def log_likelihood(x):
    a, b, c, d = x.T
    return -(a**2 + (b - 0.3 * a**2) ** 2 + c**2 + d**2) / 2 - 2 * np.log(2 * np.pi)


TARGET = Posterior(log_likelihood, PRIORS)


def run(name, target, pilot, seed, state=None, step=0):
    while not isinstance(state, Chain):
        state, step = SAMPLERS[name].advance(target, pilot, SamplerSettings(), seed + step, state), step + 1
    return state


@pytest.fixture(scope="module")
def pilot():
    return run_smc(TARGET, seed=1)


@pytest.mark.parametrize("name", [pytest.param("multinest", marks=pytest.mark.multinest), "emcee"])
def test_a_known_posterior_and_evidence_are_recovered(name, pilot, capfd):
    chain = merge([run(name, TARGET, pilot, seed) for seed in (100, 200)])
    assert capfd.readouterr().out == ""
    points = TARGET.points(chain.z)
    mean = chain.weights @ points
    np.testing.assert_array_less(abs(mean - MEAN) / STD, 0.08)
    np.testing.assert_allclose(np.sqrt(chain.weights @ (points - mean) ** 2), STD, rtol=0.05)
    assert importance_evidence(TARGET, chain, seed=1, runner=Runner())[0] == pytest.approx(LOG_EVIDENCE, abs=0.05)
    if name == "multinest":
        assert abs(chain.log_evidence - LOG_EVIDENCE) < 3 * chain.log_evidence_error < 0.3


def test_the_pilot_finds_separate_modes():
    def two_peaks(x):
        return np.logaddexp(-np.sum((x - 5) ** 2, axis=-1) / 0.02, -np.sum((x + 5) ** 2, axis=-1) / 0.02)

    target = Posterior(two_peaks, dict.fromkeys("abc", Prior(uniform=(-10, 10))))
    shares = [np.mean(target.points(run_smc(target, seed).z)[:, 0] > 0) for seed in range(6)]
    assert 0.3 < np.mean(shares) < 0.7
    assert 0 < min(shares) <= max(shares) < 1


@pytest.mark.multinest
@pytest.mark.parametrize("failure", [ZeroDivisionError, FloatingPointError])
def test_multinest_does_not_swallow_a_failing_likelihood(pilot, failure):
    calls = iter(range(10**9))

    def failing(x):
        if next(calls) < 700:
            return log_likelihood(x)
        return 1 // 0 if failure is ZeroDivisionError else np.full(len(x), np.nan)

    with pytest.raises(failure):
        run("multinest", Posterior(failing, PRIORS), pilot, seed=1)


@pytest.mark.multinest
def test_multinest_does_not_end_the_process_with_status_zero():
    """It does so by itself when its seed is too large."""
    script = """
from test_inference import *
SAMPLERS["multinest"]._SEEDS = 10**9
SAMPLERS["multinest"].advance(TARGET, run_smc(TARGET, 1), SamplerSettings(), 50_000_000, None)
"""
    result = launch.run(sys.executable, "-c", script, cwd=Path(__file__).parent)
    assert result.returncode == 1
    assert "MultiNest stopped the process" in result.stderr


def test_the_best_fit_respects_bounds_and_gaussian_priors():
    target = Posterior(lambda x: log_likelihood(x + np.array([-2, 0, 0, 1])), PRIORS)
    best = best_fit(target, np.array([[5.0, 5, 5, 5]]), scales=np.ones(4))
    np.testing.assert_allclose(best, [2, 0, 0.5, 0], atol=1e-4)


@pytest.mark.multinest
def test_resuming_every_few_iterations_does_not_bias_the_evidence(pilot, monkeypatch):
    monkeypatch.setattr(SAMPLERS["multinest"], "_ITERATIONS_PER_LIVE_POINT", 0.02)
    state, step = None, 0
    while not isinstance(state, Chain):
        settings = SamplerSettings(live_points=150)
        state, step = SAMPLERS["multinest"].advance(TARGET, pilot, settings, step, state), step + 1
    assert step > 100
    assert abs(state.log_evidence - LOG_EVIDENCE) < 3 * state.log_evidence_error < 0.3


def test_the_best_of_several_starts_is_found_in_a_curved_valley_against_a_bound():
    def two_valleys(x):
        return np.maximum(log_likelihood(x + np.array([-2, 0, 0, 1])), log_likelihood(x - 12) - 70)

    starts = np.array([[12.0, 12, 6, 12], [-9, 20, -3, 5], [13, 11, 7, 14]])
    np.testing.assert_allclose(best_fit(Posterior(two_valleys, PRIORS), starts, np.ones(4)), [2, 0, 0.5, 0], atol=1e-4)
