"""The cache of compiled kernels."""

import sys

import pytest
from launch import finish, start
from small_analyses import AMPLITUDE, tracer, write_analysis

import hpclss
from hpclss.numerics import jit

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
CRAY_DVS = """
import fcntl
def flock(*_):
    raise OSError(524, "Unknown error 524")
fcntl.flock = flock
"""
RECORDING = """
import os, sys
log = os.open("touched", os.O_WRONLY | os.O_CREAT)
def record(event, arguments):
    if event.startswith(("open", "os.", "tempfile.")) and "/cache/" in str(arguments[0]):
        os.write(log, f"{event}\\n".encode())
sys.addaudithook(record)
"""


@pytest.fixture
def folder(tmp_path):
    (tmp_path / "callee.py").write_text(CALLEE.format(1))
    (tmp_path / "caller.py").write_text(CALLER)
    return tmp_path


def call(folder, processes=1, cache="cache", before=""):
    options = {"cwd": folder, "environment": {"NUMBA_CACHE_DIR": cache, "PYTHONDONTWRITEBYTECODE": "1"}}
    started = [start(sys.executable, "-c", before + MAIN, processes, **options) for _ in range(processes)]
    results = list(map(finish, started))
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


def test_without_locks_it_is_filled_and_a_later_process_opens_one_file(folder):
    assert call(folder, before=CRAY_DVS) == ["4 1"]
    assert call(folder, before=RECORDING) == ["4 0"]
    assert (folder / "touched").read_text() == "open\n"


def test_what_a_kernel_compiled_for_itself_also_serves_python_and_a_programs_own_numba(folder):
    (folder / "callee.py").write_text(
        "import numpy as np\n"
        + CALLEE.format("np.ones(3).max()")
        + "def plain(x):\n    return np.ones(3).max() + callee(x)"
    )
    program = """
import numba, caller, callee
assert (caller.caller(1), callee.callee(1), numba.njit(callee.plain)(1)) == (4, 2, 3)
"""
    assert call(folder, before=program) == ["4.0 1"]


def test_a_fit_calls_each_expected_kernel_with_the_types_that_it_declares(tmp_path):
    hpclss.run(write_analysis(tmp_path, AMPLITUDE, tracers={"LRG": tracer(0.8)}), ["output=null"])
    assert "hpclss.likelihood.kernels:log_likelihoods" in jit.expected
    for name, (compiled, signature) in jit.expected.items():
        assert compiled.signatures == [signature], name


def test_a_kernel_that_one_process_compiles_ahead_is_not_compiled_by_the_next(folder):
    declared = "from hpclss.numerics.jit import expecting, integers\n@expecting(integers(0))\n@kernel"
    (folder / "caller.py").write_text(CALLER.replace("@kernel", declared))
    ahead = """
import caller
from hpclss.numerics import jit
print(len([jit.compile_expected(name) for name in jit.yet_to_compile()]), end=" ")
"""
    assert call(folder, before=ahead) + call(folder, before=ahead) == ["1 4 1", "0 4 0"]
