"""How a script writes what it measured into a page of the manual.

A section lies between `<!-- measured: NAME -->` and `<!-- end -->`. Its heading and its method stand above it, and are
written by hand. A script that has no `--record` of its own can have its printed output recorded:

    python -m tools.pages speed scaling python -m tools.benchmarks.scaling --ranks 1 2
"""

import argparse
import os
import re
import shlex
import subprocess
from pathlib import Path

DOCS = Path(__file__).resolve().parents[1] / "docs"


def table(header, rows):
    """Return a Markdown table."""
    lines = [header, ["---"] * len(header), *rows]
    return "\n".join("| " + " | ".join(str(cell).replace("|", r"\|") for cell in line) + " |" for line in lines)


def machine():
    """Return the count and the model of this machine's processors."""
    model = re.search(r"model name\s*: (.*)", Path("/proc/cpuinfo").read_text())
    return f"{os.cpu_count()} cores ({model[1] if model else os.uname().machine})"


def record(page, section, text, command):
    """Replace one `section` of `docs/{page}.md` by `text` and the `command` that measured it. A new one goes last."""
    path = DOCS / f"{page}.md"
    opening, closing = f"<!-- measured: {section} -->", "<!-- end -->"
    block = f"{opening}\n\n{text}\n\nRecorded by `{command}`, on {machine()}.\n\n{closing}"
    before, found, rest = path.read_text().partition(opening)
    path.write_text(before + block + rest.partition(closing)[2] if found else f"{before}\n{block}\n")


def changed_options(parser, arguments, but=()):
    """Return the words of each option that differs from its default, but for folders and those named in `but`."""
    words = []
    for name, value in vars(arguments).items():
        if name not in ("output", "folder", "record", *but) and value != parser.get_default(name):
            words += [f"--{name.replace('_', '-')}", *map(str, value if isinstance(value, list) else [value])]
    return words


def add_record_option(parser, page):
    """Give a script's parser the option `--record`."""
    parser.add_argument("--record", action="store_true", help=f"write the results into docs/{page}.md")


def show_benchmark(script, paragraphs, parser, arguments, positional=None):
    """Print a benchmark's results, and with `--record` write them into its section of the speed page.

    Args:
        positional: How the recorded command words each positional argument, by name.
    """
    print(text := "\n\n".join(paragraphs))
    if arguments.record:
        positional = positional or {}
        words = [*positional.values(), *changed_options(parser, arguments, but=positional)]
        record("speed", script, text, " ".join([f"python -m tools.benchmarks.{script}", *words]))


def main():
    """Run a command, and record what it prints if it succeeds."""
    parser = argparse.ArgumentParser(description=__doc__, formatter_class=argparse.RawDescriptionHelpFormatter)
    parser.add_argument("page", choices=["speed", "validation"])
    parser.add_argument("section")
    parser.add_argument("command", nargs=argparse.REMAINDER)
    arguments = parser.parse_args()
    if not arguments.command:
        parser.error("give the command whose output is to be recorded")
    printed = subprocess.run(arguments.command, check=True, stdout=subprocess.PIPE, text=True).stdout.strip("\n")
    print(printed)
    record(arguments.page, arguments.section, f"```text\n{printed}\n```", shlex.join(arguments.command))


if __name__ == "__main__":
    main()
