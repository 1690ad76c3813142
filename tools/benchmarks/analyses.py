"""Time whole analyses beside the release, each from an empty folder.

    git worktree add ../release RELEASE_COMMIT
    tools/env python -m tools.benchmarks.analyses ../release [ROW ...] [--ranks 2 1] [--python] [--record]

Rows of real data need HPCLSS_DATA. Both versions are copied to a temporary folder and compiled to bytecode, as an
install leaves them, and each has its own caches there. Only compiled kernels and Matplotlib's list of fonts pass from
one run to the next; `first_run` has neither. A run that had to compile a kernel is repeated, except in that row.
Times are wall times from launch to exit, so the machine must be idle. Both versions fit with the release's default
priors, except in `default_priors` and `bispectrum`.
"""

import compileall
import json
import os
import shutil
import subprocess
import sys
import tempfile
import time
from dataclasses import dataclass, replace
from pathlib import Path

from tools import pages, workloads

ROOT = Path(__file__).resolve().parents[2]
RELEASED_PRIORS = "model.priors=boss_maxf"
COMMAND_LINE = "from hpclss.cli import main; main()"
FROM_PYTHON = """
import sys, hpclss
file, ranks, *overrides = sys.argv[1:]
comm = None
if int(ranks) > 1:
    from mpi4py import MPI
    comm = MPI.COMM_WORLD
hpclss.run(file, overrides, comm)
"""


@dataclass(frozen=True)
class Job:
    """One command on `file`, which is a path or else the name of one of a version's own parameter files."""

    file: Path | str
    command: str = "run"
    words: tuple = ()
    overrides: tuple = (RELEASED_PRIORS,)


@dataclass(frozen=True)
class Row:
    """A job of today's code, and the release's if that differs. `target` is the least speed-up that is wanted."""

    label: str
    target: float
    job: Job
    released_job: Job | None = None
    is_first_run: bool = False


@dataclass(frozen=True)
class Timing:
    """The seconds that a job took, with the fewest effective samples and the largest emulator's error of its fits."""

    seconds: float
    effective_samples: float
    emulator_chi2: float


@dataclass(frozen=True)
class Version:
    """A checkout, and the folder that holds its installed copy and its caches."""

    checkout: Path
    folder: Path

    def install(self):
        shutil.copytree(self.checkout / "hpclss", self.folder / "hpclss", ignore=shutil.ignore_patterns("__pycache__"))
        compileall.compile_dir(self.folder / "hpclss", quiet=1)

    def kernels(self):
        return set((self.folder / "caches/numba").rglob("*.nbc"))

    def _words(self, job, ranks, output, from_python):
        file = job.file if isinstance(job.file, Path) else self.checkout / "params" / f"{job.file}.yaml"
        launcher = ["mpirun", "-n", str(ranks)] if ranks > 1 else []
        if from_python:
            return [*launcher, sys.executable, "-c", FROM_PYTHON, file, str(ranks), f"output={output}", *job.overrides]
        options = ["--output", output, *(f"--set={override}" for override in job.overrides)]
        return [*launcher, sys.executable, "-c", COMMAND_LINE, job.command, file, *job.words, *options]

    def _time_once(self, job, ranks, from_python):
        folder = Path(tempfile.mkdtemp(dir=self.folder.parent))
        environment = workloads.ONE_CORE_A_RANK | {
            "PYTHONPATH": str(self.folder),
            "NUMBA_CACHE_DIR": str(self.folder / "caches/numba"),
            "MPLCONFIGDIR": str(self.folder / "caches/matplotlib"),
            "XDG_CACHE_HOME": str(folder / "cache"),
        }
        words = self._words(job, ranks, folder / "output", from_python)
        with (folder / "log.txt").open("w") as log:
            streams = {"stdin": subprocess.DEVNULL, "stdout": log, "stderr": log}
            launched = time.monotonic()
            status = subprocess.call(words, cwd=folder, env=os.environ | environment, **streams)
            seconds = time.monotonic() - launched
        workloads.check(status, folder)
        summaries = [json.loads(path.read_text()) for path in (folder / "output").rglob("summary.json")]
        fewest_samples = min(summary["effective_samples"] for summary in summaries)
        return Timing(seconds, fewest_samples, max(summary["emulator_chi2"] for summary in summaries))

    def time(self, job, ranks, is_first_run, from_python=False):
        """Run `job` in an empty folder, with every kernel compiled or, for a first run, with none."""
        if is_first_run:
            shutil.rmtree(self.folder / "caches", ignore_errors=True)
        compiled_before = self.kernels()
        timing = self._time_once(job, ranks, from_python)
        if is_first_run or self.kernels() == compiled_before:
            return timing
        return self._time_once(job, ranks, from_python)


def rows_in(folder):
    """Return, by its name, a function that writes each row's inputs into `folder` and returns the row."""

    def thirty_tracers():
        return Row("30 tracers", 4, Job(workloads.write(workloads.synthetic_survey(30), folder / "tracers")))

    def scan(label, *words):
        analysis = workloads.tabulated_mocks(folder / words[0], 1000)
        return Row(label, 4, Job(workloads.write(analysis, folder / words[0]), "scan", words))

    abacus = Job("desi_abacus")
    default_priors = replace(abacus, overrides=("model.priors=null",))
    bispectrum = Job("boss_dr12_bispectrum", overrides=())
    return {
        "first_run": lambda: Row("`desi_abacus.yaml`, the first run after installing", 2, abacus, is_first_run=True),
        "abacus": lambda: Row("`desi_abacus.yaml`", 2, abacus),
        "default_priors": lambda: Row("`desi_abacus.yaml`, with each version's default priors", 2, default_priors),
        "w0wacdm": lambda: Row("`desi_w0wacdm.yaml`", 4, Job("desi_w0wacdm")),
        "tracers": thirty_tracers,
        "cuts": lambda: scan("A scan of 4 cuts", "k_max", "0.14", "0.16", "0.18", "0.2"),
        "mocks": lambda: scan("A scan of 16 mocks", "mock", "1-16"),
        "bispectrum": lambda: Row(
            "`boss_dr12_bispectrum.yaml`, against the release's `boss_dr12.yaml`", 0.5, bispectrum, Job("boss_dr12")
        ),
    }


def compare(row, release, today, ranks, with_python):
    """Time one row in both versions, print it beside its target, and return its cells for the manual."""
    old = release.time(row.released_job or row.job, ranks, row.is_first_run)
    new = today.time(row.job, ranks, row.is_first_run)
    ratio = old.seconds / new.seconds
    samples = f"{old.effective_samples:.0f}, {new.effective_samples:.0f}"
    cells = [row.label, ranks, f"{old.seconds:.1f} s", f"{new.seconds:.1f} s", f"{ratio:.1f}×", samples]
    verdict = f"{ratio:.2f}× for a target of {row.target:g}×{'' if ratio >= row.target else ', MISS'}"
    print(f"{row.label}, {ranks} rank(s): {old.seconds:.2f} s, now {new.seconds:.2f} s; {verdict}")
    print(f"    effective samples {samples}{'' if new.effective_samples >= old.effective_samples else ', MISS'}")
    print(f"    emulator's χ² {old.emulator_chi2:.2g}, {new.emulator_chi2:.2g}", flush=True)
    if with_python and row.job.command == "run":
        seconds = today.time(row.job, ranks, row.is_first_run, from_python=True).seconds
        print(f"    from Python {seconds:.2f} s", flush=True)
        cells.append(f"{seconds:.1f} s")
    elif with_python:
        cells.append("")
    return cells


def main():
    names = list(rows_in(Path()))
    parser = workloads.arguments_of(__doc__)
    parser.add_argument("release", type=Path, help="a checkout of the release")
    parser.add_argument("rows", nargs="*", help=f"any of {', '.join(names)}")
    parser.add_argument("--ranks", type=workloads.positive(int), nargs="+", default=[2])
    parser.add_argument("--python", action="store_true", help="also time hpclss.run, which the release lacks")
    parser.add_argument("--record", action="store_true", help="write the table into docs/speed.md")
    arguments = parser.parse_args()
    if unknown := set(arguments.rows) - set(names):
        parser.error(f"no such row: {', '.join(sorted(unknown))}")
    if not (arguments.release / "hpclss/cli").is_dir():
        parser.error(f"{arguments.release} is not a checkout of hpclss")

    table = []
    with tempfile.TemporaryDirectory() as scratch:
        release = Version(arguments.release.resolve(), Path(scratch) / "release")
        today = Version(ROOT, Path(scratch) / "today")
        release.install()
        today.install()
        for name in arguments.rows or names:
            row = rows_in(Path(scratch))[name]()
            table += [compare(row, release, today, ranks, arguments.python) for ranks in arguments.ranks]
    if arguments.record:
        header = ["Analysis", "Ranks", "Release", "Now", "Speed-up", "Effective samples: release, now"]
        options = [*arguments.rows, "--ranks", *map(str, arguments.ranks)]
        if arguments.python:
            header.append("Now, from Python")
            options.append("--python")
        text = "Wall time from an empty folder. All but the scans include the report.\n\n" + pages.table(header, table)
        pages.record("speed", "analyses", text, f"python -m tools.benchmarks.analyses RELEASE {' '.join(options)}")


if __name__ == "__main__":
    main()
