"""Figures for the checks of Chudaykin, Ivanov & Simonović (2021): calibration, scans and stability."""

from collections.abc import Mapping

import numpy as np
from matplotlib.axes import Axes
from matplotlib.figure import Figure

from hpclss.core import Array, Record
from hpclss.report.data_figures import triangle_numbers
from hpclss.report.drawing import DASHED, Drawing, Style, dots, text_width
from hpclss.report.panel import Panel, Scale, linear_scale, scale_around
from hpclss.report.style import COLOURS, TRIANGLE, WAVENUMBER, grid

_MOST_FITS_NAMED = 25
_ENVELOPES = {"calibrated": "calibrated", "envelope1": "envelope 1", "envelope2": "envelope 2"}


def _abscissa(error: Record) -> tuple[Array, str]:
    """Return where each entry of an error is drawn, and the label of that axis."""
    if "sides" in error:
        return triangle_numbers(np.array(error["sides"])), TRIANGLE
    return np.array(error["k"]), "$s$ [Mpc/$h$]" if error["observable"] == "xi" else WAVENUMBER


def _draw_calibrated(error: Record, profile: Axes, panels: Mapping[int, Axes]) -> None:
    """Draw the χ² profile with k_fid (Fig. 17), and each multipole's envelopes (Figs. 13-16)."""
    profile.plot(*error["profile"].values(), "o-", color="black")
    profile.axvline(error["k_fid"], color="C3", linestyle="--", label=rf"$k_\mathrm{{fid}}$ = {error['k_fid']:g}")
    profile.set(xlabel=r"$k_\mathrm{max}$ [$h$/Mpc]", ylabel=r"$\chi^2$/dof", ylim=(0, None))
    profile.legend()
    k, x_label = _abscissa(error)
    tree = np.array(error["curves"]["tree"])
    for ell, panel in panels.items():
        rows = np.equal(error["ell"], ell)
        panel.fill_between(k[rows], 0, (error["error"] / tree)[rows], color="0.88", label="statistical error")
        for kind, label in _ENVELOPES.items():
            panel.plot(k[rows], np.abs(error["curves"][kind] / tree)[rows], label=label)
        panel.set(xlabel=x_label, ylabel=rf"$|E_{ell}|$ / tree level", yscale="log", ylim=(1e-4, None))


def _draw_inferred(error: Record, sizes: Axes, panels: Mapping[int, Axes]) -> None:
    """Draw each size's median with its 68% and 95% intervals, and each multipole's parts of the error."""
    for x, size in enumerate(error["sizes"].values()):
        sizes.vlines([x, x], *np.transpose([size["interval_95"], size["interval_68"]]), linewidths=[1, 3])
        sizes.plot(x, size["median"], "o", color="C0")
    sizes.set_xticks(range(len(error["sizes"])), list(error["sizes"]))
    sizes.set(xlim=(-0.5, len(error["sizes"]) - 0.5), yscale="log", ylabel="size")
    centres, x_label = _abscissa(error)
    statistical = np.array(error["error"])
    for ell, panel in panels.items():
        rows = np.equal(error["ell"], ell)
        panel.axhspan(0, 1, color="0.88", label="statistical error")
        for kind, curve in error["curves"].items():
            panel.plot(centres[rows], (curve / statistical)[rows], label=kind)
        panel.set_xlabel(x_label)
        panel.set(ylabel=rf"$E_{ell}$ / statistical error", yscale="log", ylim=(1e-2, None))


def calibration_figure(errors: Mapping[str, Record]) -> Figure:
    """Return a row for each tracer: how the size of its error was found, and then the error in each multipole."""
    columns = 1 + max(len(set(error["ell"])) for error in errors.values())
    figure = Figure((3.7 * columns, 2.9 * len(errors)), layout="constrained")
    for (first, *panels), (name, error) in zip(
        figure.subplots(len(errors), columns, squeeze=False), errors.items(), strict=True
    ):
        ells = sorted(set(error["ell"]))
        for panel in panels[len(ells) :]:
            panel.remove()
        draw = _draw_inferred if error["envelope"] == "inferred" else _draw_calibrated
        draw(error, first, dict(zip(ells, panels, strict=False)))
        first.set_title(name, parse_math=False)
        panels[0].legend(fontsize="small")
    return figure


def scan_figure(scan: Record) -> Drawing:
    """Draw each fit's mean and 68% and 95% intervals beside the fiducial value (Figs. 1, 7, 10, 11)."""
    fits = scan["fits"]
    first = next(iter(fits.values()))
    names = [name for name in first["fiducial"] if all(name in fit["fiducial"] for fit in fits.values())]
    names = [name for name in names if name not in ("A", "S8")] or list(first["parameters"])[:1]
    marked = list(enumerate(fits))[:: -(-len(fits) // _MOST_FITS_NAMED)]
    scale = Scale(-0.5, len(fits) - 0.5, dict(marked))
    longest = max(text_width(label, scale.size, is_plain=True) for _, label in marked)
    margins = {"left": max(0.95, longest), "bottom": 0.55 + longest / 2, "top": 0.1}
    drawing, (boxes,) = grid(1, (1.3,) * len(names), min(13, 2.6 + 0.5 * len(fits)), 1, **margins)
    for box, name in zip(boxes, names, strict=True):
        estimates = [fit["parameters"][name] for fit in fits.values()]
        fiducial = list(fits.values())[-1]["fiducial"].get(name)
        shown = [end for estimate in estimates for end in estimate["interval_95"]]
        around = scale_around(shown if fiducial is None else [*shown, fiducial])
        panel = Panel(drawing, box, scale, linear_scale(around.start, around.end, 4, inset=0.06))
        if fiducial is not None:
            panel.level(fiducial, Style("0.5", dashes=DASHED))
        for x, (label, estimate) in enumerate(zip(fits, estimates, strict=True)):
            colour = COLOURS[1] if label in ("TE", "baseline") else COLOURS[0]
            for interval, width in (("interval_95", 1), ("interval_68", 3)):
                panel.plot(x, estimate[interval], Style(colour, width))
            panel.plot([x], estimate["mean"], dots(colour, 7))
        panel.outline()
        panel.label_y(name, is_plain=True)
    panel.label_x(scan["setting"], angle=30, is_plain=True)
    return drawing
