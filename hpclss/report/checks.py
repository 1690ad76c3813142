"""Figures for the checks of Chudaykin, Ivanov & Simonović (2021): calibration, scans and stability."""

from collections.abc import Mapping

import numpy as np
from matplotlib.figure import Figure

from hpclss.core import Record
from hpclss.report.style import WAVENUMBER

_ENVELOPES = {"calibrated": "calibrated", "envelope1": "envelope 1", "envelope2": "envelope 2"}


def calibration_figure(errors: Mapping[str, Record]) -> Figure:
    """Draw a row for each tracer: the χ² profile with k_fid (Fig. 17), and then its envelopes (Figs. 13-16)."""
    columns = 1 + max(len(set(error["ell"])) for error in errors.values())
    figure = Figure((3.7 * columns, 2.9 * len(errors)), layout="constrained")
    for (profile, *panels), (name, error) in zip(
        figure.subplots(len(errors), columns, squeeze=False), errors.items(), strict=True
    ):
        profile.plot(*error["profile"].values(), "o-", color="black")
        profile.axvline(error["k_fid"], color="C3", linestyle="--", label=rf"$k_\mathrm{{fid}}$ = {error['k_fid']:g}")
        profile.set(xlabel=r"$k_\mathrm{max}$ [$h$/Mpc]", ylabel=r"$\chi^2$/dof", ylim=(0, None))
        profile.set_title(name, parse_math=False)
        profile.legend()
        ells = np.array(error["ell"])
        k = np.array(error["k"])
        tree = np.array(error["curves"]["tree"])
        for panel in panels[len(set(ells)) :]:
            panel.remove()
        for panel, ell in zip(panels, np.unique(ells), strict=False):
            rows = ells == ell
            panel.fill_between(k[rows], 0, (error["error"] / tree)[rows], color="0.88", label="statistical error")
            for kind, label in _ENVELOPES.items():
                panel.plot(k[rows], np.abs(error["curves"][kind] / tree)[rows], label=label)
            panel.set(xlabel=WAVENUMBER, ylabel=rf"$|E_{ell}|$ / tree level", yscale="log", ylim=(1e-4, None))
        panels[0].legend(fontsize="small")
    return figure


def scan_figure(scan: Record) -> Figure:
    """Draw each fit's mean and 68% and 95% intervals beside the fiducial value (Figs. 1, 7, 10, 11)."""
    fits = scan["fits"]
    first = next(iter(fits.values()))
    names = [name for name in first["fiducial"] if all(name in fit["fiducial"] for fit in fits.values())]
    names = [name for name in names if name not in ("A", "S8")] or list(first["parameters"])[:1]
    figure = Figure((min(14, 3.5 + 0.5 * len(fits)), 0.9 + 1.3 * len(names)), layout="constrained")
    panels = figure.subplots(len(names), sharex=True, squeeze=False)[:, 0]
    for panel, name in zip(panels, names, strict=True):
        for x, (label, fit) in enumerate(fits.items()):
            estimate = fit["parameters"][name]
            colour = "C3" if label in ("TE", "baseline") else "C0"
            for interval, width in (("interval_95", 1), ("interval_68", 3)):
                panel.vlines(x, *estimate[interval], color=colour, linewidth=width)
            panel.plot(x, estimate["mean"], "o", color=colour)
        if name in fit["fiducial"]:
            panel.axhline(fit["fiducial"][name], color="0.5", linestyle="--", zorder=0)
        panel.set_ylabel(name, parse_math=False)
    every = -(-len(fits) // 25)
    panels[-1].set_xticks(range(len(fits))[::every], list(fits)[::every], rotation=30, ha="right", parse_math=False)
    panels[-1].set_xlabel(scan["setting"], parse_math=False)
    return figure
