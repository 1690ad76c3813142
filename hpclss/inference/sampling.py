"""Independent sampler runs as tasks, each resuming from its own checkpoints."""

from dataclasses import replace
from functools import partial

import numpy as np

from hpclss.core import Record
from hpclss.inference.chain import Chain, merge
from hpclss.inference.evidence import importance_evidence
from hpclss.inference.samplers import SAMPLERS
from hpclss.inference.settings import SamplerSettings
from hpclss.likelihood.posterior import Posterior
from hpclss.runner.checkpoints import Checkpoints
from hpclss.runner.keys import key_of
from hpclss.runner.runner import Runner
from hpclss.runner.stopping import check_stop
from hpclss.runner.tasks import Task

FEWEST_RUNS = 4
MOST_RUNS = 64  # by default; they give 10⁵ effective samples
EVIDENCE_TOLERANCE = 0.4  # between nested and importance sampling, in ln Z
_MOST_ATTEMPTS = 3
_SEED_STRIDE = 7919  # a prime, so that no two runs start alike although MultiNest's seeds wrap


def run_count(settings: SamplerSettings, ranks: int) -> int:
    """Return how many independent runs a fit makes that starts sampling on `ranks` ranks."""
    return settings.runs or min(max(FEWEST_RUNS, ranks), MOST_RUNS)


def with_run_count(runner: Runner, settings: SamplerSettings, key: str) -> SamplerSettings:
    """Fill in the runs of the first job that sampled, so that a restart on other ranks gives the same posterior."""
    runs = settings.runs or runner.first_value("runs", key_of(key, settings), run_count(settings, runner.ranks))
    return settings.model_copy(update={"runs": runs})


def _run(posterior: Posterior, pilot: Chain, settings: SamplerSettings, number: int, saved: Checkpoints) -> Record:
    """Take one run from its latest checkpoint to its chain. Each step has its own seed, so resuming changes nothing."""
    assert settings.name
    # A run that repeated the draws of the chain that aims it would meet the points that its proposal was fitted to.
    attempt = [settings.seed, len(pilot.weights), round(1 / settings.efficiency)]
    first_seed = int(np.random.default_rng(attempt).integers(2**31)) + _SEED_STRIDE * number
    step, state = saved.latest()
    while True:
        outcome = SAMPLERS[settings.name].advance(posterior, pilot, settings, first_seed + step, state)
        if isinstance(outcome, Chain):
            return vars(outcome)
        step += 1
        state = outcome
        saved.save(step, state)
        check_stop()


def sample(runner: Runner, posterior: Posterior, pilot: Chain, settings: SamplerSettings, key: str) -> Chain:
    """Return the merged runs that the `pilot` aims. Their evidence is yet to pass `check_evidence`.

    Args:
        settings: They name the sampler and the number of runs.
        key: Identifies the posterior.
    """
    assert settings.name and settings.runs
    of_each_run = key_of(key, pilot.z, settings.model_copy(update={"runs": None}))
    keys = [key_of(of_each_run, number) for number in range(settings.runs)]
    tasks = [
        Task(key, f"{settings.name} run {n + 1}", partial(_run, posterior, pilot, settings, n, runner.checkpoints(key)))
        for n, key in enumerate(keys)
    ]
    chain = merge([Chain(**record) for record in runner.map(settings.name, tasks)])
    for run_key in keys:
        runner.checkpoints(run_key).discard()
    return chain


def _importance_evidence(runner: Runner, posterior: Posterior, chain: Chain, seed: int, key: str) -> list[float]:
    record = runner.compute("evidence", key, lambda: {"ln_z": importance_evidence(posterior, chain, seed, runner)})
    return record["ln_z"]


def check_evidence(
    runner: Runner,
    posterior: Posterior,
    chain: Chain,
    settings: SamplerSettings,
    key: str,
    checked_on: Posterior | None = None,
) -> tuple[Chain, tuple[float, float]]:
    """Return the `chain` that `sample` gave or a better one, and ln Z with its error by importance sampling.

    A nested-sampling evidence that fails this check means that the ellipsoids clipped the posterior, so the runs are
    repeated with wider ones. If they still fail, or the sampler gives no evidence, the chain takes the check's.

    Args:
        settings, key: Those of `sample`.
        checked_on: A cheaper twin of the posterior for the check, if there is one.
    """
    for attempt in range(_MOST_ATTEMPTS):
        if attempt:
            settings = settings.model_copy(update={"efficiency": settings.efficiency / 4})
            chain = sample(runner, posterior, chain, settings, key)
        check_key = key_of(key, chain.z, settings)
        value, error = _importance_evidence(runner, checked_on or posterior, chain, settings.seed, check_key)
        if chain.log_evidence is None or chain.log_evidence_error is None:
            return replace(chain, log_evidence=value, log_evidence_error=error), (value, error)
        if abs(chain.log_evidence - value) <= max(EVIDENCE_TOLERANCE, 3 * np.hypot(chain.log_evidence_error, error)):
            return chain, (value, error)
        runner.say(f"ln Z is {chain.log_evidence:.2f}, but {value:.2f} by importance sampling")
    refuted = replace(chain, log_evidence=value, log_evidence_error=error, refuted_log_evidence=chain.log_evidence)
    return refuted, (value, error)
