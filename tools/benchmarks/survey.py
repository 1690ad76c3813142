"""Time a survey's spectrum, window and covariance, and a box's bispectrum, beside Triumvirate.

    python -m tools.benchmarks.survey [PART ...] [--peer PYTHON] [--record]

The parts are `targets`, `tenfold`, `theta_cut`, `threads` and `peer`. By default all are run, but `peer` only with a
PYTHON that has Triumvirate from PyPI. Times are CPU seconds on one core after compilation, but for `threads`, which
needs two idle cores. A floor is 15 real FFTs of 140 × 300 × 216 by ducc0. Memory is the rise of the peak resident size.
"""

import argparse
import ctypes
import subprocess
import sys
import tempfile
import time
from functools import partial
from pathlib import Path

import ducc0
import numpy as np
from threadpoolctl import threadpool_limits

from hpclss import measure_bispectrum, measure_survey
from hpclss.survey.covariance import covariance_kernels, gaussian_covariance
from hpclss.survey.points import Points
from hpclss.survey.randoms import paint_randoms
from hpclss.survey.spectrum import measure_galaxies
from hpclss.survey.window import survey_window
from tools import pages

EDGES = 0.005 * np.arange(61)
GALAXIES = 500_000
RANDOMS = 10_000_000
PIECE = 2_000_000  # randoms of a stream
SHELLS = 0.005 + 0.01 * np.arange(17)
BOX_SIZE = 1000.0
THREADS_TARGET = 1.7
HEADER = ["Work", "Time", "Floors", "Memory beyond the catalogues'"]


def survey(count, seed, scale=1.0):
    """Return points on 3323 deg² at z = 0.6 to 0.8, with lengths multiplied by `scale`."""
    rng = np.random.default_rng(seed)
    ra = np.radians(rng.uniform(140, 220, count))
    sine = rng.uniform(0, 0.725, count)
    distance = scale * np.cbrt(rng.uniform(1538.0**3, 1946.0**3, count))
    across = distance * np.sqrt(1 - sine**2)
    positions = np.column_stack([across * np.cos(ra), across * np.sin(ra), distance * sine])
    return Points(positions, rng.uniform(0.15, 0.3, count))


def streamed(count, scale=1.0):
    """Return `count` randoms as the same piece over and over, so that making them is not timed."""
    piece = survey(PIECE, 2, scale)
    return lambda: (piece for _ in range(count // PIECE))


def box():
    return np.random.default_rng(1).uniform(0, BOX_SIZE, (10**6, 3))


def floor():
    mesh = np.ones((140, 300, 216), np.float32)
    modes = ducc0.fft.r2c(mesh)
    return min(timed(lambda: [ducc0.fft.r2c(mesh, out=modes).size for _ in range(15)])[0] for _ in range(2))


def resident(field):
    """Return a size from /proc/self/status, in GB."""
    return int(Path("/proc/self/status").read_text().split(field + ":")[1].split()[0]) * 1024 / 1e9


def timed(work, clock=time.process_time):
    """Return the seconds of `work`, and the memory that it added at its peak."""
    ctypes.CDLL(None).malloc_trim(0)  # or it would reuse, unseen, what earlier work has freed
    Path("/proc/self/clear_refs").write_text("5")
    before = resident("VmRSS")
    start = clock()
    work()
    return clock() - start, resident("VmHWM") - before


def row(label, work, repeats=2, target=None):
    """Print and return the best of `repeats` times, beside a floor that is taken at the same moment."""
    seconds, memory = min(timed(work) for _ in range(repeats))
    floors = seconds / floor()
    cells = [label, f"{seconds:.2f} s", f"{floors:.{1 + (floors < 1)}f}", f"{memory:.2f} GB"]
    verdict = "" if target is None else f"   target {target}{'' if floors <= target else ', MISS'}"
    print(f"{label:<62}{cells[1]:>9}{cells[2]:>7} floors{cells[3]:>9}{verdict}", flush=True)
    return cells


def said(sentence):
    print(sentence, flush=True)
    return sentence


def measure(galaxies, randoms, threads=1, **options):
    return measure_survey(galaxies.positions, randoms, EDGES, weights=galaxies.weights, threads=threads, **options)


def compile_kernels():
    """Do every kind of work once on a small survey, so that no row includes a compilation."""
    galaxies, randoms = survey(2000, 1, 0.1), survey(20_000, 2, 0.1)
    survey_window(randoms, measure(galaxies, randoms, theta_cut=0.05), "radial", threads=1)


def targets(_):
    galaxies, randoms = survey(GALAXIES, 1), survey(RANDOMS, 2)
    spectrum = measure(galaxies, randoms)
    painted = paint_randoms(randoms, EDGES, threads=1)
    kernels = covariance_kernels(randoms, spectrum, 1)
    window = partial(survey_window, randoms, spectrum, threads=1)
    bispectrum = partial(measure_bispectrum, box(), BOX_SIZE, SHELLS, (0,), threads=1)
    rows = [
        row("P0, P2 and P4", partial(measure, galaxies, randoms), 3, target=6),
        row("Each further mock with the same randoms", partial(measure_galaxies, galaxies, painted, threads=1), 2, 2.5),
        row("The window, with the global constraint", partial(window, "global"), target=15),
        row("The window, with the radial constraint", partial(window, "radial"), 1, target=15),
        row("The covariance's kernels", partial(covariance_kernels, randoms, spectrum, 1), 1),
        row("A covariance from them", partial(gaussian_covariance, kernels, spectrum, [0, 1], [[2e4, 2e3]], 1), 1),
        row("B0 of each further box of 10⁶ points, in 16 shells", bispectrum, 3, target=0.6),
    ]
    return rows, []


def tenfold(_):
    galaxies = survey(GALAXIES, 1)
    rows = [
        row(f"P0, P2 and P4, with {count // 10**6} million randoms streamed", partial(measure, galaxies, stream), 1)
        for count, stream in ((count, streamed(count)) for count in (RANDOMS, 10 * RANDOMS))
    ]
    galaxies = survey(10 * GALAXIES, 1, np.cbrt(10))
    randoms = streamed(10 * RANDOMS, np.cbrt(10))
    spectra = []
    label = "Ten times the galaxies, the randoms and the volume"
    rows.append(row(label, lambda: spectra.append(measure(galaxies, randoms)), 1))
    distinct = survey(2 * PIECE, 2, np.cbrt(10))  # repeated points would count as close pairs
    label = "The window of ten times the volume, with the radial constraint"
    rows.append(row(label, partial(survey_window, distinct, spectra[0], "radial", threads=1), 1))
    return rows, []


def theta_cut(_):
    galaxies = survey(GALAXIES, 1)
    rows = []
    for count in (RANDOMS, 2 * RANDOMS):
        label = f"P0, P2 and P4 with a θ-cut of 0.05°, and {count // 10**6} million randoms"
        rows.append(row(label, partial(measure, galaxies, streamed(count), theta_cut=0.05), 1))
    return rows, []


def threads(_):
    galaxies, randoms = survey(GALAXIES, 1), survey(RANDOMS, 2)
    works = {
        "spectrum": (partial(measure, galaxies, randoms), 4),
        "window": (partial(survey_window, randoms, measure(galaxies, randoms), "radial"), 2),
    }
    gains = {}
    for name, (work, repeats) in works.items():
        one, two = (
            min(timed(partial(work, threads=count), time.perf_counter)[0] for _ in range(repeats)) for count in (1, 2)
        )
        gains[name] = one / two
        verdict = f"target {THREADS_TARGET}{'' if one / two >= THREADS_TARGET else ', MISS'}"
        print(f"The {name} takes {one:.2f} s on one thread and {two:.2f} s on two: {one / two:.2f}×, {verdict}")
    return [], [
        f"Two threads make the spectrum {gains['spectrum']:.2f} times as fast, and the window {gains['window']:.2f}."
    ]


def peer(python):
    """Triumvirate paints again for every harmonic, so it is given one multipole and a tenth of the survey's points."""
    galaxies, randoms = survey(GALAXIES // 10, 1), survey(RANDOMS // 10, 2)
    sides = np.ceil(1.05 * np.ptp(randoms.positions, axis=0))
    monopole = partial(measure, galaxies, randoms, ells=(0,), box_size=sides, norm=1.0)
    ours = monopole()
    seconds = min(timed(monopole)[0] for _ in range(2))
    catalogues = {"galaxies": galaxies, "randoms": randoms}
    tables = {name: np.column_stack([points.positions, points.weights]) for name, points in catalogues.items()}
    with tempfile.TemporaryDirectory() as folder:
        path = Path(folder) / "peer.npz"
        np.savez(path, sides=sides, edges=EDGES, box=box(), box_size=BOX_SIZE, shells=SHELLS, **tables)
        script = Path(__file__).with_name("time_triumvirate.py")
        subprocess.run([python, script, path], check=True, env={"OMP_NUM_THREADS": "1"})
        theirs = dict(np.load(path))
    unit = floor()
    # The two normalise differently, so the comparison is of power over shot noise.
    difference = np.abs(theirs["ratio"] / (1 + ours.poles[0] / ours.shot_noise) - 1)[1:].max()
    rows = [
        ["P0 of a tenth of the points", seconds],
        ["The same by Triumvirate, with interlaced PCS", theirs["spectrum"]],
        ["Triumvirate: the window's monopole alone, of a tenth of the randoms", theirs["window"]],
        ["Triumvirate: B₀₀₀ of the box, in 136 pairs of shells", theirs["bispectrum"]],
    ]
    for label, taken in rows:
        print(f"{label:<70}{taken:7.2f} s{taken / unit:7.1f} floors")
    note = (
        f"The P0 of Triumvirate {theirs['version']} is within {difference:.3%} of ours. Its bispectrum is in another "
        "basis, so that is not the same statistic."
    )
    return [[label, f"{taken:.2f} s", f"{taken / unit:.1f}", ""] for label, taken in rows], [said(note)]


def main():
    parts = {part.__name__: part for part in (targets, tenfold, theta_cut, threads, peer)}
    parser = argparse.ArgumentParser(description=__doc__, formatter_class=argparse.RawDescriptionHelpFormatter)
    parser.add_argument("parts", nargs="*", help=f"any of {', '.join(parts)}")
    parser.add_argument("--peer", help="an interpreter with Triumvirate")
    parser.add_argument("--record", action="store_true", help="write the table into docs/speed.md")
    arguments = parser.parse_args()
    names = arguments.parts or [name for name in parts if name != "peer" or arguments.peer]
    if unknown := set(names) - set(parts):
        parser.error(f"there is no part '{min(unknown)}'; choose from {', '.join(parts)}")
    if "peer" in names and not arguments.peer:
        sys.exit("the part 'peer' needs --peer PYTHON")
    rows, notes = [], []
    with threadpool_limits(1):
        compile_kernels()
        for name in names:
            new_rows, new_notes = parts[name](arguments.peer)
            rows += new_rows
            notes += new_notes
    if arguments.record:
        case = "0.5 million galaxies and 10 million randoms on 3323 deg² at z = 0.6 to 0.8, in 60 bins to k = 0.3."
        words = ["python -m tools.benchmarks.survey", *arguments.parts]
        words += ["--peer PEER_PYTHON"] if arguments.peer else []
        pages.record("speed", "survey", "\n\n".join([case, pages.table(HEADER, rows), *notes]), " ".join(words))


if __name__ == "__main__":
    main()
