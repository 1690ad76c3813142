"""Time every feature through the command line, at its usual size and at ten times that, with peak memory.

    tools/env python -m tools.benchmarks.commands [PART ...] [--ranks 1] [--record]

It needs no data files. Each row is one whole command, start-up included, and memory is that of the largest rank. The
rows share one output folder, so after the first of them the CLASS runs of the grid are in place. Each fit's row ends
with the time of one call of its likelihood from Python.
"""

import os
import shutil
import subprocess
import sys
import tempfile
import time
from dataclasses import dataclass, field
from pathlib import Path

import numpy as np

from tools import pages, workloads
from tools.workloads import synthetic_survey

TIME_LIKELIHOOD = """
import json, timeit, numpy, hpclss
likelihood, found = hpclss.load_likelihood("analysis.yaml"), json.load(open("summary.json"))["parameters"]
point = numpy.array([found[name]["mean"] for name in likelihood.names])
print(f"{1e3 * min(timeit.repeat(lambda: likelihood(point), number=1000, repeat=3)):.0f} µs", end="")
"""


@dataclass(frozen=True)
class Bench:
    folder: Path
    ranks: int
    rows: list = field(default_factory=list)

    def time(self, label, analysis, name="fit", *options, ranks=None):
        """Run one command on `analysis`, and print its row."""
        workloads.write(analysis, self.folder)
        launcher = ("mpirun", "-n", str(self.ranks)) if (ranks or self.ranks) > 1 else ()
        launched = time.monotonic()
        _, status, usage = os.wait4(workloads.start(name, self.folder, *options, launcher=launcher).pid, 0)
        workloads.check(os.waitstatus_to_exitcode(status), self.folder)
        seconds, call = time.monotonic() - launched, ""
        if name == "fit" and "sampler" not in analysis:
            timer = [sys.executable, "-c", TIME_LIKELIHOOD]
            call = subprocess.check_output(
                timer, cwd=self.folder, env=os.environ | workloads.ONE_CORE_A_RANK, text=True
            )
        row = (label, f"{seconds:.1f} s", f"{usage.ru_maxrss / 1e6:.2f} GB", call)
        print("{:<58}{:>10}{:>10}{:>10}".format(*row), flush=True)
        self.rows.append(row)

    def table(self, name, rows):
        np.savetxt(self.folder / name, rows)
        return name


def start_up(bench):
    """Three tracers in ΛCDM, and the commands that should answer at once."""
    analysis = synthetic_survey()
    bench.time("--help", analysis, "run", "--help", ranks=1)
    bench.time("check", analysis, "check", ranks=1)
    bench.time("status, before any run", analysis, "status", ranks=1)
    bench.time("grid", analysis, "grid")
    bench.time("status, with work left", analysis, "status", ranks=1)
    bench.time("fit", analysis)
    bench.time("report", analysis, "report")
    bench.time("status, finished", analysis, "status", ranks=1)
    bench.time("run, with nothing to do", analysis, "run")
    bench.time("fit, with another seed", analysis | {"sampler": {"seed": 2}})


def tracers(bench):
    """Fits of more and more tracers."""
    for count in (1, 12, 30):
        bench.time(f"fit, {count} tracer(s)", synthetic_survey(count))
    bench.time("report, 30 tracers", synthetic_survey(30), "report")


def models(bench):
    """Fits of three tracers with other models and data."""
    survey = synthetic_survey
    bench.time("East-Coast basis, wiggle resummation", survey(basis="eastcoast"))
    bench.time("With P4", survey(ells=(0, 2, 4)))
    bench.time("Correlation functions", survey(observable="xi", limits=(30, 150), bin_width=5))
    bench.time("Ten times the bins", survey(bin_width=0.0005))
    bench.time("ShapeFit and its conversion", survey() | {"method": "shapefit"})
    with_error = survey(limits=(0.02, 0.3), calibrated=True) | {"theory_error": {}}
    bench.time("calibrate", with_error, "calibrate")
    bench.time("With that theoretical error", with_error)


def cosmologies(bench):
    """Fits of three tracers beyond ΛCDM, each with its grid."""
    for more in (["n_s"], ["Omega_k"]):
        bench.time(f"With {', '.join(more)}", synthetic_survey(varied=[*workloads.LCDM, *more]))


def suites(bench):
    """Covariances and scans from tables of mocks, and a survey's window."""
    for mocks in (10_000, 1000):
        analysis = workloads.tabulated_mocks(bench.folder, mocks)
        bench.time(f"covariance, from {mocks} tabulated mocks", analysis, "covariance")
    bench.time("scan of 16 mocks", analysis, "scan", "mock", "1-16")
    bench.time("scan of 4 cuts", analysis, "scan", "k_max", "0.14", "0.16", "0.18", "0.2")
    r = np.geomspace(1, 2500, 200)
    window = {
        "multipoles": bench.table("window.txt", np.c_[r, np.exp(-r / 3000), -0.02 * r / 3000 * np.exp(-r / 3000)])
    }
    patches = {f"patch{n}": analysis["tracers"]["T0"] | {"window": window} for n in range(4)}
    for number, patch in enumerate(patches.values(), 1):
        patch["data"] = {"suite": "boxes", "select": number}
    bench.time("fit, four patches with windows", analysis | {"tracers": patches})


def boxes(bench):
    """Mocks of half a million galaxies, made and measured."""
    for count in (10, 100):
        shutil.rmtree(bench.folder / "work/mocks", ignore_errors=True)
        bench.time(f"mocks, {count} boxes", workloads.mock_suite(count), "mocks")


if __name__ == "__main__":
    parts = {part.__name__: part for part in (start_up, tracers, models, cosmologies, suites, boxes)}
    parser = workloads.arguments_of(__doc__)
    parser.add_argument("parts", nargs="*", help=f"any of {', '.join(parts)}")
    parser.add_argument("--ranks", type=workloads.positive(int), default=2)
    parser.add_argument("--output", type=Path, help="keep the work here")
    parser.add_argument("--record", action="store_true", help="write the table into docs/speed.md")
    arguments = parser.parse_args()
    with tempfile.TemporaryDirectory() as scratch:
        bench = Bench(arguments.output or Path(scratch), arguments.ranks)
        for name in arguments.parts or parts:
            print(f"\n{parts[name].__doc__}")
            parts[name](bench)
    if arguments.record:
        method = (
            f"Synthetic tracers on {arguments.ranks} rank(s), start-up included. A fit has three tracers of 72 bins in "
            "ΛCDM unless its row says otherwise. The rows share one output folder, so a row reuses the CLASS runs of "
            "those above it where it can."
        )
        table = pages.table(["Command", "Wall time", "Memory a rank", "One likelihood, from Python"], bench.rows)
        command = " ".join(["python -m tools.benchmarks.commands", *arguments.parts, f"--ranks {arguments.ranks}"])
        pages.record("speed", "commands", f"{method}\n\n{table}", command)
