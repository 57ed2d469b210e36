from types import MappingProxyType

import numpy as np
import pandas
import polars
import pytest

import duobayes
from duobayes.core.site.site_directory import init_driver
from support.holders import make_holder, write_people
from support.marks import mark_slow
from support.samples import split_between_holders, write_network_sample


@pytest.mark.parametrize("read_csv", [pandas.read_csv, mark_slow(polars.read_csv)])
def test_dataframes_give_same_result_as_files_and_report_progress(tmp_path, read_csv):
    data, order = write_network_sample(tmp_path, None, 2000)
    expected, progress_events = duobayes.local(data, order=order).parents, []
    frames = map(read_csv, split_between_holders(tmp_path, data))
    assert (
        duobayes.simulate(*frames, id="id", order=order, progress=progress_events.append).parents
        == expected
    )
    assert duobayes.local(read_csv(data), order=order).parents == expected
    assert duobayes.Progress("searching", 0, 3) in progress_events


@pytest.mark.parametrize("invalid_data", [42, [], lambda: None, {"id": [1]}])
def test_invalid_data_argument_raises_input_error(tmp_path, invalid_data):
    with pytest.raises(duobayes.InputError):
        duobayes.local(invalid_data)
    with pytest.raises(duobayes.InputError):
        duobayes.simulate(invalid_data, invalid_data, id="id")


INVALID_VALUES = [
    None,
    1.5,
    -1,
    object(),
    b"x",
    {1: 2},
    [[1]],
    np.arange(2),
    pandas.Series([1, 2]),
    "\0",
]


@pytest.fixture
def data_path(tmp_path):
    return write_people(tmp_path / "a.csv", range(4), x="ab")


@pytest.mark.parametrize("name", ["data", "id", "returning", "column_settings", "seed", "progress"])
def test_local_rejects_argument_of_wrong_type(data_path, name):
    for invalid_value in INVALID_VALUES[name in ("id", "seed") :]:
        with pytest.raises(duobayes.InputError):
            duobayes.local(**{"data": data_path, name: invalid_value})


@pytest.mark.parametrize(
    "name", ["alice", "id", "bob_id", "intersect", "returning", "column_settings", "progress"]
)
def test_simulate_rejects_argument_of_wrong_type(data_path, name):
    bob = write_people(data_path.with_name("b.csv"), range(4))
    for invalid_value in (*INVALID_VALUES[name == "bob_id" : -1], lambda: 0)[
        : -1 if name == "progress" else None
    ]:
        with pytest.raises(duobayes.InputError):
            duobayes.simulate(**{"alice": data_path, "bob": bob, "id": "id", name: invalid_value})


def test_driver_rejects_argument_of_wrong_type(tmp_path):
    driver = duobayes.connect(init_driver(tmp_path, "dora").directory)
    for invalid_value in INVALID_VALUES:
        for call in (duobayes.connect, duobayes.Driver, driver.learn, driver.refine):
            with pytest.raises(duobayes.InputError):
                call(invalid_value)
        with pytest.raises(duobayes.InputError, match="progress must be"):
            driver.learn("study", progress=invalid_value)


def test_flag_or_path_of_wrong_type_is_named_in_error(data_path, tmp_path):
    holder, result = make_holder(tmp_path), duobayes.local(data_path, id="id")
    driver = duobayes.Driver(str(init_driver(tmp_path / "dora", "dora").directory))
    calls = {
        "path": duobayes.Result.load,
        "directory": result.save,
        "folder": duobayes.approve,
        "force": lambda invalid_value: result.save(tmp_path / "out", invalid_value),
        "yes": lambda invalid_value: duobayes.approve(holder, "study", yes=invalid_value),
        "withdraw": lambda invalid_value: duobayes.approve(holder, "study", withdraw=invalid_value),
        "dry_run": lambda invalid_value: driver.learn("study", dry_run=invalid_value),
    }
    for invalid_value in INVALID_VALUES[1:]:
        for name, call in calls.items():
            with pytest.raises(duobayes.InputError, match=f"^{name} must be"):
                call(invalid_value)
        for call in (duobayes.Result.from_json, lambda study: duobayes.approve(holder, study)):
            with pytest.raises(duobayes.InputError):
                call(invalid_value)


def test_column_settings_accept_any_mapping_and_numeric_names(data_path, tmp_path):
    settings = MappingProxyType(
        {"x": MappingProxyType({"former_names": [7]}), "z": {"former_names": [8]}}
    )
    bob_path = write_people(tmp_path / "b.csv", range(4))
    assert list(
        duobayes.simulate(data_path, bob_path, id="id", column_settings=settings).parents
    ) == ["x"]


@pytest.mark.slow
def test_too_many_columns_error_suggests_columns_option(tmp_path):
    alice, bob = (
        write_people(tmp_path / f"{side}.csv", range(2), **{f"{side}{n}": "xy" for n in range(501)})
        for side in "ab"
    )
    with pytest.raises(duobayes.InputError, match=r"1,002 columns .* at most 1,000; .*--columns"):
        duobayes.simulate(alice, bob, id="id")
    assert len(duobayes.simulate(alice, bob, id="id", columns=["a1", "b500"]).parents) == 2


def test_every_public_name_exists_and_has_docstring():
    assert all(getattr(duobayes, name).__doc__ for name in duobayes.__all__)
