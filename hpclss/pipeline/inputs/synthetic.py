"""Data from the model itself."""

from dataclasses import replace
from itertools import combinations_with_replacement

import numpy as np

from hpclss.config.analysis import Analysis
from hpclss.config.inputs import Synthetic
from hpclss.config.suites import MOST_BINS, MOST_SHELLS
from hpclss.config.tracers import TracerObservable
from hpclss.core import Array, Measurement
from hpclss.cosmology import LinearTheory, solve_once
from hpclss.cosmology.parameters import CosmologyParameters
from hpclss.formats.binning import from_columns, rows_inside
from hpclss.numerics.triangles import in_triangle_bins
from hpclss.parameters import full_name
from hpclss.pipeline.inputs.box_modes import box_side
from hpclss.pipeline.review.declared import distance_cosmology
from hpclss.theory.basis import REAL_SPACE
from hpclss.theory.bispectrum.model import OWN_PARAMETERS, BispectrumModel
from hpclss.theory.lattice import contradiction, in_box, mean_wavenumbers
from hpclss.theory.model import Model, box_bands, model_of, resummation_of
from hpclss.theory.quantities import acoustic_scales


def linear_theory(analysis: Analysis, cosmology: CosmologyParameters) -> LinearTheory:
    """Solve `cosmology` at the redshifts of all tracers, so that they share one CLASS run."""
    return solve_once(cosmology, tuple(sorted(analysis.redshifts)))


def _theories(analysis: Analysis, tracer: TracerObservable, source: Synthetic) -> tuple[LinearTheory, LinearTheory]:
    """Return the linear theory of the true cosmology, and of the one in which distances are measured."""
    truth = linear_theory(analysis, analysis.cosmology.fiducial.replacing(source.cosmology))
    return truth, linear_theory(analysis, distance_cosmology(analysis, tracer))


def _acoustic_scales(analysis: Analysis, tracer: TracerObservable, source: Synthetic) -> Measurement:
    scales = acoustic_scales(*_theories(analysis, tracer, source), tracer.z)
    return from_columns({name: [scales[name]] for name in source.quantities}, None)


def _bins(tracer: TracerObservable, width: float, most: int) -> Array:
    """Return the bins with edges at multiples of `width` whose centres lie in the tracer's range."""
    if (count := np.ceil(tracer.range[1] / width) + 1) > most:
        raise ValueError(f"bin_width gives more than {most} bins")
    bins = width * (np.arange(count)[:, None] + [0, 1])
    if not (bins := bins[rows_inside(bins, tracer.range)]).size:
        raise ValueError(f"no bin has its centre in {list(tracer.range)}")
    return bins


def _bispectrum(analysis: Analysis, tracer: TracerObservable, source: Synthetic) -> Measurement:
    """Return the bispectrum without Poisson noise, in each bin whose centres form a triangle."""
    assert source.bin_width
    shells = _bins(tracer, source.bin_width, MOST_SHELLS)
    bins = shells[np.array([each[::-1] for each in combinations_with_replacement(range(len(shells)), 3)])]
    centres = bins.mean(axis=2)
    bins = bins[centres[:, 0] <= centres[:, 1:].sum(axis=1) * (1 + 1e-12)]
    settings, shot_noise = analysis.model, 1 / tracer.nbar if tracer.nbar else 0.0
    model = BispectrumModel(
        in_triangle_bins(bins), (0, 2, 4), settings.basis, resummation_of(settings), None, shot_noise
    )
    truth, fiducial = _theories(analysis, tracer, source)
    poles = model(truth.spectrum(tracer.z), source.parameters, *truth.distortion(fiducial, tracer.z))
    return Measurement("bispectrum", model.ells, bins, bins.mean(axis=2), poles, poisson=False)


def _parameters(analysis: Analysis, tracer: TracerObservable, source: Synthetic, model: Model) -> dict[str, float]:
    """Return those of a spectrum. A cross-spectrum takes the biases that it does not give from its tracers' data."""
    inherited = {
        full_name(each.tracer, name): value
        for each in analysis.observables.values()
        if each.tracer in (tracer.cross or ()) and each.data.synthetic
        for name, value in each.data.synthetic.parameters.items()
    }
    parameters = {name: value for name, value in inherited.items() if name in model.parameters}
    parameters |= {name: value for name, value in source.parameters.items() if name not in OWN_PARAMETERS}
    for other in tracer.cross or ():
        if full_name(other, "b1") not in parameters:
            raise ValueError(f"parameters: give {other}.b1 and its other biases, since its own data are not synthetic")
    return parameters


def synthesise(analysis: Analysis, tracer: TracerObservable, source: Synthetic) -> Measurement:
    """Return the noiseless model over the tracer's range, distorted as a survey would see it."""
    if source.observable == "bao":
        return _acoustic_scales(analysis, tracer, source)
    if source.observable == "bispectrum":
        return _bispectrum(analysis, tracer, source)
    assert source.bin_width
    bins = _bins(tracer, source.bin_width, MOST_BINS)
    mean_scale = 0.75 * np.diff(bins**4)[:, 0] / np.diff(bins**3)[:, 0]
    blank = Measurement(
        source.observable, (0,) if source.observable in REAL_SPACE else (0, 2, 4), bins, mean_scale, np.zeros(0)
    )
    side = box_side(tracer, blank, None)
    if side and not contradiction(blank, side):
        bands = in_box(blank, side, None if tracer.cross else tracer.nbar)
        blank = replace(blank, scale=mean_wavenumbers(bins, side))
    else:
        bands = box_bands(source.observable, blank.ells, bins)
    model = model_of(analysis.model, source.observable, blank.ells, bands, tracers=tracer.cross)
    truth, fiducial = _theories(analysis, tracer, source)
    distortion = () if source.observable in REAL_SPACE else truth.distortion(fiducial, tracer.z)
    parameters = _parameters(analysis, tracer, source, model)
    return replace(blank, poles=model(truth.spectrum(tracer.z), parameters, *distortion))
