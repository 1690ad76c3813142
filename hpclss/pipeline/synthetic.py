"""Data from the model itself."""

from dataclasses import replace

import numpy as np

from hpclss.config.analysis import Analysis
from hpclss.config.inputs import Synthetic
from hpclss.config.suites import MOST_BINS
from hpclss.config.tracers import TracerObservable
from hpclss.core import Measurement
from hpclss.cosmology import LinearTheory, solve_once
from hpclss.cosmology.parameters import CosmologyParameters
from hpclss.formats.binning import from_columns, rows_inside
from hpclss.pipeline.box_modes import box_side
from hpclss.pipeline.declared import distance_cosmology
from hpclss.theory.basis import REAL_SPACE
from hpclss.theory.lattice import contradiction, in_box, mean_wavenumbers
from hpclss.theory.model import box_bands, model_of
from hpclss.theory.quantities import acoustic_scales


def linear_theory(analysis: Analysis, cosmology: CosmologyParameters) -> LinearTheory:
    """Solve `cosmology` at the redshifts of all tracers, so that they share one CLASS run."""
    return solve_once(cosmology, tuple(sorted({each.z for each in analysis.observables.values()})))


def _theories(analysis: Analysis, tracer: TracerObservable, source: Synthetic) -> tuple[LinearTheory, LinearTheory]:
    """Return the linear theory of the true cosmology, and of the one in which distances are measured."""
    truth = linear_theory(analysis, analysis.cosmology.fiducial.replacing(source.cosmology))
    return truth, linear_theory(analysis, distance_cosmology(analysis, tracer))


def _acoustic_scales(analysis: Analysis, tracer: TracerObservable, source: Synthetic) -> Measurement:
    scales = acoustic_scales(*_theories(analysis, tracer, source), tracer.z)
    return from_columns({name: [scales[name]] for name in source.quantities}, None)


def synthesise(analysis: Analysis, tracer: TracerObservable, source: Synthetic) -> Measurement:
    """Return the noiseless model over the tracer's range, distorted as a survey would see it."""
    if source.observable == "bao":
        return _acoustic_scales(analysis, tracer, source)
    assert source.bin_width
    if (count := np.ceil(tracer.range[1] / source.bin_width) + 1) > MOST_BINS:
        raise ValueError(f"bin_width gives more than {MOST_BINS} bins")
    bins = source.bin_width * (np.arange(count)[:, None] + [0, 1])
    if not (bins := bins[rows_inside(bins, tracer.range)]).size:
        raise ValueError(f"no bin has its centre in {list(tracer.range)}")
    mean_scale = 0.75 * np.diff(bins**4)[:, 0] / np.diff(bins**3)[:, 0]
    blank = Measurement(
        source.observable, (0,) if source.observable in REAL_SPACE else (0, 2, 4), bins, mean_scale, np.zeros(0)
    )
    side = box_side(tracer, blank, None)
    if side and not contradiction(blank, side):
        bands = in_box(blank, side, tracer.nbar)
        blank = replace(blank, scale=mean_wavenumbers(bins, side))
    else:
        bands = box_bands(source.observable, blank.ells, bins)
    model = model_of(analysis.model, source.observable, blank.ells, bands)
    truth, fiducial = _theories(analysis, tracer, source)
    distortion = () if source.observable in REAL_SPACE else truth.distortion(fiducial, tracer.z)
    return replace(blank, poles=model(truth.spectrum(tracer.z), source.parameters, *distortion))
