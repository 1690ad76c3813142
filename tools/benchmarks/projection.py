"""Project `hpclss mocks` to many ranks, from the processor time of each part that more ranks do not shorten.

    tools/env python -m tools.benchmarks.projection

Rank 0's work is timed on the whole suite, with perturbed copies of one real mock in place of the workers' results.
The time lost to the last tasks' uneven ends is measured by one job of tools/benchmarks/farm.py.
"""

import os
import pickle
import tempfile
import time
from dataclasses import dataclass, field
from pathlib import Path

from tools import pages, workloads

os.environ |= workloads.ONE_CORE_A_RANK

import numpy as np

from hpclss.config.load import load_analysis
from hpclss.pipeline.stages import run_measure
from hpclss.runner.packing import pack
from hpclss.runner.tasks import SerialExecutor
from tools.benchmarks import farm

MOCK_SECONDS = (0.5, 4)


@dataclass(frozen=True)
class CopyingExecutor(SerialExecutor):
    """Notes the processor time at each step of the stage."""

    moments: dict = field(default_factory=dict)

    def run(self, tasks):
        self.moments["planned"] = time.process_time()
        tasks[0].compute()
        self.moments["first mock"] = time.process_time()
        mock = tasks[1].compute()
        self.moments["second mock"] = time.process_time()
        noise = np.random.default_rng(0).normal(1, 0.02, (len(tasks), *mock["poles"].shape))
        results = [pack(mock | {"poles": mock["poles"] * factors}) for factors in noise]
        self.moments["copied"] = time.process_time()
        for index, task in enumerate(tasks):
            pickle.dumps(task)
            yield index, results[index]
        self.moments["stored"] = time.process_time()


def tasks_lost_at_the_end(launcher, ranks, tasks):
    """Return how much longer a real farm takes than its workers' even share, in units of its mean task."""
    figures = farm.launch(launcher, ranks, tasks)
    even_share, mean_task = figures["slept"] / figures["ranks that slept"], figures["slept"] / tasks
    return (figures["seconds"] - even_share) / mean_task


def main():
    parser = workloads.arguments_of(__doc__)
    parser.add_argument("--ranks", type=workloads.positive(int), default=1024)
    parser.add_argument("--mocks", type=workloads.positive(int), default=10_000)
    parser.add_argument("--farm-ranks", type=workloads.positive(int), default=128)
    parser.add_argument("--launcher", default="mpirun -n", help="the number of ranks is put after it")
    pages.add_record_option(parser, "speed")
    arguments = parser.parse_args()
    executor = CopyingExecutor()
    with tempfile.TemporaryDirectory() as folder:
        file = workloads.write(workloads.mock_suite(arguments.mocks), Path(folder))
        run_measure(load_analysis(file, (), Path(folder)), executor, with_covariances=False)
        at = executor.moments | {"exported": time.process_time()}

    first, second = at["first mock"] - at["planned"], at["second mock"] - at["first mock"]
    start_up = at["planned"] + first - second
    handling, export = at["stored"] - at["copied"], at["exported"] - at["stored"]
    lost = tasks_lost_at_the_end(arguments.launcher, arguments.farm_ranks, arguments.mocks)
    rows = []
    for mock_seconds in MOCK_SECONDS:
        work = arguments.mocks * mock_seconds
        tasks = max(work / max(arguments.ranks - 1, 1), handling) + lost * mock_seconds
        totals = (tasks, tasks + export, tasks + export + start_up)
        cells = [f"{seconds:.1f} s, {work / arguments.ranks / seconds:.0%} efficient" for seconds in totals]
        rows.append([f"{mock_seconds} s", f"{work / 3600:.1f} h", *cells])
    header = ["One mock", "One core", f"{arguments.ranks:,} ranks: the tasks", "With the export", "With start-up too"]
    costs = (
        f"For {arguments.mocks:,} mocks, start-up takes {start_up:.1f} s. Rank 0 spends {handling:.1f} s sending tasks"
        f" and storing results, and {export:.1f} s checking and exporting them. On {arguments.farm_ranks} ranks, a farm"
        f" of sleeping tasks exceeds its workers' even share by the time of {lost:.1f} tasks."
    )
    pages.show_benchmark("projection", [costs, pages.table(header, rows)], parser, arguments)


if __name__ == "__main__":
    main()
