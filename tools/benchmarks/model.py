"""Time the model and the likelihood beside PyBird, in turns on one core.

    python -m venv peer && peer/bin/pip install "pybird-lss[jax]==0.3.2" "numpy<2.4" h5py
    tools/env python -m tools.benchmarks.model peer/bin/python [--record]

The likelihoods need HPCLSS_DATA. PyBird's first run writes 750 MB of loop matrices to the user's cache.
"""

import argparse
import os
import subprocess
import tempfile
from itertools import cycle
from pathlib import Path
from statistics import median

os.environ |= dict.fromkeys(["OMP_NUM_THREADS", "OPENBLAS_NUM_THREADS", "MKL_NUM_THREADS"], "1")

import numpy as np

import hpclss
from tools import pages
from tools.benchmarks.time_pybird import seconds_a_call

TOOLS = Path(__file__).resolve().parent
ROUNDS = 5
SPECTRA = 500  # taken in turn; far more than the model remembers
PEERS = {"model": "exact", "likelihood": "Taylor emulator under JAX"}


def race(peer_python, case, argument, ours):
    """Return rows of the median times of PyBird's `case` and of `ours`, a map from label to (call, points a call)."""
    command = [peer_python, TOOLS / "time_pybird.py", case, argument]
    with subprocess.Popen(command, stdin=subprocess.PIPE, stdout=subprocess.PIPE, text=True) as peer:
        if peer.stdout.readline() != "ready\n":
            raise SystemExit("PyBird did not start")
        times = {label: [] for label in ("PyBird", *ours)}
        for _ in range(ROUNDS):
            print(file=peer.stdin, flush=True)
            times["PyBird"].append(float(peer.stdout.readline()))
            for label, (call, points) in ours.items():
                call()
                times[label].append(seconds_a_call(call) / points)
    theirs = median(times.pop("PyBird"))
    rows = [(f"PyBird 0.3.2, {PEERS[case]}", f"{1e6 * theirs:,.0f} µs", "")]
    for label, seconds in times.items():
        rows.append((label, f"{1e6 * median(seconds):,.1f} µs", f"{theirs / median(seconds):.0f}×"))
    return rows


def race_models(peer_python, folder):
    """P_lin to resummed, distorted P0, P2 and P4 at 59 wavenumbers up to 0.3 h/Mpc."""
    linear = hpclss.Cosmology(h=0.69, omega_b=0.0221, omega_cdm=0.125, ln10As=3.0, n_s=0.97, m_nu=0.06).linear(0.8)
    k_out, distortion = np.arange(2, 61) * 0.005, {"q_par": 1.03, "q_perp": 0.98}
    k = np.geomspace(1e-5, 100, 2801)  # PyBird wants a table this wide; both codes get the same one
    p = np.exp(
        np.interp(
            np.log(k),
            [np.log(1e-5), *np.log(linear.k), np.log(100)],
            [np.log(linear.p[0] / 9), *np.log(linear.p), np.log(linear.p[-1] / 9000)],
        )
    )
    np.savez(folder / "model.npz", k=k, p=p, f=linear.f, k_out=k_out, **distortion)
    tilted = [hpclss.LinearSpectrum(k, p * k ** (1e-5 * n), linear.f, linear.r_drag) for n in range(SPECTRA)]
    rescaled = [hpclss.LinearSpectrum(k, p * (1 + 1e-4 * n), linear.f, linear.r_drag) for n in range(SPECTRA)]

    def call_of(spectra=tilted, **settings):
        model = hpclss.Model(k_out, **settings)
        bias = dict.fromkeys(model.parameters, 0.5) | {"b1": 2.0}
        in_turn = cycle(spectra)
        return lambda: model(next(in_turn), bias, **distortion), 1

    ours = {
        "West-Coast, Lagrangian": call_of(),
        "West-Coast, wiggle": call_of(resummation="wiggle"),
        "East-Coast, Lagrangian": call_of(basis="eastcoast"),
        "East-Coast, wiggle": call_of(basis="eastcoast", resummation="wiggle"),
        "West-Coast, Lagrangian, if only the amplitude is new": call_of(rescaled),
    }
    return race(peer_python, "model", folder / "model.npz", ours)


def race_likelihoods(peer_python, folder):
    """Three tracers, P0 and P2, four cosmological parameters, six linear ones a tracer marginalised."""
    file, output = TOOLS.parents[1] / "params" / "desi_abacus.yaml", f"output={folder}"
    sharp = hpclss.load_likelihood(file, (output, "theory_error=null", "tracers.*.range=[0.02, 0.2]"))
    with_error = hpclss.load_likelihood(file, (output,))
    point = np.array([3.04, 0.675, 0.1195, 0.0224, 2.0, 0.9, 1.23, 0.5, 2.12, 1.1])
    rows = point * np.random.default_rng(0).normal(1, 1e-3, (256, len(point)))
    ours = {
        "72 bins a tracer, one point a call": (lambda: sharp(point), 1),
        "72 bins a tracer, 256 points a call": (lambda: sharp(rows), len(rows)),
        "112 bins a tracer with TE, one point a call": (lambda: with_error(point), 1),
    }
    data_file = Path(os.environ["HPCLSS_DATA"]).resolve() / "desi_abacus" / "abacus.h5"
    return race(peer_python, "likelihood", data_file, ours)


if __name__ == "__main__":
    parser = argparse.ArgumentParser(description=__doc__, formatter_class=argparse.RawDescriptionHelpFormatter)
    parser.add_argument("peer_python")
    parser.add_argument("--output", type=Path, help="keep the grid here between runs")
    parser.add_argument("--record", action="store_true", help="write the tables into docs/speed.md")
    arguments = parser.parse_args()
    os.sched_setaffinity(0, {max(os.sched_getaffinity(0))})  # the peer inherits the core
    with tempfile.TemporaryDirectory() as scratch:
        models = race_models(arguments.peer_python, Path(scratch))
        likelihoods = race_likelihoods(arguments.peer_python, arguments.output or Path(scratch))
    sections = {
        "model": (
            "Processor time on one core, from a new linear spectrum to resummed, distorted P0, P2 and P4 at 59 "
            "wavenumbers.",
            pages.table(("Model", "Time", "Speed-up"), models),
        ),
        "likelihood": (
            "Processor time on one core for three tracers, with their linear parameters marginalised.",
            pages.table(("Likelihood", "Time a point", "Speed-up"), likelihoods),
        ),
    }
    for section, paragraphs in sections.items():
        print(text := "\n\n".join(paragraphs), end="\n\n")
        if arguments.record:
            pages.record("speed", section, text, "python -m tools.benchmarks.model PEER_PYTHON")
