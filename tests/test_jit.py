"""The cache of compiled kernels."""

import sys

import pytest
from launch import finish, start

CALLEE = "from hpclss.numerics.jit import kernel\n@kernel\ndef callee(x):\n    return x + {}\n"
CALLER = """
from callee import callee
from hpclss.numerics.jit import kernel
@kernel
def caller(x):
    return 2 * callee(x)
"""
# Each process waits until all have imported the kernel, and prints its result and how often it compiled.
MAIN = """
import os, pathlib, sys, time
from caller import caller
pathlib.Path(f"ready{os.getppid()}-{os.getpid()}").touch()
while len(list(pathlib.Path().glob("ready*"))) < int(sys.argv[1]):
    time.sleep(0.01)
print(caller(1), sum(caller.stats.cache_misses.values()))
"""


@pytest.fixture
def folder(tmp_path):
    (tmp_path / "callee.py").write_text(CALLEE.format(1))
    (tmp_path / "caller.py").write_text(CALLER)
    return tmp_path


def call(folder, processes=1, cache="cache"):
    options = {"cwd": folder, "environment": {"NUMBA_CACHE_DIR": cache, "PYTHONDONTWRITEBYTECODE": "1"}}
    results = list(map(finish, [start(sys.executable, "-c", MAIN, processes, **options) for _ in range(processes)]))
    assert [result.stderr for result in results] == [""] * processes
    return sorted(result.stdout.strip() for result in results)


def test_one_process_compiles_for_all_and_a_changed_callee_is_seen(folder):
    assert call(folder, processes=3) == ["4 0", "4 0", "4 1"]
    (folder / "callee.py").write_text(CALLEE.format(2))
    assert call(folder) == ["6 1"]


def test_a_damaged_cache_is_made_again(folder):
    call(folder)
    for path in (folder / "cache").rglob("*.nb?"):
        path.write_bytes(path.read_bytes()[:50])
    assert call(folder) + call(folder) == ["4 1", "4 0"]


def test_with_nowhere_to_cache_nothing_is_written_beside_the_sources(folder):
    assert call(folder, cache="caller.py/below-a-file") == ["4 1"]
    assert not (folder / "__pycache__").exists()
