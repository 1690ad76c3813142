"""The manual's examples run, and its reference is the schema's."""

import re
import runpy
import shlex
import sys
from pathlib import Path

import numpy as np
import pytest
from launch import run

from hpclss import Cosmology
from hpclss.measure.catalogue import to_redshift_space
from hpclss.mocks import Recipe, generate

ROOT = Path(__file__).parents[1]


def blocks(page, language):
    return re.findall(rf"^```{language}\n(.*?)^```", (ROOT / "docs" / page).read_text(), re.DOTALL | re.MULTILINE)


def test_the_parameter_reference_is_current():
    assert (
        runpy.run_path(ROOT / "tools/dev/write_reference.py")["render"]() == (ROOT / "docs/parameters.md").read_text()
    )


def test_the_python_examples(tmp_path):
    result = run(sys.executable, "-c", "\n".join(blocks("python.md", "python")), cwd=tmp_path)
    assert result.returncode == 0, result.stderr


def test_the_tutorial(tmp_path):
    (tmp_path / "analysis.yaml").write_text(*blocks("tutorial.md", "yaml"))
    (tmp_path / "boxes").mkdir()
    linear = Cosmology(h=0.6736, omega_b=0.02237, omega_cdm=0.12, ln10As=3.0364, n_s=0.9649).linear(0.8)
    recipe = Recipe(box_size=400, nbar=5e-4, b1=2.0, velocity_to_distance=0.0115)
    for number in range(1, 41):
        galaxies = to_redshift_space(generate(linear, recipe, number), "z", recipe.velocity_to_distance)
        np.save(tmp_path / f"boxes/box{number}.npy", galaxies.positions)
    for line in "".join(blocks("tutorial.md", "sh")).splitlines():
        result = run(*shlex.split(line), cwd=tmp_path)
        assert result.returncode == 0, result.stderr
    assert list((tmp_path / "results").rglob("*.html"))


@pytest.mark.parametrize(
    "page", [ROOT / "README.md", *sorted((ROOT / "docs").glob("*.md"))], ids=lambda page: page.name
)
def test_links_lead_somewhere(page):
    for target in re.findall(r"\]\((?!http|#)([^)#]+)", page.read_text()):
        assert (page.parent / target).exists(), target
