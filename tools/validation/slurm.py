"""Run the scripts of jobs/ on a real one-node Slurm, which this starts on a private loopback network and then stops.

    apt-get install slurm-wlm iproute2
    sudo tools/env python -m tools.validation.slurm

It needs Linux and root. It does not touch a Slurm or a munged that the machine already runs.
"""

import argparse
import json
import os
import re
import socket
import subprocess
import sys
import tempfile
import time
from contextlib import ExitStack, contextmanager
from pathlib import Path

import psutil
from hpclss.store.shelf import open_shelf

from tools import workloads
from tools.harness import ROOT

CONFIGURATION = """
ClusterName=check
SlurmctldHost={host}(127.0.0.1)
SlurmUser=root
AuthInfo=socket={folder}/munge.socket,cred_expire=10
StateSaveLocation={folder}/state
SlurmdSpoolDir={folder}/spool
SlurmctldPidFile={folder}/slurmctld.pid
SlurmdPidFile={folder}/slurmd.pid
MailProg=/bin/true
ProctrackType=proctrack/linuxproc
TaskPlugin=task/none
SelectType=select/cons_tres
SlurmdParameters=config_overrides
SchedulerParameters=sched_interval=1
MinJobAge=3600
NodeName={host} NodeAddr=127.0.0.1 CPUs=2
PartitionName=all Nodes=ALL Default=YES
"""
ENDED = ("COMPLETED", "FAILED", "CANCELLED", "TIMEOUT", "NODE_FAIL")
AWKWARD = "a b; $(touch injected) 'c'"  # an output folder's name, which must stay text


def ask(*words, **variables):
    options = {"stdout": subprocess.PIPE, "text": True, "check": True, "env": os.environ | variables}
    return subprocess.run(list(map(str, words)), **options).stdout.strip()


def until(condition, seconds=900):
    deadline = time.monotonic() + seconds
    while not condition():
        if time.monotonic() > deadline:
            raise TimeoutError(ask("squeue", "--states=all"))
        time.sleep(0.5)


def expect(holds, claim):
    print(f"  {'ok  ' if holds else 'FAIL'} {claim}", flush=True)
    if not holds:
        sys.exit(f"The logs are in {Path.cwd()}")


@contextmanager
def cluster():
    for words in ("link set lo up", "address add 127.0.0.2/8 dev lo"):  # with one address, look-ups fail
        ask("ip", *words.split())
    with tempfile.TemporaryDirectory() as name, ExitStack() as daemons:
        folder = Path(name)
        folder.chmod(0o755)
        (folder / "slurm.conf").write_text(CONFIGURATION.format(host=socket.gethostname().split(".")[0], folder=folder))
        os.environ["SLURM_CONF"] = str(folder / "slurm.conf")
        ask("mungekey", f"--keyfile={folder}/munge.key")

        def start(*words):
            log = daemons.enter_context(Path(f"{words[0]}.log").open("w"))
            daemons.callback(daemons.enter_context(subprocess.Popen(words, stdout=log, stderr=log)).terminate)

        files = [f"--{kind}-file={folder}/munge.{kind}" for kind in ("key", "pid", "seed")]
        start("munged", "--foreground", f"--socket={folder}/munge.socket", *files)
        until((folder / "munge.socket").exists, 30)
        start("slurmctld", "-D")
        start("slurmd", "-D")
        until(lambda: ask("sinfo", "--noheader", "--format=%T") == "idle", 60)
        try:
            yield
        finally:
            ask("scancel", "--user=root")
            until(lambda: not ask("squeue", "--noheader"), 90)


def field(job, name):
    return re.search(rf"\b{name}=(\S+)", ask("scontrol", "show", "job", job))[1]


def log_of(job):
    return Path(f"slurm-{job}.out").read_text()


def ending(job):
    until(lambda: field(job, "JobState") in ENDED)
    return field(job, "JobState"), field(job, "ExitCode")


def submit(analysis, name, *options):
    file = workloads.write(analysis, Path(name))
    return ask("sbatch", "--parsable", "--ntasks=2", *options, ROOT / "jobs/run.sbatch", file, "--output", name)


def requeued(job, times):
    until(lambda: int(field(job, "Restarts")) >= times or field(job, "JobState") in ENDED)
    return int(field(job, "Restarts")) == times


def stored_mocks(name):
    return len(open_shelf(Path(name) / "work/mocks"))


def ranks_of(job):
    pids = [line.split()[0] for line in ask("scontrol", "listpids", job).splitlines()[1:]]
    return [process for process in map(psutil.Process, map(int, pids)) if process.name() == "hpclss"]


def signal_and_stages():
    """A run that Slurm's time-limit signal stops, beside the same run as three dependent jobs."""
    analysis = workloads.smallest(mocks=200)
    job = submit(analysis, "whole", "--time=30")
    until(lambda: stored_mocks("whole") or field(job, "JobState") in ENDED)
    for rank in ranks_of(job):  # so small a run would be over before Slurm's signal, which wakes them
        rank.suspend()
    ask("scontrol", "update", f"JobId={job}", "TimeLimit=1")  # hpclss has read 30 minutes
    expect(requeued(job, 1) and "stopped with work left" in log_of(job), "the signal stops it, and it requeues itself")
    ask("scontrol", "update", f"JobId={job}", "TimeLimit=30")
    expect(ending(job) == ("COMPLETED", "0:0"), "the second attempt finishes")
    expect("on 2 rank(s)" in log_of(job), "srun gives one world of two ranks")

    file = workloads.write(analysis, Path("stages"))
    sizes = {"MOCK_RANKS": "2", "GRID_RANKS": "1", "FIT_RANKS": "2"}
    jobs = [line.split()[1] for line in ask(ROOT / "jobs/stages.sh", file, "--output", AWKWARD, **sizes).splitlines()]
    expect([ending(job)[0] for job in jobs] == ["COMPLETED"] * 3, "stages.sh: mocks, grid and fit finish in turn")
    expect([field(job, "NumTasks") for job in jobs] == list(sizes.values()), "each has its own size")
    whole, staged = (json.loads(Path(name, "summary.json").read_text())["parameters"] for name in ("whole", AWKWARD))
    expect(whole == staged and not Path("injected").exists(), "both give the same posterior")


def time_limit():
    """A job that is too long for its minute and gets no signal, and then loses a rank."""
    job = submit(workloads.mock_suite(5000), "limit", "--time=1", "--signal=CONT@1")
    expect(requeued(job, 1) and "TIME LIMIT" not in log_of(job), "it reads the limit, stops before it and requeues")
    expect(kept := stored_mocks("limit"), f"{kept} mocks are kept")
    until(lambda: f"0/{5000 - kept} " in log_of(job) or field(job, "JobState") in ENDED)
    expect(len(ranks := ranks_of(job)) == 2, "it continues with the other mocks")
    ranks[-1].kill()
    expect(ending(job)[0] == "FAILED", "a killed rank ends the job")


def refusals():
    """Jobs that must fail, and not be requeued."""
    os.environ["SLURM_MPI_TYPE"] = "none"
    job = submit(workloads.smallest(), "worlds")
    del os.environ["SLURM_MPI_TYPE"]
    expect(ending(job) == ("FAILED", "2:0") and "--mpi=pmi2" in log_of(job), "separate worlds are refused with the fix")
    job = submit(workloads.smallest() | {"sampelr": {}}, "typo")
    expect(ending(job) == ("FAILED", "2:0") and "'sampler'" in log_of(job), "bad input exits 2")


def scaling():
    """The scaling study, at a small size."""
    options = ["--ranks", 1, 2, "--size", 0.04, "--stages", "mocks", "--output", Path("scaling").absolute()]
    where = [f"--chdir={ROOT}", f"--output={Path('slurm-%j.out').absolute()}"]
    job = ask("sbatch", "--parsable", "--ntasks=2", *where, ROOT / "jobs/scaling.sbatch", *options)
    expect(ending(job)[0] == "COMPLETED" and Path("scaling/scaling.png").exists(), "scaling.sbatch draws its plot")


def main():
    parts = {part.__name__: part for part in (refusals, signal_and_stages, time_limit, scaling)}
    parser = workloads.arguments_of(__doc__)
    parser.add_argument("--parts", nargs="+", choices=parts, default=list(parts))
    parser.add_argument("--output", type=Path, default=Path("runs"), help="a new folder is made in this one")
    parser.add_argument("--isolated", action="store_true", help=argparse.SUPPRESS)
    arguments = parser.parse_args()
    if not arguments.isolated:
        os.execvp("unshare", ["unshare", "--net", sys.executable, *sys.argv, "--isolated"])
    arguments.output.mkdir(parents=True, exist_ok=True)
    os.chdir(tempfile.mkdtemp(prefix="check_slurm-", dir=arguments.output))
    with cluster():
        print(ask("sinfo", "--version"))
        for name in arguments.parts:
            print(parts[name].__doc__, flush=True)
            parts[name]()


if __name__ == "__main__":
    main()
