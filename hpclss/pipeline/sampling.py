"""Independent sampler runs through the farm, each resuming from its own checkpoints."""

import shutil
from collections.abc import Callable
from dataclasses import replace
from functools import partial

import numpy as np

from hpclss.config.analysis import SamplerSettings
from hpclss.core import Array, Record
from hpclss.inference.chain import Chain, merge
from hpclss.inference.evidence import importance_evidence
from hpclss.inference.samplers import SAMPLERS
from hpclss.inference.target import Target
from hpclss.parallel.stopping import check_stop
from hpclss.pipeline.workspace import Task, Workspace
from hpclss.store.checkpoints import latest_checkpoint, save_checkpoint
from hpclss.store.keys import key_of

FEWEST_RUNS = 4
MOST_RUNS = 64  # by default; they give 10⁵ effective samples, and every rank holds the merged chain
EVIDENCE_TOLERANCE = 0.4  # between nested and importance sampling, in ln Z
_MOST_ATTEMPTS = 3
_ROWS_A_PART = 32  # fixed, so that the likelihood sees the same batches on any number of ranks
_SEED_STRIDE = 7919  # a prime, so that no two runs start alike although MultiNest's seeds wrap


def run_count(settings: SamplerSettings, ranks: int) -> int:
    """How many independent runs a fit makes that starts sampling on `ranks` ranks."""
    return settings.runs or min(max(FEWEST_RUNS, ranks), MOST_RUNS)


def compute_together(
    workspace: Workspace, label: str, key: str, target: Target, function: Callable[[Target], Record]
) -> Record:
    """One stored result of `target`. Rank 0 runs `function`, and all share its batches of likelihoods. Collective.

    `function` itself must raise no InputError, which would leave the other ranks waiting for a batch.
    """

    def in_parts(by_share: bool, rows: Array) -> Array:
        evaluate = target.known.shares if by_share else target.likelihood
        parts = [rows[start : start + _ROWS_A_PART] for start in range(0, len(rows), _ROWS_A_PART)]
        found = workspace.each(lambda rank: [evaluate(part) for part in parts[rank :: workspace.ranks]])
        return np.concatenate([found[n % workspace.ranks][n // workspace.ranks] for n in range(len(parts))])

    def ask_all(by_share: bool, rows: Array) -> Array:
        return in_parts(*workspace.once(lambda: (by_share, rows)))

    def lead() -> Record:
        structure = target.structure and replace(target.structure, shares=partial(ask_all, True))
        record = function(replace(target, likelihood=partial(ask_all, False), structure=structure))
        workspace.once(lambda: None)  # no more batches
        return record

    def follow() -> Record:
        batch: tuple[bool, Array] | None
        while batch := workspace.once(lambda: None):  # rank 0's
            in_parts(*batch)
        return {}

    if key in (stored := workspace.complete(label, [])):
        return stored[key]
    record = workspace.each(lambda rank: follow() if rank else lead())[0]
    workspace.keep(label, key, record)
    return record


def with_runs(workspace: Workspace, settings: SamplerSettings, key: str) -> SamplerSettings:
    """The first job to sample fixes the number of runs, so that a restart on other ranks gives the same posterior."""
    runs = settings.runs or workspace.first_value("runs", key_of(key, settings), run_count(settings, workspace.ranks))
    return settings.model_copy(update={"runs": runs})


def _sample_runs(workspace: Workspace, target: Target, pilot: Chain, settings: SamplerSettings, key: str) -> Chain:
    assert settings.name and settings.runs
    sampler, checkpoints = SAMPLERS[settings.name], workspace.checkpoints

    def run(number: int, run_key: str) -> Record:
        step, state = latest_checkpoint(checkpoints / run_key)
        first_seed = int(np.random.default_rng(settings.seed).integers(2**31)) + _SEED_STRIDE * number
        # Each step has its own seed, so a resumed run is the run that was interrupted.
        while not isinstance(result := sampler.advance(target, pilot, settings, first_seed + step, state), Chain):
            step, state = step + 1, result
            save_checkpoint(checkpoints / run_key, step, state)
            check_stop()
        return vars(result)

    keys = [key_of(key, settings.model_copy(update={"runs": None}), number) for number in range(settings.runs)]
    tasks = [Task(k, f"{settings.name} run {n + 1}", partial(run, n, k)) for n, k in enumerate(keys)]
    shelf = workspace.complete(settings.name, tasks)
    workspace.once(lambda: [shutil.rmtree(checkpoints / run_key, ignore_errors=True) for run_key in keys])
    return merge([Chain(**shelf[run_key]) for run_key in keys])


def _check_evidence(workspace: Workspace, target: Target, chain: Chain, seed: int, key: str) -> list[float]:
    def compute(shared: Target) -> Record:
        return {"evidence": np.array(importance_evidence(shared, chain, seed))}

    return compute_together(workspace, "evidence", key, target, compute)["evidence"].tolist()


def sample(
    workspace: Workspace,
    target: Target,
    pilot: Chain,
    settings: SamplerSettings,
    key: str,
    checked_on: Target | None = None,
) -> tuple[Chain, tuple[float, float]]:
    """The merged runs, and ln Z with its error by importance sampling. `key` identifies the target. Collective.

    `settings` are from `with_runs`. The check takes `checked_on`, a cheaper twin of the target, if there is one.

    A nested-sampling evidence that fails this check means that the ellipsoids clipped the posterior, so the runs are
    repeated with wider ones. If they still fail, or the sampler gives no evidence, the chain takes the check's.
    """
    for _ in range(_MOST_ATTEMPTS):
        chain = _sample_runs(workspace, target, pilot, settings, key)
        value, error = _check_evidence(workspace, checked_on or target, chain, settings.seed, key_of(key, settings))
        if chain.log_evidence is None or chain.log_evidence_error is None:
            break
        if abs(chain.log_evidence - value) <= max(EVIDENCE_TOLERANCE, 3 * np.hypot(chain.log_evidence_error, error)):
            return chain, (value, error)
        workspace.say(f"ln Z is {chain.log_evidence:.2f}, but {value:.2f} by importance sampling")
        pilot, settings = chain, settings.model_copy(update={"efficiency": settings.efficiency / 4})
    return replace(chain, log_evidence=value, log_evidence_error=error), (value, error)
