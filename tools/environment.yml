# What conda-forge supplies. tools/env adds the Python packages of pyproject.toml with pip.
channels:
  - conda-forge
  - nodefaults
dependencies:
  - python=3.12
  - pip
  - mpich
  - mpi4py
  - multinest
  - pymultinest
  - c-compiler
  - cxx-compiler
  - make
