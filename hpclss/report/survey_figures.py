"""Figures of the surveys that were measured: footprint, n(z) and window."""

from collections.abc import Mapping

import numpy as np

from hpclss.core import Record
from hpclss.report.drawing import DOTTED, Drawing, Style, dots
from hpclss.report.panel import Panel, linear_scale, scale_around
from hpclss.report.style import COLOURS, WAVENUMBER, grid

_ROWS_SHOWN = 4
_MAP_ROWS = 600  # evenly spaced in declination, which the cells of equal area are not


def footprint_figure(surveys: Mapping[str, Record]) -> Drawing:
    """Return a map of the randoms' weight in each cap of each survey."""
    caps = [(name, cap) for name, survey in surveys.items() for cap in survey["caps"].values()]
    drawing, stacks = grid(len(caps), width=3.2, right=0.7)
    for (box,), (name, cap) in zip(stacks, caps, strict=True):
        ra, dec = cap["ra"], cap["dec"]
        middles = dec[0] + (dec[-1] - dec[0]) * (np.arange(_MAP_ROWS) + 0.5) / _MAP_ROWS
        sky = cap["sky"].T[np.searchsorted(dec, middles) - 1, ::-1]
        panel = Panel(drawing, box, linear_scale(ra[-1], ra[0]), linear_scale(dec[0], dec[-1]))
        panel.image(np.where(sky == 0, np.nan, sky), "viridis", linear_scale(0, sky.max()))
        panel.frame("RA [deg]", "Dec [deg]", f"{name}: {cap['name']}, {cap['count']:,} galaxies")
    return drawing


def redshift_figure(surveys: Mapping[str, Record]) -> Drawing:
    """Return the weighted redshift distribution of each survey's galaxies and randoms."""
    drawing, stacks = grid(len(surveys), left=0.9)
    for (box,), (name, survey) in zip(stacks, surveys.items(), strict=True):
        caps = list(survey["caps"].values())
        highest = max(cap[kind].max() for cap in caps for kind in ("galaxies", "randoms"))
        panel = Panel(drawing, box, scale_around([cap["z"] for cap in caps]), linear_scale(0, 1.15 * highest))
        keys = {}
        for index, cap in enumerate(caps):
            colour = COLOURS[index % len(COLOURS)]
            keys[cap["name"]] = Style(colour, 1)
            panel.plot(np.repeat(cap["z"], 2), np.r_[0, np.repeat(cap["randoms"], 2), 0], keys[cap["name"]])
            panel.plot((cap["z"][1:] + cap["z"][:-1]) / 2, cap["galaxies"], dots(colour, 4))
        panel.upright(survey["z"], Style("0.5", dashes=DOTTED))
        if len(caps) > 1:
            panel.legend(keys, is_plain=True)
        panel.frame("$z$", "weighted d$N$/d$z$", f"{name}: effective redshift {survey['z']:.4f}")
    return drawing


def window_figure(surveys: Mapping[str, Record], tracers: Mapping[str, Record]) -> Drawing:
    """Return what a few fitted bins of each survey's first multipole take from the true P0, P2 and P4."""
    drawing, stacks = grid(len(surveys))
    keys = {f"from $P_{ell}$": Style(COLOURS[ell // 2]) for ell in (0, 2, 4)}
    for (box,), (name, survey) in zip(stacks, surveys.items(), strict=True):
        sample = tracers[name]["sample"]
        k = np.ravel(sample["window"]["k"])
        rows = sample["window"]["matrix"][0] / np.gradient(k)
        shown = rows[np.unique(np.linspace(0, len(rows) - 1, _ROWS_SHOWN).round().astype(int))]
        wavenumbers = linear_scale(0, 1.2 * sample["data"]["bins"].max(), 6)
        panel = Panel(drawing, box, wavenumbers, scale_around(shown, headroom=0.2))
        for row in shown:
            for response, style in zip(row, keys.values(), strict=False):
                panel.plot(k, response, style)
        panel.legend(keys)
        panel.frame(f"true {WAVENUMBER}", "response [Mpc/$h$]", f"{name}: {survey['constraint']} constraint")
    return drawing
