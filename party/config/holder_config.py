"""Loading, validating and logging a holder's configuration file."""

from collections.abc import Collection, Mapping, Sequence
from dataclasses import dataclass, field, replace
from pathlib import Path
from typing import Annotated, NamedTuple

from msgspec import Meta

from duobayes.core.data.columns.id_parts import get_part_kinds, parse_id_parts
from duobayes.core.data.columns.settings import ColumnSettings, parse_settings
from duobayes.core.errors import InputError
from duobayes.core.files import check_format_version, read_toml
from duobayes.core.learn.choices import SCORES
from duobayes.core.names import find_name
from duobayes.core.site.address import check_address
from duobayes.core.site.audit import AuditLog
from duobayes.core.site.release_digest import compute_json_digest
from duobayes.core.site.site_directory import read_site_name, require_site_kind
from duobayes.core.validation import (
    check_field_names,
    check_fields,
    make_integer_constraint,
    prefix_input_errors,
)
from duobayes.party.config.policy import Policy

CONFIG_FILE = "config.toml"
CONFIG_FORMAT = 3
_ALL_SCORES_IN_FORMAT_1 = {"k2", "stirling", "bdeu", "bic"}


@dataclass(frozen=True)
class Config:
    """The holder's name and the file's keys. `columns` has each column that the file mentions."""

    name: str
    listen: Annotated[str, Meta(description='"HOST:PORT"')]
    id_column: Annotated[
        str | tuple[str, ...], Meta(description="a column's name in quotes, or a list of them")
    ]
    offer: Annotated[
        tuple[Annotated[str, Meta(pattern=r"\S")], ...], Meta(description="a list of column names")
    ] = ()
    threads: Annotated[int, make_integer_constraint(1, 1024)] = 1
    max_concurrent_runs: Annotated[int, make_integer_constraint(1, 1024)] = 4
    policy: Policy = field(default_factory=Policy)
    columns: Mapping[str, ColumnSettings] = field(default_factory=dict)

    def __post_init__(self) -> None:
        check_fields(self, excluded_fields=("name", "policy", "columns"))
        parts = tuple(map(str, parse_id_parts(self.id_column, "id_column")))
        object.__setattr__(self, "id_column", parts if len(parts) > 1 else parts[0])
        with prefix_input_errors("listen"):
            check_address(self.listen, listening=True)

    @property
    def id_format(self) -> tuple[str, ...]:
        """The type of each ID part. Two holders' IDs can match only if these are equal."""
        return get_part_kinds(parse_id_parts(self.id_column))

    def resolve_column_names(self, stored: Collection[str]) -> dict[str, str]:
        """Map each `stored` column that the configuration mentions to its name in that file."""
        unmatched_names = [name for name in self.columns if name not in stored]
        renamed = {
            old_name: name
            for name in unmatched_names
            for old_name in self.columns[name].former_names
        }
        config_names = {}
        for name in stored:
            if name in self.columns:
                config_names[name] = name
            elif spelling := find_name(name, unmatched_names):
                config_names[name] = spelling
            elif former_name := find_name(name, renamed):
                config_names[name] = renamed[former_name]
        return config_names

    def select_offered_columns(self, stored: Collection[str]) -> dict[str, ColumnSettings]:
        """Map each offered column in `stored` to its currently configured settings."""
        config_names = self.resolve_column_names(stored).items()
        return {
            name: self.columns[config_name]
            for name, config_name in config_names
            if config_name in self.offer
        }


class ConfigEdit(NamedTuple):
    """Columns to append to `offer`, and columns whose `declared` settings come from the store.

    `erasing` also removes the comments on excluded columns, since their reasons may quote a cell.
    """

    offer: Sequence[str] = ()
    declared: Sequence[str] = ()
    erasing: bool = False


def load_config(holder_directory: Path) -> Config:
    require_site_kind(holder_directory, "holder")
    path = Path(holder_directory) / CONFIG_FILE
    document = read_toml(path)
    version = document.pop("format", None)
    if type(version) is not int or version < 1:
        raise InputError(f"{path} must start with the line format = {CONFIG_FORMAT}")
    check_format_version(path, version, CONFIG_FORMAT)
    name = read_site_name(holder_directory)
    with prefix_input_errors(path):
        if version < 3:
            document.pop("offer_new_columns", None)
        check_field_names(Config, document, "key", excluded_fields=["name"])
        if version == 1 and isinstance(rules := document.get("policy"), dict):
            rules.pop("noisy_automatic_bins", None)
        document["policy"] = Policy.from_dict(document.get("policy", {}))
        if version == 1 and set(document["policy"].scores) >= _ALL_SCORES_IN_FORMAT_1:
            document["policy"] = replace(document["policy"], scores=SCORES)
        document["columns"] = parse_settings(document.get("columns", {}))
        config = Config(name, **document)
        offer = {find_name(c, config.columns) or c.strip(): ColumnSettings() for c in config.offer}
    return replace(config, offer=tuple(offer), columns={**offer, **config.columns})


def log_configuration(holder_directory: Path, config: Config) -> dict[str, str]:
    """Log the policy and the other settings of `config` if they changed; return their digests.

    Column settings quote labels, so only the policy is logged in full, and the rest as a digest.
    """
    rules, log = config.policy.to_dict(), AuditLog(holder_directory)
    columns = {name: settings.to_dict() for name, settings in config.columns.items()}
    other_settings = vars(config) | {"policy": None, "columns": columns}
    digests = {
        "policy": compute_json_digest(rules),
        "configuration": compute_json_digest(other_settings),
    }
    log.record_if_new("policy", digests["policy"], rules=rules)
    log.record_if_new("configuration", digests["configuration"])
    return digests
