"""Writing a result's files to a directory, as an all-or-nothing operation."""

import contextlib
from pathlib import Path

from duobayes.coordinator.report.descriptions import build_noise_note
from duobayes.coordinator.report.rendering import render_network_files
from duobayes.coordinator.report.styles import get_fill_colours
from duobayes.coordinator.result.output_directory import (
    MODEL_FILES,
    OUTPUT_FILES,
    RESULT_FILE,
    check_output_directory,
    path_exists,
)
from duobayes.coordinator.result.serialisation import to_json
from duobayes.coordinator.result_data import ResultData
from duobayes.core.errors import UnavailableError
from duobayes.core.files import write_files
from duobayes.core.network.formats.bif import to_bif
from duobayes.core.network.formats.graph_files import to_arcs_csv, to_dot
from duobayes.core.network.formats.net import to_net
from duobayes.core.network.formats.xmlbif import to_xmlbif

_MODEL_WRITERS = dict(zip(MODEL_FILES, (to_bif, to_xmlbif, to_net), strict=True))


def write_output(result: ResultData, directory: Path, force: bool) -> list[Path]:
    """Write the files of `result` to `directory`, and return their paths, result.json first."""
    check_output_directory(directory, force)
    files = _render_files(result)
    new_directories = [path for path in (directory, *directory.parents) if not path_exists(path)]
    try:
        directory.mkdir(parents=True, exist_ok=True)
        stale_paths = [
            directory / name
            for name in reversed(OUTPUT_FILES)
            if path_exists(directory / name)
            and (name in files or _is_generated_file(directory / name))
        ]
        contents = {directory / name: [text.encode()] for name, text in files.items()}
        write_files(contents, mode=0o666, paths_to_remove=stale_paths)
    except OSError as error:
        with contextlib.suppress(OSError):
            for path in new_directories:
                path.rmdir()
        raise UnavailableError(
            f"cannot write the result to {directory}: {error.strerror}; nothing there was changed"
        ) from None
    return [directory / name for name in reversed(OUTPUT_FILES) if name in files]


def _render_files(result: ResultData) -> dict[str, str]:
    network = result.network
    undecided = {arc.arc for arc in result.arc_support if arc.direction == "undecided"}
    note, caption = (build_noise_note(result, with_tables) for with_tables in (True, False))
    return {
        **{name: write(network, note) for name, write in _MODEL_WRITERS.items() if network.tables},
        "network.dot": to_dot(network, get_fill_colours(result), undecided, caption),
        "arcs.csv": to_arcs_csv(network),
        "evidence.csv": _render_evidence_csv(result),
        **render_network_files(result),
        RESULT_FILE: to_json(result),
    }


def _render_evidence_csv(result: ResultData) -> str:
    """arcs.csv with additional columns. arcs.csv itself keeps two, as bnlearn requires."""
    header, *arc_lines = to_arcs_csv(result.network).splitlines()
    line_prefixes = dict(zip(result.arcs, arc_lines, strict=True))
    lines = [f"{header},direction,evidence,strength,same_direction,structure"]
    for arc in result.arc_support:
        fractions = ("" if x is None else f"{x:.4g}" for x in (arc.strength, arc.same_direction))
        cells = (arc.direction, arc.evidence or "", *fractions, result.privacy.structure)
        lines.append(",".join([line_prefixes[arc.arc], *cells]))
    return "\n".join([*lines, ""])


def _is_generated_file(path: Path) -> bool:
    """Whether `path` has `duobayes` in its header. A user's own network.bif must not be removed."""
    with contextlib.suppress(OSError), path.open("rb") as file:
        return b"duobayes" in file.read(100)
    return False
