"""The table of cosmological parameters. Each is one row, from which CLASS, the emulator and the report all read."""

from collections.abc import Mapping
from dataclasses import dataclass
from typing import Annotated, Any

from pydantic import Field, ValidationError, model_validator

from hpclss.parameters import Traits
from hpclss.schema import Section


@dataclass(frozen=True)
class Row:
    """What is known of one cosmological parameter.

    Attributes:
        class_name: CLASS's name for it, or None for an alternative to one of CLASS's inputs.
        latex, html: Its symbol.
    """

    class_name: str | None
    latex: str
    html: str
    traits: Traits


class CosmologyParameters(Section):
    """One cosmology. `H0`, `theta_star`, `Omega_m`, `Omega_b`, `f_b` and `sigma8` can [stand in](#cosmologies)."""

    h: Annotated[
        float,
        Field(ge=0.1, le=2),
        Row("h", "h", "<i>h</i>", Traits("boltzmann", 0.013, 0.03, degenerate_width=0.1, precedence=1)),
    ]
    """H0 / (100 km/s/Mpc)."""
    omega_b: Annotated[
        float,
        Field(ge=0.005, le=0.039),
        Row("omega_b", r"\omega_\mathrm{b}", "<i>ω</i><sub>b</sub>", Traits("boltzmann", 0.0004, 0.001, precedence=3)),
    ]
    """Ω_b h². CLASS's nucleosynthesis table covers 0.0074 to 0.0328."""
    omega_cdm: Annotated[
        float,
        Field(gt=0, le=1),
        Row(
            "omega_cdm",
            r"\omega_\mathrm{cdm}",
            "<i>ω</i><sub>cdm</sub>",
            Traits("boltzmann", 0.005, 0.01, precedence=2),
        ),
    ]
    """Ω_cdm h²."""
    ln10As: Annotated[
        float,
        Field(gt=-5, lt=10),
        Row(
            "ln_A_s_1e10",
            r"\ln(10^{10}A_\mathrm{s})",
            "ln(10<sup>10</sup><i>A</i><sub>s</sub>)",
            Traits("primordial", 0.1, 0.25, degenerate_width=0.3, only_in_history=True),
        ),
    ]
    """ln(10¹⁰ A_s) at k = 0.05/Mpc."""
    n_s: Annotated[
        float,
        Field(ge=0, le=2),
        Row("n_s", r"n_\mathrm{s}", "<i>n</i><sub>s</sub>", Traits("primordial", 0.03, 0.025, precedence=4)),
    ]
    """Scalar spectral index."""
    m_nu: Annotated[
        float,
        Field(ge=0, le=10),
        Row("m_ncdm", r"m_\nu", "<i>m</i><sub>ν</sub>", Traits("boltzmann", 0.1, 0.0125, precedence=6)),
    ] = 0.0
    """Mass of one massive neutrino species in eV; 0 for none."""
    N_eff: Annotated[
        float,
        Field(ge=1.02, le=8),
        Row("N_ur", r"N_\mathrm{eff}", "<i>N</i><sub>eff</sub>", Traits("boltzmann", 0.3, 0.2, precedence=5)),
    ] = 3.046
    """Effective number of relativistic species, any massive neutrino included. CLASS's table ends at 6.04."""
    w0: Annotated[
        float,
        Field(ge=-5, le=5),
        Row("w0_fld", "w_0", "<i>w</i><sub>0</sub>", Traits("boltzmann", 0.05, 0.075, 0.6, True, precedence=9)),
    ] = -1.0
    """Dark-energy equation of state today."""
    wa: Annotated[
        float,
        Field(ge=-10, le=10),
        Row("wa_fld", "w_a", "<i>w<sub>a</sub></i>", Traits("boltzmann", 0.15, 0.15, 1.5, True, precedence=8)),
    ] = 0.0
    """Its evolution: w(a) = w0 + wa (1 − a)."""
    Omega_k: Annotated[
        float,
        Field(gt=-1, lt=1),
        Row("Omega_k", r"\Omega_k", "Ω<sub><i>k</i></sub>", Traits("boltzmann", 0.02, 0.0625, 0.08, precedence=7)),
    ] = 0.0
    """Curvature density today."""

    @model_validator(mode="before")
    @classmethod
    def _from_alternatives(cls, values: Any) -> Any:
        if not isinstance(values, dict) or not ALTERNATIVES.keys() & values.keys():
            return values
        from hpclss.cosmology.parametrisation import to_class_parameters  # which needs CLASS, and so this table

        return to_class_parameters(values)

    def replacing(self, values: Mapping[str, float]) -> "CosmologyParameters":
        """Return a copy with some of CLASS's inputs changed. A value out of range raises a ValueError that names it."""
        return checked_cosmology(self.model_dump() | dict(values))


def checked_cosmology(values: Mapping[str, Any]) -> CosmologyParameters:
    """Return the cosmology of `values`, or raise a ValueError of one line that names the first bad one."""
    try:
        return CosmologyParameters(**values)
    except ValidationError as error:
        problem = error.errors()[0]
        cause = problem["msg"].removeprefix("Value error, ")
        if problem["type"] == "missing":
            cause = f"{problem['loc'][0]} is required"
        elif problem["loc"]:
            cause = cause.replace("Input", f"{problem['loc'][0]} = {problem['input']!s:.7}")
        raise ValueError(cause) from None


@dataclass(frozen=True)
class Alternative:
    """A parameter that can be given, varied or held fixed in place of one of CLASS's inputs, within `bounds`."""

    replaces: str
    bounds: tuple[float, float]
    meaning: str
    row: Row


ALTERNATIVES = {
    "H0": Alternative(
        "h",
        (10, 200),
        "The Hubble constant, km/s/Mpc",
        Row(None, "H_0", "<i>H</i><sub>0</sub>", Traits("boltzmann", 1.3, 3, 10, precedence=1)),
    ),
    "theta_star": Alternative(
        "h",
        (0.6, 1.6),
        "100 θ*, the sound horizon at last scattering over the distance to it",
        Row(None, r"100\,\theta_*", "100 <i>θ</i><sub>*</sub>", Traits("boltzmann", 0.007, 0.005, 0.012, precedence=1)),
    ),
    "Omega_m": Alternative(
        "omega_cdm",
        (0.01, 1.5),
        "The density of all matter, neutrinos included",
        Row(None, r"\Omega_\mathrm{m}", "Ω<sub>m</sub>", Traits("boltzmann", 0.012, 0.02, 0.06, precedence=2)),
    ),
    "f_b": Alternative(
        "omega_cdm",
        (0.01, 0.9),
        "The baryon fraction, ω_b / (ω_b + ω_cdm)",
        Row(None, r"f_\mathrm{b}", "<i>f</i><sub>b</sub>", Traits("boltzmann", 0.006, 0.01, precedence=2)),
    ),
    "Omega_b": Alternative(
        "omega_b",
        (0.005, 0.3),
        "The density of baryons",
        Row(None, r"\Omega_\mathrm{b}", "Ω<sub>b</sub>", Traits("boltzmann", 0.002, 0.002, 0.01, precedence=3)),
    ),
    "sigma8": Alternative(
        "ln10As",
        (0.05, 3),
        "The rms of all matter in spheres of 8 Mpc/h today",
        Row(None, r"\sigma_8", "<i>σ</i><sub>8</sub>", Traits("primordial", 0.04, 0.08, 0.12, only_in_history=True)),
    ),
}

TABLE: dict[str, Row] = {
    name: next(item for item in field.metadata if isinstance(item, Row))
    for name, field in CosmologyParameters.model_fields.items()
} | {name: alternative.row for name, alternative in ALTERNATIVES.items()}
