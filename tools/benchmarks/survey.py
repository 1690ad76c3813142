"""Time the survey estimator, its window and its covariance, in floors: 15 real FFTs of 140 × 300 × 216 by ducc0.

    python -m tools.benchmarks.survey [PART ...] [--peer PYTHON]

The parts are `spectrum`, `window`, `threads`, `tenfold` and `peer`; by default, the first two. PYTHON is an interpreter
with Triumvirate from PyPI. Times are CPU seconds on one core after compilation, but for `threads`, which needs two idle
cores. Memory is the rise of the peak resident size (on Linux).
"""

import argparse
import subprocess
import sys
import tempfile
import time
from pathlib import Path

import numpy as np

EDGES = 0.005 * np.arange(61)
GALAXIES, RANDOMS = 500_000, 10_000_000


def survey(count, seed, scale=1.0):
    """Positions and weights on 3323 deg² at z = 0.6 to 0.8, with lengths multiplied by `scale`."""
    rng = np.random.default_rng(seed)
    ra = np.radians(rng.uniform(140, 220, count))
    sine = rng.uniform(0, 0.725, count)
    distance = scale * np.cbrt(rng.uniform(1538.0**3, 1946.0**3, count))
    across = distance * np.sqrt(1 - sine**2)
    return np.column_stack([across * np.cos(ra), across * np.sin(ra), distance * sine]), rng.uniform(0.15, 0.3, count)


def floor():
    import ducc0

    mesh = np.ones((140, 300, 216), np.float32)
    modes = ducc0.fft.r2c(mesh)
    return min(timed(lambda: [ducc0.fft.r2c(mesh, out=modes).size for _ in range(15)])[1] for _ in range(3))


def resident(field):
    """A size from /proc/self/status, in GB."""
    return int(Path("/proc/self/status").read_text().split(field + ":")[1].split()[0]) * 1024 / 1e9


def timed(work, clock=time.process_time):
    """The result of `work`, its seconds, and the memory that it added at its peak."""
    Path("/proc/self/clear_refs").write_text("5")
    before, start = resident("VmRSS"), clock()
    result = work()
    return result, clock() - start, resident("VmHWM") - before


def report(label, work, repeats=2):
    """Print the best of `repeats` times, beside a floor taken at the same moment, and return the result."""
    runs = [timed(work) for _ in range(repeats)]
    seconds, unit = min(run[1] for run in runs), floor()
    memory = max(run[2] for run in runs)
    print(f"{label:<58}{seconds:7.2f} s {seconds / unit:6.1f} floors of {unit:.2f} s {memory:6.2f} GB", flush=True)
    return runs[-1][0]


def catalogues():
    from hpclss.survey.points import Points

    return Points(*survey(GALAXIES, 1)), Points(*survey(RANDOMS, 2))


def measure(galaxies, randoms, threads=1, **options):
    from hpclss import measure_survey

    return measure_survey(galaxies.positions, randoms, EDGES, weights=galaxies.weights, threads=threads, **options)


def spectrum(_):
    from hpclss.survey.randoms import paint_randoms
    from hpclss.survey.spectrum import measure_galaxies

    galaxies, randoms = catalogues()
    report("P0, P2, P4 in a fitted box", lambda: measure(galaxies, randoms), 3)
    painted = paint_randoms(randoms, EDGES, threads=1)
    report("Each further mock", lambda: measure_galaxies(galaxies, painted, threads=1))


def window(_):
    from hpclss.survey.covariance import covariance_kernels, gaussian_covariance
    from hpclss.survey.window import survey_window

    galaxies, randoms = catalogues()
    measured = measure(galaxies, randoms)
    report("Window, with the global constraint", lambda: survey_window(randoms, measured, threads=1))
    report("Window, with the radial constraint", lambda: survey_window(randoms, measured, "radial", threads=1), 1)
    kernels = report("The covariance's kernels", lambda: covariance_kernels(randoms, measured, 1), 1)
    report("A covariance from them", lambda: gaussian_covariance(kernels, measured, [0, 1], [[2e4, 2e3]], 1), 1)


def threads(_):
    galaxies, randoms = catalogues()
    one, two = (
        min(timed(lambda count=count: measure(galaxies, randoms, count), time.perf_counter)[1] for _ in range(3))
        for count in (1, 2)
    )
    print(f"One thread takes {one:.2f} s of wall time, and two {two:.2f} s: {one / two:.2f} times as fast")


def tenfold(_):
    from hpclss.survey.points import Points

    def streamed(pieces, scale):
        """The same two million randoms over and over, so that making them is not timed."""
        piece = Points(*survey(2_000_000, 2, scale))
        return lambda: (piece for _ in range(pieces))

    galaxies = Points(*survey(GALAXIES, 1))
    for pieces in (5, 50):
        randoms = streamed(pieces, 1.0)
        report(f"{2 * pieces} million randoms, streamed", lambda randoms=randoms: measure(galaxies, randoms), 1)
    galaxies, randoms = Points(*survey(10 * GALAXIES, 1, np.cbrt(10))), streamed(50, np.cbrt(10))
    report("Ten times the galaxies, the randoms and the volume", lambda: measure(galaxies, randoms), 1)


def peer(python):
    """Triumvirate paints again for every harmonic, so both measure P0 alone, of a tenth of the points."""
    from hpclss.survey.points import Points

    galaxies, randoms = Points(*survey(GALAXIES // 10, 1)), Points(*survey(RANDOMS // 10, 2))
    sides = np.ceil(1.05 * np.ptp(randoms.positions, axis=0))
    options = {"ells": (0,), "box_size": sides, "norm": 1.0}
    ours = report("P0 of a tenth of the points", lambda: measure(galaxies, randoms, **options))
    with tempfile.TemporaryDirectory() as folder:
        path = Path(folder) / "peer.npz"
        np.savez(path, sides=sides)
        subprocess.run([python, __file__, "--as-peer", path], check=True, env={"OMP_NUM_THREADS": "1"})
        theirs = dict(np.load(path))
    # The two normalise differently, so the comparison is of power over shot noise.
    difference = np.abs(theirs["ratio"] / (1 + ours.poles[0] / ours.shot_noise) - 1)[1:].max()
    print(f"{'The same by Triumvirate':<58}{theirs['seconds']:7.2f} s; the two differ by up to {difference:.2%}")


def run_triumvirate(path):
    from triumvirate.catalogue import ParticleCatalogue
    from triumvirate.dataobjs import Binning
    from triumvirate.parameters import ParameterSet, fetch_paramset_template
    from triumvirate.twopt import compute_powspec

    sides = np.load(path)["sides"]
    settings = fetch_paramset_template("dict")
    nodes = 2 * np.ceil(sides * EDGES[-1] / (0.8 * np.pi) / 2).astype(int)
    settings["boxsize"] = dict(zip("xyz", sides.tolist(), strict=True))
    settings["ngrid"] = dict(zip("xyz", nodes.tolist(), strict=True))
    settings["degrees"] = {"ell1": None, "ell2": None, "ELL": 0}
    settings.update(catalogue_type="survey", statistic_type="powspec", assignment="pcs", interlace=True, verbose=60)
    settings.update(range=[EDGES[0], EDGES[-1]], num_bins=len(EDGES) - 1)
    points = [survey(GALAXIES // 10, 1), survey(RANDOMS // 10, 2)]
    start = time.process_time()
    galaxies, randoms = (ParticleCatalogue(*positions.T, nz=3e-5, ws=weights) for positions, weights in points)
    binning = Binning("fourier", "lin", bin_min=EDGES[0], bin_max=EDGES[-1], num_bins=len(EDGES) - 1)
    result = compute_powspec(galaxies, randoms, binning=binning, paramset=ParameterSet(param_dict=settings))
    np.savez(path, seconds=time.process_time() - start, ratio=result["pk_raw"].real / result["pk_shot"][1].real)


def main():
    parts = {part.__name__: part for part in (spectrum, window, threads, tenfold, peer)}
    parser = argparse.ArgumentParser(description=__doc__.splitlines()[0])
    parser.add_argument("parts", nargs="*", help=f"any of {', '.join(parts)}")
    parser.add_argument("--peer", help="an interpreter with Triumvirate")
    parser.add_argument("--as-peer", help=argparse.SUPPRESS)
    arguments = parser.parse_args()
    if arguments.as_peer:
        return run_triumvirate(arguments.as_peer)
    if "peer" in arguments.parts and not arguments.peer:
        sys.exit("the part 'peer' needs --peer PYTHON")
    from threadpoolctl import threadpool_limits

    with threadpool_limits(1):
        for name in arguments.parts or ("spectrum", "window"):
            parts[name](arguments.peer)


if __name__ == "__main__":
    main()
