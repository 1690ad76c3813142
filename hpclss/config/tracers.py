"""Tracers, and the observables that are fitted for each."""

from dataclasses import dataclass
from typing import Annotated, Any, Literal, Self

from pydantic import (
    AfterValidator,
    BeforeValidator,
    Discriminator,
    Field,
    NonNegativeFloat,
    PositiveFloat,
    Tag,
    field_validator,
    model_validator,
)

from hpclss.config.inputs import CovarianceSource, DataSource, WindowSource
from hpclss.config.paths import InputPath
from hpclss.cosmology.parameters import CosmologyParameters
from hpclss.errors import check_choice
from hpclss.parameters import full_name
from hpclss.schema import Section
from hpclss.theory.settings import NuisanceSetting

Span = tuple[float, float]
Coefficients = tuple[tuple[float, float, float], ...]  # of P0, P2 and P4, with a row for each combination

COMBINATIONS: dict[str, Coefficients] = {
    "Q0": ((1, -1 / 2, 3 / 8),),  # P(k, μ = 0), which is nearly free of fingers of God (Ivanov et al. 2022)
    "chained": ((1, 2 / 5, 0), (0, 1, 20 / 27)),  # these have no part from μ = 0 (Hand et al. 2017; Zhao et al. 2024)
}


def _increasing(span: Span) -> Span:
    if span[0] >= span[1]:
        raise ValueError(f"the lower end {span[0]} must be below the upper end {span[1]}")
    return span


def _coefficients(combination: Any) -> Any:
    if isinstance(combination, str):
        check_choice("the combination", combination, COMBINATIONS)
        return COMBINATIONS[combination]
    return combination


_Span = Annotated[tuple[NonNegativeFloat, PositiveFloat], AfterValidator(_increasing)]
_Range = Annotated[
    Annotated[_Span, Tag("value")] | Annotated[dict[Literal["0", "2", "4"], _Span], Tag("multipole")],
    Discriminator(lambda setting: "multipole" if isinstance(setting, dict) else "value"),
]
_Combinations = Annotated[Coefficients, BeforeValidator(_coefficients), Field(min_length=1, max_length=3)]


class ObservableSettings(Section):
    """One statistic of a tracer. Its data say which: P_ℓ, ξ_ℓ, a real-space spectrum, B_ℓ or BAO parameters."""

    z: float | None = Field(default=None, ge=0, le=10)
    """Its own effective redshift. Left out: the tracer's."""
    data: DataSource | None = None
    """What is fitted."""
    calibration: DataSource | None = None
    """A mean of mocks at the fiducial cosmology, from which theoretical error is calibrated.
    Left out: its size is inferred, or with `envelope: calibrated` the fitted data calibrate it."""
    ells: tuple[Literal[0, 2, 4], ...] = Field(default=(0, 2), min_length=1)
    """The multipoles to fit."""
    combine: _Combinations | None = None
    """Fit combinations of P0, P2 and P4 in place of `ells`: `Q0`, `chained`, or a row of three coefficients for each.
    They are called Q0, Q2 and Q4 in turn."""
    range: _Range | None = None
    """Fit the bins whose centres lie inside, ends included; of a bispectrum, all three. Or one range for each of
    `ells`, such as {0: [0.02, 0.25], 2: [0.02, 0.2]}. All data but BAO parameters need it."""
    window: WindowSource | None = None
    """The survey's window. Left out: a periodic box."""
    mode_averaged: bool | None = None
    """Left out: average the model over the box's own modes where its side is known. true: the same, and otherwise
    match each bin to the data's mean k. false: average over whole shells."""

    @field_validator("ells")
    @classmethod
    def _in_order(cls, ells: tuple[int, ...]) -> tuple[int, ...]:
        return tuple(sorted(set(ells)))

    @property
    def fitted_ells(self) -> tuple[int, ...]:
        """The multipoles, or the labels of the combinations."""
        return (0, 2, 4)[: len(self.combine)] if self.combine else self.ells

    @model_validator(mode="after")
    def _consistent(self) -> Self:
        if self.combine and self.ells != ObservableSettings.model_fields["ells"].default:
            raise ValueError("'combine' takes the place of 'ells'; give one of them")
        if self.combine and not all(map(any, self.combine)):
            raise ValueError("combine: a combination has only zeros")
        if isinstance(self.range, dict) and (ells := sorted(map(int, self.range))) != list(self.fitted_ells):
            raise ValueError(f"range: it is for the multipoles {ells}, but {list(self.fitted_ells)} are fitted")
        return self


class Tracer(ObservableSettings):
    """One sample, whose observables share their nuisance parameters and a covariance.

    The keys of one observable can stand in the tracer itself. Any others go in `observables`.
    """

    desi: InputPath | None = None
    """One of DESI's likelihood files. It supplies `z`, `data`, `covariance`, `window`, `ells`, `range` and any BAO,
    and `fiducial` is DESI's. Keys that are given beside it take precedence."""
    z: float = Field(ge=0, le=10)
    """Redshift."""
    nbar: PositiveFloat | None = None
    """Number density, (h/Mpc)³. It scales the priors on noise. Generated mocks and a Gaussian covariance need it."""
    observables: dict[str, ObservableSettings] = Field(default_factory=dict)
    """Observables by name. Results call the observable B of the tracer LRG `LRG.B`."""
    covariance: CovarianceSource
    """The joint covariance of all its data."""
    fiducial: CosmologyParameters | None = None
    """The cosmology in which the data's distances were worked out. Left out: their suite's, or `cosmology.fiducial`."""
    nuisance: dict[str, NuisanceSetting] = Field(default_factory=dict)
    """A prior or a fixed value for any nuisance parameter of this tracer, in place of the model's."""
    share: dict[str, Literal["all"] | tuple[str, ...]] = Field(default_factory=dict)
    """Nuisance parameters that are another tracer's, with its priors: {NGC: [b1, b2]}, or {NGC: all}."""
    cross: tuple[str, str] | None = None
    """The two tracers whose cross-spectrum this is. It has their biases, and stochastic terms of its own."""

    @model_validator(mode="after")
    def _has_data(self) -> Self:
        if not self.data and not self.observables:
            raise ValueError("data: this key is required, unless there are 'observables'")
        if self.data and not self.range:
            raise ValueError("range: this key is required")
        for key, field in ObservableSettings.model_fields.items():
            if not self.data and key != "z" and getattr(self, key) != field.default:
                raise ValueError(f"'{key}' goes with 'data': move it into one of the 'observables'")
        for name, observable in self.observables.items():
            if not name.isidentifier():
                raise ValueError(f"observables: the name {name!r} must be one word, such as P or B0")
            if not observable.data:
                raise ValueError(f"observables.{name}.data: this key is required")
        for name in self.covariance.suites:
            check_choice("covariance.suites", name, self.observables)
        return self


@dataclass(frozen=True, eq=False)
class TracerObservable:
    """The settings of one observable, with those that it takes from its tracer.

    Attributes:
        name: What results call it: the tracer's name, with the observable's own after it if it has one.
        key: Where its settings are in the parameter file.
        covariance: The tracer's, with the suite that measures this observable.
        ranges: That of each of `ells`. BAO parameters have none.
    """

    name: str
    key: str
    tracer: str
    z: float
    nbar: float | None
    fiducial: CosmologyParameters | None
    cross: tuple[str, str] | None
    data: DataSource
    covariance: CovarianceSource
    calibration: DataSource | None
    ells: tuple[int, ...]
    combine: Coefficients | None
    ranges: dict[int, Span]
    window: WindowSource | None
    mode_averaged: bool | None

    @property
    def range(self) -> Span:
        """The range that holds those of all its multipoles."""
        if not self.ranges:
            raise ValueError("needs a 'range' beside it")
        lower, upper = zip(*self.ranges.values(), strict=True)
        return min(lower), max(upper)

    @property
    def covariance_key(self) -> str:
        """Where its covariance is in the parameter file."""
        return f"tracers.{self.tracer}.covariance"


def observables_of(name: str, tracer: Tracer) -> list[TracerObservable]:
    """Return the observables of the tracer `name`: first any that its own keys describe."""
    observables = []
    for own, settings in {"": tracer, **tracer.observables}.items():
        if settings.data is None:
            continue
        suite = tracer.covariance.suites.get(own, tracer.covariance.suite)
        if isinstance(settings.range, dict):
            ranges = {int(ell): span for ell, span in settings.range.items()}
        else:
            ranges = dict.fromkeys(settings.fitted_ells, settings.range) if settings.range else {}
        observable = TracerObservable(
            name=full_name(name, own) if own else name,
            key=f"tracers.{name}.observables.{own}" if own else f"tracers.{name}",
            tracer=name,
            z=tracer.z if settings.z is None else settings.z,
            nbar=tracer.nbar,
            fiducial=tracer.fiducial,
            cross=tracer.cross,
            data=settings.data,
            covariance=tracer.covariance.model_copy(update={"suite": suite}),
            calibration=settings.calibration,
            ells=settings.fitted_ells,
            combine=settings.combine,
            ranges=ranges,
            window=settings.window,
            mode_averaged=settings.mode_averaged,
        )
        observables.append(observable)
    return observables
