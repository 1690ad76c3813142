"""The farm's own overheads, on tasks that sleep, so that far more ranks than cores can run.

    tools/env python -m tools.benchmarks.farm --ranks 8 32 128

Results are stored, as real ones are, and read back. Each rank counts its own file operations, with Python's audit hook,
and its messages, from the first task to the last. Open MPI needs --launcher "mpirun --oversubscribe -n".
"""

import argparse
import json
import os
import shlex
import subprocess
import sys
import tempfile
import time
from collections import Counter
from functools import partial
from pathlib import Path

from tools import pages, workloads

os.environ |= workloads.ONE_CORE_A_RANK

import numpy as np

from hpclss.runner.job import run_job
from hpclss.runner.launcher import launched_as
from hpclss.runner.tasks import Task

TASKS = 10_000
SECONDS_A_RANK = 1 / 256  # the mean task's length over the number of ranks, which gives each job the same ideal time
SPREAD = 0.5  # lengths are uniform within this share of the mean
TASK_BYTES = 2000  # of each task's description
counts = Counter()


def count_file_operation(event, _):
    if event == "open" or event.startswith(("os.", "fcntl.", "tempfile.")):
        counts["file operations"] += 1


def counted_send(send, mailbox, tag, peers, contents=None):
    counts["messages sent"] += len(peers)
    send(mailbox, tag, peers, contents)


def start_counting():
    from hpclss.runner.mailbox import Mailbox

    if not counts:
        send = Mailbox.send
        Mailbox.send = lambda *arguments: counted_send(send, *arguments)
        sys.addaudithook(count_file_operation)
    counts.clear()
    counts.update({"file operations": 0, "messages sent": 0})


def sleep(seconds, _payload):
    if not counts:
        start_counting()
    time.sleep(seconds)
    return {"result": np.full(100, seconds), "rank": launched_as()[0], "counts": dict(counts)}


def nothing():
    return {}


def benchmark(folder, task_count, executor):
    """Run the tasks, as one MPI job, and write its figures into `folder`."""
    from hpclss.runner.folder import open_runner

    ranks, payload = launched_as()[1], bytes(TASK_BYTES)
    lengths = ranks * SECONDS_A_RANK * np.random.default_rng(0).uniform(1 - SPREAD, 1 + SPREAD, task_count)
    tasks = [Task(str(n), f"sleep {n}", partial(sleep, float(length), payload)) for n, length in enumerate(lengths)]
    with open_runner(executor, folder) as runner:
        runner.map_uncached("warm-up", [Task("", "", nothing)] * ranks, quiet=True)
        runner.store("warm-up", "", {})  # hashes the code, which is part of a job's start
        start_counting()
        start = time.monotonic()
        results = runner.map("sleep", tasks)
        figures = {"seconds": time.monotonic() - start, "rank 0": dict(counts), "slept": lengths.sum()}
        workers = {record["rank"]: record["counts"] for record in results}
    figures["ranks that slept"] = len(workers)
    workers.pop(0, None)  # in a small job, rank 0 takes tasks too
    figures["worker"] = {name: np.mean([each[name] for each in workers.values()] or [0]) for name in figures["rank 0"]}
    figures["files"] = len(list(folder.glob("work/sleep/*")))
    (folder / "figures.json").write_text(json.dumps(figures))


def launch(launcher, ranks, task_count=TASKS, parent="."):
    """Return the figures of one job of `ranks` ranks, whose results are kept under the folder `parent`."""
    with tempfile.TemporaryDirectory(prefix="farm-", dir=parent) as folder:
        job = [sys.executable, "-m", "tools.benchmarks.farm", "--tasks", str(task_count), "--job", folder]
        subprocess.run([*shlex.split(launcher), str(ranks), *job], stdin=subprocess.DEVNULL, check=True)
        return json.loads(Path(folder, "figures.json").read_text())


def row_of(ranks, figures):
    ideal = figures["slept"] / ranks
    row = {"Ranks": ranks, "Mean task": f"{ranks * SECONDS_A_RANK:.3g} s", "Ideal time": f"{ideal:.1f} s"}
    row |= {"Over the ideal": f"{figures['seconds'] / ideal - 1:.1%}", "Files": figures["files"]}
    for name, count in figures["rank 0"].items():
        row[f"{name.capitalize()}: rank 0, a worker"] = f"{count}, {figures['worker'][name]:.0f}"
    return row


def main():
    parser = workloads.arguments_of(__doc__)
    parser.add_argument("--ranks", type=workloads.positive(int), nargs="+", default=[8, 32, 128])
    parser.add_argument("--tasks", type=workloads.positive(int), default=TASKS)
    parser.add_argument("--launcher", default="mpirun -n", help="the number of ranks is put after it")
    parser.add_argument("--folder", default=".", help="on the file system to be measured")
    parser.add_argument("--job", type=Path, help=argparse.SUPPRESS)
    pages.add_record_option(parser, "speed")
    arguments = parser.parse_args()
    if arguments.job:
        run_job(partial(benchmark, arguments.job, arguments.tasks))
        return
    rows = [
        row_of(ranks, launch(arguments.launcher, ranks, arguments.tasks, arguments.folder)) for ranks in arguments.ranks
    ]
    method = (
        f"{arguments.tasks:,} tasks that only sleep, so that far more ranks than cores can run."
        " Their results are stored as real ones are. The ideal time shares the tasks evenly among all the ranks."
    )
    pages.show_benchmark("farm", [method, pages.table(rows[0], [row.values() for row in rows])], parser, arguments)


if __name__ == "__main__":
    main()
