"""The farm's own overheads, on tasks that sleep, so that far more ranks than cores can run.

    tools/env mpirun -n 128 python -m tools.benchmarks.farm

Results are stored, as real ones are, and read back. Each rank counts its own file operations, with Python's audit hook,
and its messages, from the first task to the last. Open MPI needs --oversubscribe.
"""

import os
import sys
import tempfile
import time
from collections import Counter
from functools import partial
from pathlib import Path

from tools import workloads

os.environ |= workloads.ONE_CORE_A_RANK

import numpy as np

from hpclss.runner.job import run_job
from hpclss.runner.launcher import launched_as
from hpclss.runner.tasks import Task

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


def timed(function):
    """Return what `function` returns, its seconds, and its processor seconds."""
    start, start_on_processor = time.monotonic(), time.process_time()
    return function(), time.monotonic() - start, time.process_time() - start_on_processor


def benchmark(arguments, executor):
    from hpclss.runner.folder import open_runner

    lengths = np.random.default_rng(0).uniform(1 - arguments.spread, 1 + arguments.spread, arguments.tasks)
    lengths *= arguments.seconds
    payload = bytes(arguments.bytes)
    tasks = [Task(str(n), f"sleep {n}", partial(sleep, float(length), payload)) for n, length in enumerate(lengths)]
    ranks = launched_as()[1]
    with tempfile.TemporaryDirectory(prefix="farm-", dir=arguments.folder) as folder:
        with open_runner(executor, Path(folder)) as runner:
            empty = [Task("", "", nothing)] * ranks
            runner.map_uncached("warm-up", empty, quiet=True)
            runner.store("warm-up", "", {})  # hashes the code, which is part of a job's start
            _, fixed, _ = timed(lambda: runner.map_uncached("empty", empty, quiet=True))
            start_counting()
            results, seconds, processor = timed(lambda: runner.map("sleep", tasks))
            own = dict(counts)
            records, _, reading = timed(lambda: list(results))
        files = len(list(Path(folder).glob("work/sleep/*")))
    workers = {record["rank"]: record["counts"] for record in records if record["rank"]}
    ideal = lengths.sum() / ranks
    print(
        f"\n{len(tasks)} tasks of {lengths.min():.2f} to {lengths.max():.2f} s on {ranks} ranks: {seconds:.2f} s,"
        f" ideally {ideal:.2f} s; {seconds / ideal - 1:.1%} over, in {files} files"
    )
    for name, count in own.items():
        of_workers = np.mean([each[name] for each in workers.values()] or [0])
        print(f"{name.capitalize()}: {count} by rank 0, and {of_workers:.1f} by a worker")
    print(f"Rank 0's processor time a task: {1e3 * processor / len(tasks):.3f} ms, waiting included")
    print(f"Reading a result back: {1e3 * reading / len(tasks):.3f} ms\nOne empty task a rank: {fixed:.3f} s")


if __name__ == "__main__":
    parser = workloads.arguments_of(__doc__)
    parser.add_argument("--tasks", type=workloads.positive(int), default=10_000)
    parser.add_argument("--seconds", type=workloads.positive(float), default=0.5, help="the mean: one mock")
    parser.add_argument("--spread", type=float, default=0.5, help="lengths are uniform within this share of the mean")
    parser.add_argument("--bytes", type=int, default=2000, help="of each task's description")
    parser.add_argument("--folder", default=".", help="on the file system to be measured")
    run_job(partial(benchmark, parser.parse_args()))
