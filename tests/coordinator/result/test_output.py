import errno
import os
import resource
from pathlib import Path

import pytest

from duobayes import Plan
from duobayes.coordinator.result.output_directory import check_output_directory
from duobayes.core.errors import InputError, UnavailableError
from duobayes.core.network.asia import ASIA
from duobayes.core.network.model import Network
from support.exports import GRAPH_FILES, MODEL_FILES
from support.results import make_injection_result, make_result


def read_directory(directory):
    return {path.name: path.read_bytes() for path in directory.iterdir()}


def test_save_creates_directory_and_check_does_not(tmp_path):
    output_directory = tmp_path / "new" / "out"
    check_output_directory(output_directory, force=False)
    assert not read_directory(tmp_path)
    written_paths = make_result(ASIA).save(output_directory)
    assert written_paths[0] == output_directory / "result.json"
    assert (
        {path.name for path in written_paths}
        == set(read_directory(output_directory))
        == GRAPH_FILES | MODEL_FILES
    )


@pytest.mark.parametrize("name", sorted(GRAPH_FILES | MODEL_FILES))
def test_existing_file_is_not_overwritten_without_force(tmp_path, name):
    (tmp_path / name).write_text("earlier")
    with pytest.raises(InputError, match=f"already holds {name}.*--force"):
        make_result(ASIA).save(tmp_path)
    assert read_directory(tmp_path) == {name: b"earlier"}


def test_force_removes_stale_outputs_and_keeps_user_files(tmp_path):
    make_result(ASIA).save(tmp_path)
    (tmp_path / "notes.txt").write_text("mine")
    make_result(ASIA, parameters=False).save(tmp_path, force=True)
    assert set(read_directory(tmp_path)) == GRAPH_FILES | {"notes.txt"}
    (tmp_path / "network.bif").write_text("network mine { }")
    make_result(ASIA, parameters=False).save(tmp_path, force=True)
    assert read_directory(tmp_path)["network.bif"] == b"network mine { }"


def test_force_removes_stale_averaged_network(tmp_path):
    assert tmp_path / "averaged.svg" in make_injection_result().save(tmp_path)
    make_result(ASIA).save(tmp_path, force=True)
    assert set(read_directory(tmp_path)) == GRAPH_FILES | MODEL_FILES


def test_evidence_csv_is_written_with_escaped_names(tmp_path):
    result = make_result(
        Network({"=a": [], "b,\nx": ["=a"], "c": ["b,\nx"]}),
        settings=Plan(forbid=[("c", "b,\nx")]),
        evidence=[("=a", "b,\nx", "weak"), ("b,\nx", "c", "very strong")],
        strength=[("c", "b,\nx", 0.8, 0.2)],
    )
    result.save(tmp_path)
    assert (tmp_path / "evidence.csv").read_text().splitlines() == [
        "from,to,direction,evidence,strength,same_direction,structure",
        r'"b,\nx",c,assumed,very strong,0.8,0.75,exact',
        r"""'=a,"b,\nx",undecided,weak,0,,exact""",
    ]
    assert (tmp_path / "arcs.csv").read_text().startswith("from,to\n")
    assert (tmp_path / "network.dot").read_text().count("dashed") == 1


def test_force_replaces_symlink_and_not_its_target(tmp_path):
    (tmp_path / "mine").write_text("mine")
    (tmp_path / "arcs.csv").symlink_to("mine")
    make_result(ASIA).save(tmp_path, force=True)
    assert read_directory(tmp_path)["mine"] == b"mine"


@pytest.mark.parametrize("relative_path", ["file", "file/out", "broken", "x" * 300])
def test_path_that_cannot_be_directory_is_rejected(tmp_path, relative_path):
    (tmp_path / "file").touch()
    (tmp_path / "broken").symlink_to("nowhere")
    with pytest.raises(InputError, match="cannot write to"):
        check_output_directory(tmp_path / relative_path, force=True)


def test_directory_at_output_file_path_is_rejected_even_with_force(tmp_path):
    (tmp_path / "report.html").mkdir()
    with pytest.raises(InputError, match="is a directory"):
        check_output_directory(tmp_path, force=True)


@pytest.mark.skipif(os.geteuid() == 0, reason="root can write anywhere")
def test_read_only_directory_is_rejected(tmp_path):
    tmp_path.chmod(0o500)
    with pytest.raises(InputError, match="Permission denied"):
        check_output_directory(tmp_path / "out", force=False)


def test_failed_write_leaves_directory_unchanged(tmp_path):
    make_result(ASIA).save(tmp_path)
    before, result = read_directory(tmp_path), make_injection_result()
    limits = resource.getrlimit(resource.RLIMIT_FSIZE)
    resource.setrlimit(resource.RLIMIT_FSIZE, (10_000, limits[1]))
    try:
        for output_directory in (tmp_path, tmp_path / "new" / "out"):
            with pytest.raises(UnavailableError, match="File too large"):
                result.save(output_directory, force=True)
    finally:
        resource.setrlimit(resource.RLIMIT_FSIZE, limits)
    assert read_directory(tmp_path) == before


@pytest.mark.parametrize("failing_call_index", range(19))
def test_failed_rename_leaves_directory_unchanged(tmp_path, monkeypatch, failing_call_index):
    make_result(ASIA).save(tmp_path)
    before, rename, calls = read_directory(tmp_path), Path.replace, iter(range(100))

    def replace_or_fail(source, target):
        if next(calls) == failing_call_index:
            raise OSError(errno.EIO, "Input/output error")
        return rename(source, target)

    monkeypatch.setattr(Path, "replace", replace_or_fail)
    with pytest.raises(UnavailableError):
        make_injection_result().save(tmp_path, force=True)
    assert read_directory(tmp_path) == before
