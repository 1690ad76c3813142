"""The manual's examples run, its reference is the code's, and the scripts record their results in it."""

import re
import runpy
import sys
from pathlib import Path

import pytest
from launch import run

import hpclss
from hpclss.cli import app
from tools import harness, pages
from tools.dev import write_reference
from tools.validation import mistakes

ROOT = Path(__file__).parents[1]
VALIDATIONS = [path for path in sorted((ROOT / "tools/validation").glob("*.py")) if "__main__" in path.read_text()]


def text_of(page):
    return (ROOT / "docs" / page).read_text()


def blocks(page, language):
    return re.findall(rf"^```{language}\n(.*?)^```", text_of(page), re.DOTALL | re.MULTILINE)


def test_the_parameter_reference_is_current():
    assert write_reference.render() == text_of("parameters.md")


def test_the_table_of_mistakes_is_current_and_its_tests_exist():
    assert mistakes.render() in text_of("consistency.md")
    for case in mistakes.all_cases():
        for file, name in (test.partition("[")[0].split("::") for test in case.tests):
            assert f"def {name}(" in (ROOT / file).read_text()


def test_the_api_reference_has_every_public_name():
    documented = re.findall(r"<!-- ::: \S+\.(\w+) -->", text_of("api.md"))
    assert set(hpclss.__all__) <= set(documented)


def test_every_command_is_in_the_manual():
    for command in app.registered_commands:
        assert f"`{command.name or command.callback.__name__} " in text_of("commands.md")


@pytest.mark.parametrize("page", ["python.md", "measurement.md", "survey-measurement.md"])
def test_the_python_examples(page, tmp_path):
    result = run(sys.executable, "-W", "error::UserWarning", "-c", "\n".join(blocks(page, "python")), cwd=tmp_path)
    assert result.returncode == 0, result.stderr


@pytest.mark.parametrize(
    "page",
    [ROOT / "README.md", ROOT / "CHANGELOG.md", *sorted((ROOT / "docs").glob("*.md"))],
    ids=lambda page: page.name,
)
def test_links_lead_somewhere(page):
    for target in re.findall(r"\]\((?!http|#)([^)#]+)", page.read_text()):
        assert (page.parent / target).exists(), target


@pytest.mark.parametrize("script", VALIDATIONS, ids=lambda script: script.stem)
def test_each_validation_has_its_sections(script, monkeypatch):
    text = text_of("validation.md") + text_of("consistency.md")
    marked = set(re.findall(rf"<!-- measured: ({script.stem}(?:\.\w+)?) -->", text))
    assert marked
    if "main(__doc__" not in re.sub(r"\s", "", script.read_text()):
        assert "add_record_option(parser" in script.read_text()
        return
    recorded = set()

    def collect(description, parts, sections=None):
        recorded.update([f"{script.stem}.{name}" for name in sections] if sections else [script.stem])

    monkeypatch.setattr(harness, "main", collect)
    runpy.run_path(script, run_name="__main__")
    assert recorded == marked


def test_recording_replaces_only_the_sections_that_ran(tmp_path, monkeypatch):
    def first(v):
        v.row("a fit", {"h": harness.estimate({"parameters": {"h": {"mean": 0.67361, "std": 0.00512}}}, "h")})
        v.hold("a shift", 0.25, upper=0.2)

    def second(v):
        v.hold("a width", 1.0, 0.9, 1.1)
        v.hold_time("minutes", 3, upper=5)

    def third(v):
        raise AssertionError("this part was not asked for")

    section = "<!-- measured: check.{} -->\nold {}\n<!-- end -->\n"
    page = tmp_path / "validation.md"
    page.write_text(f"method\n{section.format('both', 1)}more\n{section.format('other', 2)}")
    monkeypatch.setattr(pages, "DOCS", tmp_path)
    monkeypatch.setattr(sys, "argv", ["check.py", "second", "--runs=2", f"--output={tmp_path}", "--record"])
    with pytest.raises(SystemExit, match="1 miss"):
        harness.main("", [first, second, third], {"both": [first, second], "other": [third]})

    text = page.read_text()
    assert text.startswith("method\n") and text.endswith(f"more\n{section.format('other', 2)}")
    assert "| a fit | 0.6736 ± 0.0051 |" in text
    assert "| first | a shift | **0.25, a miss** | ≤ 0.2 |\n| second | a width | 1 | 0.9 to 1.1 |" in text
    assert "`python -m tools.validation.check --runs 2 first second`" in text
    assert "old 1" not in text and "minutes" not in text
