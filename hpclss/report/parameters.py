"""The table of parameters, as the page and the LaTeX both show it."""

from collections.abc import Sequence
from dataclasses import dataclass

from hpclss.inference.diagnostics import LARGE_PROJECTION
from hpclss.names import latex_text, symbol
from hpclss.parameters import Prior, tracer_of
from hpclss.result import Result
from hpclss.wording import rounded


@dataclass(frozen=True)
class Row:
    """One parameter, with its numbers rounded to the second digit of its standard deviation.

    Attributes:
        profile_68, profile_95: Where it was profiled. An end is None if the prior or the profile ends first.
        others: The mean, standard deviation and shift in each overlaid run in which it varies.
    """

    name: str
    prior: str
    mean: str
    std: str
    interval_68: list[str | None]
    interval_95: list[str | None]
    best_fit: str
    projection: str
    projected: bool
    fiducial: str
    profile_68: list[str | None]
    profile_95: list[str | None]
    others: list[tuple[str, str, str] | None]


def _prior(prior: Prior | None) -> str:
    if prior is None:
        return "derived"
    if prior.flat:
        return "flat"
    return "N({:.5g}, {:.4g})".format(*prior.normal) if prior.normal else "U({:.5g}, {:.5g})".format(*prior.span)


def _row(name: str, run: Result, overlays: Sequence[Result]) -> Row:
    estimate = run.parameters[name]
    fiducial = run.summary["fiducial"].get(name)
    std = estimate["std"]
    profile = (run.summary.get("profiles") or {}).get(name, {})

    def ends(interval: Sequence[float | None]) -> list[str | None]:
        return [None if end is None else rounded(end, std) for end in interval]

    def beside(other: Result) -> tuple[str, str, str]:
        mean, width = other.parameters[name]["mean"], other.parameters[name]["std"]
        return rounded(mean, width), rounded(width, width), f"{(mean - estimate['mean']) / std:+.2f}"

    return Row(
        name=name,
        prior=_prior(run.priors.get(name)),
        mean=rounded(estimate["mean"], std),
        std=rounded(std, std),
        interval_68=ends(estimate["interval_68"]),
        interval_95=ends(estimate["interval_95"]),
        best_fit=rounded(estimate["best_fit"], std),
        projection=f"{estimate['projection']:+.2f}",
        projected=abs(estimate["projection"]) > LARGE_PROJECTION,
        fiducial="" if fiducial is None else rounded(fiducial, std),
        profile_68=ends(profile.get("interval_68", ())),
        profile_95=ends(profile.get("interval_95", ())),
        # A is relative to each run's own fiducial amplitude.
        others=[beside(other) if name in other.varying and name != "A" else None for other in overlays],
    )


def rows_by_tracer(names: Sequence[str], run: Result, overlays: Sequence[Result]) -> dict[str, list[Row]]:
    """Return the rows of `names` by tracer. Cosmological parameters are under the empty name."""
    groups: dict[str, list[Row]] = {}
    for name in names:
        groups.setdefault(tracer_of(name), []).append(_row(name, run, overlays))
    return groups


def _latex_interval(ends: Sequence[str | None]) -> str:
    return "$[{}, {}]$".format(*(end or r"\cdots" for end in ends)) if ends else ""


def latex_table(run: Result, overlays: Sequence[Result]) -> str:
    """Return a LaTeX `tabular` of every parameter that varies. It needs no package."""
    profiled = bool(run.summary.get("profiles"))
    heads = ["Parameter", r"Mean $\pm\,\sigma$", r"68\% interval", "Best fit", r"Projection [$\sigma$]"]
    if profiled:
        heads.append(r"Profile 68\%")
    heads += [latex_text(other.name) for other in overlays]
    lines = [rf"\begin{{tabular}}{{l{'c' * (len(heads) - 1)}}}", r"\hline", " & ".join(heads) + r" \\"]
    for tracer, rows in rows_by_tracer(run.varying, run, overlays).items():
        lines.append(r"\hline")
        if tracer:
            lines.append(rf"\multicolumn{{{len(heads)}}}{{l}}{{{latex_text(tracer)}}} \\")
        for row in rows:
            cells = [f"${symbol(row.name)}$", rf"${row.mean} \pm {row.std}$", _latex_interval(row.interval_68)]
            cells += [f"${row.best_fit}$", f"${row.projection}$"]
            if profiled:
                cells.append(_latex_interval(row.profile_68))
            cells += [rf"${other[0]} \pm {other[1]}$" if other else "" for other in row.others]
            lines.append(" & ".join(cells) + r" \\")
    return "\n".join([*lines, r"\hline", r"\end{tabular}", ""])
