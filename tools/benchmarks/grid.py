"""Time the grids beside CLASS and PyBird at every point, on one core, with the same CLASS settings.

    python -m venv peer && peer/bin/pip install "pybird-lss[jax]==0.3.2" "numpy<2.4" h5py
    tools/env python -m tools.benchmarks.grid peer/bin/python

Both give P0, P2 and P4 to 0.3 h/Mpc at three redshifts. The peer is timed at random points of each grid. A full grid is
timed on a slice that keeps ln10As, and with it the share of CLASS runs, with the start-up counted once. The default
emulator is timed whole.
"""

import os
import resource
import subprocess
import tempfile
import time
from pathlib import Path
from statistics import mean

from tools import pages, workloads

os.environ |= workloads.ONE_CORE_A_RANK

import classy
import numpy as np

import hpclss
from hpclss.cosmology.boltzmann import class_settings
from hpclss.cosmology.parameters import TABLE

TOOLS = Path(__file__).resolve().parent
WCDM = (*workloads.LCDM, "w0")
REDSHIFTS = [z for z, *_ in workloads.TRACERS.values()]


def class_seconds(varied, samples):
    random, times = np.random.default_rng(0), []
    for _ in range(samples):
        point = workloads.FIDUCIAL | {"w0": -1}
        point |= {name: point[name] + TABLE[name].traits.step * random.integers(-4, 5) for name in varied}
        solver, start = classy.Class(), time.process_time()
        solver.set(class_settings(hpclss.Cosmology(**point), max(REDSHIFTS)))
        solver.compute()
        times.append(time.process_time() - start)
        solver.struct_cleanup()
    return mean(times)


def pybird_seconds(peer_python, folder, samples):
    linear = hpclss.Cosmology(**workloads.FIDUCIAL).linear(REDSHIFTS[0])
    k = np.geomspace(1e-5, 100, 2801)  # PyBird wants a table this wide
    p = np.interp(k, linear.k, linear.p) * np.minimum(k / linear.k[0], 1) * np.minimum(linear.k[-1] / k, 1) ** 2.6
    np.savez(folder / "model.npz", k=k, p=p, f=linear.f, k_out=np.arange(4.5, 60) * 0.005, q_par=1.03, q_perp=0.98)
    command = [peer_python, TOOLS / "time_pybird.py", "model", folder / "model.npz"]
    answers = subprocess.run(command, input="\n" * samples, stdout=subprocess.PIPE, text=True, check=True).stdout
    return mean(map(float, answers.split()[1:]))


def our_seconds(folder, varied, design):
    """The processor time of `hpclss grid`."""
    workloads.write(workloads.survey(varied, design, ells=(0, 2, 4), k_max=0.3), folder)
    before = sum(resource.getrusage(resource.RUSAGE_CHILDREN)[:2])
    workloads.run("grid", folder)
    return sum(resource.getrusage(resource.RUSAGE_CHILDREN)[:2]) - before


def main():
    parser = workloads.arguments_of(__doc__)
    parser.add_argument("peer_python")
    parser.add_argument("--slice", type=int, default=3, choices=(2, 3, 4), help="how many parameters the slices vary")
    parser.add_argument("--samples", type=workloads.positive(int), default=10, help="of the peer")
    pages.add_record_option(parser, "speed")
    arguments = parser.parse_args()
    os.sched_setaffinity(0, {max(os.sched_getaffinity(0))})  # children inherit the core

    with tempfile.TemporaryDirectory() as scratch:
        folder, count = Path(scratch), arguments.slice
        pybird = pybird_seconds(arguments.peer_python, folder, arguments.samples)
        peer = {varied: class_seconds(varied, arguments.samples) for varied in (workloads.LCDM, WCDM)}
        rows = []

        def report(label, varied, ours):
            theirs = 9 ** len(varied) * (peer[varied] + len(REDSHIFTS) * pybird)
            rows.append([label, f"{theirs:,.0f} s", f"{ours:,.1f} s", f"{theirs / ours:,.0f}×"])

        our_seconds(folder / "compile", ["ln10As"], "full")
        default = our_seconds(folder / "default", workloads.LCDM, "auto")
        report("Default emulator", workloads.LCDM, default)
        for varied, sliced in [(workloads.LCDM, workloads.LCDM[:count]), (WCDM, (*WCDM[: count - 1], "w0"))]:
            whole, start_up = (our_seconds(folder / varied[-1], sliced, "full") for _ in range(2))
            report(
                f"Full grid, {9 ** len(varied):,} points",
                varied,
                start_up + (whole - start_up) * 9 ** (len(varied) - count),
            )

    method = (
        f"PyBird takes {pybird:.3f} s a redshift, and CLASS {peer[workloads.LCDM]:.3f} s, or {peer[WCDM]:.3f} s with"
        f" w0: means over {arguments.samples} points. Our full grids are scaled from slices of {9**count} points."
    )
    table = pages.table(["Emulator", "CLASS and PyBird", "hpclss", "Speed-up"], rows)
    pages.show_benchmark("grid", [table, method], parser, arguments, {"peer_python": "PEER_PYTHON"})


if __name__ == "__main__":
    main()
