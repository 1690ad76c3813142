"""The farm's own overheads, on tasks that sleep, so that far more ranks than cores can run.

    tools/env mpirun -n 64 python -m tools.benchmarks.farm

Results pass through the store, as real ones do. Open MPI needs --oversubscribe.
"""

import os
import shutil
import tempfile
import time
from functools import partial
from pathlib import Path

from tools import workloads

os.environ |= workloads.ONE_CORE_A_RANK

import numpy as np
from hpclss.parallel.farm import farm
from hpclss.parallel.world import on_root, wait_for_all
from hpclss.pipeline.workspace import open_workspace

from hpclss.runner.job import run_job
from hpclss.runner.tasks import Task


def sleep(seconds):
    time.sleep(seconds)
    return {"result": np.full(100, seconds)}


def timed(function):
    wait_for_all()
    start = time.monotonic()
    function()
    return time.monotonic() - start


def benchmark(arguments):
    lengths = np.random.default_rng(0).uniform(0.1, 1.9, arguments.tasks) * arguments.seconds
    tasks = [Task(str(number), f"sleep {number}", partial(sleep, length)) for number, length in enumerate(lengths)]
    folder = Path(on_root(lambda: tempfile.mkdtemp(prefix="benchmark_farm-", dir=arguments.folder)))
    with open_workspace(folder) as workspace:
        seconds = timed(lambda: workspace.complete("sleep", tasks))
        ideal, files = lengths.sum() / workspace.ranks, len(list((workspace.work / "sleep").iterdir()))
        fixed = timed(lambda: workspace.compute("nothing", "0", partial(sleep, 0)))
        handing_out = timed(lambda: farm("empty", arguments.tasks, lambda _: None))
        workspace.say(
            f"\n{len(tasks)} tasks of {lengths.min():.2f} to {lengths.max():.2f} s on {workspace.ranks} ranks:"
            f" {seconds:.2f} s, ideally {ideal:.2f} s; {seconds / ideal - 1:.1%} over, in {files} files\n"
            f"A stage with one empty task: {fixed:.3f} s\n"
            f"Empty tasks handed out a second, that time included: {len(tasks) / handing_out:.0f}"
        )
    wait_for_all()
    on_root(lambda: shutil.rmtree(folder))


if __name__ == "__main__":
    parser = workloads.arguments_of(__doc__)
    parser.add_argument("--tasks", type=workloads.positive(int), default=10_000)
    parser.add_argument("--seconds", type=workloads.positive(float), default=0.33, help="the mean: one CLASS run")
    parser.add_argument("--folder", default=".", help="on the file system to be measured")
    run_job(partial(benchmark, parser.parse_args()))
