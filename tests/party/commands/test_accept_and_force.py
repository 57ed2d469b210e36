"""`--accept` covers the codebook alone: it neither loses data nor offers a column."""

import pytest

from duobayes import InputError
from support.commands import (
    get_batch_field,
    get_status,
    run_in_process,
    write_binary_table,
)
from support.sites import Sites, write_table


@pytest.fixture
def holder_directory(tmp_path):
    data = write_binary_table(tmp_path / "a.csv", ["smoker", "asthma"], range(600))
    run_in_process(
        *("init", tmp_path / "alice", "--name", "alice", "--data", data, "--id", "id"),
        *("--listen", "127.0.0.1:0", "--offer-all"),
    )
    return tmp_path / "alice"


def replace_batch(directory, path, *options, check=True):
    arguments = "add", directory, path, "--batch", "initial", "--replace", "--accept", *options
    return run_in_process(*arguments, check=check)


def list_offered_columns(directory):
    return [name for name, column in get_status(directory)["columns"].items() if column["offered"]]


@pytest.mark.parametrize(
    ("columns", "row_count"),
    [(["smoker", "asthma"], 60), (["smoker", "asthma"], 539), (["smoker"], 600)],
)
def test_replacement_that_loses_data_needs_force(tmp_path, holder_directory, columns, row_count):
    path, status = tmp_path / "next.csv", get_status(holder_directory)
    write_binary_table(path, columns, range(row_count))
    process = replace_batch(holder_directory, path, check=False)
    assert process.returncode == 2 and "--force" in process.stderr
    assert get_status(holder_directory) == status
    replace_batch(holder_directory, path, "--force")
    assert get_batch_field(holder_directory, "rows") == {"initial": row_count}
    assert list_offered_columns(holder_directory) == columns


def test_replacement_may_lose_a_tenth_of_the_rows(tmp_path, holder_directory):
    path = write_binary_table(tmp_path / "next.csv", ["smoker", "asthma"], range(540))
    replace_batch(holder_directory, path)
    assert get_batch_field(holder_directory, "rows") == {"initial": 540}


@pytest.mark.parametrize(
    ("indices", "options"),
    [(range(600), ["--batch", "initial", "--replace"]), (range(600, 700), ["--batch", "later"])],
)
def test_new_column_is_offered_only_by_offer(tmp_path, holder_directory, indices, options):
    path = write_binary_table(tmp_path / "next.csv", ["smoker", "asthma", "hiv"], indices)
    run_in_process("add", holder_directory, path, *options, "--accept")
    assert list_offered_columns(holder_directory) == ["smoker", "asthma"]
    run_in_process(
        "add", holder_directory, path, *options, "--replace", "--accept", "--offer", "hiv"
    )
    assert list_offered_columns(holder_directory) == ["smoker", "asthma", "hiv"]


@pytest.fixture
def sites(tmp_path):
    """After an exact study, Bob has forgotten his half, and Alice knows that."""
    rows = range(600)
    files = (
        write_table(
            tmp_path / "a.csv",
            {"a": ["rare", *["yes", "no"] * 299, "yes"], "age": [20 + row % 60 for row in rows]},
            rows,
        ),
        write_table(tmp_path / "b.csv", {"b": ["no", "yes"] * 300}, rows),
    )
    with Sites(tmp_path, *files) as sites:
        sites.driver.learn("study", order=["b", "a", "age"], parameters="exact")
        run_in_process("forget", tmp_path / "bob", "--batch", "initial", "--yes")
        sites.driver.refine("study", dry_run=True)
        yield sites


def assert_study_runs(sites):
    assert sites.driver.refine("study", max_parents=1).parents["a"] == ["b"]


def test_declaring_states_does_not_stop_study_whose_peer_has_forgotten(sites):
    process = replace_batch(
        sites.root / "alice", sites.root / "a.csv", "--declare-states", check=False
    )
    assert_study_runs(sites)
    assert process.returncode == 2 and "--force" in process.stderr


@pytest.mark.slow
@pytest.mark.parametrize("holder", ["alice", "bob"])
def test_remedy_for_a_forced_replacement_restores_the_study(sites, holder):
    """Alice puts her file back under its earlier settings, or Bob adds his records again."""
    config_path = sites.root / "alice" / "config.toml"
    earlier_config = config_path.read_text()
    arguments = sites.root / "alice", sites.root / "a.csv", "--declare-states"
    if replace_batch(*arguments, check=False).returncode:
        replace_batch(*arguments, "--force")
    with pytest.raises(InputError, match="under its earlier settings"):
        assert_study_runs(sites)
    if holder == "alice":
        config_path.write_text(earlier_config)
    process = replace_batch(sites.root / holder, sites.root / f"{holder[0]}.csv")
    assert "Nothing changed" not in process.stdout
    assert_study_runs(sites)
