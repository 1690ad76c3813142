"""Strong and weak scaling of the grid, the mocks and the fit, with one core a rank.

    tools/env python -m tools.benchmarks.scaling --ranks 1 2

Each figure is one whole command, from launch to exit. Strong scaling keeps the work that suits the most ranks. Weak
scaling keeps the work of each rank; for the grid, whose size is a power of 9, it keeps the time instead.
It writes scaling.txt, scaling.json and scaling.png, and continues where it stopped: use a new --output to start afresh.
"""

import json
import math
import platform
import shlex
import shutil
from dataclasses import dataclass
from pathlib import Path

from matplotlib.figure import Figure

from hpclss.runner.folder import stored_results
from hpclss.runner.job import STOPPED
from hpclss.runner.keys import key_of
from hpclss.storage import write_atomically
from tools import workloads

UNITS = {"grid": "CLASS runs", "mocks": "mocks", "fit": "effective samples"}
GRID_PARAMETERS = (*workloads.LCDM, "w0")
# A rank's work at --size 1
CLASS_RUNS, GRID_SECONDS, MOCKS, SAMPLER_RUNS = 40, 15, 100, 2


@dataclass(frozen=True)
class Case:
    """One command to time."""

    command: str
    analysis: dict
    ranks: int
    options: tuple = ()


def case_of(stage, kind, ranks, most_ranks, size):
    portions = size * (most_ranks if kind == "strong" else ranks)
    if stage == "mocks":
        return Case(stage, workloads.mock_suite(math.ceil(MOCKS * portions)), ranks)
    if stage == "fit":
        return Case(stage, workloads.survey(runs=math.ceil(SAMPLER_RUNS * portions)), ranks)
    if kind == "weak":
        limit = ("--time-limit", f"{max(5, GRID_SECONDS * size):.1f}s")
        return Case(stage, workloads.survey(GRID_PARAMETERS[1:], "full"), ranks, limit)
    varied = 1 + max(1, math.ceil(math.log(CLASS_RUNS * portions, 9)))
    return Case(stage, workloads.survey(GRID_PARAMETERS[:varied], "full"), ranks)


def work_done(stage, folder):
    if stage == "fit":
        return round(json.loads((folder / "summary.json").read_text())["effective_samples"])
    return len(stored_results(folder).keys("linear" if stage == "grid" else "mocks"))


def prepare(stages, output, launcher):
    """Compile the kernels, and leave the mocks and the grid from which each fit starts."""
    analysis = workloads.mock_suite(2) if stages == ["mocks"] else workloads.survey() | {"sampler": {"seed": 0}}
    workloads.write(analysis, output / "prepared")
    workloads.run("run", output / "prepared", launcher=launcher)


def measure(case, output, launcher):
    """The work and the seconds of `case`, which is run unless it has been."""
    folder = output / f"{case.command}-{case.ranks}-{key_of(case)[:8]}"
    if not (record := folder / "timing.json").exists():
        shutil.rmtree(folder, ignore_errors=True)
        if case.command == "fit":
            shutil.copytree(output / "prepared/work", folder / "work")
        workloads.write(case.analysis, folder)
        expected = (*workloads.ENDED, STOPPED) if case.options else workloads.ENDED
        seconds = workloads.run(case.command, folder, *case.options, expected=expected, launcher=launcher)
        write_atomically(record, json.dumps({"work": work_done(case.command, folder), "seconds": seconds}).encode())
    return json.loads(record.read_text())


def line_of(row):
    return (
        f"{row['stage']:<7}{row['scaling']:<8}{row['ranks']:>6}{row['seconds']:>9.1f}{row['work']:>8} {row['unit']:<18}"
        f"{row['rate']:>9.2f}{row['speed_up']:>10.2f}{row['efficiency']:>12.0%}{row['core_hours']:>12.4f}"
    )


def plot(rows, path):
    figure = Figure(figsize=(9, 4), layout="constrained")
    ranks = sorted({row["ranks"] for row in rows})
    for axes, kind in zip(figure.subplots(1, 2, sharey=True), ("strong", "weak"), strict=True):
        axes.plot(ranks, [count / ranks[0] for count in ranks], "k:", label="ideal")
        for stage in dict.fromkeys(row["stage"] for row in rows):
            speed_ups = [row["speed_up"] for row in rows if (row["stage"], row["scaling"]) == (stage, kind)]
            axes.plot(ranks, speed_ups, "o-", label=f"{stage}: {UNITS[stage]} a second")
        axes.set(xscale="log", yscale="log", xlabel="ranks", title=f"{kind.capitalize()} scaling")
        axes.set_xticks(ranks, map(str, ranks))
        axes.set_yticks([count / ranks[0] for count in ranks], [f"{count / ranks[0]:g}" for count in ranks])
        axes.minorticks_off()
    figure.axes[0].set_ylabel(f"rate, relative to {ranks[0]} rank(s)")
    figure.axes[0].legend()
    figure.savefig(path, dpi=150)


def main():
    parser = workloads.arguments_of(__doc__)
    parser.add_argument("--ranks", type=workloads.positive(int), nargs="+", default=[1, 2])
    parser.add_argument("--stages", nargs="+", choices=UNITS, default=list(UNITS))
    parser.add_argument("--size", type=workloads.positive(float), default=1, help="scales the work; 1 is 20 s a rank")
    parser.add_argument("--launcher", default="mpirun -n", help="the number of ranks is put after it")
    parser.add_argument("--output", type=Path, default=Path("runs/scaling"))
    arguments = parser.parse_args()
    output, counts, stages = (
        arguments.output.resolve(),
        sorted(set(arguments.ranks)),
        [*dict.fromkeys(arguments.stages)],
    )

    def launcher(ranks):
        return [*shlex.split(arguments.launcher), str(ranks)]

    prepare(stages, output, launcher(counts[-1]))
    rows, lines = [], [f"stage  scaling  ranks  seconds    work{'':19} a second  speed-up  efficiency  core-hours"]
    print(lines[0], flush=True)
    for stage in stages:
        for kind in ("strong", "weak"):
            first_rate = None
            for ranks in counts:
                timing = measure(case_of(stage, kind, ranks, counts[-1], arguments.size), output, launcher(ranks))
                rate = timing["work"] / timing["seconds"]
                first_rate = first_rate or rate
                if not first_rate:
                    raise SystemExit(f"no {UNITS[stage]} finished in the time given; raise --size")
                row = {"stage": stage, "scaling": kind, "ranks": ranks, **timing, "unit": UNITS[stage], "rate": rate}
                row |= {"speed_up": rate / first_rate, "efficiency": rate / first_rate * counts[0] / ranks}
                rows.append(row | {"core_hours": ranks * timing["seconds"] / 3600})
                lines.append(line_of(rows[-1]))
                print(lines[-1], flush=True)

    (output / "scaling.txt").write_text("\n".join(lines) + "\n")
    about = {"platform": platform.platform(), "launcher": arguments.launcher, "size": arguments.size}
    (output / "scaling.json").write_text(json.dumps(about | {"rows": rows}, indent=1))
    plot(rows, output / "scaling.png")


if __name__ == "__main__":
    main()
