"""Rendering a holder's commented configuration file, and editing it in place."""

import tomllib
from collections.abc import Iterator, Mapping, Sequence
from pathlib import Path
from typing import Any

import tomlkit
from tomlkit.container import Container
from tomlkit.exceptions import TOMLKitError
from tomlkit.items import Comment, Item, Table, Trivia, Whitespace

from duobayes.core.data.columns.settings import DECLARATION_SETTINGS, ColumnSettings
from duobayes.core.data.private_records import Codebooks
from duobayes.core.errors import InputError
from duobayes.core.files import read_file
from duobayes.core.text import escape_control_characters, format_names
from duobayes.party.config.holder_config import (
    CONFIG_FILE,
    CONFIG_FORMAT,
    Config,
    ConfigEdit,
    load_config,
)

_RULE_COMMENTS = {
    "exact": 'Exact results: "approved" with `duobayes approve`, "never", or "always".',
    "approval_days": "An approval expires after this many days.",
    "epsilon_budget": "The total epsilon that noisy runs may spend on one batch. A run takes 2.",
    "min_cell": "Exact counts below this are released as 0.",
    "intersection": "Whether an exact run may tell the peer which IDs you have in common.",
    "min_overlap": "The fewest common IDs in a batch whose IDs differ from the peer's.",
    "min_rows": "The fewest rows in a batch, after any matching or merge.",
    "max_parents": "The most parents that a variable may get.",
    "scores": 'Any of "k2", "stirling", "bdeu", "bic" and "brier". Noisy runs prefer the last.',
    "ess": "Equivalent sample sizes for bdeu. With many, a driver can narrow down a score.",
    "runs_per_batch": "Distinct runs on one batch. Repeating an exact run is free.",
    "max_traffic_gb": "The most gigabytes that one run may send to the peer and get from it.",
    "max_store_gb": "The most gigabytes of statistics that runs with one peer may keep.",
    "merges": 'Any of "statistics" and "sample". The second tells how many rows it drops.',
    "scalar_products": 'Any of "lattice" and "paillier".',
    "parameters": 'Any of "noisy" and "exact". Both release state labels and counts.',
}

_TEMPLATE = """\
# The configuration of the data holder {name}. Review it with `duobayes check`.
format = {format}

listen = {listen}
threads = {threads}
max_concurrent_runs = {max_concurrent_runs}

# The column that identifies a record at both holders, or a list such as ["name:text", "born:date"].
id_column = {id_column}

# No other column can be used. To offer one more, list it here and run `duobayes add --replace`.
offer = {offer}


# No driver can loosen these rules. A list that is empty or absent allows nothing.
[policy]
{policy}

# Under a column's heading you can set how it is read, for example:
#   type = "category"        edges = [18, 65]         states = ["no", "yes"]
#   missing = ["n/a"]        mapping = {{ M = "male" }}  prefix = 3
#   date_unit = "year"       pool_below = 10          case = "ignore"
#   former_names = ["sex"]
# Then read the file again: duobayes add DIR FILE --batch NAME --replace
"""
_READ_AS_PREFIX, _EXCLUDED_PREFIX, _NOT_STORED_COMMENT = _GENERATED_PREFIXES = (
    "# Read as ",
    "# Left out: ",
    "# Not stored.",
)


def render_config(
    config: Config, codebooks: Mapping[str, Codebooks], exclusion_reasons: Mapping[str, str]
) -> str:
    keys = ("listen", "threads", "max_concurrent_runs", "id_column")
    rules = config.policy.to_dict().items()
    header = _TEMPLATE.format(
        name=config.name,
        format=CONFIG_FORMAT,
        offer=tomlkit.item(list(config.offer)).multiline(True).as_string(),
        policy="\n".join(
            f"# {_RULE_COMMENTS[rule]}\n{rule} = {_format_toml_value(value)}"
            for rule, value in rules
        ),
        **{key: _format_toml_value(getattr(config, key)) for key in keys},
    )
    return header + "".join(
        _format_section(
            name, settings, _format_column_comment(codebooks.get(name), exclusion_reasons.get(name))
        )
        for name, settings in config.columns.items()
    )


def render_updated_config(
    holder_directory: Path, codebooks: Mapping[str, Codebooks], edit: ConfigEdit
) -> bytes | None:
    """Return the file's content with `edit` applied, or None if that changes nothing.

    The generated comments describe `codebooks`. They quote labels, so they must be updated whenever
    labels are erased.
    """
    path, config = Path(holder_directory) / CONFIG_FILE, load_config(holder_directory)
    original, offered = read_file(path), config.select_offered_columns(codebooks)
    offer = [name for name in edit.offer if name not in offered]
    try:
        text = _apply_edit(
            original.decode("utf-8-sig"), config, codebooks, edit._replace(offer=offer)
        )
        tomllib.loads(text)
    except (ValueError, TOMLKitError):
        remedy = f"add {format_names(offer)} to its offer" if offer else "put its tables in order"
        raise InputError(f"cannot update {path} as it is laid out; {remedy} yourself") from None
    return None if text.encode() == original else text.encode()


def _apply_edit(
    text: str, config: Config, codebooks: Mapping[str, Codebooks], edit: ConfigEdit
) -> str:
    offer, declared, erasing = edit
    # A key that tomlkit inserts could come between a column's comment and its heading.
    document = tomlkit.parse(
        f"offer = []\n{text}" if offer and "offer" not in tomllib.loads(text) else text
    )
    config_names = config.resolve_column_names(codebooks)
    stored = {config_name: codebooks[name] for name, config_name in config_names.items()}
    for column, trivia in _iter_column_comments(document):
        if column in stored or erasing or not trivia.comment.startswith(_EXCLUDED_PREFIX):
            trivia.comment = _format_column_comment(stored.get(column))
    for name in offer:
        document["offer"].append(config_names.get(name, name))
    new_sections = {name: name for name in offer if name not in config_names}
    for name in declared:
        if name in config_names and config_names[name] in document.get("columns", ()):
            _write_declaration(
                document["columns"][config_names[name]], codebooks[name].private.settings
            )
        else:
            new_sections[name] = config_names.get(name, name)
    return document.as_string() + "".join(
        _format_section(
            config_name, codebooks[name].private.settings, _format_column_comment(codebooks[name])
        )
        for name, config_name in new_sections.items()
    )


def _write_declaration(table: Any, settings: ColumnSettings) -> None:
    declaration = {
        key: value for key, value in settings.to_dict().items() if key in DECLARATION_SETTINGS
    }
    for key in DECLARATION_SETTINGS:
        if key in table and key in declaration:
            table[key] = declaration.pop(key)
        elif key in table:
            del table[key]
    if isinstance(table, Table) and not table.is_super_table():
        # tomlkit would put new keys last, below the comment on the next column.
        table.trivia.trail = (table.trivia.trail or "\n") + _format_assignments(declaration)
    else:
        table.update(declaration)


def _iter_column_comments(document: Container) -> Iterator[tuple[str, Trivia]]:
    """Yield each column that has a generated comment above its heading, with that comment."""
    generated_comment = None
    for path, item in _iter_items(document):
        if isinstance(item, Comment) and item.trivia.comment.startswith(_GENERATED_PREFIXES):
            generated_comment = item.trivia
        elif generated_comment and not isinstance(item, Comment | Whitespace):
            if isinstance(item, Table) and path[0] == "columns" and len(path) > 1:
                yield path[1], generated_comment
            generated_comment = None


def _iter_items(table: Container, path: Sequence[str] = ()) -> Iterator[tuple[Sequence[str], Item]]:
    """Yield the items in file order. tomlkit puts a heading's comment in the preceding table."""
    for key, item in table.body:
        item_path = (*path, key.key) if key else path
        if not (isinstance(item, Table) and item.is_super_table()):
            yield item_path, item
        if isinstance(item, Table):
            yield from _iter_items(item.value, item_path)


def _format_section(name: str, settings: ColumnSettings, comment: str) -> str:
    return (
        f"\n{comment}\n[columns.{tomlkit.key(name).as_string()}]\n"
        f"{_format_assignments(settings.to_dict())}"
    )


def _format_assignments(table: Mapping[str, Any]) -> str:
    return "".join(f"{key} = {_format_toml_value(value)}\n" for key, value in table.items())


def _format_toml_value(value: Any) -> str:
    if isinstance(value, Mapping):  # Filling a table of tomlkit's takes quadratic time.
        return (
            "{ "
            + ", ".join(
                f"{_format_toml_value(k)} = {_format_toml_value(v)}" for k, v in value.items()
            )
            + " }"
        )
    return str(tomlkit.item(value).as_string())


def _format_column_comment(
    column_codebooks: Codebooks | None, exclusion_reason: str | None = None
) -> str:
    if column_codebooks:
        return escape_control_characters(_READ_AS_PREFIX + column_codebooks.format_summary())
    if exclusion_reason:
        return escape_control_characters(
            f"{_EXCLUDED_PREFIX}{exclusion_reason}. Once it is fixed, list it in `offer`."
        )
    return _NOT_STORED_COMMENT
