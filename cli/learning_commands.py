"""The commands that learn a network."""

import logging
import shlex
from argparse import Namespace
from collections.abc import Callable
from pathlib import Path
from typing import TYPE_CHECKING, Any

import duobayes
from duobayes.cli import options as shared
from duobayes.cli.progress_bar import show_progress_bar
from duobayes.coordinator.result.output_directory import check_output_directory
from duobayes.core.errors import InputError, UnavailableError

if TYPE_CHECKING:
    from duobayes import Result


def add_commands(commands: shared.Commands) -> None:
    shared.add_output_options(shared.add_command(commands, "demo", run_demo), required=False)

    simulate_parser = shared.add_command(commands, "simulate", run_simulate)
    for party in ("alice", "bob"):
        help_text = f"{party.title()}'s columns; repeat for later batches"
        simulate_parser.add_argument(
            f"--{party}", type=Path, action="append", required=True, metavar="FILE", help=help_text
        )
        shared.add_id_option(
            simulate_parser, f"in place of --id, for {party.title()}'s files", f"--{party}-id"
        )
    shared.add_id_option(simulate_parser, "the column of record IDs")
    simulate_parser.add_argument(
        "--intersect", action="store_true", help="use the IDs that both have"
    )

    local_parser = shared.add_command(commands, "local", run_local)
    local_parser.add_argument(
        "files", type=Path, nargs="+", metavar="FILE", help="successive batches"
    )
    shared.add_id_option(local_parser, "a column of record IDs, not a variable")
    local_parser.add_argument(
        "--seed", type=shared.parse_non_negative_int, metavar="N", help="for --merge sample"
    )

    for parser in (simulate_parser, local_parser):
        shared.add_returning_option(parser)
        shared.add_column_settings_option(parser)
        shared.add_file_options(parser)
    study_parsers = [
        shared.add_command(commands, "learn", run_learn),
        shared.add_command(commands, "refine", run_refine),
    ]
    for parser in study_parsers:
        parser.add_argument("directory", type=Path, metavar="DIR", help="the driver's directory")
        parser.add_argument("--study", required=True, metavar="NAME")
        parser.add_argument(
            "--dry-run", action="store_true", help="show the disclosures, noise, cost and answers"
        )
    for parser in (simulate_parser, local_parser, *study_parsers):
        shared.add_output_options(parser, required=parser not in study_parsers)
        shared.add_search_options(parser)


def run_demo(options: Namespace) -> None:
    """learn the ASIA network privately from synthetic records"""
    from duobayes.cli.tools import demo
    from duobayes.core.network.asia import ASIA
    from duobayes.core.network.comparison import compare_networks

    print(f"Alice and Bob each get half the columns of {demo.ROW_COUNT:,} made-up patients.\n")
    result = _learn_and_report(options, demo.learn_demo_network)
    print(
        f"\nCompared with the network that made the data:\n{compare_networks(ASIA, result.network)}"
    )


def run_simulate(options: Namespace) -> None:
    """learn privately from two files, with both daemons on this machine"""
    _learn_and_report(
        options,
        duobayes.simulate,
        [shared.build_data_source(options, path) for path in options.alice],
        [shared.build_data_source(options, path) for path in options.bob],
        alice_id=options.alice_id,
        bob_id=options.bob_id,
        intersect=options.intersect,
        **_get_read_options(options),
        **shared.load_search_settings(options),
    )


def run_local(options: Namespace) -> None:
    """learn in plaintext from data that one person holds"""
    settings = shared.load_search_settings(options)
    files = [shared.build_data_source(options, path) for path in options.files]
    _learn_and_report(
        options, duobayes.local, files, seed=options.seed, **_get_read_options(options), **settings
    )


def run_learn(options: Namespace) -> None:
    """learn privately through two holders' daemons"""
    _run_study(options, duobayes.connect(options.directory).learn)


def run_refine(options: Namespace) -> None:
    """bring a study up to date with the holders' new batches"""
    from duobayes.coordinator.studies import StudyStore

    driver, score = duobayes.connect(options.directory), None
    if options.ess is not None:
        score = StudyStore(options.directory).load_study(options.study).plan.score
    _run_study(options, driver.refine, score)


def _run_study(
    options: Namespace, learn_function: Callable[..., Any], stored_score: str | None = None
) -> None:
    settings = shared.load_search_settings(options, stored_score)
    if options.dry_run:
        print(learn_function(options.study, dry_run=True, **settings))
    elif options.out:
        command = ["duobayes", "refine", str(options.directory), "--study", options.study]
        remedy = f"The study is stored, so `{shlex.join(command)} --out DIR` writes it at no cost"
        _learn_and_report(options, learn_function, options.study, save_remedy=remedy, **settings)
    else:
        raise InputError("--out DIR is required unless --dry-run is given")


def _get_read_options(options: Namespace) -> dict[str, Any]:
    settings = shared.load_column_settings(options)
    return {"id": options.id, "returning": options.returning, "column_settings": settings}


def _learn_and_report(
    options: Namespace,
    learn_function: Callable[..., "Result"],
    /,
    *arguments: Any,
    save_remedy: str = "Fix that, and try again",
    **settings: Any,
) -> "Result":
    if options.out:
        check_output_directory(options.out, options.force)
    with show_progress_bar() as progress:
        result = learn_function(*arguments, progress=progress, **settings)
    from duobayes.cli.formatting.summary import format_summary

    # Saved first, so that a closed terminal cannot lose the result.
    try:
        written_paths = result.save(options.out, options.force) if options.out else []
    except (InputError, UnavailableError) as error:
        raise type(error)(f"{error}. {save_remedy}") from None
    for warning in result.warnings:
        logging.warning("%s", warning)
    print(format_summary(result))
    if written_paths:
        print(f"Wrote {', '.join(path.name for path in written_paths)} to {options.out}.")
    return result
