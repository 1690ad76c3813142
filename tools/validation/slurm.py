"""Run the scripts of jobs/ across three hosts of the test cluster, and compare their answers with one rank's.

    sudo tools/env python -m tools.validation.slurm [--parts mpirun]

`mpirun` is the one on PATH. To try another MPI, put its programs first there, with an mpi4py that uses it.
"""

import json
import shutil
import sys
from contextlib import chdir
from pathlib import Path

from hpclss.runner.folder import stored_results
from tools import workloads
from tools.cluster import ENDED, running_cluster, until, why_unavailable
from tools.harness import ROOT, Validation, add_record_option, command_line

AWKWARD = "a b; $(touch injected) 'c'"  # an output folder's name, which must stay text
ANALYSIS = workloads.smallest(mocks=70) | {"sampler": {"live_points": 200, "runs": 4}}


def answer(folder):
    """Return the posterior's summary and the evidence of a finished run."""
    summary = json.loads(Path(folder, "summary.json").read_text())
    return summary["parameters"], summary["log_evidence"]


def one_rank_answer(folder):
    """Return the answer of an undisturbed run in `folder`, which a later call reuses."""
    workloads.write(ANALYSIS, folder)
    workloads.run("fit", folder)
    return answer(folder)


def expect(holds, claim):
    print(f"  {'ok  ' if holds else 'FAIL'} {claim}", flush=True)
    if not holds:
        sys.exit(f"The logs are in {Path.cwd()}")


def log_of(job):
    path = Path(f"slurm-{job}.out")
    return path.read_text() if path.exists() else ""


def submit(cluster, analysis, name, *options, script=(ROOT / "jobs/run.sbatch",), **variables):
    shutil.rmtree(name, ignore_errors=True)
    file = workloads.write(analysis, Path(name))
    words = ["sbatch", "--parsable", "--nodes=3", "--ntasks=3", *options, *script, file, "--output", name]
    return cluster.ask(*words, variables=variables)


def wait_for(cluster, job, condition):
    until(lambda: condition() or cluster.job(job)["JobState"] in ENDED, 900, f"job {job}")


def requeued(cluster, job, times):
    wait_for(cluster, job, lambda: int(cluster.job(job)["Restarts"]) >= times)
    return int(cluster.job(job)["Restarts"]) == times


def stored_mocks(name):
    return len(stored_results(Path(name)).keys("mocks"))


def whole_run(cluster):
    """jobs/run.sbatch, stopped once by Slurm's signal before its time limit."""
    job = submit(cluster, ANALYSIS, "whole", "--time=30")
    wait_for(cluster, job, lambda: stored_mocks("whole"))
    for rank in cluster.ranks().values():  # so small a run would be over before Slurm's signal, which wakes them
        rank.suspend()
    cluster.ask("scontrol", "update", f"JobId={job}", "TimeLimit=1")  # hpclss has read 30 minutes
    stopped = requeued(cluster, job, 1) and "stopped with work left" in log_of(job)
    expect(stopped, "the signal stops it, and it requeues itself")
    cluster.ask("scontrol", "update", f"JobId={job}", "TimeLimit=30")
    expect(cluster.ending(job) == ("COMPLETED", 0), "the second attempt finishes")
    expect("on 3 rank(s)" in log_of(job) and cluster.job(job)["NumNodes"] == "3", "as one world on three hosts")
    expect(answer("whole") == one_rank_answer(Path("one-rank")), "with the one-rank answer, bit for bit")


def stages(cluster):
    """jobs/stages.sh, with three dependent jobs of different sizes."""
    shutil.rmtree(AWKWARD, ignore_errors=True)
    sizes = {"MOCK_RANKS": "5", "GRID_RANKS": "6", "FIT_RANKS": "5"}  # a host takes two
    words = [ROOT / "jobs/stages.sh", workloads.write(ANALYSIS, Path("stages")), "--output", AWKWARD]
    jobs = [line.split()[1] for line in cluster.ask(*words, variables=sizes).splitlines()]
    expect([cluster.ending(job)[0] for job in jobs] == ["COMPLETED"] * 3, "mocks, grid and fit finish in turn")
    shapes = [(cluster.job(job)["NumTasks"], cluster.job(job)["NumNodes"]) for job in jobs]
    expect(shapes == [(size, "3") for size in sizes.values()], "each on three hosts, with its own size")
    expect(answer(AWKWARD) == one_rank_answer(Path("one-rank")), "with the one-rank answer, bit for bit")
    expect(not Path("injected").exists(), "an awkward folder name stays text")


def mpirun(cluster):
    """jobs/mpirun.sh in an allocation."""
    library = "import mpi4py; mpi4py.rc.initialize = False; from mpi4py import MPI; print(*MPI.get_vendor())"
    print(f"  {cluster.ask(sys.executable, '-c', library)}")
    job = submit(cluster, ANALYSIS, "mpirun", script=(ROOT / "jobs/mpirun.sh", 3), HPCLSS_COMMAND="fit")
    wait_for(cluster, job, lambda: "mocks" in log_of(job))
    expect(all(cluster.ranks(node) for node in cluster.nodes), "each host has a rank")
    expect(cluster.ending(job) == ("COMPLETED", 0) and "on 3 rank(s)" in log_of(job), "it finishes as one world")
    expect(answer("mpirun") == one_rank_answer(Path("one-rank")), "with the one-rank answer, bit for bit")


def time_limit(cluster):
    """A job that is too long for its minute and gets no signal, loses a rank, and is then cancelled."""
    job = submit(cluster, workloads.mock_suite(5000), "limit", "--time=1", "--signal=CONT@1")
    expect(requeued(cluster, job, 1) and "TIME LIMIT" not in log_of(job), "it stops before its limit, and requeues")
    expect(kept := stored_mocks("limit"), f"{kept} mocks are kept")
    wait_for(cluster, job, lambda: f"0/{5000 - kept} " in log_of(job))
    expect(len(ranks := cluster.ranks()) == 3, "it continues with the other mocks")
    ranks[2].kill()
    expect(requeued(cluster, job, 2), "a killed rank requeues it")
    wait_for(cluster, job, lambda: cluster.job(job)["JobState"] == "RUNNING" and cluster.ranks())
    cluster.ask("scancel", job)
    expect(cluster.ending(job)[0] == "CANCELLED", "scancel ends it for good")


def refusals(cluster):
    """Jobs that must fail, and not be requeued for ever."""
    job = submit(cluster, ANALYSIS, "worlds", SLURM_MPI_TYPE="none")
    expect(cluster.ending(job) == ("FAILED", 2) and "--mpi=pmi2" in log_of(job), "separate worlds are refused")
    job = submit(cluster, ANALYSIS | {"sampelr": {}}, "typo")
    expect(cluster.ending(job) == ("FAILED", 2) and "'sampler'" in log_of(job), "bad input exits 2")
    words = ["sbatch", "--parsable", "--ntasks=2", ROOT / "jobs/run.sbatch", workloads.write(ANALYSIS, Path("short"))]
    job = cluster.ask(*words, "--output", "short", "--time-limit", "0.1s")
    gave_up = cluster.ending(job) == ("FAILED", 1) and "made no progress" in log_of(job)
    expect(gave_up and cluster.job(job)["Restarts"] == "1", "with too little time for any task, it is requeued once")


def scaling(cluster):
    """The scaling study, at a small size."""
    options = ["--ranks", 1, 2, "--size", 0.04, "--stages", "mocks", "--output", Path("scaling").absolute()]
    where = [f"--chdir={ROOT}", f"--output={Path('slurm-%j.out').absolute()}"]
    job = cluster.ask("sbatch", "--parsable", "--ntasks=2", *where, ROOT / "jobs/scaling.sbatch", *options)
    expect(cluster.ending(job)[0] == "COMPLETED" and Path("scaling/scaling.png").exists(), "it draws its plot")


def main():
    parts = {part.__name__: part for part in (whole_run, stages, mpirun, refusals, time_limit, scaling)}
    parser = workloads.arguments_of(__doc__)
    parser.add_argument("--parts", nargs="+", choices=parts, default=list(parts))
    parser.add_argument("--output", type=Path, default=Path("runs/slurm"))
    add_record_option(parser)
    arguments = parser.parse_args()
    if reason := why_unavailable():
        sys.exit(reason)
    arguments.output.mkdir(parents=True, exist_ok=True)
    validation = Validation(arguments.output)
    with chdir(arguments.output), running_cluster(ranks_a_host=2) as cluster:
        for old_log in Path().glob("slurm-*.out"):
            old_log.unlink()
        print(cluster.ask("sinfo", "--version"))
        for name in arguments.parts:
            print(parts[name].__doc__, flush=True)
            parts[name](cluster)  # which exits at its first failure
            validation.row(name, {"what is tried": parts[name].__doc__, "result": "passed"})
    if arguments.record:
        validation.record("slurm", command_line(parser, arguments))


if __name__ == "__main__":
    main()
