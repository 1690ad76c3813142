"""Effective samples a second from MultiNest's own MPI, against independent runs merged, on three tracers in ΛCDM.

    tools/env mpirun -n 2 python -m tools.benchmarks.multinest

Each way makes the same number of runs with the same settings. It needs libmultinest_mpi, which hpclss does not.
"""

import os
import time
from contextlib import chdir
from dataclasses import replace
from importlib import import_module
from pathlib import Path

from tools import workloads

os.environ |= workloads.ONE_CORE_A_RANK

import numpy as np
from hpclss.parallel.world import IS_ROOT, RANK, SIZE, from_all, on_root, wait_for_all

import hpclss
from hpclss.cosmology.parameters import CosmologyParameters
from hpclss.inference.chain import Chain, merge
from hpclss.inference.region import confined
from hpclss.inference.samplers import multinest
from hpclss.inference.settings import SamplerSettings
from hpclss.inference.smc import run_smc
from hpclss.inference.unit_cube import unit_cube
from hpclss.runner.job import run_job
from hpclss.runner.progress import say


def benchmark(arguments):
    folder = arguments.output.resolve()
    file = on_root(lambda: workloads.write(workloads.survey(), folder))
    with chdir(folder):
        likelihood = hpclss.load_likelihood(file)
    target = confined(likelihood, CosmologyParameters(**workloads.FIDUCIAL), likelihood.blocks[0].terms)
    settings = SamplerSettings(live_points=arguments.live_points)
    pilot, seeds = run_smc(target, seed=1), range(0, 1000 * arguments.runs * SIZE, 1000)

    with_mpi = import_module("pymultinest.run")

    def with_checkpoints(seed):
        state = None
        while not isinstance(state, Chain):
            state, seed = multinest.advance(target, pilot, settings, seed, state), seed + 1
        return state

    def with_own_mpi(seed):
        with chdir(folder):
            chain = multinest.run_library(with_mpi, problem := unit_cube(target, pilot), settings, seed, resume=False)
        return chain and replace(chain, z=np.array([problem.point(cube) for cube in chain.z.copy()]))

    ways = {
        "One rank": lambda: [with_checkpoints(seed) for seed in seeds if IS_ROOT],
        f"MultiNest's MPI on {SIZE} ranks": lambda: [chain for chain in map(with_own_mpi, seeds) if IS_ROOT],
        f"Independent runs on {SIZE} ranks": lambda: [with_checkpoints(seed) for seed in seeds[RANK::SIZE]],
    }
    multinest.advance(target, pilot, SamplerSettings(live_points=50), 0, None)  # loads the kernels
    first_rate = None
    for label, way in ways.items():
        wait_for_all()
        start = time.monotonic()
        chain = merge([run for runs in from_all(way()) for run in runs])
        rate = chain.effective_samples / (time.monotonic() - start)
        first_rate = first_rate or rate
        say(f"{label:<32}{rate:>7.0f} effective samples/s{rate / first_rate:>6.2f}×  ln Z {chain.log_evidence:.2f}")


if __name__ == "__main__":
    parser = workloads.arguments_of(__doc__)
    parser.add_argument("--runs", type=workloads.positive(int), default=2, help="for each rank")
    parser.add_argument("--live-points", type=int, default=SamplerSettings().live_points)
    parser.add_argument("--output", type=Path, default=Path("runs/benchmark_multinest"))
    arguments = parser.parse_args()
    run_job(lambda: benchmark(arguments))
