"""Patches of sky that were measured apart, such as DESI's two caps, as one measurement: Σ A_i P_i / Σ A_i."""

from collections.abc import Sequence
from dataclasses import replace

import numpy as np

from hpclss.core import Array
from hpclss.errors import InputError
from hpclss.survey.spectrum import SurveySpectrum
from hpclss.survey.window import SurveyWindow, match_window


def patch_shares(spectra: Sequence[SurveySpectrum]) -> Array:
    """Each patch's A over their sum. The effective redshift of the whole is the mean of the patches' with these."""
    if not spectra:
        raise InputError("there is no spectrum to combine")
    first = spectra[0]
    for other in spectra[1:]:
        same_bins = other.edges.shape == first.edges.shape and np.allclose(other.edges, first.edges)
        if not (same_bins and (other.ells, other.theta_cut, other.cross) == (first.ells, first.theta_cut, first.cross)):
            raise InputError("patches can be combined only if they have the same bins, multipoles and θ-cut")
    norms = np.array([spectrum.norm for spectrum in spectra])
    return norms / norms.sum()


def combine_spectra(spectra: Sequence[SurveySpectrum]) -> SurveySpectrum:
    """One spectrum for all the patches. Its `weight` is the root of the sum of their squares, and it has no box."""
    shares = patch_shares(spectra)
    weights = np.array([spectrum.weight for spectrum in spectra])
    return replace(
        spectra[0],
        k=shares @ [spectrum.k for spectrum in spectra],
        modes=np.sum([spectrum.modes for spectrum in spectra], axis=0),
        poles=np.tensordot(shares, [spectrum.poles for spectrum in spectra], axes=1),
        shot_noise=float(shares @ [spectrum.shot_noise for spectrum in spectra]),
        random_shot_noise=float(shares @ [spectrum.random_shot_noise for spectrum in spectra]),
        norm=sum(spectrum.norm for spectrum in spectra),
        alpha=float(weights.sum() / np.sum(weights / [spectrum.alpha for spectrum in spectra])),
        weight=float(np.linalg.norm(weights)),
        box=None,
    )


def combine_windows(windows: Sequence[SurveyWindow], spectra: Sequence[SurveySpectrum]) -> SurveyWindow:
    """The window of `combine_spectra`, from each patch's own."""
    whole, shares = combine_spectra(spectra), patch_shares(spectra)
    windows = [match_window(window, spectrum) for window, spectrum in zip(windows, spectra, strict=True)]
    if len({window.constraint for window in windows}) > 1:
        raise InputError("patches can be combined only if their windows have the same integral constraint")
    return replace(
        windows[0],
        k=whole.k,
        modes=whole.modes,
        matrix=np.tensordot(shares, [window.matrix for window in windows], axes=1),
        offset=np.tensordot(shares, [window.offset for window in windows], axes=1),
        norm=whole.norm,
        weight=whole.weight,
        shot_noise=whole.shot_noise,
    )


def combine_covariances(covariances: Sequence[Array], spectra: Sequence[SurveySpectrum]) -> Array:
    """The covariance of `combine_spectra`, for patches that are independent."""
    return np.tensordot(patch_shares(spectra) ** 2, covariances, axes=1)
