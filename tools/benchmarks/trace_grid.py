"""Build a whole full grid, and report its time, its files, and the memory of the largest rank as it goes.

    tools/env python -m tools.benchmarks.trace_grid ln10As h omega_cdm omega_b w0

It exits 1 if memory grows by over 10% from the second tenth of a phase to its last.
"""

import tempfile
import time
from collections import defaultdict
from contextlib import suppress
from pathlib import Path

import numpy as np
import psutil

from tools import pages, workloads
from tools.harness import Validation

PHASES = {"linear": "CLASS runs", "loops": "One-loop models"}


def phase_of(folder):
    """The last progress bar in the log, while it is unfinished."""
    words = ((folder / "log.txt").read_text().splitlines() or [""])[-1].split()
    return words[0] if words[1:] and words[0] in PHASES and words[1] != "100%" else None


def main():
    parser = workloads.arguments_of(__doc__)
    parser.add_argument("varied", nargs="+", choices=workloads.PRIORS)
    parser.add_argument("--tracers", nargs="+", choices=workloads.TRACERS, default=list(workloads.TRACERS))
    parser.add_argument("--ranks", type=workloads.positive(int), default=2)
    parser.add_argument("--folder", default=".", help="where the grid is kept while it is built")
    pages.add_record_option(parser, "speed")
    arguments = parser.parse_args()

    with tempfile.TemporaryDirectory(prefix="trace_grid-", dir=arguments.folder) as name:
        folder, memory, start = Path(name), defaultdict(list), time.monotonic()
        workloads.write(workloads.survey(arguments.varied, "full", arguments.tracers), folder)
        launcher = workloads.start("grid", folder, launcher=["mpirun", "-n", str(arguments.ranks)])
        while launcher.poll() is None:
            with suppress(psutil.NoSuchProcess, ValueError):
                ranks = psutil.Process(launcher.pid).children(recursive=True)
                memory[phase_of(folder)].append(max(rank.memory_info().rss for rank in ranks) / 1e6)
            time.sleep(0.5)
        workloads.check(launcher.returncode, folder)
        sizes, used = [path.stat().st_size for path in folder.glob("work/*/*.h5")], psutil.Process().cpu_times()
        print((folder / "log.txt").read_text())

    seconds, processor = time.monotonic() - start, used.children_user + used.children_system
    peak = max(map(max, memory.values()))
    totals = (
        f"A full grid of {9 ** len(arguments.varied):,} cosmologies at {len(arguments.tracers)} redshift(s) takes"
        f" {seconds:.0f} s on {arguments.ranks} rank(s), and {processor:.0f} s of processor time. It is stored in"
        f" {len(sizes)} files, of {sum(sizes) / 1e6:.0f} MB in all. No rank exceeds {peak:.0f} MB."
    )
    validation, rows = Validation(folder, arguments.ranks, None), []
    for phase, label in PHASES.items():
        if len(memory[phase]) >= 10:
            tenths = [part.max() for part in np.array_split(np.array(memory[phase]), 10)]
            rows.append([label, *(f"{tenths[index]:.0f} MB" for index in (1, 4, 9))])
            validation.hold(f"{label}: memory in the last tenth / the second", tenths[-1] / tenths[1], upper=1.1)
    table = pages.table(["Memory of the largest rank", "Second tenth of the phase", "Fifth", "Last"], rows)
    pages.show_benchmark("trace_grid", [totals, table], parser, arguments, {"varied": " ".join(arguments.varied)})
    raise SystemExit(bool(validation.misses))


if __name__ == "__main__":
    main()
