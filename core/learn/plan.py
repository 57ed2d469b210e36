"""The settings of a run: the search, its score and constraints, and what is released."""

import contextlib
import dataclasses
import hashlib
import json
from collections import Counter
from collections.abc import Collection, Mapping, Sequence
from dataclasses import dataclass
from typing import Annotated, Any, Self

from msgspec import Meta

from duobayes.core.errors import InputError, ProtocolError
from duobayes.core.learn.choices import (
    Matching,
    Merge,
    Missing,
    Parameters,
    ScalarProduct,
    ScoreName,
    StructureKind,
)
from duobayes.core.limits import MAX_COLUMNS, MAX_PRIOR, MAX_REPLICATES
from duobayes.core.names import find_name, require_name
from duobayes.core.text import format_names
from duobayes.core.validation import check_field_names, check_fields, make_integer_constraint

_Name = Annotated[str, Meta(pattern=r"\S")]
_Names = Annotated[
    tuple[_Name, ...],
    Meta(max_length=MAX_COLUMNS, description=f"a list of up to {MAX_COLUMNS} column names"),
]
_Arcs = Annotated[
    tuple[tuple[_Name, _Name], ...], Meta(description='a list of pairs such as ["parent", "child"]')
]
_DERIVED_DEFAULT: Any = ""
"""Sentinel default for a setting whose value is derived from the other settings."""

_FORMAT_1_DEFAULTS = {"missing": "state", "prior": 0}
"""The effective values of settings that are absent from plans stored before they existed."""

DEFAULT_EPSILON = 2.0
NOISY_SCORES = ("brier", "bic", "k2")
"""The scores whose sensitivity is low enough for a noisy run: see `privacy.sensitivity`."""


@dataclass(frozen=True)
class Plan:
    """The settings of a run.

    With `order`, the search is K2 over those columns. Otherwise it is greedy equivalence search
    (GES) over `columns`, or over all columns if that is empty. An arc in `require` or `forbid` is a
    (parent, child) pair. No arc may point from a later one of `tiers` to an earlier one. `epsilon`
    is the privacy budget of the whole run. `prior` is the equivalent sample size of the probability
    tables' BDeu prior. `bootstrap` is the number of bootstrap replicates.
    """

    order: _Names = ()
    columns: _Names = ()
    max_parents: Annotated[int, make_integer_constraint(0, MAX_COLUMNS)] = 3
    score: ScoreName = _DERIVED_DEFAULT
    ess: Annotated[float, Meta(ge=1e-6, le=1e6, description="a number from 1e-06 to 1e+06")] = 1.0
    require: _Arcs = ()
    forbid: _Arcs = ()
    tiers: Annotated[tuple[_Names, ...], Meta(description="a list of lists of column names")] = ()
    merge: Merge = "statistics"
    scalar_product: ScalarProduct = "lattice"
    parameters: Parameters = "none"
    epsilon: (
        Annotated[float, Meta(ge=1e-3, le=1e3, description="a number from 0.001 to 1000")] | None
    ) = None
    structure: StructureKind = "exact"
    matching: Matching = _DERIVED_DEFAULT
    missing: Missing = "skip"
    prior: Annotated[
        float, Meta(ge=0, le=MAX_PRIOR, description=f"a number from 0 to {MAX_PRIOR:g}")
    ] = 1.0
    bootstrap: Annotated[int, make_integer_constraint(0, MAX_REPLICATES)] = 0

    def __post_init__(self) -> None:
        check_fields(self)
        derived_defaults = {
            "score": "brier" if self.structure == "noisy" else "k2" if self.order else "bic",
            "matching": "open" if self.merge == "sample" else "hidden",
            "epsilon": DEFAULT_EPSILON if self.has_noise else None,
        }
        for setting, value in derived_defaults.items():
            object.__setattr__(self, setting, getattr(self, setting) or value)
        for setting in ("require", "forbid"):
            object.__setattr__(self, setting, tuple(dict.fromkeys(getattr(self, setting))))
        name_lists_by_setting = {
            "order": [self.order],
            "columns": [self.columns],
            "an arc": self.require + self.forbid,
            "a tier": self.tiers,
        }
        for setting, name_lists in name_lists_by_setting.items():
            for names in name_lists:
                _check_distinct_names(setting, names)
        if self.order and self.columns:
            raise InputError("an order already names the columns; give order or columns, not both")
        if self.merge == "sample" and self.matching == "hidden":
            raise InputError("the sampling merge must know which rows match; use --matching open")
        if self.merge == "sample" and self.bootstrap:
            raise InputError(
                "a bootstrap would take the values that a sampling merge copies for observed "
                "ones; use --merge statistics or --bootstrap 0"
            )
        self._check_noise_settings()

    def _check_noise_settings(self) -> None:
        if self.epsilon and not self.has_noise:
            raise InputError(
                "epsilon applies only to noise; leave it out, or ask for --structure noisy or "
                "--parameters noisy"
            )
        if self.structure == "noisy" and (exact_option := _find_exact_option(vars(self))):
            raise InputError(
                f"{exact_option} is exact, so a noisy run cannot have it; add --structure exact"
            )
        if self.structure == "noisy" and self.score not in NOISY_SCORES:
            raise InputError(
                f"one record can move the score {self.score} too far for noise to hide; "
                f"use one of {format_names(NOISY_SCORES)}, or add --structure exact"
            )
        if self.parameters == "noisy" and self.merge == "sample":
            raise InputError(
                "noisy parameters cannot follow a sampling merge, where one donor changes many "
                "rows; use --merge statistics"
            )

    @classmethod
    def from_stored(cls, settings: Mapping[str, Any]) -> Self:
        return cls.from_dict({**_FORMAT_1_DEFAULTS, **settings})

    @classmethod
    def from_cross_site_settings(cls, settings: Mapping[str, Any]) -> Self:
        """Build a plan whose structure defaults to noisy, unless `settings` has an exact option."""
        structure = "exact" if _find_exact_option(settings) else "noisy"
        return cls.from_dict({"structure": structure, **settings})

    @classmethod
    def from_dict(cls, settings: Mapping[str, Any]) -> Self:
        check_field_names(cls, settings, "setting")
        return cls(**settings)

    def override_settings(self, settings: Mapping[str, Any]) -> Self:
        """Return the plan with `settings` applied, and the settings that they supersede reset."""
        resets: dict[str, Any] = {}
        if "order" in settings or "columns" in settings:
            resets |= {"order": (), "columns": ()}
        if _find_exact_option(settings):
            resets["structure"] = "exact"
        if settings.get("merge", self.merge) != self.merge or settings.get("structure") == "noisy":
            resets["matching"] = _DERIVED_DEFAULT
        merged_settings = {**self.to_dict(), **resets, **settings}
        if "noisy" not in (merged_settings["structure"], merged_settings["parameters"]):
            merged_settings["epsilon"] = settings.get("epsilon")
        return self.from_dict(merged_settings)

    def to_dict(self) -> dict[str, Any]:
        """Return the settings as JSON-compatible values."""
        settings: dict[str, Any] = json.loads(self.to_json())
        return settings

    @classmethod
    def from_json(cls, text: str) -> Self:
        """Parse a plan received from another site."""
        # Deep nesting can raise RecursionError in the parser, or in formatting an error message.
        with contextlib.suppress(ValueError, RecursionError):
            if isinstance(settings := json.loads(text), dict):
                return cls.from_dict(settings)
        raise ProtocolError("the plan is not a JSON object of settings")

    def to_json(self) -> str:
        return json.dumps(dataclasses.asdict(self))

    def compute_digest(self) -> str:
        """Return the SHA-256 of all settings except `prior`, which only the driver applies."""
        hashed_settings = {name: value for name, value in self.to_dict().items() if name != "prior"}
        return hashlib.sha256(json.dumps(hashed_settings).encode()).hexdigest()

    @property
    def has_noise(self) -> bool:
        return "noisy" in (self.structure, self.parameters)

    @property
    def variables(self) -> tuple[str, ...]:
        """The columns to learn over. Empty until `resolve_columns` if the plan selects all."""
        return tuple(self.order or self.columns)

    @property
    def referenced_columns(self) -> list[str]:
        """Every column name in the plan."""
        groups = (self.variables, *self.require, *self.forbid, *self.tiers)
        return list(dict.fromkeys(name for group in groups for name in group))

    def resolve_columns(self, available_columns: Collection[str], location: str) -> Self:
        """Return the plan with every variable listed, and spelled as in `available_columns`."""
        listed_variables = [
            require_name(name, available_columns, location) for name in self.variables
        ]
        _check_distinct_names("the plan", listed_variables)
        variables = listed_variables or available_columns
        if len(variables) > MAX_COLUMNS:
            raise InputError(
                f"there are {len(variables):,} columns {location}, and a run takes at most "
                f"{MAX_COLUMNS:,}; choose some with --columns or --order"
            )
        variable_location = "among the columns to learn" if self.variables else location
        canonical_names = {
            name: require_name(name, variables, variable_location)
            for name in self.referenced_columns
        }

        def canonicalize_names(names: Sequence[str]) -> list[str]:
            return [canonical_names[name] for name in names]

        # Sorted, so that the search does not depend on how files order or split the columns.
        columns = () if self.order else sorted(variables)
        return self._replace_settings(
            order=canonicalize_names(self.order),
            columns=columns,
            require=[canonicalize_names(arc) for arc in self.require],
            forbid=[canonicalize_names(arc) for arc in self.forbid],
            tiers=[canonicalize_names(tier) for tier in self.tiers],
        )

    def restrict_to_columns(self, available_columns: Collection[str]) -> Self:
        """Return the plan without the columns that are not in `available_columns`."""

        def filter_names(names: Sequence[str]) -> list[str]:
            return [name for name in names if find_name(name, available_columns)]

        if self.variables and not filter_names(self.variables):
            raise InputError(f"the data has none of the columns {format_names(self.variables)}")
        return self._replace_settings(
            order=filter_names(self.order),
            columns=filter_names(self.columns),
            require=[arc for arc in self.require if len(filter_names(arc)) == 2],
            forbid=[arc for arc in self.forbid if len(filter_names(arc)) == 2],
            tiers=[filter_names(tier) for tier in self.tiers],
        )

    def _replace_settings(self, **settings: Any) -> Self:
        return dataclasses.replace(self, **settings)


def _find_exact_option(settings: Mapping[str, Any]) -> str | None:
    if settings.get("bootstrap"):
        return "--bootstrap"
    exact_values = {"parameters": "exact", "merge": "sample", "matching": "open"}
    return next(
        (f"--{key} {value}" for key, value in exact_values.items() if settings.get(key) == value),
        None,
    )


def _check_distinct_names(setting: str, names: Sequence[str]) -> None:
    if duplicates := sorted(name for name, count in Counter(names).items() if count > 1):
        raise InputError(f"{setting} names {format_names(duplicates)} twice; name each column once")
