"""Run the manual's guides as a reader would, and put their figures and printed output back into the pages.

    python -m tools.dev.guides [PAGE ...]

A guide's fenced blocks are its steps. One whose first line is a comment with a file's name is saved as that file. An
`sh` block is run by the shell, and the other `python` blocks are the cells of one session. A `text` block shows what
the step before it printed. An image `figures/NAME.png` is the file `NAME.png` that the guide makes.
"""

import argparse
import re
import subprocess
import sys
import tempfile
from pathlib import Path

from PIL import Image

from tools.pages import DOCS

GUIDES = sorted(DOCS.glob("guide-*.md"))
_BLOCK = re.compile(r"^```(?P<language>\w+)\n(?P<code>.*?)^```", re.DOTALL | re.MULTILINE)
_FILE_NAME = re.compile(r"# (\w+\.\w+)\n")
_PROGRESS_BAR = re.compile(r"^.*\d+% \|.*\n", re.MULTILINE)
_NUISANCE_ROWS = re.compile(r"(^\w+\.(?!b1 |log_lambda)\w+ .*\n)+", re.MULTILINE)
_END_OF_CELL = "\f"
_COLOURS = 64  # in a figure, which keeps its file small


def _run(words, folder, environment):
    """Return what a command printed. A failure raises a RuntimeError with all of its output."""
    process = subprocess.run(
        words, cwd=folder, env=environment, stdin=subprocess.DEVNULL, capture_output=True, text=True, check=False
    )
    if process.returncode:
        raise RuntimeError(f"{words[-1]}\nexited with {process.returncode}:\n{process.stdout}{process.stderr}")
    return process.stdout


def follow(page, folder, environment=None):
    """Take the steps of a guide in `folder`, and return what each block of the page printed."""
    printed, cells = {}, {}
    for number, block in enumerate(_BLOCK.finditer(page.read_text())):
        if name := _FILE_NAME.match(block["code"]):
            (folder / name[1]).write_text(block["code"])
        elif block["language"] == "sh":
            printed[number] = _run(["bash", "-ec", block["code"]], folder, environment)
        elif block["language"] == "python":
            cells[number] = f"{block['code']}print(end={_END_OF_CELL!r})\n"
    if cells:
        outputs = _run([sys.executable, "-c", "".join(cells.values())], folder, environment).split(_END_OF_CELL)
        printed |= dict(zip(cells, outputs[:-1], strict=True))
    return printed


def figures_of(page):
    """Return the file names of a guide's figures."""
    return re.findall(r"!\[[^\]]*\]\(figures/(\w+\.png)\)", page.read_text())


def _abridged(output):
    """Return `output` without its progress bars, and with dots for the rows of most nuisance parameters."""
    lines = _NUISANCE_ROWS.sub("...\n", _PROGRESS_BAR.sub("", output)).strip("\n").splitlines()
    return "".join(f"{line.rstrip()}\n" for line in lines)


def with_output(page, printed):
    """Return the guide's text with each `text` block replaced by what the step before it printed."""
    text = page.read_text()
    for number, block in reversed(list(enumerate(_BLOCK.finditer(text)))):
        if block["language"] == "text":
            text = text[: block.start("code")] + _abridged(printed[number - 1]) + text[block.end("code") :]
    return text


def refresh(page):
    """Run one guide, and rewrite its output and its figures."""
    with tempfile.TemporaryDirectory() as name:
        folder = Path(name)
        page.write_text(with_output(page, follow(page, folder)))
        for figure in figures_of(page):
            Image.open(folder / figure).convert("RGB").quantize(_COLOURS).save(DOCS / "figures" / figure, optimize=True)


if __name__ == "__main__":
    parser = argparse.ArgumentParser(description=__doc__, formatter_class=argparse.RawDescriptionHelpFormatter)
    parser.add_argument("pages", nargs="*", type=Path, default=GUIDES)
    for guide in parser.parse_args().pages:
        refresh(guide)
