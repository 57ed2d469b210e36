"""The commands that initialise a site directory, and add or remove its records."""

import argparse
import shlex
from argparse import Namespace
from pathlib import Path

from duobayes.cli import options as shared
from duobayes.cli.formatting import reports
from duobayes.core.errors import InputError
from duobayes.core.text import format_names


def add_commands(commands: shared.Commands) -> None:
    parser = shared.add_directory_command(commands, "init", run_init)
    parser.add_argument("--name", required=True, help="how the others will know this site")
    holder_group = parser.add_argument_group("for a data holder")
    holder_group.add_argument("--data", type=Path, metavar="FILE")
    shared.add_id_option(holder_group, "the column of record IDs")
    holder_group.add_argument("--listen", metavar="HOST:PORT")
    offer_group = holder_group.add_mutually_exclusive_group()
    offer_group.add_argument(
        "--offer", type=shared.parse_names, metavar="A,B,C", help="the columns to offer"
    )
    offer_group.add_argument("--offer-all", action="store_true", help="offer every usable column")
    _add_declare_states(holder_group)
    shared.add_column_settings_option(parser)
    shared.add_file_options(parser)

    parser = shared.add_directory_command(commands, "add", run_add)
    parser.add_argument(
        "file",
        type=Path,
        nargs="?",
        metavar="FILE",
        help="omit it to state --other-people of a stored batch",
    )
    parser.add_argument("--batch", required=True, metavar="NAME", help="the same at both holders")
    parser.add_argument("--accept", action="store_true", help="accept a change to the codebook")
    parser.add_argument("--force", action="store_true", help="accept a replacement that loses data")
    parser.add_argument("--readmit", action="store_true", help="store erased people again")
    parser.add_argument("--dry-run", action="store_true", help="only show what would change")
    parser.add_argument("--replace", action="store_true", help="replace the batch of that name")
    parser.add_argument(
        "--offer",
        type=shared.parse_names,
        default=[],
        metavar="A,B,C",
        help="offer these columns too",
    )
    _add_declare_states(parser)
    parser.add_argument(
        "--other-people",
        action="store_true",
        help="state that none of them was in a dropped, replaced or forgotten batch",
    )
    shared.add_returning_option(parser)
    shared.add_file_options(parser)
    for name, handler in (("forget", run_forget), ("drop", run_drop), ("erase", run_erase)):
        parser = shared.add_directory_command(commands, name, handler)
        if handler is run_erase:
            help_text = "a table with the column or columns of the ID, under their names"
            parser.add_argument("--ids", type=Path, required=True, metavar="FILE", help=help_text)
            shared.add_file_options(parser)
        else:
            parser.add_argument("--batch", required=True, metavar="NAME")
        parser.add_argument("--yes", action="store_true", help="do it; otherwise only a preview")

    parser = shared.add_directory_command(commands, "recover", run_recover)
    parser.add_argument("--yes", action="store_true", help="do it; otherwise only a preview")


def _add_declare_states(parser: argparse._ActionsContainer) -> None:
    parser.add_argument(
        "--declare-states",
        action="store_true",
        help="write the private codebooks into config.toml, for exact runs too",
    )


def run_init(options: Namespace) -> None:
    """set up the directory of a data holder or, with only --name, of a driver"""
    holder_options = {
        "--data": options.data,
        "--id": options.id,
        "--listen": options.listen,
        "--offer or --offer-all": options.offer or options.offer_all,
    }
    if not any(holder_options.values()):
        from duobayes.core.site.site_directory import init_driver

        print(init_driver(options.directory, options.name))
    elif missing_options := [option for option, value in holder_options.items() if not value]:
        raise InputError(f"a data holder also needs {', '.join(missing_options)}")
    else:
        from duobayes.core.data.columns.settings import parse_settings
        from duobayes.party.commands.init_holder import init_holder

        settings = parse_settings(shared.load_column_settings(options))
        source = shared.build_data_source(options, options.data)
        holder_arguments = options.name, source, options.id, options.listen, options.offer
        report = init_holder(
            options.directory,
            *holder_arguments,
            settings=settings,
            declare_states=options.declare_states,
        )
        print(reports.format_init_report(report))


def run_add(options: Namespace) -> None:
    """store a new batch of records"""
    from duobayes.party.commands.add_batch import (
        BatchRejectedError,
        add_batch,
        confirm_other_people,
    )

    if not options.file:
        if not options.other_people or options.replace or options.dry_run:
            raise InputError("give the FILE to add; only --other-people alone needs none")
        confirm_other_people(options.directory, options.batch)
        print(reports.format_other_people_statement(options.batch))
        return
    option_names = (
        "accept",
        "force",
        "readmit",
        "dry_run",
        "returning",
        "replace",
        "offer",
        "declare_states",
        "other_people",
    )
    keyword_arguments = {name: getattr(options, name) for name in option_names}
    source = shared.build_data_source(options, options.file)
    try:
        print(
            reports.format_add_report(
                add_batch(options.directory, source, options.batch, **keyword_arguments)
            )
        )
    except BatchRejectedError as error:
        raise InputError(f"{error}\n{reports.format_differences(error.report)}".strip()) from None


def run_forget(options: Namespace) -> None:
    """erase a batch's records, and keep its statistics"""
    from duobayes.party.commands.erase import forget_batch

    report = forget_batch(options.directory, options.batch, options.yes)
    _print_erasure(options, reports.format_forget_report(report), shlex.quote(options.batch))


def run_drop(options: Namespace) -> None:
    """erase a batch's records and statistics"""
    from duobayes.party.commands.erase import drop_batch

    report = drop_batch(options.directory, options.batch, options.yes)
    _print_erasure(options, reports.format_drop_report(report), shlex.quote(options.batch))


def run_erase(options: Namespace) -> None:
    """erase some people's records from every batch, and the statistics that held them"""
    from duobayes.party.commands.erase import erase_people

    report = erase_people(
        options.directory, shared.build_data_source(options, options.ids), options.yes
    )
    _print_erasure(options, reports.format_erase_report(report), "them")
    if report.forgotten:
        raise InputError(
            f"these people may still be counted in the forgotten {format_names(report.forgotten)}; "
            "drop each such batch, with `duobayes drop DIR --batch NAME --yes`"
        )


def run_recover(options: Namespace) -> None:
    """after restoring a backup, charge the runs that it lacks"""
    from duobayes.party.commands.recover import recover_spending

    lost = recover_spending(options.directory, options.yes)
    print(reports.format_recovery_report(lost, options.yes), flush=True)
    if lost.event_count and not options.yes:
        raise InputError("nothing was charged; add --yes to charge it")


def _print_erasure(options: Namespace, description: str, target: str) -> None:
    print(description, flush=True)
    if not options.yes:
        raise InputError(f"nothing was erased; add --yes to erase {target}")
