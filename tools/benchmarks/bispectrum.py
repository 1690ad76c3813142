"""Time the bispectrum's estimator and model on one core.

    OMP_NUM_THREADS=1 python -m tools.benchmarks.bispectrum [--reference FILE] [--record]

The estimator's unit is the floor: 15 real single-precision FFTs of 140 × 300 × 216 by ducc0, timed in the same run.
Times are the best CPU time after compilation. FILE is an HDF5 file of direct sums, to hold the estimator against.
"""

import argparse
import time
from collections.abc import Callable
from dataclasses import replace
from functools import partial
from itertools import combinations_with_replacement

import ducc0
import h5py
import numpy as np

import hpclss
from hpclss.numerics.triangles import in_triangle_bins
from tools import pages


def seconds(work: Callable[[], object], repeats: int = 3) -> float:
    times = []
    for _ in range(repeats):
        start = time.process_time()
        work()
        times.append(time.process_time() - start)
    return min(times)


def time_estimator() -> str:
    """Return a table of the times for 10⁶ points in 1000 Mpc/h, with 16 shells of 0.01 h/Mpc."""
    generator = np.random.default_rng(1)
    mesh = generator.random((140, 300, 216), np.float32)
    modes = ducc0.fft.r2c(mesh)
    floor = 15 * seconds(lambda: ducc0.fft.r2c(mesh, out=modes), 5)

    positions = generator.uniform(0, 1000, (10**6, 3))
    weights = generator.uniform(0.5, 1.5, len(positions))
    for warm_up in (None, weights[:100]):
        hpclss.measure_bispectrum(positions[:100], 1000, [0.01, 0.02], weights=warm_up, threads=1)
    measure = partial(hpclss.measure_bispectrum, positions, 1000, 0.005 + 0.01 * np.arange(17), threads=1)
    times = {
        "B0, first box": seconds(partial(measure, (0,)), 1),
        "B0, each further box": seconds(partial(measure, (0,))),
        "B0 with weights": seconds(partial(measure, (0,), weights=weights)),
        "B0 and B2": seconds(partial(measure, (0, 2))),
        "B0, B2 and B4": seconds(partial(measure, (0, 2, 4))),
    }
    rows = [(label, f"{taken:.3f} s", f"{taken / floor:.2f}") for label, taken in times.items()]
    return pages.table(("Work", "Time", "Floors"), rows)


def time_model() -> str:
    """Time the terms in the 62 bins of the BOSS analysis."""
    triples = combinations_with_replacement(np.arange(7.5, 1, -1), 3)
    centres = 0.01 * np.array([sides for sides in triples if sides[0] < sides[1] + sides[2]])
    triangles = in_triangle_bins(np.add.outer(centres, [-0.005, 0.005]))
    model = hpclss.Model(triangles, basis="eastcoast", resummation="wiggle", observable="bispectrum")
    linear = hpclss.Cosmology(h=0.676, omega_b=0.022, omega_cdm=0.119, ln10As=3.04, n_s=0.965).linear(0.61)
    spectra = iter([replace(linear, p=linear.p * linear.k ** (1e-5 * n)) for n in range(20)])  # each of a new shape
    taken = seconds(lambda: model.terms(next(spectra), 1.02, 0.99), 20)
    return f"The model's terms of B0, B2 and B4 in {len(triangles)} bins take {1e3 * taken:.1f} ms."


def compare(path: str) -> None:
    with h5py.File(path) as file:
        for case, weights in (("unweighted", None), ("weighted", file["weights"][:])):
            ours = hpclss.measure_bispectrum(
                file["positions"][:], file.attrs["box_size"], file["edges"][:], (0, 2, 4), weights=weights
            )
            same = np.array_equal(ours.shells, file["shells"]) and np.array_equal(ours.triangles, file["triangles"])
            poles = [file[case]["B0"][:], file[case]["B2"][:, 0], file[case]["B4"][:, 0]]
            errors = np.max(abs(ours.poles - poles) / file[case]["sigma0"][:], axis=1)
            print(f"{case}: equal shells and counts: {same}; largest errors of B0, B2, B4 over σ(B0): {errors}")


if __name__ == "__main__":
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--reference")
    parser.add_argument("--record", action="store_true", help="write the times into docs/speed.md")
    arguments = parser.parse_args()
    if arguments.reference:
        compare(arguments.reference)
    print(text := f"{time_estimator()}\n\n{time_model()}")
    if arguments.record:
        pages.record("speed", "bispectrum", text, "python -m tools.benchmarks.bispectrum")
