"""What the validation scripts share: run hpclss as a user would, hold figures against limits, and record them."""

import argparse
import json
import subprocess
import sys
import time
from dataclasses import dataclass, field
from itertools import groupby
from pathlib import Path

from hpclss.runner.job import FINISHED, UNTRUSTED
from tools import pages

ROOT = Path(__file__).resolve().parents[1]
_MOST_CHECKS_SHOWN = 12  # a longer table of checks is folded away
_USUAL_RANKS = 2


@dataclass
class Validation:
    """Runs share one output folder, so that they share their CLASS runs and a second pass is quick.

    Attributes:
        misses: The label of each figure that was outside its limits.
        rows, checks: What `row` and `hold` were given since the last `record`.
        part: The name of the part that is running.
    """

    output: Path
    ranks: int = 1
    runs: int | None = None
    misses: list = field(default_factory=list)
    rows: list = field(default_factory=list)
    checks: list = field(default_factory=list)
    part: str = ""

    def command(self, name, file, *overrides, options=(), folder="work"):
        """Run one command under mpirun, and return its output folder and the seconds that it took."""
        path = file if isinstance(file, Path) else ROOT / "params" / f"{file}.yaml"
        words = ["mpirun", "-n", str(self.ranks), "hpclss", name, path, "--output", self.output / folder, *options]
        overrides += (f"sampler.runs={self.runs}",) if self.runs else ()
        start = time.monotonic()
        with (self.output / "log.txt").open("a") as log:
            process = subprocess.run([*words, *(f"--set={each}" for each in overrides)], check=False, stdout=log)
        if process.returncode == UNTRUSTED:  # some fits are here to show a model's failure
            print(f"{path.stem} {' '.join(overrides)}: hpclss does not trust this fit; see log.txt", flush=True)
        elif process.returncode != FINISHED:
            process.check_returncode()
        return self.output / folder, time.monotonic() - start

    def fit(self, file, *overrides, folder="work", command="fit"):
        """The summary of one run."""
        output, seconds = self.command(command, file, *overrides, folder=folder)
        return json.loads((output / "summary.json").read_text()) | {"seconds": seconds}

    def scan(self, file, setting, values, *overrides, folder="work"):
        """The summaries of a scan by value, and the seconds that it took."""
        output, seconds = self.command("scan", file, *overrides, options=(setting, *map(str, values)), folder=folder)
        return json.loads((output / "scans" / setting / "scan.json").read_text())["fits"], seconds

    def row(self, label, cells):
        """Print a row of results, and keep it for the manual. Successive rows with the same columns form one table."""
        self.rows.append({"": label, **cells})
        print(f"{label:<24}", *(f"{column} {cell}" for column, cell in cells.items()), sep="  ", flush=True)

    def hold_time(self, label, value, lower=-float("inf"), upper=float("inf")):
        """Print a figure beside its limits, and remember a miss. It stays out of the manual, as timings must."""
        inside = lower <= value <= upper
        if not inside:
            self.misses.append(label)
        print(f"{label:<72}{value:>10.3f}   [{lower:g}, {upper:g}]{'' if inside else '   MISS'}", flush=True)
        return inside

    def hold(self, label, value, lower=-float("inf"), upper=float("inf")):
        """Print a figure beside its limits, remember a miss, and keep both for the manual."""
        inside = self.hold_time(label, value, lower, upper)
        figure = f"{value:.3g}" if inside else f"**{value:.3g}, a miss**"
        self.checks.append((self.part, label.strip(), figure, _allowed(lower, upper), inside))

    def record(self, section, command):
        """Write the rows and checks so far into their `section` of the validation page, and forget them."""
        tables = [pages.table(header, [row.values() for row in rows]) for header, rows in groupby(self.rows, list)]
        if self.checks:
            tables.append(_table_of_checks(self.checks, folded=len(self.checks) > _MOST_CHECKS_SHOWN))
        pages.record("validation", section, "\n\n".join(tables), command)
        self.rows.clear()
        self.checks.clear()


def _allowed(lower, upper):
    if lower == -float("inf"):
        return "" if upper == float("inf") else f"≤ {upper:.4g}"
    return f"≥ {lower:.4g}" if upper == float("inf") else f"{lower:.4g} to {upper:.4g}"


def _table_of_checks(checks, folded):
    """Return the checks in Markdown, with a column for their part if there are several."""
    first = 0 if len({check[0] for check in checks}) > 1 else 1
    table = pages.table(["Part", "Check", "Value", "Tolerance"][first:], [check[first:-1] for check in checks])
    if not folded:
        return table
    passed = [inside for *_, allowed, inside in checks if allowed]
    summary = f"{sum(passed)} of {len(passed)} checks are within their tolerances"
    return f'<details markdown="1">\n<summary>{summary}</summary>\n\n{table}\n\n</details>'


def add_record_option(parser):
    """Give a script's parser the option `--record`."""
    pages.add_record_option(parser, "validation")


def command_line(parser, arguments):
    """Return the command that repeats this run, with the options that were changed but no output folder."""
    script = f"python -m tools.validation.{Path(sys.argv[0]).stem}"
    return " ".join([script, *pages.changed_options(parser, arguments)])


def estimate(summary, name):
    """Return a parameter's "mean ± standard deviation", to the second digit of the latter."""
    figures = summary["parameters"][name]
    decimals = max(0, 1 - int(f"{figures['std']:e}".partition("e")[2]))
    return f"{figures['mean']:.{decimals}f} ± {figures['std']:.{decimals}f}"


def shift(summary, name, truth=None):
    """(mean − truth) / σ; the truth is the fiducial value unless it is given."""
    figures = summary["parameters"][name]
    return (figures["mean"] - (summary["fiducial"][name] if truth is None else truth)) / figures["std"]


def width(summary, name):
    return summary["parameters"][name]["std"]


def largest_shift(summary, other, names):
    """The largest difference between two fits' means, in the first one's σ."""
    return max(abs(shift(summary, name, other["parameters"][name]["mean"])) for name in names)


def main(description, parts, sections=None):
    """Run the `parts` named on the command line, or all of them; exit 1 after any miss.

    Args:
        sections: The parts that make up each of the script's sections of the validation page, by name. By default the
            script has one section, with all its parts.
    """
    script = Path(sys.argv[0]).stem
    by_name = {part.__name__: part for part in parts}
    sections = {f"{script}.{name}": members for name, members in sections.items()} if sections else {script: parts}
    parser = argparse.ArgumentParser(
        description=description, epilog="With --record, a part brings the others of its section with it."
    )
    parser.add_argument("parts", nargs="*", help=f"any of {', '.join(by_name)}")
    parser.add_argument("--ranks", type=int, default=_USUAL_RANKS)
    parser.add_argument("--runs", type=int, help="sampler runs a fit; fewer than the default 4 are quicker and noisier")
    parser.add_argument("--output", type=Path, default=Path("runs") / script)
    add_record_option(parser)
    arguments = parser.parse_args()
    names = vars(arguments).pop("parts") or by_name
    if unknown := [name for name in names if name not in by_name]:
        parser.error(f"there is no part '{unknown[0]}'; choose from {', '.join(by_name)}")
    chosen = [by_name[name] for name in names]
    arguments.output.mkdir(parents=True, exist_ok=True)
    validation = Validation(arguments.output.resolve(), arguments.ranks, arguments.runs)

    for section, members in sections.items() if arguments.record else ():
        if set(members) & set(chosen):
            _run(validation, members)
            named = [part.__name__ for part in members if members != parts]
            validation.record(section, " ".join([command_line(parser, arguments), *named]))
            chosen = [part for part in chosen if part not in members]
    _run(validation, chosen)
    sys.exit(f"\n{len(validation.misses)} miss(es)" if validation.misses else 0)


def _run(validation, parts):
    for part in parts:
        print(f"\n{part.__doc__}", flush=True)
        validation.part = part.__name__
        part(validation)
