"""The reports of `init`, `add`, `forget`, `drop`, `erase` and `merge`. They contain state labels,
so they must be shown only to the owner of the data.
"""

from collections.abc import Mapping, Sequence
from typing import TYPE_CHECKING

from duobayes.core.text import format_count, format_names

if TYPE_CHECKING:
    from duobayes.cli.tools.merge_files import MergeReport
    from duobayes.core.data.columns.encoding import Encoding
    from duobayes.core.data.ingestion import IngestedBatch
    from duobayes.core.data.private_records import Codebooks
    from duobayes.party.commands.add_batch import AddReport
    from duobayes.party.commands.erase import BatchErasure, DropReport, EraseReport, ForgetReport
    from duobayes.party.commands.init_holder import InitReport
    from duobayes.party.store.receipts import LostSpending


def format_init_report(report: "InitReport") -> str:
    ingested = report.ingested
    return _join_lines(
        f"Stored {ingested.batch.row_count:,} rows as the batch 'initial'.",
        _format_columns("Offered columns:", ingested.codebooks),
        ingested.ignored_columns
        and f"Not offered, so not stored: {format_names(ingested.ignored_columns)}.",
        report.absent_columns
        and "Not in this file, so their settings await a later one: "
        f"{format_names(report.absent_columns)}.",
        _format_reading(ingested),
        report.new_directory,
        f"Review the columns and the policy in {report.new_directory.directory / 'config.toml'}.",
    )


def format_add_report(report: "AddReport") -> str:
    ingested = report.ingested
    verb = "Stored" if report.changed else "Would store"
    preposition = "in place of" if report.replaces else "as"
    outcome = f"{verb} {ingested.batch.row_count:,} rows {preposition} the batch {report.name!r}."
    if ingested.duplicate_of and not ingested.private:
        outcome = f"Nothing changed: these records are the batch {ingested.duplicate_of!r} already."
        if report.changed:
            outcome = format_other_people_statement(ingested.duplicate_of)
    return _join_lines(
        outcome,
        report.replaces
        and "It is a new version even if no cell changed, so exact studies need a new approval.",
        report.requires_recount
        and "The next run must count it anew, which it cannot if the peer has forgotten its half. "
        "Until then, putting the earlier file back with --replace, under its earlier settings, "
        "brings its exact statistics back.",
        format_differences(report),
        *(f"But {obstacle}." for obstacle in report.blocking_errors),
    )


def format_other_people_statement(batch_name: str) -> str:
    return f"Recorded that nobody in the batch {batch_name!r} is in another, forgotten batch."


def format_recovery_report(lost: "LostSpending", applied: bool) -> str:
    from duobayes.core.learn.privacy.budget import convert_rho_to_epsilon

    if not lost.event_count:
        return "No other site has shown a run that this directory lacks. A dry run asks them."
    return _join_lines(
        "The backup lacks "
        f"{format_count(lost.event_count, 'run or codebook', 'runs or codebooks')}, with up to "
        f"epsilon {convert_rho_to_epsilon(lost.rho):.3g} together.",
        f"That {'is now' if applied else 'would be'} charged to every batch, and all approvals "
        f"{'are' if applied else 'would be'} withdrawn.",
        "Repeat every erasure since the backup before the next run: it has those people again.",
    )


def format_differences(report: "AddReport") -> str:
    """Describe how the file in `report` differs from the stored batches and codebook."""
    ingested = report.ingested
    return _join_lines(
        _format_columns("New columns:", report.new_columns),
        _format_states("New states:", report.new_states),
        _format_states("States that go:", report.lost_states),
        _format_retained_bins(report.retained_bin_columns),
        _format_columns("Read anew:", report.reencoded),
        _format_columns("Read otherwise than so far:", report.new_codebook),
        report.new_settings
        and f"New settings for {format_names(report.new_settings)}. "
        "Earlier batches stay as they were read.",
        report.absent_columns and f"Not in this file: {format_names(report.absent_columns)}.",
        report.outdated_columns
        and f"Noisy runs cannot use {format_names(report.outdated_columns)} until the other "
        "batches have been read again with these settings.",
        ingested.erased_row_count
        and f"Rows left out, since those people were erased: {ingested.erased_row_count:,}. "
        "--readmit stores them again.",
        ingested.ignored_columns
        and f"Ignored, since not offered: {format_names(ingested.ignored_columns)}. "
        "To offer a column, name it with --offer or in config.toml.",
        ingested.skipped_row_count
        and f"Rows skipped, since other batches have their IDs: {ingested.skipped_row_count:,}.",
        ingested.returning_id_count
        and f"Rows whose IDs are in other batches too: {ingested.returning_id_count:,}.",
        report.unchecked_batches
        and "IDs could not be checked against forgotten batches: "
        f"{format_names(report.unchecked_batches)}.",
        _format_reading(ingested),
    )


def format_forget_report(report: "ForgetReport") -> str:
    return _join_lines(
        f"{'Erased' if report.applied else 'This would erase'} the {report.row_count:,} records "
        f"and IDs of the batch {report.name!r}.",
        f"Its statistics over {report.variable_set_count:,} sets of variables stay in use.",
        "Without its records, the batch cannot:",
        *(
            f"  take part in {'exact' if view == 'exact' else 'noisy'} runs, since none has "
            "counted it"
            for view in report.views_without_statistics
        ),
        "  supply a family that no run has scored yet, as with another order or more parents",
        report.unpaired_set_count
        and f"  supply {report.unpaired_set_count:,} sets that earlier runs scored, since the peer "
        "lacks its half; learning those studies again first would mend that",
        report.lost_columns and f"  say anything about {format_names(report.lost_columns)}",
        "  take part in a sampling merge",
        "  pair up again if the peer replaces its batch or loses its statistics",
        "  show that a later batch repeats some of its IDs",
        "Your source files and backups are not touched.",
    )


def format_drop_report(report: "DropReport") -> str:
    return _join_lines(
        f"{'Erased' if report.applied else 'This would erase'} the batch {report.name!r} of "
        f"{report.row_count:,} rows, with its statistics.",
        report.lost_columns and f"Columns that go with it: {format_names(report.lost_columns)}.",
        _format_states("States that go with it:", report.lost_states),
        _format_retained_bins(report.retained_bin_columns),
        "Runs need the peer to drop its batch of that name too, or you to add it again.",
    )


def format_erase_report(report: "EraseReport") -> str:
    matched_text, unmatched_count = (
        format_count(report.matched_id_count, "ID"),
        report.requested_id_count - report.matched_id_count,
    )
    changed_batches = report.batches
    return _join_lines(
        f"Found {matched_text} of the {report.requested_id_count:,} in the file.",
        unmatched_count and "Check that the others are written as in the files that were added.",
        changed_batches and f"{'Erased' if report.applied else 'This would erase'} these records:",
        *(_format_batch_erasure(batch, report.min_rows) for batch in changed_batches),
        report.lost_columns and f"Columns that go with them: {format_names(report.lost_columns)}.",
        _format_states("States that go with them:", report.lost_states),
        _format_states(
            "States that only they had, which config.toml declares:", report.declared_states
        ),
        "Every batch with records gets a new version and keeps its announced number of rows, "
        "whoever is found, so the peer and drivers cannot tell whether you held these people.",
        "Runs count the batches anew, which they cannot if the peer has forgotten its half, and "
        "exact studies need a new approval. What was spent of each budget stays spent.",
        "Later files are stored without these people, unless you add them with --readmit.",
        "Your source files, backups and results already released are not touched.",
        report.forgotten
        and f"NOT erased from the forgotten {format_names(report.forgotten)}: without IDs, "
        "nobody can tell whether these people are in the statistics.",
    )


def _format_batch_erasure(batch: "BatchErasure", min_rows: int) -> str:
    line = (
        f"  {batch.erased_row_count:,} of the batch {batch.name!r}, which leaves "
        f"{batch.remaining_row_count:,}."
    )
    if not batch.remaining_row_count:
        return f"{line} Exact runs need both holders to drop the batch."
    if batch.remaining_row_count < min_rows:
        line += " That is below min_rows, so exact runs are refused until you replace or drop it."
    if batch.peer_forgot:
        line += (
            " The peer has forgotten its half, so exact runs are refused until it adds those "
            "records again or both drop the batch."
        )
    return line


def _format_retained_bins(columns: Sequence[str]) -> object:
    return columns and (
        f"The bin edges of {format_names(columns)} stay, since other batches are stored in those "
        "bins. To have them found anew, drop every batch with the column and add it again."
    )


def format_merge_report(report: "MergeReport") -> str:
    return _join_lines(
        f"Wrote {report.output_row_count:,} rows to {report.output_path}, "
        f"and dropped {report.dropped_row_count:,} that had no donor.",
        report.skipped_row_count
        and f"Skipped {report.skipped_row_count:,} rows whose IDs are in the first file.",
        report.imputed_columns
        and f"Filled in from donors: {format_names(report.imputed_columns)}.",
        report.imputed_columns and f"Donors agree on: {format_names(report.common_columns)}.",
        report.passthrough_columns
        and f"Kept as they are, and not filled in: {format_names(report.passthrough_columns)}.",
    )


def _format_reading(ingested: "IngestedBatch") -> str:
    """Describe the columns that a codebook cannot read, and how the others were read."""
    private, omitted_columns = ingested.private, ingested.omitted_columns
    notes = (
        *ingested.table_notes,
        *ingested.notes,
        *(private.notes if private else ()),
        *ingested.id_warnings,
    )
    return _join_lines(
        _format_section("Left out as unusable:", omitted_columns),
        _format_section(
            "Exact runs cannot use these until they are fixed and read again:",
            {c: text for c, text in ingested.unusable_columns.items() if c not in omitted_columns},
        ),
        private
        and private.declared_columns
        and "With the batch, config.toml declares the private codebooks of "
        f"{format_names(private.declared_columns)}, for exact runs too.",
        *(f"Note: {note}" for note in notes),
    )


def _format_columns(title: str, encodings: Mapping[str, "Encoding | Codebooks"]) -> str:
    return _format_section(
        title, {name: encoding.format_summary() for name, encoding in encodings.items()}
    )


def _format_states(title: str, states: Mapping[str, Sequence[str]]) -> str:
    return _format_section(
        title, {name: format_names(labels, len(labels)) for name, labels in states.items()}
    )


def _format_section(title: str, text_by_column: Mapping[str, str]) -> str:
    return _join_lines(
        text_by_column and title, *(f"  {name!r}: {text}" for name, text in text_by_column.items())
    )


def _join_lines(*lines: object) -> str:
    return "\n".join(str(line) for line in lines if line)
