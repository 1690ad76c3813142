"""What a slow network costs the mock and grid stages: whole commands on two test clusters, one with a delay.

    sudo tools/env python -m tools.benchmarks.delay

Each rank has a host and a core of its own. The clusters take turns, and the best time of each counts.
"""

import shutil
import subprocess
import sys
import time
from pathlib import Path

import numpy as np

from hpclss.runner.threads import own_cores
from tools import pages, workloads
from tools.cluster import LOGIN, running_cluster, why_unavailable

STAGES = {"mocks": workloads.mock_suite(40), "grid": workloads.synthetic_survey(varied=workloads.LCDM)}
ROUND_TRIP = """
import statistics, time
from mpi4py.MPI import COMM_WORLD as world
times = []
for _ in range(50):
    start = time.monotonic()
    world.bcast(world.gather(0))
    times.append(time.monotonic() - start)
if world.rank:
    print(f"{1e3 * statistics.median(times):.1f}")
"""


def timed(cluster, stage, ranks, folder):
    """Return the seconds from the first line of progress to the last, and those of the whole command."""
    shutil.rmtree(folder, ignore_errors=True)
    workloads.write(STAGES[stage], folder)
    start = time.monotonic()
    words = ["srun", "--mpi=pmi2", f"--nodes={ranks}", "hpclss", stage, "analysis.yaml"]
    with cluster.start(LOGIN, *words, cwd=folder, stdin=subprocess.DEVNULL, stdout=subprocess.PIPE) as job:
        moments = [time.monotonic() for line in job.stdout if b"% |" in line]
    if job.returncode:
        sys.exit(f"hpclss {stage} exited with {job.returncode}")
    return moments[-1] - moments[0], time.monotonic() - start


def main():
    parser = workloads.arguments_of(__doc__)
    parser.add_argument("--delay", type=workloads.positive(float), default=5, help="milliseconds, each way")
    parser.add_argument("--repeats", type=workloads.positive(int), default=3)
    parser.add_argument("--output", type=lambda text: Path(text).absolute(), default="runs/delay")
    parser.add_argument("--stages", nargs="+", choices=STAGES, default=list(STAGES))
    pages.add_record_option(parser, "speed")
    arguments = parser.parse_args()
    if reason := why_unavailable():
        sys.exit(reason)
    if not all(map(shutil.which, ("vde_switch", "wirefilter"))):
        sys.exit("the delay needs vde_switch and wirefilter: see tools/cluster.py for Debian's packages")
    ranks = min(max(len(own_cores()), 2), 4)
    with running_cluster(ranks) as quick, running_cluster(ranks) as slow:
        slow.delay(arguments.delay)
        trips = [
            each.ask("srun", "--mpi=pmi2", "--nodes=2", sys.executable, "-c", ROUND_TRIP) for each in (quick, slow)
        ]
        rows = []
        for stage in arguments.stages:
            rounds = [
                [timed(each, stage, ranks, arguments.output) for each in (quick, slow)]
                for _ in range(arguments.repeats)
            ]
            for name, (without, delayed) in zip(("its tasks", "in all"), np.min(rounds, axis=0).T, strict=True):
                change = f"{delayed / without - 1:+.1%}"
                rows.append([f"`hpclss {stage}`, {name}", f"{without:.2f} s", f"{delayed:.2f} s", change])
    method = (
        f"Wall time on {ranks} hosts, the best of {arguments.repeats}. A delay of {arguments.delay:g} ms each way"
        f" lengthens an MPI round trip from {trips[0]} ms to {trips[1]} ms."
    )
    header = ["Command", "Without the delay", "With it", "Change"]
    pages.show_benchmark("delay", [method, pages.table(header, rows)], parser, arguments)


if __name__ == "__main__":
    main()
