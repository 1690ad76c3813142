"""Figures of the surveys that were measured: footprint, n(z) and window."""

from collections.abc import Mapping

import numpy as np
from matplotlib.figure import Figure

from hpclss.core import Record
from hpclss.report.style import COLOURS, WAVENUMBER, panels

_ROWS_SHOWN = 4


def footprint_figure(surveys: Mapping[str, Record]) -> Figure:
    """Return a map of the randoms' weight in each cap of each survey."""
    caps = [(name, cap) for name, survey in surveys.items() for cap in survey["caps"].values()]
    figure, stacks = panels(len(caps), width=3.2, right=0.7)
    for (axes,), (name, cap) in zip(stacks, caps, strict=True):
        mesh = axes.pcolormesh(cap["ra"], cap["dec"], np.ma.masked_equal(cap["sky"].T, 0), vmin=0, rasterized=True)
        figure.colorbar(mesh, axes.inset_axes((1.03, 0, 0.04, 1)))
        axes.invert_xaxis()
        axes.set(xlabel="RA [deg]", ylabel="Dec [deg]")
        axes.set_title(f"{name}: {cap['name']}, {cap['count']:,} galaxies", parse_math=False)
    return figure


def redshift_figure(surveys: Mapping[str, Record]) -> Figure:
    """Return the weighted redshift distribution of each survey's galaxies and randoms."""
    figure, stacks = panels(len(surveys), left=0.9)
    for (axes,), (name, survey) in zip(stacks, surveys.items(), strict=True):
        for index, cap in enumerate(survey["caps"].values()):
            colour = COLOURS[index % len(COLOURS)]
            axes.stairs(cap["randoms"], cap["z"], color=colour, label=cap["name"].replace("$", r"\$"))
            axes.plot((cap["z"][1:] + cap["z"][:-1]) / 2, cap["galaxies"], ".", color=colour)
        axes.axvline(survey["z"], color="0.5", linestyle=":")
        axes.set(xlabel="$z$", ylabel="weighted d$N$/d$z$")
        axes.set_title(f"{name}: effective redshift {survey['z']:.4f}", parse_math=False)
        if len(survey["caps"]) > 1:
            axes.legend()
    return figure


def window_figure(surveys: Mapping[str, Record], tracers: Mapping[str, Record]) -> Figure:
    """Return what a few fitted bins of each survey's first multipole take from the true P0, P2 and P4."""
    figure, stacks = panels(len(surveys))
    for (axes,), (name, survey) in zip(stacks, surveys.items(), strict=True):
        sample = tracers[name]["sample"]
        k = np.ravel(sample["window"]["k"])
        rows = sample["window"]["matrix"][0] / np.gradient(k)
        for row in rows[np.unique(np.linspace(0, len(rows) - 1, _ROWS_SHOWN).round().astype(int))]:
            lines = [axes.plot(k, response, color=colour)[0] for response, colour in zip(row, COLOURS, strict=False)]
        axes.legend(lines, ["from $P_0$", "from $P_2$", "from $P_4$"], ncols=3, columnspacing=0.8, handlelength=1)
        axes.margins(y=0.2)
        axes.set(xlabel=f"true {WAVENUMBER}", ylabel="response [Mpc/$h$]", xlim=(0, 1.2 * sample["data"]["bins"].max()))
        axes.set_title(f"{name}: {survey['constraint']} constraint", parse_math=False)
    return figure
