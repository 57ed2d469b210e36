import pytest

from duobayes.cli.formatting.reports import format_add_report, format_init_report
from duobayes.cli.status import get_site_status
from duobayes.core.data.columns.settings import ColumnSettings
from duobayes.core.errors import InputError, UnavailableError
from duobayes.party.commands.add_batch import add_batch
from duobayes.party.commands.erase import drop_batch
from duobayes.party.commands.init_holder import init_holder
from duobayes.party.config.holder_config import CONFIG_FILE, load_config
from duobayes.party.config.policy import Policy
from duobayes.party.store.holder_store import Store
from support.corruption import limit_file_size
from support.holders import COLUMNS, read_all_bytes, write_people

# With this many rows, the private selection finds the frequent states and the free text.
ROW_COUNT = 1200
NOTES = [f"remark {n}" for n in range(ROW_COUNT)]


def init_alice(tmp_path, offer, **options):
    source = write_people(tmp_path / "a.csv", range(ROW_COUNT), **COLUMNS, notes=NOTES)
    return init_holder(tmp_path / "alice", "alice", source, "ID", "0.0.0.0:7001", offer, **options)


def test_init_with_all_columns_offered_describes_each_encoding(tmp_path):
    report, holder_directory = init_alice(tmp_path, None), tmp_path / "alice"
    config = load_config(holder_directory)
    assert (config.name, config.id_column, config.listen) == ("alice", "id", "0.0.0.0:7001")
    assert (config.offer, config.policy) == (("smoke", "age", "town"), Policy())
    assert (config.threads, config.max_concurrent_runs) == (1, 4)
    for text in (format_init_report(report), (holder_directory / CONFIG_FILE).read_text()):
        assert "'no', 'yes'" in text
        assert "automatic bins" in text
        assert report.ingested.unusable_columns["notes"] in text
    assert [f.name for f in holder_directory.iterdir() if f.stat().st_mode & 0o077] == ["alice.crt"]


@pytest.mark.parametrize("declare_states", [False, True])
def test_init_and_add_report_the_private_bin_edges(tmp_path, declare_states):
    init_report = init_alice(tmp_path, None, declare_states=declare_states)
    later_path = write_people(tmp_path / "b.csv", range(2000, 3200), weight=range(50, 90))
    options = {"offer": ["weight"], "declare_states": declare_states, "accept": True}
    add_report = add_batch(tmp_path / "alice", later_path, "spring", **options)
    with Store(tmp_path / "alice") as store:
        encodings = store.read_private_encodings()
    for output, name in [
        (format_init_report(init_report), "age"),
        (format_add_report(add_report), "weight"),
    ]:
        (line,) = (line for line in output.splitlines() if line.startswith(f"  {name!r}: "))
        assert encodings[name].kind == "bins" and repr(encodings[name].states[0]) in line
        assert ("in noisy runs" in line) != declare_states


def test_configured_bin_edges_serve_both_codebooks(tmp_path):
    report = init_alice(tmp_path, None, settings={"age": ColumnSettings(edges=(40, 60))})
    exact, private = report.ingested.codebooks["age"]
    assert exact.edges == private.edges == (40, 60)


def test_column_exclusion_reason_stays_in_config_until_batch_is_dropped(tmp_path):
    reason, holder_directory = (
        init_alice(tmp_path, None).ingested.unusable_columns["notes"],
        tmp_path / "alice",
    )
    add_batch(
        holder_directory,
        write_people(tmp_path / "b.csv", range(2000, 2010), smoke=["no"]),
        "spring",
    )
    assert reason in (holder_directory / CONFIG_FILE).read_text()
    drop_batch(holder_directory, "initial", confirmed=True)
    assert reason not in (holder_directory / CONFIG_FILE).read_text()


def test_only_offered_columns_are_stored(tmp_path):
    assert init_alice(tmp_path, ["SMOKE"]).ingested.ignored_columns == ["age", "town", "notes"]
    with Store(tmp_path / "alice") as store:
        (batch,) = store.list_batches()
        assert (batch.name, batch.row_count, batch.cardinalities) == (
            "initial",
            ROW_COUNT,
            {"smoke": 2},
        )
    assert b"Bath" not in read_all_bytes(tmp_path / "alice")


def test_requested_columns_may_be_absent(tmp_path):
    assert list(
        init_alice(tmp_path, None, requested_columns=["lung", "Town"]).ingested.encodings
    ) == ["town"]


@pytest.mark.parametrize(("offer", "message"), [(["smok"], "did you mean"), (["id"], "IDs")])
def test_invalid_offer_leaves_no_directory(tmp_path, offer, message):
    with pytest.raises(InputError, match=message):
        init_alice(tmp_path, offer)
    assert not (tmp_path / "alice").exists()


def test_named_column_is_offered_even_if_exact_codebook_cannot_read_it(tmp_path):
    output = format_init_report(init_alice(tmp_path, ["notes"]))
    assert "until they are fixed and read again:\n  'notes'" in output
    assert load_config(tmp_path / "alice").offer == ("notes",)


def test_full_disk_leaves_no_directory(tmp_path):
    with limit_file_size(50_000), pytest.raises(UnavailableError):
        init_alice(tmp_path, None)
    assert not (tmp_path / "alice").exists()


def test_settings_and_policy_round_trip_through_config(tmp_path):
    raw_settings = {"mapping": {"Ayr": 'a "b"\n'}, "former_names": ["city"]}
    town = ColumnSettings.from_dict("town", raw_settings)
    init_alice(tmp_path, None, policy=Policy.create_permissive(), settings={"Town": town})
    config = load_config(tmp_path / "alice")
    assert (config.policy, config.columns["town"]) == (Policy.create_permissive(), town)
    assert not get_site_status(tmp_path / "alice").data["columns"]["town"]["stale"]


@pytest.mark.parametrize("name", ['a"]\n[policy', "x.y", "é 😀", "a\x1b\x7fb", "a\\b #", "{name}"])
def test_names_and_labels_are_escaped_in_config(tmp_path, name):
    labels = ["x\nintersection = true", "y"]
    first_path = write_people(tmp_path / "a.csv", range(9), **{name: labels})
    (stored_name,) = init_holder(
        tmp_path / "h", "h", first_path, "id", "h:1", None
    ).ingested.encodings
    second_path = write_people(
        tmp_path / "b.csv", range(9, 20), **{name: labels, f"{name}2": labels}
    )
    add_batch(tmp_path / "h", second_path, "b", accept=True, offer=[f"{name}2"])
    config = load_config(tmp_path / "h")
    assert (config.offer, config.policy) == ((stored_name, f"{stored_name}2"), Policy())


def test_init_clears_only_files_of_interrupted_init(tmp_path):
    holder_directory = init_alice(tmp_path, None).new_directory.directory
    (holder_directory / "folder.json").rename(tmp_path / "folder.json")
    with pytest.raises(InputError, match="not an empty directory"):
        init_alice(tmp_path, None)
    for name in ("folder.json.unfinished", "notes.txt"):
        (holder_directory / name).touch()
    with pytest.raises(InputError, match="not an empty directory"):
        init_alice(tmp_path, None)
    (holder_directory / "notes.txt").unlink()
    init_alice(tmp_path, ["smoke"])
    assert b"Bath" not in read_all_bytes(holder_directory)
