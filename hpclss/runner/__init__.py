"""Where tasks run, and where their results are kept. Only `runner.mpi` imports mpi4py."""
