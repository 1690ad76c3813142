"""What mpirun or srun says of this process in its environment. Reading that does not start MPI."""

import os

from hpclss.errors import InputError

# Each launcher's count of tasks and this one's number, most direct first: mpirun in an allocation sees Slurm's too.
_VARIABLES = {
    "OMPI_COMM_WORLD_SIZE": "OMPI_COMM_WORLD_RANK",
    "PMI_SIZE": "PMI_RANK",
    "SLURM_STEP_NUM_TASKS": "SLURM_PROCID",
}


def _size_variable() -> str | None:
    return next((name for name in _VARIABLES if name in os.environ), None)


def launched_as() -> tuple[int, int]:
    """Return this process's rank and the number of ranks, or (0, 1) if no known launcher started it."""
    variable = _size_variable()
    return (int(os.environ.get(_VARIABLES[variable], 0)), int(os.environ[variable])) if variable else (0, 1)


def check_launcher(world_size: int) -> None:
    """Refuse a launch that started several separate one-rank worlds in place of one job."""
    variable = _size_variable()
    if variable and int(os.environ[variable]) != world_size:
        raise InputError(
            f"the launcher started {os.environ[variable]} tasks ({variable}), but MPI sees {world_size}. Use `srun "
            "--mpi=pmi2` (MPICH) or `srun --mpi=pmix` (Open MPI), or the mpirun of the MPI that mpi4py was built with"
        )
