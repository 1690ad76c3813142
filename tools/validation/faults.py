"""Strike a fit on three hosts with one fault, and see that it ends unaided with the one-rank answer.

    sudo tools/env python -m tools.validation.faults [--faults cut-worker] [--stages mocks] [--timeout 30]

Every fault is tried in every stage, each on a test cluster of its own with a spare host. A trial starts from the
undisturbed run's results up to its stage, and the fault comes as that stage begins. A cut link stays cut, and a stopped
rank stays stopped. Idle is the longest time after the fault that the job held its hosts and stored nothing.
"""

import shutil
import sys
import time
from concurrent.futures import ThreadPoolExecutor
from functools import partial
from itertools import product
from pathlib import Path

from hpclss.runner.journal import stored_state
from tools import workloads
from tools.cluster import ENDED, running_cluster, why_unavailable
from tools.harness import ROOT, Validation, add_record_option, command_line
from tools.validation.slurm import ANALYSIS, answer, one_rank_answer

_LIFETIME = 1500  # seconds of one trial
# Each stage's first words in the log, and the kinds of result that are there before it.
STAGES = {
    "start": ("Fitting", ("linear",)),
    "mocks": ("mocks ", ("linear",)),
    "class": ("linear ", ("mocks",)),
    "loops": ("loops ", ("mocks", "linear")),
    "sampling": ("multinest ", ("mocks", "linear", "loops", "emulator", "calibrate", "pilot")),
}
FAULTS = {
    "stop-worker": lambda cluster: cluster.ranks("node2")[1].suspend(),
    "stop-rank-0": lambda cluster: cluster.ranks("node1")[0].suspend(),
    "cut-worker": lambda cluster: cluster.cut("node3"),
    "cut-rank-0": lambda cluster: cluster.cut("node1"),
    "kill-worker": lambda cluster: cluster.kill("node2"),
    "kill-rank-0": lambda cluster: cluster.kill("node1"),
}
SCRIPTS = {"srun": [ROOT / "jobs/run.sbatch"], "mpirun": [ROOT / "jobs/mpirun.sh", 3]}


def wait_for_stage(log, words):
    deadline = time.monotonic() + _LIFETIME / 3
    while not (log.exists() and f"\n{words}" in f"\n{log.read_text()}"):
        if time.monotonic() > deadline:
            raise TimeoutError(f"'{words}' is not in {log}")
        time.sleep(0.05)


def follow(cluster, job, folder):
    """Wait for the job's end, and return what Slurm says of it, its longest idle time, and the time that it took."""
    struck_at = busy_at = time.monotonic()
    state, idle = stored_state(folder), 0
    while (facts := cluster.job(job))["JobState"] not in ENDED and time.monotonic() - struck_at < _LIFETIME / 2:
        time.sleep(2)
        before, state = state, stored_state(folder)
        if facts["JobState"] == "RUNNING":
            idle = max(idle, time.monotonic() - busy_at)
        if state != before or facts["JobState"] != "RUNNING":
            busy_at = time.monotonic()
    return facts, idle, time.monotonic() - struck_at


def trial(arguments, expected, stage, fault):
    """Return whether one trial passed, and its longest idle time."""
    folder = arguments.output / f"{arguments.launcher}-{arguments.timeout}-{stage}-{fault}"
    shutil.rmtree(folder, ignore_errors=True)
    workloads.write(ANALYSIS, folder)
    words, kinds = STAGES[stage]
    for kind in kinds:
        shutil.copytree(arguments.output / "one-rank/work" / kind, folder / "work" / kind)
    variables = {"HPCLSS_COMMAND": "fit", "HPCLSS_TIMEOUT": str(arguments.timeout)}
    with running_cluster(4, lifetime=_LIFETIME, node_timeout=arguments.timeout * 10 // 3) as cluster:
        options = ["--parsable", "--nodes=3", "--ntasks=3", "--output=log.txt", "--open-mode=append"]
        job = cluster.ask(
            "sbatch", *options, *SCRIPTS[arguments.launcher], "analysis.yaml", cwd=folder, variables=variables
        )
        wait_for_stage(folder / "log.txt", words)
        FAULTS[fault](cluster)
        was_in_time = not (folder / "summary.json").exists()
        facts, idle, seconds = follow(cluster, job, folder)
    passed = was_in_time and facts["JobState"] == "COMPLETED" and answer(folder) == expected
    print(
        f"{stage:<10}{fault:<13}{facts['JobState']:<11}{facts['Restarts']:>8}{idle:>9.0f}{seconds:>10.0f}"
        f"   {'the same' if passed else 'MISS'}",
        flush=True,
    )
    return passed, idle


def main():
    parser = workloads.arguments_of(__doc__)
    parser.add_argument("--faults", nargs="+", choices=FAULTS, default=list(FAULTS))
    parser.add_argument("--stages", nargs="+", choices=STAGES, default=list(STAGES))
    parser.add_argument("--launcher", choices=SCRIPTS, default="srun")
    parser.add_argument("--timeout", type=int, default=90, help="HPCLSS_TIMEOUT; Slurm's own 300 s scales with it")
    parser.add_argument("--at-once", type=workloads.positive(int), default=6, help="trials, which mostly wait")
    parser.add_argument("--output", type=lambda text: Path(text).absolute(), default="runs/faults")
    add_record_option(parser)
    arguments = parser.parse_args()
    if reason := why_unavailable():
        sys.exit(reason)
    attempt = partial(trial, arguments, one_rank_answer(arguments.output / "one-rank"))
    print(f"{'stage':<10}{'fault':<13}{'ending':<11}requeues  idle, s  taken, s   posterior")
    with ThreadPoolExecutor(arguments.at_once) as pool:
        trials = {case: pool.submit(attempt, *case) for case in product(arguments.stages, arguments.faults)}
    validation = Validation(arguments.output)
    for fault in arguments.faults:
        passed, idle = zip(*(trials[stage, fault].result() for stage in arguments.stages), strict=True)
        cells = {"stages with the one-rank answer": f"{sum(passed)} of {len(passed)}", "idle": f"{max(idle):.0f} s"}
        validation.row(fault, cells)
    if arguments.record:
        validation.record("faults", command_line(parser, arguments))
    sys.exit(not all(each.result()[0] for each in trials.values()))


if __name__ == "__main__":
    main()
