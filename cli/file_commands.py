"""The commands that operate on local plaintext files."""

from argparse import Namespace
from collections.abc import Sequence
from pathlib import Path

from duobayes.cli import options as shared
from duobayes.cli.formatting import reports
from duobayes.core.errors import InputError
from duobayes.core.text import format_names

_NETWORK_HELP = "a BIF, NET or XMLBIF file, or a result.json or its directory"


def add_commands(commands: shared.Commands) -> None:
    split_parser = shared.add_command(commands, "split", run_split)
    split_parser.add_argument("file", type=Path, metavar="FILE")
    for option in ("--alice", "--bob"):
        split_parser.add_argument(option, type=Path, required=True, metavar="FILE")
    split_parser.add_argument(
        "--first-id",
        type=shared.parse_non_negative_int,
        default=1,
        metavar="N",
        help="for a later batch; default 1",
    )

    sample_parser = shared.add_command(commands, "sample", run_sample)
    sample_parser.add_argument("network", type=Path, metavar="NETWORK", help=_NETWORK_HELP)
    sample_parser.add_argument("--rows", type=int, required=True, metavar="N")
    merge_parser = shared.add_command(commands, "merge", run_merge)
    merge_parser.add_argument("files", type=Path, nargs=2, metavar="FILE")
    shared.add_id_option(merge_parser, "the column of record IDs, by default id")
    shared.add_returning_option(merge_parser)
    shared.add_column_settings_option(merge_parser)
    for parser in (sample_parser, merge_parser):
        parser.add_argument(
            "--seed", type=shared.parse_non_negative_int, metavar="N", help="makes it repeatable"
        )
        parser.add_argument("--out", type=Path, required=True, metavar="FILE")
    for parser in (split_parser, sample_parser, merge_parser):
        parser.add_argument("--force", action="store_true", help="replace a file that exists")

    parser = shared.add_command(commands, "score", run_score)
    parser.add_argument("file", type=Path, metavar="FILE")
    parser.add_argument("network", type=Path, metavar="NETWORK", help=_NETWORK_HELP)
    shared.add_score_options(parser, "k2")
    shared.add_column_settings_option(parser)
    parser.set_defaults(score="k2")
    for file_parser in (split_parser, merge_parser, parser):
        shared.add_file_options(file_parser)

    parser = shared.add_command(commands, "compare", run_compare)
    parser.add_argument("networks", type=Path, nargs=2, metavar="NETWORK", help=_NETWORK_HELP)


def run_split(options: Namespace) -> None:
    """assign a file's columns alternately to Alice and Bob, adding an id"""
    from duobayes.cli.tools.split_file import split_file

    _check_outputs(options, [options.file], [options.alice, options.bob])
    source = shared.build_data_source(options, options.file)
    columns_by_holder = split_file(source, options.alice, options.bob, options.first_id)
    for path, names in zip((options.alice, options.bob), columns_by_holder, strict=True):
        print(f"Wrote {format_names(['id', *names])} to {path}.")


def run_sample(options: Namespace) -> None:
    """sample synthetic records from a network"""
    from duobayes.cli.tools.sample_file import write_sample_file
    from duobayes.core.network.formats.read_network import read_network, resolve_network_path

    _check_outputs(options, [resolve_network_path(options.network)], [options.out])
    write_sample_file(read_network(options.network), options.rows, options.seed, options.out)
    print(f"Wrote {options.rows:,} rows to {options.out}.")


def run_merge(options: Namespace) -> None:
    """pool the rows of two files with different columns by the sampling merge"""
    from duobayes.cli.tools.merge_files import merge_files

    _check_outputs(options, options.files, [options.out])
    first, second = (shared.build_data_source(options, path) for path in options.files)
    read_options = {"id_column": options.id, "returning": options.returning}
    settings = shared.load_column_settings(options)
    report = merge_files(
        first, second, options.out, seed=options.seed, settings=settings, **read_options
    )
    print(reports.format_merge_report(report))


def run_score(options: Namespace) -> None:
    """score a network on a file; the last line is the total"""
    from duobayes.cli.tools.score_file import compute_family_scores
    from duobayes.core.learn.plan import Plan
    from duobayes.core.learn.scores.score import Score
    from duobayes.core.network.formats.read_network import read_network

    shared.check_ess(options, options.score)
    plan = Plan(score=options.score, ess=Plan.ess if options.ess is None else options.ess)
    network = read_network(options.network)
    settings = shared.load_column_settings(options)
    source = shared.build_data_source(options, options.file)
    scores = compute_family_scores(
        source, network, Score(plan.score, plan.ess), settings, options.missing != "state"
    )
    for name, value in scores.items():
        print(f"{value:18.6f}  {name!r}")
    print(f"{sum(scores.values()):.6f}")


def run_compare(options: Namespace) -> None:
    """list the arcs that the second network lacks, adds or reverses"""
    from duobayes.core.network import comparison
    from duobayes.core.network.formats.read_network import read_network

    print(comparison.compare_networks(*map(read_network, options.networks)))


def _check_outputs(options: Namespace, inputs: Sequence[Path], outputs: Sequence[Path]) -> None:
    used_paths = {path.resolve() for path in inputs}
    for path in outputs:
        if path.resolve() in used_paths:
            raise InputError(f"that would overwrite {path}; give each file a path of its own")
        used_paths.add(path.resolve())
        # Anything but a regular file is refused when it is written, with --force too.
        if path.is_file() and not path.is_symlink() and not options.force:
            raise InputError(f"{path} exists; choose another name, or replace it with --force")
