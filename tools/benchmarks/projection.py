"""Project `hpclss mocks` to many ranks, from the processor time of each part that more ranks do not shorten.

    tools/env python -m tools.benchmarks.projection

Rank 0's work is timed on the whole suite, with perturbed copies of one real mock in place of the workers' results.
"""

import os
import pickle
import tempfile
import time
from dataclasses import dataclass, field
from pathlib import Path

from tools import workloads

os.environ |= workloads.ONE_CORE_A_RANK

import numpy as np

from hpclss.config.load import load_analysis
from hpclss.pipeline.stages import run_measure
from hpclss.runner.packing import pack
from hpclss.runner.tasks import SerialExecutor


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


def main():
    imports = time.process_time()
    parser = workloads.arguments_of(__doc__)
    parser.add_argument("--ranks", type=workloads.positive(int), default=1024)
    parser.add_argument("--mocks", type=workloads.positive(int), default=10_000)
    parser.add_argument("--tail", type=float, default=0.86, help="seconds by which the farm exceeds its workers' share")
    arguments = parser.parse_args()
    executor = CopyingExecutor()
    with tempfile.TemporaryDirectory() as folder:
        file = workloads.write(workloads.mock_suite(arguments.mocks), Path(folder))
        run_measure(load_analysis(file, (), Path(folder)), executor, with_covariances=False)
        at = executor.moments | {"exported": time.process_time()}

    first, second = at["first mock"] - at["planned"], at["second mock"] - at["first mock"]
    start_up = {"Imports": imports, "Planning": at["planned"] - imports, "A worker's first mock, extra": first - second}
    ending = at["exported"] - at["stored"]
    handling = at["stored"] - at["copied"]
    for name, seconds in (start_up | {"Sending and storing": handling, "Checking and exporting": ending}).items():
        print(f"{name:<32}{seconds:6.2f} s")
    for mock_seconds in (0.5, 4):
        work = arguments.mocks * mock_seconds
        farm = max(work / max(arguments.ranks - 1, 1), handling) + arguments.tail * mock_seconds / 0.5
        totals = {"tasks": farm, "with export": farm + ending, "with start-up": farm + ending + sum(start_up.values())}
        figures = (
            f"{name} {seconds:.1f} s, {work / arguments.ranks / seconds:.0%}" for name, seconds in totals.items()
        )
        print(f"Mocks of {mock_seconds} s: {'; '.join(figures)}")


if __name__ == "__main__":
    main()
