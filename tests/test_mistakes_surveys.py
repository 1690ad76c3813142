"""A survey's objects that would count twice are refused by the command line."""

import h5py
import numpy as np
import pytest
import yaml
from launch import call
from test_survey_suites import CAPS, columns_of, settings, survey_in

GALAXIES, RANDOMS = columns_of(CAPS["NGC"], 4000, 0), columns_of(CAPS["NGC"], 12_000, 1)
FILES = {"NGC_dat": GALAXIES, "NGC_0.ran": RANDOMS}


def repeated(columns, count):
    return {name: np.r_[values, values[:count]] for name, values in columns.items()}


def invoke(folder, suite, *overrides, command="check"):
    (folder / "analysis.yaml").write_text(yaml.safe_dump(settings(suite | {"bin_width": 0.01}) | {"output": "out"}))
    return call(command, "analysis.yaml", *(f"--set={each}" for each in overrides), cwd=folder)


MISTAKES = {
    "rows twice": ({"NGC_dat": repeated(GALAXIES, 4000)}, "NGC_dat.fits: 50.0% of its rows repeat"),
    "parts that overlap": ({"NGC_dat": repeated(GALAXIES, 400)}, "of its rows repeat"),
    "a backup of the galaxies": ({"NGC_dat_old": GALAXIES}, "NGC_dat_old.fits is a duplicate"),
    "a backup of the randoms": ({"NGC_0_old.ran": RANDOMS}, "NGC_0_old.ran.fits is a duplicate"),
    "galaxies among the randoms": ({"NGC_1.ran": GALAXIES}, "NGC_1.ran.fits is a duplicate"),
    "one cap as both": ({"SGC_dat": GALAXIES, "SGC_0.ran": RANDOMS}, "SGC_dat.fits is a duplicate"),
}


@pytest.mark.parametrize("case", MISTAKES)
def test_objects_that_count_twice(tmp_path, case):
    files, cause = MISTAKES[case]
    caps = sorted({name[:3] for name in FILES | files})
    result = invoke(tmp_path, survey_in(tmp_path, FILES | files, caps))
    assert (result.returncode, cause in result.stderr) == (2, True), result.stderr


def test_repeated_randoms_are_found_when_they_are_read(tmp_path):
    result = invoke(tmp_path, survey_in(tmp_path, FILES | {"NGC_0.ran": repeated(RANDOMS, 12_000)}), command="measure")
    assert (result.returncode, "NGC_0.ran.fits: 50.0% of its rows repeat" in result.stderr) == (2, True)


def test_repeats_may_be_allowed(tmp_path):
    suite = survey_in(tmp_path, FILES | {"NGC_dat": repeated(GALAXIES, 400)})
    assert invoke(tmp_path, suite, "suites.sky.survey.caps.NGC.galaxies.allow_repeats=true").returncode == 0


def test_one_file_may_hold_galaxies_and_randoms(tmp_path):
    suite = survey_in(tmp_path, {})
    with h5py.File(tmp_path / "survey.h5", "w") as file:
        for name, columns in {"galaxies": GALAXIES, "randoms": RANDOMS}.items():
            file.create_group(name).update(columns)
            suite["survey"]["caps"]["NGC"][name] = {"files": "survey.h5", "dataset": name}
    assert invoke(tmp_path, suite).returncode == 0
    assert "named twice" in invoke(tmp_path, suite, "suites.sky.survey.caps.NGC.randoms.dataset=galaxies").stderr
