"""The guides work when they are followed as written, and find the truth that they put in."""

import pytest
from launch import ENVIRONMENT

import hpclss
from tools.dev.guides import GUIDES, figures_of, follow, with_output

# Where each guide leaves its last fit.
OUTPUTS = {"guide-boxes": "results", "guide-survey": "results", "guide-python": "forecast"}


@pytest.mark.parametrize("page", GUIDES, ids=lambda page: page.stem)
def test_a_guide_recovers_its_truth(page, tmp_path):
    printed = follow(page, tmp_path, ENVIRONMENT)
    assert "```text\n```" not in with_output(page, printed)
    (figure,) = figures_of(page)
    assert (tmp_path / figure).read_bytes().startswith(b"\x89PNG")

    output = tmp_path / OUTPUTS[page.stem]
    assert (output / "report/report.html").exists()
    result = hpclss.load(output)
    assert not result.cautions
    for name in result.settings["cosmology"]["vary"]:
        figures = result.parameters[name]
        assert abs(figures["mean"] - result.summary["fiducial"][name]) < 2 * figures["std"]


def test_a_failing_step_is_reported(tmp_path):
    page = tmp_path / "guide.md"
    page.write_text("```sh\nfalse\necho too late\n```\n")
    with pytest.raises(RuntimeError, match="exited with 1"):
        follow(page, tmp_path)
