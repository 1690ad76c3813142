import os
from pathlib import Path

import pytest


def pytest_runtest_setup(item):
    if item.get_closest_marker("multinest"):
        from hpclss.inference.samplers import multinest

        if reason := multinest.why_missing():
            pytest.skip(reason)


@pytest.fixture(scope="session")
def data():
    """The folder of public measurements, which is not part of the project."""
    folder = os.environ.get("HPCLSS_DATA")
    if not folder or not Path(folder).is_dir():
        pytest.skip("HPCLSS_DATA does not name the folder of public measurements (see docs/data.md)")
    return Path(folder).resolve()
