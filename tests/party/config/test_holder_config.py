import contextlib
import re
import subprocess
import sys
import tomllib

import pytest
import tomlkit
from hypothesis import given
from hypothesis import strategies as st

from duobayes.cli.formatting.policy import describe_disclosures
from duobayes.core.data.columns.settings import ColumnSettings
from duobayes.core.errors import DuobayesError, InputError
from duobayes.core.site.site_directory import init_driver
from duobayes.party.commands.add_batch import add_batch
from duobayes.party.commands.erase import drop_batch
from duobayes.party.config.holder_config import CONFIG_FILE, load_config
from duobayes.party.store.inspection import find_holder_problems
from support.corruption import byte_edits, corrupt_bytes, json_values
from support.holders import COLUMNS, edit_config, make_holder, write_people
from support.marks import scale_examples


@pytest.mark.parametrize(
    ("old", "new", "message"),
    [
        ("threads = 1", "thread = 1", "unknown key 'thread'"),
        ("threads = 1", 'name = "bob"', "unknown key 'name'"),
        (
            "threads = 1",
            'threads = "2"',
            "toml: threads must be a whole number from 1 to 1024, not '2'",
        ),
        ("min_rows = 50", "minrows = 5", "unknown rule 'minrows'"),
        ("[columns.age]", "[columns.age]\nedge = [1]", "'edge'"),
        ('listen = "127.0.0.1:7001"', 'listen = "7001"', "listen"),
        ('id_column = "id"', "", "id_column is missing"),
        ('"smoke",', "1,", "offer must be"),
        ("format = 3", "format = 4", "upgrade"),
        ("format = 3", "format = ", "not valid TOML"),
    ],
)
def test_invalid_config_entry_is_named_in_error(tmp_path, old, new, message):
    holder_directory = make_holder(tmp_path)
    edit_config(holder_directory, old, new)
    with pytest.raises(InputError, match=message):
        load_config(holder_directory)
    assert sum(message in str(problem) for problem in find_holder_problems(holder_directory)) == 1


def test_minimal_config_allows_nothing(tmp_path):
    holder_directory = make_holder(tmp_path)
    (holder_directory / CONFIG_FILE).write_text('format = 1\nlisten = "h:1"\nid_column = "id"')
    config = load_config(holder_directory)
    assert config.select_offered_columns(COLUMNS) == {}
    assert (config.policy.scores, config.policy.min_rows) == ((), 50)


@pytest.mark.hypothesis
def test_corrupt_config_raises_only_duobayes_errors(tmp_path):
    path = make_holder(tmp_path) / CONFIG_FILE
    document = tomllib.loads(path.read_text())
    valid_text = tomlkit.dumps(document)
    key_paths = [((), key) for key in document] + [(("policy",), key) for key in document["policy"]]
    key_paths += [(("columns", "age"), key) for key in vars(ColumnSettings())] + [
        (("columns",), "a")
    ]

    @scale_examples(400)
    @given(
        byte_edits, st.sampled_from(key_paths), json_values.filter(lambda v: "None" not in repr(v))
    )
    def check_corrupt_config(byte_edits, key_path, value):
        edited_document = table = tomllib.loads(valid_text)
        for key in key_path[0]:
            table = table[key]
        table[key_path[1]] = value
        for content in (
            corrupt_bytes(valid_text.encode(), byte_edits),
            tomlkit.dumps(edited_document).encode(),
        ):
            path.write_bytes(content)
            with contextlib.suppress(DuobayesError):
                describe_disclosures(load_config(path.parent).policy)

    check_corrupt_config()


CUSTOM_CONFIG_TEXT = """\
format=1 # Ours
listen   = 'h:1'
id_column = "id"
offer = [ "smoke", # since May
  'town' ]
offer_new_columns = true

# Read as text; 2 states: 'no', 'yes'
[columns.smoke]
[policy]
# Read as you like
min_rows = 0x32

# Read as text; 3 states: 'Ayr', 'Bath', 'Cork'
# Ask the registry about this one.

[ columns . 'town' ]  # or city
[columns.town.mapping]
Air = "Ayr"
"""


@pytest.mark.parametrize("line_ending", ["\n", "\r\n"])
def test_label_updates_preserve_user_comments_and_formatting(tmp_path, line_ending):
    town = ColumnSettings(mapping={"Air": "Ayr"})
    holder_directory = make_holder(tmp_path, ["smoke", "town"], settings={"town": town})
    path, text = holder_directory / CONFIG_FILE, CUSTOM_CONFIG_TEXT.replace("\n", line_ending)
    path.write_bytes(text.encode())
    add_batch(
        holder_directory,
        write_people(tmp_path / "b.csv", [500], town=["Aber"], diet="a"),
        "b",
        accept=True,
        offer=["diet"],
    )
    assert "4 states: 'Ayr', 'Bath', 'Cork', 'Aber'" in path.read_text()
    assert load_config(holder_directory).offer == ("smoke", "town", "diet")
    for batch in ("b", "initial"):
        drop_batch(holder_directory, batch, confirmed=True)
    assert path.read_bytes().decode() == (
        re.sub(r"# Read as text[^\r\n]*", "# Not stored.", text).replace(
            "'town' ]" + line_ending + "offer",
            "'town'," + line_ending + '  "diet" ]' + line_ending + "offer",
        )
        + "\n# Not stored.\n[columns.diet]\n"
    )


def test_inserting_offer_keeps_comment_attached_to_its_column(tmp_path):
    holder_directory = make_holder(tmp_path)
    path = holder_directory / CONFIG_FILE
    path.write_text('format = 1\nlisten = "h:1"\nid_column = "id"\n# Not stored.\n[columns.diet]')
    add_batch(
        holder_directory,
        write_people(tmp_path / "b.csv", [500], diet="a"),
        "b",
        accept=True,
        offer=["diet"],
    )
    # A policy without epsilon_budget cannot pay for a private codebook.
    assert path.read_text().endswith("'a'; in noisy runs, no codebook yet\n[columns.diet]")
    assert load_config(holder_directory).offer == ("diet",)


def test_load_config_rejects_driver_directory(tmp_path):
    with pytest.raises(InputError, match="driver's directory"):
        load_config(init_driver(tmp_path, "dora").directory)


def test_duckdb_and_tomlkit_are_imported_lazily():
    script = (
        "import sys, duobayes.party.server.daemon, duobayes.party.store.inspection\n"
        "sys.exit(bool({'duckdb', 'tomlkit'} & set(sys.modules)))"
    )
    subprocess.run([sys.executable, "-c", script], check=True)
