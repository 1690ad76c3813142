"""Effective samples a second from MultiNest's own MPI, against independent runs merged, on three tracers in ΛCDM.

    tools/env mpirun -n 2 python -m tools.benchmarks.multinest

Each way makes the same number of runs with the same settings. It needs libmultinest_mpi, which hpclss does not.
"""

import os
import time
from dataclasses import replace
from functools import partial
from importlib import import_module
from pathlib import Path

from tools import workloads

os.environ |= workloads.ONE_CORE_A_RANK

from hpclss.config.load import load_analysis
from hpclss.inference.chain import Chain, merge
from hpclss.inference.fit import fit
from hpclss.inference.samplers import multinest
from hpclss.inference.settings import SamplerSettings
from hpclss.inference.unit_cube import unit_cube
from hpclss.pipeline.plan import solved_problems
from hpclss.pipeline.suites.measuring import measure
from hpclss.runner import mpi
from hpclss.runner.folder import open_runner


def prepare(folder, executor):
    """Return the posterior and its pilot."""
    analysis = load_analysis(workloads.survey())
    with open_runner(executor, folder) as talking:
        runner = replace(talking, quiet=True)
        (problem,) = solved_problems(analysis, runner, measure(analysis, runner).inputs(analysis))
        first_look = fit(problem, runner, analysis.sampler, pilot_only=True)
    return first_look.posterior, first_look.chain


def benchmark(arguments):
    folder, world = arguments.output.resolve(), mpi.world()
    rank, ranks = world.Get_rank(), world.Get_size()
    posterior, pilot = mpi.drive(world, partial(prepare, folder))
    settings = SamplerSettings(live_points=arguments.live_points)
    seeds = range(0, 1000 * arguments.runs * ranks, 1000)
    with_mpi = import_module("pymultinest.run")

    def with_checkpoints(seed):
        state = None
        while not isinstance(state, Chain):
            state, seed = multinest.advance(posterior, pilot, settings, seed, state), seed + 1
        return state

    def with_own_mpi(seed):
        outcome = multinest.run_library(with_mpi, multinest.Calls(unit_cube(posterior, pilot)), settings, seed, 10**5)
        return outcome and outcome[0]

    ways = {
        "One rank": lambda: [with_checkpoints(seed) for seed in seeds if rank == 0],
        f"MultiNest's MPI on {ranks} ranks": lambda: [chain for chain in map(with_own_mpi, seeds) if rank == 0],
        f"Independent runs on {ranks} ranks": lambda: [with_checkpoints(seed) for seed in seeds[rank::ranks]],
    }
    multinest.advance(posterior, pilot, SamplerSettings(live_points=50), 0, None)  # loads the kernels
    first_rate = None
    for label, way in ways.items():
        world.Barrier()
        start = time.monotonic()
        chain = merge([run for runs in world.allgather(way()) for run in runs])
        rate = chain.effective_samples / (time.monotonic() - start)
        first_rate = first_rate or rate
        if rank == 0:
            figures = f"{rate:>7.0f} effective samples/s{rate / first_rate:>6.2f}×  ln Z {chain.log_evidence:.2f}"
            print(f"{label:<32}{figures}", flush=True)


if __name__ == "__main__":
    parser = workloads.arguments_of(__doc__)
    parser.add_argument("--runs", type=workloads.positive(int), default=2, help="for each rank")
    parser.add_argument("--live-points", type=int, default=SamplerSettings().live_points)
    parser.add_argument("--output", type=Path, default=Path("runs/benchmark_multinest"))
    benchmark(parser.parse_args())
