"""The encoding that `init` infers for a column changes only with the holder's consent."""

import dataclasses
import random

import pytest

import duobayes
from duobayes.cli.formatting.reports import format_add_report, format_init_report
from duobayes.core.data.columns.bins import format_bin_labels
from duobayes.core.data.columns.settings import ColumnSettings
from duobayes.core.errors import InputError, RefusedError
from duobayes.party.commands.add_batch import add_batch
from duobayes.party.commands.init_holder import init_holder
from duobayes.party.config.holder_config import CONFIG_FILE, load_config
from duobayes.party.store.holder_store import Store
from duobayes.party.store.inspection import find_stale_columns
from support.holders import edit_config, read_all_bytes, write_people
from support.sites import Sites, run_cli
from support.store_updates import build_ingested_batch

_RANDOM = random.Random(1)
COLUMNS = {
    "income": [f"{_RANDOM.lognormvariate(10, 0.6):.2f}" for _ in range(200)],
    "town": ["Ayr", "Bath"] * 95 + ["Nowhere"] * 9 + [""],
    "children": [0, 1, 2] * 66 + [11, 11],
}
# With this many rows, the private codebooks have the frequent states and no others.
LARGE_COLUMNS = {
    "income": [f"{_RANDOM.lognormvariate(10, 0.6):.2f}" for _ in range(1500)],
    "town": ["Ayr", "Bath"] * 748 + ["Nowhere"] * 3 + [""],
    "children": [0, 1, 2] * 499 + [11] * 3,
}
NOISY = {"parameters": "noisy", "epsilon": 1}


@pytest.fixture
def write_csv(tmp_path):
    def write_csv(first_id, **columns):
        row_count = len(next(iter(columns.values())))
        cells = {name: [*[None] * first_id, *values] for name, values in columns.items()}
        return write_people(
            tmp_path / f"{first_id}.csv", range(first_id, first_id + row_count), **cells
        )

    return write_csv


def init_holder_directory(source, **options):
    report = init_holder(source.parent / "h", "h", source, "id", "h:1", None, **options)
    return report.new_directory.directory


def load_encodings(holder_directory):
    with Store(holder_directory) as store:
        assert find_stale_columns(load_config(holder_directory), store) == []
        return store.read_encodings()


def test_different_decimal_separator_requires_accept_and_names_setting(write_csv):
    source = write_csv(0, dose=["0,5", "1"])
    report = init_holder(source.parent / "h", "h", source, "id", "h:1", None)
    holder_directory, later_path = report.new_directory.directory, write_csv(10, dose=["0.5"])
    assert 'decimal = ","' in format_init_report(report)
    assert 'decimal = ","' in (holder_directory / CONFIG_FILE).read_text()
    with pytest.raises(InputError, match=r"'dose' would be read with decimal = \"\.\".*--accept"):
        add_batch(holder_directory, later_path, "spring")
    add_batch(holder_directory, later_path, "spring", accept=True)
    assert load_encodings(holder_directory)["dose"].decimal == "."


@pytest.mark.parametrize("add_options", [{"name": "spring"}, {"name": "initial", "replace": True}])
def test_one_record_cannot_change_date_format_even_with_accept(write_csv, add_options):
    settings = {"day": ColumnSettings(date_unit="month")}
    holder_directory = init_holder_directory(write_csv(0, day=["13/03/2024"]), settings=settings)
    source = write_csv(10, day=["01/03/2024", "01/13/2024"])
    preview = add_batch(holder_directory, source, accept=True, dry_run=True, **add_options)
    assert "'01/13/2024' does not fit date_format" in preview.ingested.unusable_columns["day"]
    assert not preview.ingested.encodings
    assert add_batch(holder_directory, write_csv(10, day=["01/03/2024"]), **add_options).changed
    assert load_encodings(holder_directory)["day"].states == ("2024-03",)


@pytest.mark.parametrize(
    ("settings", "old_values", "new_values"),
    [
        ({}, [*range(20)] * 2, [*range(1, 21)] * 2),
        ({}, ["1", "x", "x", "2"], ["1", "2"] * 2),
        ({"pool_below": 2}, "aabbc", "aaabc"),
    ],
)
def test_codebook_change_on_replacing_only_batch_requires_accept(
    write_csv, settings, old_values, new_values
):
    holder_directory = init_holder_directory(
        write_csv(0, x=old_values), settings={"x": ColumnSettings(**settings)}
    )
    before, source = read_all_bytes(holder_directory), write_csv(100, x=new_values)
    preview = add_batch(holder_directory, source, "initial", replace=True, dry_run=True)
    assert "Read otherwise than so far:\n  'x'" in format_add_report(preview)
    with pytest.raises(InputError, match="--accept"):
        add_batch(holder_directory, source, "initial", replace=True)
    assert read_all_bytes(holder_directory) == before
    assert add_batch(holder_directory, source, "initial", replace=True, accept=True).changed


def test_replace_removes_states_unique_to_replaced_batch(write_csv):
    holder_directory = init_holder_directory(write_csv(0, x=["a", "junk"]))
    report = add_batch(holder_directory, write_csv(0, x="aa"), "initial", replace=True)
    assert "States that go:\n  'x': 'junk'" in format_add_report(report)


def test_legacy_encoding_without_formats_is_preserved(write_csv):
    holder_directory = init_holder_directory(write_csv(0, x=["0,5", "1,234", "7"]))
    with Store(holder_directory) as store:
        (batch,), legacy_encoding = store.list_batches(), store.read_encodings()["x"]
        legacy_encoding = dataclasses.replace(
            legacy_encoding, decimal=None, states=("0.5", "1.234", ".")
        )
        records, ids = store.read_records(batch.uid, "x"), store.read_ids(batch.uid)
        store.add_batch("initial", build_ingested_batch(records, ids, {"x": legacy_encoding}))
    assert add_batch(
        holder_directory, write_csv(10, x=["0,5", "."]), "spring"
    ).ingested.encodings == {"x": legacy_encoding}
    with pytest.raises(InputError, match='decimal = ","'):
        add_batch(holder_directory, write_csv(20, x=["0,5", "1,234"]), "summer")


def test_missing_setting_cannot_match_stored_label_by_alternative_spelling(write_csv):
    holder_directory = init_holder_directory(write_csv(0, x=[1, 9]))
    edit_config(holder_directory, "[columns.x]", '[columns.x]\nmissing = ["9.0"]')
    with pytest.raises(InputError, match="drop 'initial'"):
        add_batch(holder_directory, write_csv(10, x=[1]), "spring", accept=True)


def assert_states_declared(holder_directory):
    """Assert that config.toml declares the private codebooks of `LARGE_COLUMNS`, for all runs."""
    columns, encodings = load_config(holder_directory).columns, load_encodings(holder_directory)
    assert columns["income"] == ColumnSettings(edges=columns["income"].edges)
    assert columns["income"].edges == pytest.approx([14_700, 22_000, 33_000], rel=0.4)
    assert columns["town"] == ColumnSettings(states=["Ayr", "Bath", "missing"], otherwise="missing")
    assert columns["children"].states == ("0", "1", "2", "missing")
    with Store(holder_directory) as store:
        for name, private_encoding in store.read_private_encodings().items():
            assert encodings[name].is_declared and private_encoding.is_declared
            assert {*encodings[name].states, "missing"} == {*private_encoding.states}
    assert b"Nowhere" not in read_all_bytes(holder_directory)


def test_init_declares_the_private_codebooks(write_csv, tmp_path):
    options = ["--name", "h", "--id", "id", "--listen", "h:1", "--offer-all", "--declare-states"]
    source = write_csv(0, **LARGE_COLUMNS)
    output = run_cli("init", tmp_path / "h", "--data", source, *options).stdout
    assert "'Nowhere', in 3 rows, went into 'missing'" in output
    assert_states_declared(tmp_path / "h")
    later_path = write_csv(2000, town=["Cork"] * 20, children=["1.0"] * 20)
    ingested = add_batch(tmp_path / "h", later_path, "spring", declare_states=True).ingested
    for batch in (ingested.batch, ingested.private.batch):
        assert (set(batch.codes["town"]), set(batch.codes["children"])) == ({2}, {1})


@pytest.mark.parametrize(
    "layout",
    [
        None,
        "[columns.town]\r\npool_below = 2\r\n[columns.income]",
        "[columns]\ntown = { pool_below = 2 }\nincome.type = 'auto'\n",
        "[columns.town.mapping]\n",
        "",
    ],
)
def test_existing_holder_declares_states_by_replacing_batch(write_csv, layout):
    holder_directory = init_holder_directory(source := write_csv(0, **LARGE_COLUMNS))
    if layout is not None:
        head = (holder_directory / CONFIG_FILE).read_text().partition("# Read as")[0]
        (holder_directory / CONFIG_FILE).write_bytes((head + layout).encode())
    with pytest.raises(InputError, match="--accept"):
        add_batch(holder_directory, source, "initial", replace=True, declare_states=True)
    add_batch(holder_directory, source, "initial", replace=True, declare_states=True, accept=True)
    assert_states_declared(holder_directory)
    if layout is None:
        assert (
            "'2', 'missing'\n[columns.children]\n" in (holder_directory / CONFIG_FILE).read_text()
        )


def test_columns_that_other_batches_have_are_not_declared(write_csv):
    holder_directory = init_holder_directory(write_csv(0, **LARGE_COLUMNS))
    add_batch(holder_directory, source := write_csv(2000, **LARGE_COLUMNS), "spring")
    before = load_encodings(holder_directory)
    report = add_batch(
        holder_directory, source, "spring", replace=True, declare_states=True, accept=True
    )
    assert "'town' is not declared: other batches have it" in format_add_report(report)
    assert load_encodings(holder_directory) == before


def test_later_file_declares_new_column_but_cannot_unpool_value(write_csv):
    holder_directory = init_holder_directory(write_csv(0, x="a" * 300), declare_states=True)
    later_path = write_csv(1000, x="b" * 300, new="y" * 300)
    options = {"accept": True, "declare_states": True, "offer": ["new"]}
    add_batch(holder_directory, later_path, "spring", **options)
    assert [e.settings.states for e in load_encodings(holder_directory).values()] == [
        ("a", "other", "missing"),
        ("n", "y", "missing"),
    ]
    edit_config(holder_directory, '"other", "missing"]', '"other", "missing", "b"]')
    with pytest.raises(InputError, match="'states' was fixed"):
        add_batch(holder_directory, write_csv(2000, x="b"), "summer", accept=True)


def test_noisy_parameters_are_released_with_declared_labels(write_csv, tmp_path):
    alice, bob = write_csv(0, **LARGE_COLUMNS), write_people(tmp_path / "bob.csv", range(1500))
    with Sites(tmp_path, alice, bob) as sites:
        with pytest.raises(RefusedError, match="need declared states or edges"):
            sites.driver.learn("study", **NOISY)
        run_cli(
            "add",
            tmp_path / "alice",
            alice,
            "--batch",
            "initial",
            "--replace",
            "--declare-states",
            "--accept",
        )
        states = sites.driver.learn("study", **NOISY).states
    edges = load_config(tmp_path / "alice").columns["income"].edges
    assert states["income"] == list(format_bin_labels(edges)) and len(edges) == 3
    assert states["town"] == ["Ayr", "Bath"]


@pytest.mark.slow
def test_simulate_and_local_release_the_same_labels_with_no_declaration(write_csv, tmp_path):
    batches = [
        write_csv(0, **COLUMNS),
        write_csv(200, town=["Cork"], children=["7.0"], income=[""]),
    ]
    bob = [write_people(tmp_path / f"bob{n[0]}.csv", n) for n in (range(200), [200])]
    settings = {"id": "id", "column_settings": {"TOWN": {"pool_below": 10}}}
    exact = duobayes.local(batches, **settings)
    plaintext = duobayes.local(batches, **settings, **NOISY)
    private = duobayes.simulate(batches, bob, **settings, **NOISY)
    assert private.states == plaintext.states == exact.states


def test_obsolete_noisy_automatic_bins_rule_is_ignored(write_csv):
    holder_directory = init_holder_directory(write_csv(0, x="ab"))
    text = 'format = 1\nlisten = "h:1"\nid_column = "id"\n[policy]\nnoisy_automatic_bins = true'
    (holder_directory / CONFIG_FILE).write_text(text)
    assert "noisy_automatic_bins" not in load_config(holder_directory).policy.to_dict()


def test_column_with_edited_settings_blocks_only_runs_that_use_it(write_csv, tmp_path):
    alice, bob = write_csv(0, **COLUMNS), write_people(tmp_path / "bob.csv", range(200), y="ab")
    with Sites(tmp_path, alice, bob) as sites:
        sites.driver.learn("all", parameters="exact")
        edit_config(tmp_path / "alice", "[columns.income]", "[columns.income]\nedges = [20000]")
        subset_result = sites.driver.learn("some", columns=["town", "y"], parameters="exact")
        assert set(subset_result.parents) == {"town", "y"}
        for method_name, plan in (
            ("refine", {}),
            ("learn", {}),
            ("learn", {"order": ["y", "income"]}),
        ):
            with pytest.raises(RefusedError, match="'income' cannot be used until"):
                getattr(sites.driver, method_name)("all", parameters="exact", **plan)
        add_batch(tmp_path / "alice", alice, "initial", replace=True)
        assert sites.driver.refine("all").states["income"] == ["<=20000", ">20000"]
