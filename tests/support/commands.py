"""Commands that run in this process, and sites that they set up with the default policy."""

import contextlib
import io
import json
import subprocess

import tomlkit

from duobayes import DuobayesError
from duobayes.cli.main import build_parser
from duobayes.core.data.columns.settings import ColumnSettings
from duobayes.party.config.policy import Policy
from support.sites import HOLDERS, Sites, write_table

BINARY_STATES = ("no", "yes")
# A few rows are too few for a private codebook to select their states.
DECLARED_SETTINGS = dict.fromkeys("ab", ColumnSettings(states=BINARY_STATES))


def run_in_process(*arguments, check=True):
    """Like `run_cli`, but the command sees this process's patches and needs no fork."""
    arguments, stdout = [*map(str, arguments)], io.StringIO()
    options, exit_code, stderr = build_parser().parse_args(arguments), 0, ""
    try:
        with contextlib.redirect_stdout(stdout):
            options.run(options)
    except DuobayesError as error:
        exit_code, stderr = error.exit_code, f"error: {error}"
    assert not check or exit_code == 0, stderr
    return subprocess.CompletedProcess(arguments, exit_code, stdout.getvalue(), stderr)


def get_status(directory):
    return json.loads(run_in_process("status", directory, "--json").stdout)


def get_batch_field(directory, field):
    """Map the name of each batch of the holder in `directory` to its `field` in `status`."""
    return {batch["name"]: batch[field] for batch in get_status(directory)["batches"]}


def set_id_column(directory, id_column):
    path = directory / "config.toml"
    config = tomlkit.parse(path.read_text())
    config["id_column"] = id_column
    path.write_text(tomlkit.dumps(config))


def format_id(index):
    return f"person-{index:05}"


def write_binary_table(path, column_names, indices):
    """Write the people `indices`. All `column_names` have the parity of the person's index."""
    cells = [BINARY_STATES[index % 2] for index in indices]
    return write_table(path, dict.fromkeys(column_names, cells), [*map(format_id, indices)])


def write_binary_tables(root, indices, bob_indices=None):
    """Write Alice's file with the column a, and Bob's with the column b."""
    root.mkdir(exist_ok=True)
    return (
        write_binary_table(root / "a.csv", "a", indices),
        write_binary_table(root / "b.csv", "b", bob_indices or indices),
    )


def make_default_sites(root, indices=range(100), bob_indices=None, **options):
    """Return sites with `write_binary_tables` as their first batch, and the default policy."""
    files = write_binary_tables(root, indices, bob_indices)
    return Sites(root, *files, **{"policy": Policy(), "settings": DECLARED_SETTINGS, **options})


def add_at_holders(sites, batch, indices, *options):
    files = write_binary_tables(sites.root, indices)
    for holder, path in zip(HOLDERS, files, strict=True):
        run_in_process("add", sites.root / holder, path, "--batch", batch, "--accept", *options)


def learn_noisy_arcs(sites, **settings):
    return sites.default_driver.learn(
        "study", **{"order": ["a", "b"], "parameters": "none", **settings}
    )
