"""Triumvirate's side of `tools.benchmarks.survey`. It reads catalogues from a file, and writes its results there."""

import sys
import time

import numpy as np
import triumvirate
from triumvirate.catalogue import ParticleCatalogue
from triumvirate.dataobjs import Binning
from triumvirate.parameters import ParameterSet, fetch_paramset_template
from triumvirate.threept import compute_bispec_in_gpp_box
from triumvirate.twopt import compute_corrfunc_window, compute_powspec


def options(sides, nodes, space, edges, **settings):
    """Return the `binning` and the `paramset` of a monopole in the bins with these `edges`."""
    template = fetch_paramset_template("dict")
    template["boxsize"] = dict(zip("xyz", np.broadcast_to(sides, 3).tolist(), strict=True))
    template["ngrid"] = dict(zip("xyz", np.broadcast_to(nodes, 3).tolist(), strict=True))
    template["degrees"] = {"ell1": None, "ell2": None, "ELL": 0}
    template.update(assignment="pcs", verbose=60, range=[edges[0], edges[-1]], num_bins=len(edges) - 1, **settings)
    binning = Binning(space, "lin", bin_min=edges[0], bin_max=edges[-1], num_bins=len(edges) - 1)
    return {"binning": binning, "paramset": ParameterSet(param_dict=template)}


def catalogue(table):
    return ParticleCatalogue(*table.T[:3], nz=3e-5, ws=table[:, 3])


def main(path):
    inputs = dict(np.load(path))
    sides, edges = inputs["sides"], inputs["edges"]
    nodes = 2 * np.ceil(sides * edges[-1] / (0.8 * np.pi) / 2).astype(int)
    results = {"version": triumvirate.__version__}

    start = time.process_time()
    settings = options(
        sides, nodes, "fourier", edges, catalogue_type="survey", statistic_type="powspec", interlace=True
    )
    spectrum = compute_powspec(catalogue(inputs["galaxies"]), catalogue(inputs["randoms"]), **settings)
    results["spectrum"] = time.process_time() - start
    results["ratio"] = spectrum["pk_raw"].real / spectrum["pk_shot"][1].real

    start = time.process_time()
    separations = np.linspace(0, sides.min(), 51)
    settings = options(2 * sides, nodes, "config", separations, catalogue_type="random", statistic_type="2pcf-win")
    compute_corrfunc_window(catalogue(inputs["randoms"]), **settings)
    results["window"] = time.process_time() - start

    start = time.process_time()
    kind = {"catalogue_type": "sim", "statistic_type": "bispec", "form": "full"}
    settings = options(
        inputs["box_size"], 80, "fourier", inputs["shells"], degrees={"ell1": 0, "ell2": 0, "ELL": 0}, **kind
    )
    density = len(inputs["box"]) / inputs["box_size"] ** 3
    compute_bispec_in_gpp_box(ParticleCatalogue(*inputs["box"].T, nz=density), **settings)
    results["bispectrum"] = time.process_time() - start
    np.savez(path, **results)


if __name__ == "__main__":
    main(sys.argv[1])
