"""Options that several commands share."""

import argparse
from collections.abc import Callable
from pathlib import Path
from typing import TYPE_CHECKING, Any, TypeAlias

from duobayes.core.errors import InputError
from duobayes.core.files import read_toml
from duobayes.core.learn.choices import (
    MATCHINGS,
    MERGES,
    MISSING_VALUES,
    PARAMETERS,
    SCALAR_PRODUCTS,
    SCORES,
    STRUCTURES,
)

if TYPE_CHECKING:
    from duobayes import DataSource

    Commands: TypeAlias = argparse._SubParsersAction[argparse.ArgumentParser]
else:
    Commands = Any

_FILE_OPTIONS = ("encoding", "separator", "header_row", "odd_rows")
_PLAN_OPTIONS = (
    *("order", "columns", "max_parents", "score", "ess", "prior", "bootstrap"),
    *("merge", "scalar_product", "parameters", "epsilon", "structure", "matching", "missing"),
)


def add_command(
    commands: Commands, name: str, handler: Callable[[argparse.Namespace], None]
) -> argparse.ArgumentParser:
    """Add the subcommand `name`, which calls `handler` and has its docstring as help text."""
    parser = commands.add_parser(name, help=handler.__doc__, description=handler.__doc__)
    parser.set_defaults(run=handler)
    return parser


def add_directory_command(
    commands: Commands, name: str, handler: Callable[[argparse.Namespace], None]
) -> argparse.ArgumentParser:
    parser = add_command(commands, name, handler)
    parser.add_argument("directory", type=Path, metavar="DIR")
    return parser


def parse_names(text: str) -> list[str]:
    return [name.strip() for name in text.split(",")]


def parse_non_negative_int(text: str) -> int:
    if not text.isdecimal():
        raise argparse.ArgumentTypeError(f"must be an integer of at least 0, not {text!r}")
    return int(text)


def add_output_options(parser: argparse.ArgumentParser, required: bool = True) -> None:
    parser.add_argument(
        "--out", type=Path, metavar="DIR", required=required, help="where to write the result"
    )
    parser.add_argument("--force", action="store_true", help="replace an earlier result there")


def add_id_option(parser: argparse._ActionsContainer, help_text: str, option: str = "--id") -> None:
    usage_hint = "; repeat for several, and add :text, :date or :digits to read one leniently"
    parser.add_argument(
        option, action="append", metavar="COLUMN", help=help_text + usage_hint * (option == "--id")
    )


def add_returning_option(parser: argparse.ArgumentParser) -> None:
    parser.add_argument(
        "--returning",
        choices=("refuse", "skip", "new"),
        default="refuse",
        help="for IDs that an earlier batch has: refuse (default), skip them, or count them as new",
    )


def add_column_settings_option(parser: argparse.ArgumentParser) -> None:
    parser.add_argument(
        "--column-settings",
        type=Path,
        metavar="FILE",
        help="how to read columns: a TOML file of [columns.NAME] tables",
    )


def add_file_options(parser: argparse.ArgumentParser) -> None:
    add_argument = parser.add_argument_group("for files that need them").add_argument
    add_argument("--encoding", metavar="NAME", help="such as cp1252 or utf-16; default utf-8")
    add_argument("--separator", metavar="SIGN", help="between cells: a character, tab or space")
    add_argument("--header-row", type=int, metavar="N", help="the row that names the columns")
    add_argument(
        "--odd-rows", choices=("skip", "keep"), help="for rows that look like labels or totals"
    )


def build_data_source(options: argparse.Namespace, path: Path) -> "DataSource":
    from duobayes import DataSource

    file_options = {name: getattr(options, name) for name in _FILE_OPTIONS}
    return DataSource(
        path, **{name: value for name, value in file_options.items() if value is not None}
    )


def add_score_options(parser: argparse._ActionsContainer, default: str) -> None:
    parser.add_argument("--score", choices=SCORES, help=f"default {default}")
    parser.add_argument(
        "--ess", type=float, metavar="X", help="bdeu's prior sample size; default 1"
    )
    parser.add_argument(
        "--missing", choices=MISSING_VALUES, help="skip empty cells (default), or make them a state"
    )


def check_ess(options: argparse.Namespace, score: object) -> None:
    if options.ess is not None and score != "bdeu":
        raise InputError("--ess applies only to the score bdeu; add --score bdeu, or leave it out")


def add_search_options(parser: argparse.ArgumentParser) -> None:
    group = parser.add_argument_group("search")
    add_argument = group.add_argument
    add_argument(
        "--order", type=parse_names, metavar="A,B,C", help="K2 over these columns, in this order"
    )
    add_argument(
        "--columns", type=parse_names, metavar="A,B,C", help="search only these, without an order"
    )
    add_argument("--max-parents", type=int, metavar="N", help="default 3")
    add_score_options(group, "brier if noisy; else k2 with an order, bic without")
    for kind in ("require", "forbid"):
        add_argument(
            f"--{kind}", nargs=2, action="append", metavar=("A", "B"), help=f"{kind} the arc A -> B"
        )
    add_argument(
        "--bootstrap", type=int, metavar="N", help="estimate edge strengths from N replicates"
    )
    add_argument(
        "--merge", choices=MERGES, help="for batches with different columns; default statistics"
    )
    add_argument("--scalar-product", choices=SCALAR_PRODUCTS, help="default lattice")
    add_argument(
        "--parameters", choices=PARAMETERS, help="release tables; default none, exact for local"
    )
    add_argument(
        "--prior", type=float, metavar="X", help="smooths the tables; default 1, 0 for none"
    )
    add_argument("--structure", choices=STRUCTURES, help="default noisy for learn, else exact")
    add_argument(
        "--epsilon", type=float, metavar="X", help="the privacy cost of a run's noise; default 2"
    )
    add_argument(
        "--matching", choices=MATCHINGS, help="open tells the holders which IDs are common"
    )
    add_argument("--plan", type=Path, metavar="FILE", help="these settings, and tiers, as TOML")


def load_search_settings(
    options: argparse.Namespace, stored_score: str | None = None
) -> dict[str, Any]:
    """Load the `--plan` file; `options` override its settings and extend its arc constraints.

    `stored_score` is the study's score, against which `--ess` is checked if no other is given.
    """
    from duobayes.core.learn.plan import Plan
    from duobayes.core.validation import check_field_names

    settings = read_toml(options.plan) if options.plan else {}
    settings = {name.replace("-", "_"): value for name, value in settings.items()}
    check_field_names(Plan, settings, "setting")
    for name in _PLAN_OPTIONS:
        if (value := getattr(options, name)) is not None:
            settings[name] = value
    for name in ("require", "forbid"):
        if (arcs := getattr(options, name)) and isinstance(settings.setdefault(name, []), list):
            settings[name] += arcs
    check_ess(options, settings.get("score", stored_score))
    return settings


def load_column_settings(options: argparse.Namespace) -> dict[str, Any]:
    if not options.column_settings:
        return {}
    columns = read_toml(options.column_settings).get("columns")
    if not isinstance(columns, dict):
        raise InputError(f"{options.column_settings} needs tables such as [columns.age]")
    return columns
