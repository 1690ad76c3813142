"""What MkDocs needs to show pages that are written to read well on GitHub."""

import re
from pathlib import Path

from latex2mathml.converter import convert
from mkdocs.structure.files import File

ROOT = Path(__file__).resolve().parents[2]
_EQUATION = re.compile(r"^```math\n(.*?)^```", re.DOTALL | re.MULTILINE)
_DOCSTRING = re.compile(r"^<!-- (::: \S+) -->$", re.MULTILINE)  # as a comment, GitHub does not show it
_LINK_TO_SOURCE = re.compile(r"\[([^\]]+)\]\(\.\./[^)]+\)")


def on_files(files, config):
    """Make the README the home page."""
    text = re.sub(r"\]\((?!docs/|http|#)", "](../", (ROOT / "README.md").read_text())
    files.append(File.generated(config, "index.md", content=text.replace("](docs/", "](")))
    return files


def on_page_markdown(markdown, **_):
    """Set equations as MathML, bring in the docstrings, and drop links to files that the site does not hold."""
    markdown = _EQUATION.sub(lambda match: f"<div>{convert(match[1], display='block')}</div>", markdown)
    return _LINK_TO_SOURCE.sub(r"\1", _DOCSTRING.sub(r"\1\n", markdown))
