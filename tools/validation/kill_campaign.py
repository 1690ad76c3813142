"""Kill runs with SIGKILL at random moments, restart them on other ranks, and compare them with an undisturbed run.

    tools/env python -m tools.validation.kill_campaign [--kills 100]

Half of the kills come at a random time, and half just as a file is being written. Each hits one rank, the launcher, or
every process.
"""

import json
import math
import random
import shutil
import time
from collections import Counter
from contextlib import suppress
from pathlib import Path

import psutil

from hpclss.runner.bundles import keys_in
from hpclss.runner.folder import is_running, stored_results
from hpclss.runner.keys import key_of
from hpclss.storage import read_record
from tools import workloads
from tools.harness import Validation, add_record_option, command_line, largest_shift

GRID_AND_MOCKS = ("mocks", "linear", "loops", "emulator")
LATEST_KILL = 0.4  # of the undisturbed run's processor time
LATEST_FILE = 6


def launch(command, folder, ranks):
    """Threads are left to hpclss, so that their number changes with the ranks too."""
    return workloads.start(command, folder, launcher=["mpirun", "-n", str(ranks)], environment={"TMPDIR": str(folder)})


def undisturbed(analysis, folder):
    """Run it, and return the processor seconds of the run."""
    workloads.write(analysis, folder)
    before = psutil.Process().cpu_times().children_user
    workloads.check(launch("run", folder, 1).wait(), folder)
    seconds = psutil.Process().cpu_times().children_user - before
    workloads.check(launch("covariance", folder, 1).wait(), folder)
    return seconds


def files_of(folder):
    return {*folder.glob("work/*/*.h5"), *folder.glob("work/checkpoints/*/*.h5"), *folder.glob("posterior.h5")}


def stage_of(folder, reference):
    """The kind of the first task that the undisturbed run stored and this one has not."""
    for path in sorted(reference.glob("work/*/*.h5"), key=lambda path: path.stat().st_mtime_ns):
        if not set(keys_in(path)) <= stored_results(folder).keys(path.parent.name):
            return path.parent.name
    return "results"


def wait_for_moment(launcher, folder, seconds, chance):
    """Return the job's processes at a random moment, or None if it ends first."""
    at_a_write = chance.random() < 0.5
    old, wanted, budget = files_of(folder), chance.randint(1, LATEST_FILE), chance.uniform(0, LATEST_KILL * seconds)
    processes = []
    while launcher.poll() is None:
        with suppress(psutil.NoSuchProcess, FileNotFoundError):
            if not is_running(folder) or not processes:  # all ranks exist once the folder is taken
                processes = psutil.Process(launcher.pid).children(recursive=True)
            if at_a_write:
                due = len(files_of(folder) - old) + len([*folder.glob("**/.*.partial")]) >= wanted
            else:  # by processor time, which does not depend on what else the machine does
                due = max((process.cpu_times().user for process in processes), default=0) > budget
            if due and (processes := psutil.Process(launcher.pid).children(recursive=True)):
                return processes
        time.sleep(0.02)
    return None


def has_ended(process):
    try:
        return process.status() == psutil.STATUS_ZOMBIE
    except psutil.NoSuchProcess:
        return True


def kill(launcher, processes, chance):
    """Kill a part of the job, and wait until the rest has followed."""
    itself = psutil.Process(launcher.pid)
    for victim in chance.choice([processes[-1:], [itself], [itself, *processes]]):
        with suppress(psutil.NoSuchProcess):
            victim.kill()
    launcher.wait()
    while not all(map(has_ended, processes)):
        time.sleep(0.02)


def disturbed(analysis, folder, reference, seconds, most_kills, most_ranks, chance):
    """Run it to the end, and return the stage of each kill."""
    workloads.write(analysis, folder)
    stages, ranks = [], 0
    while True:
        ranks = chance.choice([count for count in range(1, most_ranks + 1) if count != ranks])
        launcher = launch("run", folder, ranks)
        if len(stages) == most_kills or not (processes := wait_for_moment(launcher, folder, seconds, chance)):
            break
        working = is_running(folder)
        kill(launcher, processes, chance)
        if (folder / "summary.json").exists():  # too late to count
            most_kills = len(stages)
        else:
            stages.append(stage_of(folder, reference) if working else "start-up")
    workloads.check(launcher.wait(), folder)
    workloads.check(launch("covariance", folder, 1).wait(), folder)
    return stages


def fingerprints(folder):
    """A hash of each stored mock, CLASS run, grid point and emulator, and of each covariance."""
    cache = stored_results(folder)
    keys = {kind: cache.keys(kind) for kind in GRID_AND_MOCKS}
    stored = {(kind, key): key_of(record) for kind in keys for key, record in cache.read_all(kind, keys[kind])}
    written = {path.relative_to(folder): path.read_bytes() for path in folder.glob("*/*/covariance.txt")}
    assert written and all(keys.values()), f"{folder} lacks a stage"
    return stored | written | {"fitted": key_of(read_record(folder / "posterior.h5")["tracers"])}


def differences(folder, reference):
    """Results that are not the same bit for bit; the largest shift of a mean, in σ; that of ln Z, in its errors."""
    hashes, expected = fingerprints(folder), fingerprints(reference)
    summary, other = (json.loads((each / "summary.json").read_text()) for each in (reference, folder))
    error = math.hypot(summary["log_evidence_error"], other["log_evidence_error"])
    return (
        sum(hashes.get(name) != value for name, value in expected.items()),
        largest_shift(summary, other, summary["parameters"]),
        abs(summary["log_evidence"] - other["log_evidence"]) / error,
    )


def main():
    parser = workloads.arguments_of(__doc__)
    parser.add_argument("--kills", type=int, default=100)
    parser.add_argument("--most-ranks", type=int, default=3, choices=range(2, 5))
    parser.add_argument("--mocks", type=int, default=100)
    parser.add_argument("--seed", type=int, default=1)
    parser.add_argument("--output", type=Path, default=Path("runs/kill_campaign"))
    add_record_option(parser)
    arguments = parser.parse_args()
    output, chance = arguments.output.resolve(), random.Random(arguments.seed)
    analysis, reference = workloads.smallest(arguments.mocks), output / "undisturbed"

    shutil.rmtree(reference, ignore_errors=True)
    seconds = undisturbed(analysis, reference)
    stages, outcomes = [], []
    while (left := arguments.kills - len(stages)) > 0:
        folder = output / f"killed-{len(outcomes) + 1}"
        shutil.rmtree(folder, ignore_errors=True)
        killed_in = disturbed(analysis, folder, reference, seconds, left, arguments.most_ranks, chance)
        print(f"{folder.name} finished after kills in: {', '.join(killed_in)}", flush=True)
        stages += killed_in
        outcomes.append(differences(folder, reference))

    validation = Validation(output)
    validation.row(f"Kills in {len(outcomes)} runs", {"all": len(stages), **Counter(stages)})
    unequal, means, evidence = map(max, zip(*outcomes, strict=True))
    validation.hold("Mocks, grid results and covariances that differ in any bit", unequal, upper=0)
    validation.hold("Largest shift of a posterior mean, in σ", means, upper=0.15)
    validation.hold("Largest shift of ln Z, in combined errors", evidence, upper=3)
    if arguments.record:
        validation.record("kill_campaign", command_line(parser, arguments))
    raise SystemExit(bool(validation.misses))


if __name__ == "__main__":
    main()
