"""The DESI Abacus mocks against PyBird (see reference/README.md)."""

import json
import sys
from pathlib import Path

import pytest
from launch import finish, start

import hpclss
from hpclss.likelihood.gaussian import Likelihood

ROOT = Path(__file__).parents[1]


def test_likelihood_differences(data, tmp_path):
    settings = (f"output={tmp_path}", "theory_error=null", "tracers.*.range=[0.02, 0.2]")
    likelihood = hpclss.load_likelihood(ROOT / "params/desi_abacus.yaml", settings)
    reference = json.loads((ROOT / "tests/reference/abacus.json").read_text())["likelihoods"]
    for block in likelihood.blocks:
        alone = Likelihood([block], {name: likelihood.priors[name] for name in block.inputs})
        cases = reference[block.data.names[0]]
        values = {case: alone([point[name.split(".")[-1]] for name in alone.names]) for case, point in cases.items()}
        for case, point in cases.items():
            expected = point["delta_lnL"]
            assert values[case] - values["truth"] == pytest.approx(expected, abs=0.1 + 0.01 * abs(expected)), case


@pytest.mark.slow
def test_posteriors(data, tmp_path):
    result = finish(
        start(sys.executable, "-m", "tools.validation.abacus", "--output", tmp_path, cwd=ROOT), timeout=3600
    )
    assert result.returncode == 0, result.stdout + result.stderr
