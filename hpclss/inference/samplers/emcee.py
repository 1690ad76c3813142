"""emcee (Foreman-Mackey et al. 2013), run until the chain after burn-in is 50 autocorrelation times long."""

from math import ceil

import numpy as np

from hpclss.core import Record
from hpclss.inference.chain import Chain
from hpclss.inference.settings import SamplerSettings
from hpclss.likelihood.posterior import Posterior

AUTOCORRELATION_TIMES = 50
_BURN_IN = 5  # autocorrelation times; the walkers start on the pilot's posterior
_KEPT_STEPS = 100  # in one advance, and before convergence is judged
_USUAL_COST = 16  # of a likelihood; a dearer one takes fewer steps
_MOST_KEPT_STEPS = 20_000


def why_missing() -> None:
    """emcee is pure Python, and always installed."""


def advance(
    posterior: Posterior, pilot: Chain, settings: SamplerSettings, seed: int, state: Record | None
) -> Record | Chain:
    """Take more steps; see `Sampler`."""
    import emcee

    dimensions = len(posterior.priors)
    walkers = max(64, 4 * dimensions)
    thin = 1 + dimensions // 2
    if state is None:
        distinct = np.unique(pilot.z, axis=0)
        state = {"steps": np.random.default_rng(seed).choice(distinct, (1, walkers), replace=False)}

    moves = [(emcee.moves.DEMove(), 0.8), (emcee.moves.StretchMove(), 0.2)]
    sampler = emcee.EnsembleSampler(walkers, dimensions, posterior.log_posterior, moves=moves, vectorize=True)
    start = emcee.State(state["steps"][-1], random_state=np.random.RandomState(seed).get_state())
    count = ceil(_KEPT_STEPS * min(1, _USUAL_COST / posterior.cost))
    sampler.run_mcmc(start, count, thin_by=thin, skip_initial_state_check=True)
    steps = np.concatenate([state["steps"], sampler.get_chain()])
    if len(steps) <= _KEPT_STEPS:
        return {"steps": steps}

    time = max(1.0, emcee.autocorr.integrated_time(steps, tol=0).max())
    kept = steps[int(np.ceil(_BURN_IN * time)) :]
    if len(kept) >= AUTOCORRELATION_TIMES * time:
        z = kept[:: max(1, int(time / 2))].reshape(-1, dimensions)
        return Chain(z, np.full(len(z), 1 / len(z)), effective_samples=len(kept) * walkers / time)
    if len(steps) > _MOST_KEPT_STEPS:
        raise RuntimeError(f"emcee has not converged in {len(steps) * thin} steps; MultiNest copes with separate modes")
    return {"steps": steps}
