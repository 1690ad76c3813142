"""How a script writes what it measured into the manual's speed or validation page."""

import os
import re
from pathlib import Path

DOCS = Path(__file__).resolve().parents[1] / "docs"


def table(header, rows):
    """Return a Markdown table."""
    lines = [header, ["---"] * len(header), *rows]
    return "\n".join("| " + " | ".join(str(cell).replace("|", r"\|") for cell in line) + " |" for line in lines)


def machine():
    """Return the count and the model of this machine's processors."""
    model = re.search(r"model name\s*: (.*)", Path("/proc/cpuinfo").read_text())[1]
    return f"{os.cpu_count()} cores ({model})"


def record(page, section, text, command):
    """Replace one `section` of `docs/{page}.md` by `text` and the `command` that measured it. A new one goes last."""
    path = DOCS / f"{page}.md"
    opening, closing = f"<!-- measured: {section} -->", "<!-- end -->"
    block = f"{opening}\n\n{text}\n\nFrom `{command}`, on {machine()}.\n\n{closing}"
    before, found, rest = path.read_text().partition(opening)
    path.write_text(before + block + rest.partition(closing)[2] if found else f"{before}\n{block}\n")
