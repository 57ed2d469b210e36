"""An erased person leaves nothing in the store, stays erased, and is not silently still counted."""

import random
import secrets

import numpy as np
import pytest

from duobayes.party.config.policy import Policy
from duobayes.party.store.database import Database
from support.commands import (
    format_id,
    get_batch_field,
    make_default_sites,
    run_in_process,
    set_id_column,
    write_binary_table,
)
from support.holders import read_all_bytes
from support.marks import mark_slow
from support.sites import write_table

ERASED_INDEX = 7


def init_alice(root, data):
    run_in_process(
        *("init", root / "alice", "--name", "alice", "--data", data, "--id", "id"),
        *("--listen", "127.0.0.1:0", "--offer-all"),
    )
    return root / "alice"


def erase_ids(directory, ids, check=True):
    path = write_table(directory.parent / "erased.csv", {}, ids)
    return run_in_process("erase", directory, "--ids", path, "--yes", check=check)


@pytest.fixture
def holder_directory(tmp_path):
    directory = init_alice(tmp_path, write_binary_table(tmp_path / "a.csv", "a", range(100)))
    erase_ids(directory, [format_id(ERASED_INDEX), format_id(150)])
    return directory


def add_people(directory, batch, indices, *options):
    path = write_binary_table(directory.parent / "next.csv", "a", indices)
    return run_in_process("add", directory, path, "--batch", batch, "--accept", *options)


@pytest.mark.parametrize("id_column", ["id", "id:text"])
def test_replacement_leaves_out_erased_people(holder_directory, id_column):
    set_id_column(holder_directory, id_column)
    process = add_people(holder_directory, "initial", range(120), "--replace")
    assert get_batch_field(holder_directory, "rows") == {"initial": 119}
    assert "--readmit" in process.stdout
    assert format_id(ERASED_INDEX).encode() not in read_all_bytes(holder_directory)


def test_new_batch_leaves_out_people_who_were_erased_before_they_arrived(holder_directory):
    add_people(holder_directory, "later", [ERASED_INDEX, *range(100, 200)])
    assert get_batch_field(holder_directory, "rows") == {"initial": 99, "later": 99}


def test_erasure_outlasts_its_batch(holder_directory):
    run_in_process("drop", holder_directory, "--batch", "initial", "--yes")
    add_people(holder_directory, "again", range(100))
    assert get_batch_field(holder_directory, "rows") == {"again": 99}


def test_readmit_applies_to_the_people_in_the_file_from_then_on(holder_directory):
    add_people(holder_directory, "initial", range(120), "--replace", "--readmit")
    assert get_batch_field(holder_directory, "rows") == {"initial": 120}
    add_people(holder_directory, "initial", range(200), "--replace")
    assert get_batch_field(holder_directory, "rows") == {"initial": 199}


def test_erase_fails_while_a_forgotten_batch_may_count_the_person(tmp_path):
    with make_default_sites(tmp_path, policy=Policy.create_permissive()) as sites:
        sites.driver.learn("study")
    directory = tmp_path / "alice"
    run_in_process("forget", directory, "--batch", "initial", "--yes")
    add_people(directory, "later", range(100, 200))
    process = erase_ids(directory, [format_id(ERASED_INDEX), format_id(150)], check=False)
    assert process.returncode == 2
    assert "forgotten 'initial'" in process.stderr and "duobayes drop" in process.stderr
    assert get_batch_field(directory, "rows")["later"] == 99
    run_in_process("drop", directory, "--batch", "initial", "--yes")
    erase_ids(directory, [format_id(ERASED_INDEX)])


def count_leftover_codes(root, monkeypatch, row_counts, column_count):
    """Erase every 40th person of each batch, and count their codes that stay in the store.

    A code is recognised by the 40 random codes around it. The layout of the pages depends on the
    checksums of the uids, which are therefore seeded.
    """
    token_source, code_source = random.Random(0), np.random.default_rng(0)
    monkeypatch.setattr(secrets, "token_hex", lambda size=32: token_source.randbytes(size).hex())
    batches = [code_source.integers(4, size=(column_count, n), dtype=np.uint8) for n in row_counts]
    for index, codes in enumerate(batches):
        columns = {f"c{n}": np.take([*"wxyz"], column) for n, column in enumerate(codes)}
        path = write_table(
            root / "a.csv", columns, [f"{index}-{n:05}" for n in range(len(codes.T))]
        )
        if index:
            run_in_process("add", root / "alice", path, "--batch", f"b{index}", "--accept")
        else:
            init_alice(root, path)
    leftover_count, store_path = 0, root / "alice" / "store.sqlite"
    for index, codes in enumerate(batches):
        rows = range(20, len(codes.T) - 20, 40)
        windows = [column[row - 20 : row + 20].tobytes() for column in codes for row in rows]
        assert windows[0] in store_path.read_bytes()
        erase_ids(root / "alice", [f"{index}-{row:05}" for row in rows])
        content = store_path.read_bytes()
        leftover_count += sum(window in content for window in windows)
    return leftover_count


# With SQLite 3.40 and no VACUUM, these left codes in stores of format 4, 3 and 4, and 3.
LAYOUTS = [([400, 900], 12), ([900, 200, 1400, 1100], 14), ([1700, 500, 1200, 1600], 8)]


@pytest.mark.parametrize(
    ("row_counts", "column_count"), [LAYOUTS[0], *(mark_slow(*layout) for layout in LAYOUTS[1:])]
)
def test_erased_codes_do_not_stay_in_gaps_of_pages(tmp_path, monkeypatch, row_counts, column_count):
    assert count_leftover_codes(tmp_path, monkeypatch, row_counts, column_count) == 0


@pytest.mark.slow
def test_erased_codes_stay_without_vacuum(tmp_path, monkeypatch):
    """Few layouts of the pages leave any, so this searches for one."""
    monkeypatch.setattr(Database, "rebuild_file", lambda _: None)
    layout_source = random.Random(0)
    random_layouts = (
        (layout_source.choices(range(200, 2000, 100), k=3), layout_source.randrange(6, 16))
        for _ in range(300)
    )
    for index, layout in enumerate([*LAYOUTS, *random_layouts]):
        (root := tmp_path / str(index)).mkdir()
        if count_leftover_codes(root, monkeypatch, *layout):
            return
    pytest.fail("no layout leaves codes in the store")
