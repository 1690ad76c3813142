"""Start programs as users do, under mpirun or on their own; or call the command line here, which is quicker."""

import os
import subprocess
import sys
from contextlib import chdir
from pathlib import Path
from unittest.mock import patch

from typer.testing import CliRunner

from hpclss.cli import app
from hpclss.runner import job

BIN = Path(sys.executable).parent
HPCLSS = BIN / "hpclss"
# Open MPI refuses root and more ranks than cores, and warns of networks that one node lacks. MPICH ignores these.
_PERMISSIVE = {
    "OMPI_ALLOW_RUN_AS_ROOT": "1",
    "OMPI_ALLOW_RUN_AS_ROOT_CONFIRM": "1",
    "OMPI_MCA_btl": "^tcp",
    "OMPI_MCA_osc": "^ucx",
    "PRTE_MCA_rmaps_default_mapping_policy": ":oversubscribe",
}
# As it was before any test started MPI in this process.
ENVIRONMENT = os.environ | _PERMISSIVE | {"PATH": f"{BIN}{os.pathsep}{os.environ['PATH']}"}


def start(*command, ranks=1, cwd=None, environment=None):
    launcher = ["mpirun", "-n", ranks] if ranks > 1 else []
    return subprocess.Popen(
        [str(word) for word in (*launcher, *command)],
        cwd=cwd,
        env=ENVIRONMENT | (environment or {}),
        stdin=subprocess.DEVNULL,
        stdout=subprocess.PIPE,
        stderr=subprocess.PIPE,
        text=True,
    )


def finish(process, timeout=400):
    try:
        output, errors = process.communicate(timeout=timeout)
    except subprocess.TimeoutExpired:
        process.terminate()
        raise
    return subprocess.CompletedProcess(process.args, process.returncode, output, errors)


def run(*command, **options):
    return finish(start(*command, **options))


def _reraise(error):
    job._die_after(0)
    job._signals.close()
    raise error


def call(*words, cwd="."):
    """Run one command of hpclss in this process, where a fault raises its exception and does not end the process."""
    with chdir(cwd), patch.object(job, "_abort", _reraise):
        result = CliRunner().invoke(app, [str(word) for word in words], catch_exceptions=False)
    return subprocess.CompletedProcess(words, result.exit_code, result.stdout, result.stderr)
