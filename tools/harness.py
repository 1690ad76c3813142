"""What the validation scripts share: run hpclss as a user would, and hold figures against their limits."""

import argparse
import json
import subprocess
import sys
import time
from dataclasses import dataclass, field
from pathlib import Path

from hpclss.runner.job import FINISHED, UNTRUSTED

ROOT = Path(__file__).resolve().parents[1]


@dataclass
class Validation:
    """Runs share one output folder, so that they share their CLASS runs and a second pass is quick."""

    output: Path
    ranks: int
    runs: int | None
    misses: list = field(default_factory=list)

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

    def hold(self, label, value, lower=-float("inf"), upper=float("inf")):
        """Print a figure beside its limits, and remember a miss."""
        inside = lower <= value <= upper
        if not inside:
            self.misses.append(label)
        print(f"{label:<72}{value:>10.3f}   [{lower:g}, {upper:g}]{'' if inside else '   MISS'}", flush=True)


def shift(summary, name, truth=None):
    """(mean − truth) / σ; the truth is the fiducial value unless it is given."""
    figures = summary["parameters"][name]
    return (figures["mean"] - (summary["fiducial"][name] if truth is None else truth)) / figures["std"]


def width(summary, name):
    return summary["parameters"][name]["std"]


def largest_shift(summary, other, names):
    """The largest difference between two fits' means, in the first one's σ."""
    return max(abs(shift(summary, name, other["parameters"][name]["mean"])) for name in names)


def main(description, parts):
    """Run the `parts` named on the command line, or all of them; exit 1 after any miss."""
    by_name = {part.__name__: part for part in parts}
    parser = argparse.ArgumentParser(description=description)
    parser.add_argument("parts", nargs="*", help=f"any of {', '.join(by_name)}")
    parser.add_argument("--ranks", type=int, default=2)
    parser.add_argument("--runs", type=int, help="sampler runs a fit; fewer than the default 4 are quicker and noisier")
    parser.add_argument("--output", type=Path, default=Path("runs") / Path(sys.argv[0]).stem)
    arguments = parser.parse_args()
    arguments.output.mkdir(parents=True, exist_ok=True)
    validation = Validation(arguments.output.resolve(), arguments.ranks, arguments.runs)
    for name in arguments.parts or by_name:
        print(f"\n{by_name[name].__doc__}", flush=True)
        by_name[name](validation)
    sys.exit(f"\n{len(validation.misses)} miss(es)" if validation.misses else 0)
