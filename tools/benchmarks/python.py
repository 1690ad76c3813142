"""Time each kind of model and each reader of spectra from Python, at its usual size and at ten times that.

    tools/env python -m tools.benchmarks.python

Times are the processor's, on one core. Memory is the most that one call allocates. Readers of the public samples need
HPCLSS_DATA. `commands.py` times the likelihoods, and `readers.py` the catalogues.
"""

import os
import tempfile
import time
import tracemalloc
from dataclasses import replace
from functools import partial
from itertools import cycle
from pathlib import Path

import h5py
import numpy as np
from threadpoolctl import threadpool_limits

import hpclss
from hpclss.formats.layout import Layout
from hpclss.formats.matrix import read_covariance
from hpclss.formats.spectra import read_measurement
from hpclss.theory.shapefit import template_terms
from hpclss.theory.window import windowed_bins
from tools import workloads

MODELS = {
    "West-Coast, Lagrangian": {},
    "West-Coast, wiggle": {"resummation": "wiggle"},
    "East-Coast, Lagrangian": {"basis": "eastcoast"},
    "East-Coast, wiggle": {"basis": "eastcoast", "resummation": "wiggle"},
    "No resummation": {"resummation": None},
    "Real-space matter": {"basis": "eastcoast", "resummation": "wiggle", "observable": "Pmm"},
    "Correlation function": {"observable": "xi"},
}


def cell(call):
    """The median time of a call, and its memory."""
    call()
    times, start = [], time.process_time()
    while len(times) < 3 or time.process_time() < start + 0.25:
        before = time.process_time()
        call()
        times.append(time.process_time() - before)
    tracemalloc.start()
    call()
    peak = tracemalloc.get_traced_memory()[1]
    tracemalloc.stop()
    return f"{1e3 * np.median(times):9.2f} ms{peak / 1e6:6.1f} MB"


def row(label, calls):
    print(f"{label:<44}", *map(cell, calls), flush=True)


def models():
    theory = hpclss.Cosmology(h=0.72, omega_b=0.0231, omega_cdm=0.104, ln10As=3.2, n_s=0.93, m_nu=0.2).solve([0.47])
    sizes, linear = (47, 470), theory.spectrum(0.47)
    # Each call has a spectrum of a new shape, since the model remembers the integrals of the last few.
    spectra = cycle([replace(linear, p=linear.p * linear.k ** (1e-5 * n)) for n in range(500)])

    def on_new_spectra(function, *arguments):
        return lambda: function(next(spectra), *arguments)

    def call_of(where, **settings):
        model = hpclss.Model(where, **settings)
        return on_new_spectra(model, dict.fromkeys(set(model.parameters) - {"Sigma"}, 0.7), 1.04, 0.97)

    print(f"{'P0, P2 and P4 at':<44}", *(f"{size:>14} points" for size in sizes))
    for label, settings in MODELS.items():
        span = (28, 170) if settings.get("observable") == "xi" else (0.013, 0.33)
        row(label, [call_of(np.linspace(*span, size), **settings) for size in sizes])
    r, edges = np.geomspace(1, 2500, 200), [np.linspace(0.013, 0.33, size + 1) for size in sizes]
    windows = [windowed_bins(np.c_[e[:-1], e[1:]], (0, 2, 4), r, np.exp(-r[None] / 900)) for e in edges]
    row("Through a window", map(call_of, windows))
    shape = {"alpha_par": 1.04, "alpha_perp": 0.97, "fsigma8": 0.45, "m": 0.05}
    plain = [hpclss.Model(np.linspace(0.013, 0.33, size)) for size in sizes]
    row("Every term, as for a grid", [on_new_spectra(model.terms, 1.04, 0.97) for model in plain])
    row("The same, if only the amplitude is new", [partial(model.terms, linear, 1.04, 0.97) for model in plain])
    row("Every term of ShapeFit", [partial(template_terms, model, theory, 0.47, shape, False) for model in plain])


def write_table(path, bins):
    np.savetxt(path, np.c_[np.arange(bins) + 0.5, np.ones((bins, 3))], header="k P0 P2 P4")


def write_lsstypes(path, bins):
    with h5py.File(path, "w") as file:
        file.update({f"{ell}/{name}": np.arange(bins) + 0.5 for ell in (0, 2, 4) for name in ("k", "value")})


def write_pycorr(path, bins):
    edges = np.arange(bins + 1.0), np.linspace(-1, 1, 201)
    counts = {"mode": "smu", "edges": edges, "wcounts": np.ones((bins, 200)), "wnorm": 1.0}
    with path.open("wb") as file:
        np.save(file, {"name": "natural", "D1D2": counts, "R1R2": counts})


def readers(folder):
    sizes = (100, 1000)
    print(f"\n{'Reading':<44}", *(f"{size:>16} bins" for size in sizes))
    for write in (write_table, write_lsstypes, write_pycorr):
        for size in sizes:
            write(folder / str(size), size)
        calls = [partial(read_measurement, folder / str(size), Layout()) for size in sizes]
        row(write.__name__.removeprefix("write_"), calls)
    for size in sizes:
        np.savetxt(folder / str(size), np.eye(2 * size))
    row("A covariance of P0 and P2, as text", [partial(read_covariance, folder / str(n)) for n in sizes])
    row("The same with numpy.loadtxt", [partial(np.loadtxt, folder / str(size)) for size in sizes])
    for kind in ("pypower", "powspec", "nbodykit") if "HPCLSS_DATA" in os.environ else ():
        sample = max(Path(os.environ["HPCLSS_DATA"], "formats", kind).iterdir(), key=lambda path: path.stat().st_size)
        row(f"A public sample of {kind}", [partial(read_measurement, sample, Layout())])


if __name__ == "__main__":
    workloads.arguments_of(__doc__).parse_args()
    with threadpool_limits(1), tempfile.TemporaryDirectory() as scratch:
        models()
        readers(Path(scratch))
