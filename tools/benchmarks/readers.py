"""Time each catalogue reader on one box, beside the usual library and the measurement that follows, on one core.

    tools/env python -m tools.benchmarks.readers

Each file is read from the page cache, so the times are the processor's and not the disk's. It needs 0.7 GB in TMPDIR.
"""

import io
import os
import tempfile
import time
from functools import partial
from pathlib import Path

from tools import pages, workloads

os.environ |= workloads.ONE_CORE_A_RANK

import h5py
import numpy as np
from astropy.table import Table

from hpclss import measure_power
from hpclss.formats.catalogues.box import read_catalogue
from hpclss.formats.catalogues.layout import CatalogueLayout

BOX_SIZE = 2000.0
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
    np.savetxt(block, table[: len(table) // REPEATS], form)
    path.write_bytes(block.getvalue() * REPEATS)


def write_abacus_hod(path, table):
    block, text = Table(table[: len(table) // REPEATS].astype(float), names=NAMES), io.StringIO()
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


def cases_of(table):
    """Return each file's label and name, how to write it, and the usual library's name and reader."""
    records = np.rec.fromarrays(table.T, names=NAMES)
    columns = {name: records[name] for name in NAMES}
    loadtxt = ("`numpy.loadtxt`", partial(np.loadtxt, usecols=(0, 1, 2, 5)))
    return [
        ("EZmock text, 8 digits", "ezmock.txt", partial(write_text, table=table, form="%.8g"), *loadtxt),
        ("Text in aligned columns", "aligned.txt", partial(write_text, table=table, form="%14.6f"), *loadtxt),
        ("AbacusHOD ECSV, 17 digits", "hod.ecsv", partial(write_abacus_hod, table=table), "`numpy.loadtxt`", load_ecsv),
        ("`.npy`", "array.npy", partial(np.save, arr=table), "`numpy.load`", np.load),
        ("HDF5, compound", "compound.h5", partial(write_hdf5, datasets={"galaxies": records}), "h5py", load_hdf5),
        ("HDF5, columns", "columns.h5", partial(write_hdf5, datasets=columns), "h5py", load_hdf5),
        ("FITS", "table.fits", Table(records).write, "astropy", Table.read),
    ]


def main():
    parser = workloads.arguments_of(__doc__)
    parser.add_argument("--points", type=workloads.positive(int), default=4_000_000)
    pages.add_record_option(parser, "speed")
    arguments = parser.parse_args()
    rng, shape = np.random.default_rng(0), (arguments.points, 3)
    table = np.c_[rng.uniform(0, BOX_SIZE, shape), rng.normal(0, 300, shape)].astype(np.float32)
    positions, edges = table[:, :3].copy(), np.linspace(0, 0.4, 81)
    measuring = seconds(lambda: measure_power(positions, BOX_SIZE, edges, threads=1))
    rows = []
    with tempfile.TemporaryDirectory() as folder:
        for label, name, write, library, load in cases_of(table):
            write(path := Path(folder) / name)
            ours = seconds(partial(read_catalogue, path, CatalogueLayout(), "z"))
            theirs = seconds(partial(load, path), rounds=1)
            rows.append([label, f"{path.stat().st_size / 1e6:.0f}", f"{ours:.2f} s", f"{library} {theirs:.2f} s"])
            path.unlink()
    method = (
        f"Processor time on one core for {arguments.points:,} points with one velocity, read from the page cache."
        f" Measuring their power spectrum to k = 0.4 h/Mpc takes {measuring:.2f} s."
    )
    header = ["File", "MB", "hpclss", "The usual library"]
    pages.show_benchmark("readers", [method, pages.table(header, rows)], parser, arguments)


if __name__ == "__main__":
    main()
