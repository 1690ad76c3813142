"""Time the estimators on one core beside abacusutils and Corrfunc, and compare their results.

    python -m tools.benchmarks.measure PEER_PYTHON [--only WORD] [--record]

PEER_PYTHON is an interpreter with `abacusutils` and `Corrfunc` from PyPI, whose build needs GSL. Each side runs in a
process of its own, and they take turns, so that both meet the same load on a shared machine. Times are the best CPU
time after compilation, and memory is the rise of the peak resident size (on Linux). With HPCLSS_DATA set, the N-body
catalogue there is compared too.
"""

import argparse
import os
import pickle
import subprocess
import sys
import tempfile
import time
from collections.abc import Iterator
from dataclasses import replace
from pathlib import Path

import numpy as np

K_EDGES = 0.005 * np.arange(81)
S_EDGES = 4.0 * np.arange(41)
METHOD = (
    "P_ℓ is to k = 0.4 h/Mpc in a box of 2000 Mpc/h, against abacusutils' interlaced TSC on a 288³ mesh. ξ_ℓ is to "
    "s = 160 Mpc/h in 1000 Mpc/h, against Corrfunc's `DDsmu` in single precision. The N-body catalogue has a box of "
    "1100 Mpc/h, and there Corrfunc works in double precision. Times are the processor's on one core, and memory is "
    "the rise of the resident size."
)
TURN, TURNS = 1.0, 25.0  # seconds of one side's turn, and of all the turns on one case
ONE_THREAD = {"OMP_NUM_THREADS": "1", "NUMBA_NUM_THREADS": "1", "OPENBLAS_NUM_THREADS": "1"}


def hpclss_power(points: np.ndarray, box: float) -> np.ndarray:
    from hpclss import measure_power

    spectrum = measure_power(points, box, K_EDGES, threads=1)
    return spectrum.poles + np.array([[spectrum.shot_noise], [0], [0]])


def abacus_power(points: np.ndarray, box: float) -> np.ndarray:
    from abacusnbody.analysis.power_spectrum import calc_power

    table = calc_power(points, box, K_EDGES, 1, paste="TSC", nmesh=288, interlaced=True, poles=[0, 2, 4], nthread=1)
    return np.array(table["poles"]).T


def hpclss_xi(points: np.ndarray, box: float, exact: bool = False) -> np.ndarray:
    """ξ0, ξ2, ξ4 and the pair counts."""
    from hpclss.measure.correlation import measure_correlation

    xi = measure_correlation(points, box, S_EDGES, exact=exact, threads=1)
    return np.vstack([xi.poles, xi.modes])


def corrfunc_pairs(points: np.ndarray, box: float) -> np.ndarray:
    """Counts in (s, μ), summed over μ. Corrfunc works in the precision of the points, and is faster in single."""
    from Corrfunc.theory import DDsmu

    edges = np.maximum(S_EDGES, 1e-6)  # from 0 it would pair each point with itself
    counts = DDsmu(1, 1, edges, 1.0, 100, *np.ascontiguousarray(points.T), periodic=True, boxsize=box)
    return counts["npairs"].reshape(-1, 100).sum(axis=1)


def resident(field: str) -> float:
    """A size from /proc/self/status, in GB."""
    return int(Path("/proc/self/status").read_text().split(field + ":")[1].split()[0]) * 1024 / 1e9


def serve() -> None:
    """Answer each request on standard input with (result, seconds, GB)."""
    replies = os.fdopen(os.dup(1), "wb")
    os.dup2(2, 1)  # the peers print
    while request := pickle.load(sys.stdin.buffer):
        name, path, arguments = request
        function, points = globals()[name], np.load(path)
        function(points[:2000].copy(), *arguments)
        times, memory = [], 0.0
        while len(times) < 15 and sum(times) < TURN:
            given = points.copy()
            Path("/proc/self/clear_refs").write_text("5")
            before, start = resident("VmRSS"), time.process_time()
            result = function(given, *arguments)
            times.append(time.process_time() - start)
            memory = max(memory, resident("VmHWM") - before)
        pickle.dump((result.tolist(), min(times), memory), replies)
        replies.flush()


class Side:
    """One interpreter that runs this file's functions."""

    def __init__(self, python: str) -> None:
        self.process = subprocess.Popen(
            [python, __file__, "--serve"], stdin=subprocess.PIPE, stdout=subprocess.PIPE, env=os.environ | ONE_THREAD
        )

    def run(self, function: str, path: Path, *arguments: float) -> tuple[np.ndarray, float, float]:
        pickle.dump((function, str(path), arguments), self.process.stdin)
        self.process.stdin.flush()
        result, seconds, memory = pickle.load(self.process.stdout)
        return np.array(result), seconds, memory

    def close(self) -> None:
        self.process.communicate(pickle.dumps(None))


def in_turns(*jobs: tuple[Side, str], path: Path, box: float) -> list[tuple[np.ndarray, float, float]]:
    """For each side and its function, the result, the best time and the most memory."""
    turns, start = [], time.monotonic()
    while time.monotonic() - start < TURNS:
        turns.append([side.run(function, path, box) for side, function in jobs])
    outcomes = (zip(*of_side, strict=True) for of_side in zip(*turns, strict=True))
    return [(results[0], min(seconds), max(memory)) for results, seconds, memory in outcomes]


def cases(linear: object) -> Iterator[tuple[str, object, float, float]]:
    """Each case's name, a function that makes its points, its box, and its linear bias."""
    import h5py

    from hpclss.measure.catalogue import to_redshift_space
    from hpclss.mocks import Recipe, generate

    def galaxies(count: float, box: float, b1: float = 2.0) -> np.ndarray:
        """In the order of their lattice cells, as in a simulation's files."""
        return to_redshift_space(generate(linear, Recipe(box, count / box**3, b1), 1), "z").positions % box

    def shuffled(points: np.ndarray) -> np.ndarray:
        return points[np.random.default_rng(1).permutation(len(points))]

    def clumps(count: int, box: float) -> np.ndarray:
        """2000 clumps of 3 Mpc/h, with a power law of sizes: the largest holds 12% of the points."""
        rng, sizes = np.random.default_rng(2), 1 / np.arange(1, 2001)
        centres = rng.uniform(0, box, (2000, 3))[rng.choice(2000, count, p=sizes / sizes.sum())]
        return ((centres + rng.normal(0, 3, (count, 3))) % box).astype(np.float32)

    def n_body(precision: type) -> np.ndarray:
        with h5py.File(Path(os.environ["HPCLSS_DATA"]) / "catalogues/F_mock_real-space.h5") as file:
            return np.column_stack([file["galaxies"][axis] for axis in "xyz"]).astype(precision)

    yield "P 4e6 ordered", lambda: galaxies(4e6, 2000.0), 2000.0, 2.0
    yield "P 4e6 shuffled", lambda: shuffled(galaxies(4e6, 2000.0)), 2000.0, 2.0
    yield "P 4e6 in clumps", lambda: clumps(4_000_000, 2000.0), 2000.0, 0.0
    yield "P 1e4", lambda: galaxies(1e4, 2000.0), 2000.0, 2.0
    yield "P 4e7 shuffled", lambda: shuffled(galaxies(4e7, 2000.0)), 2000.0, 2.0
    yield "xi 5e5 b1=2", lambda: shuffled(galaxies(5e5, 1000.0)), 1000.0, 2.0
    yield "xi 5e5 b1=1.25", lambda: shuffled(galaxies(5e5, 1000.0, 1.25)), 1000.0, 1.25
    yield "xi 1e5 b1=2", lambda: shuffled(galaxies(1e5, 1000.0)), 1000.0, 2.0
    yield "xi 1e5 b1=1.25", lambda: shuffled(galaxies(1e5, 1000.0, 1.25)), 1000.0, 1.25
    yield "xi 3e5 unclustered", lambda: np.random.default_rng(3).random((300_000, 3), np.float32) * 1000, 1000.0, 0.0
    yield "xi 1e4", lambda: galaxies(1e4, 1000.0), 1000.0, 2.0
    if "HPCLSS_DATA" in os.environ:
        yield "P N-body", lambda: n_body(np.float32), 1100.0, 2.0
        yield "xi N-body", lambda: n_body(np.float64), 1100.0, 2.0


def main() -> None:
    from hpclss import Cosmology
    from hpclss.covariance.gaussian import correlation_covariance
    from hpclss.measure.multipoles import bin_bounds
    from tools import pages

    parser = argparse.ArgumentParser(description=__doc__, formatter_class=argparse.RawDescriptionHelpFormatter)
    parser.add_argument("peer_python")
    parser.add_argument("--only", default="", metavar="WORD", help="run the cases whose names hold this")
    parser.add_argument("--record", action="store_true", help="write the table into docs/speed.md")
    options = parser.parse_args()
    if options.only and options.record:
        parser.error("--record needs every case, so cannot go with --only")
    linear = Cosmology(h=0.6736, omega_b=0.02237, omega_cdm=0.12, ln10As=3.0364, n_s=0.9649, m_nu=0.06).linear(0.8)
    ours, peer = Side(sys.executable), Side(options.peer_python)

    rows = []
    with tempfile.TemporaryDirectory() as folder:
        path = Path(folder) / "points.npy"
        for name, make, box, b1 in cases(linear):
            if options.only not in name:
                continue
            np.save(path, points := make())
            if name.startswith("P"):
                (mine, *cost), (theirs, *peer_cost) = in_turns(
                    (ours, "hpclss_power"), (peer, "abacus_power"), path=path, box=box
                )
                difference = np.abs(mine - theirs)[:, 1:] / mine[0, 1:]  # abacusutils counts k = 0 in its first bin
                agreement = f"within {difference.max():.3%} of P0 + shot noise"
            else:
                (mine, *cost), (theirs, *peer_cost) = in_turns(
                    (ours, "hpclss_xi"), (peer, "corrfunc_pairs"), path=path, box=box
                )
                exact, exact_seconds, _ = ours.run("hpclss_xi", path, box, True)
                noise, bins = box**3 / len(points), bin_bounds(S_EDGES)
                spectrum = linear if b1 else replace(linear, f=0.0)
                covariance = correlation_covariance((0, 2, 4), bins, spectrum, b1, noise, box**3)
                squares = (mine - exact)[:3] ** 2 / np.diag(covariance).reshape(3, -1)
                rms = np.sqrt(np.mean(squares[:, bins[:, 0] >= 20], axis=1)).max()
                agreement = (
                    f"{rms:.2f}σ rms from the exact count, which takes {exact_seconds:.2g} s and differs from "
                    f"Corrfunc's by {np.abs(exact[3] - theirs).sum():.0f} of {theirs.sum():.2g} pairs"
                )
            costs = (f"{seconds:.3g} s, {memory:.2f} GB" for seconds, memory in (cost, peer_cost))
            rows.append((name, *costs, f"{peer_cost[0] / cost[0]:.1f}×", agreement))
            print(*rows[-1], sep=" | ", flush=True)
    ours.close()
    peer.close()
    if options.record:
        table = pages.table(("Statistic and points", "hpclss", "Peer", "Speed-up", "Agreement"), rows)
        pages.record("speed", "measure", f"{METHOD}\n\n{table}", "python -m tools.benchmarks.measure PEER_PYTHON")


if __name__ == "__main__":
    serve() if sys.argv[1:] == ["--serve"] else main()
