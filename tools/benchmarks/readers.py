"""Time each catalogue reader on 4M points, beside the usual library and the measurement that follows, on one core.

    tools/env python -m tools.benchmarks.readers

Each file is read from the page cache, so the times are the processor's and not the disk's. It needs 0.7 GB in TMPDIR.
"""

import io
import os
import tempfile
import time
from functools import partial
from pathlib import Path

os.environ |= dict.fromkeys(["OMP_NUM_THREADS", "OPENBLAS_NUM_THREADS", "MKL_NUM_THREADS"], "1")

import h5py
import numpy as np
from astropy.table import Table

from hpclss import measure_power
from hpclss.formats.catalogues.box import read_catalogue
from hpclss.formats.catalogues.layout import CatalogueLayout

POINTS, BOX_SIZE = 4_000_000, 2000.0
NAMES = ["x", "y", "z", "vx", "vy", "vz"]
REPEATS = 20  # a text file is one block of lines this many times, which is quicker to write and no quicker to read


def seconds(call, rounds=3):
    """The least processor time of some calls."""
    times = []
    for _ in range(rounds):
        start = time.process_time()
        call()
        times.append(time.process_time() - start)
    return min(times)


def write_text(path, table, form):
    block = io.BytesIO()
    np.savetxt(block, table[: POINTS // REPEATS], form)
    path.write_bytes(block.getvalue() * REPEATS)


def write_abacus_hod(path, table):
    block, text = Table(table[: POINTS // REPEATS].astype(float), names=NAMES), io.StringIO()
    block["mass"], block["id"] = 968533367710.0, 10005000000
    block.write(text, format="ascii.ecsv")
    header, names, rows = text.getvalue().partition(" ".join(block.colnames) + "\n")
    path.write_text(header + names + rows * REPEATS)


def write_hdf5(path, datasets):
    with h5py.File(path, "w") as file:
        file.update(datasets)


def load_hdf5(path):
    with h5py.File(path) as file:
        return [dataset[()] for dataset in file.values()]


def load_ecsv(path):
    with path.open() as file:
        next(line for line in file if not line.startswith("#"))
        return np.loadtxt(file, usecols=(0, 1, 2, 5))


def main():
    rng = np.random.default_rng(0)
    table = np.c_[rng.uniform(0, BOX_SIZE, (POINTS, 3)), rng.normal(0, 300, (POINTS, 3))].astype(np.float32)
    records = np.rec.fromarrays(table.T, names=NAMES)
    cases = {
        "ezmock.txt": (partial(write_text, table=table, form="%.8g"), partial(np.loadtxt, usecols=(0, 1, 2, 5))),
        "aligned.txt": (partial(write_text, table=table, form="%14.6f"), partial(np.loadtxt, usecols=(0, 1, 2, 5))),
        "abacus_hod.ecsv": (partial(write_abacus_hod, table=table), load_ecsv),
        "array.npy": (partial(np.save, arr=table), np.load),
        "compound.h5": (partial(write_hdf5, datasets={"galaxies": records}), load_hdf5),
        "columns.h5": (partial(write_hdf5, datasets={name: records[name] for name in NAMES}), load_hdf5),
        "table.fits": (Table(records).write, Table.read),
    }
    positions, edges = table[:, :3].copy(), np.linspace(0, 0.4, 81)
    measuring = seconds(lambda: measure_power(positions, BOX_SIZE, edges, threads=1))
    print(f"measuring to k = 0.4 takes {measuring:.2f} s\n{'':16}{'MB':>5}{'hpclss':>9}{'library':>9}")
    with tempfile.TemporaryDirectory() as folder:
        for name, (write, load) in cases.items():
            write(path := Path(folder) / name)
            ours = seconds(partial(read_catalogue, path, CatalogueLayout(), "z"))
            theirs = seconds(partial(load, path), rounds=1)
            print(f"{name:16}{path.stat().st_size / 1e6:5.0f}{ours:7.2f} s{theirs:7.2f} s", flush=True)
            path.unlink()


if __name__ == "__main__":
    main()
