"""Initialising a holder's directory, with its first batch."""

from collections.abc import Mapping, Sequence
from dataclasses import dataclass
from pathlib import Path

from duobayes.core.data.columns.header_match import list_candidate_headers
from duobayes.core.data.columns.id_parts import IdColumns
from duobayes.core.data.columns.settings import ColumnSettings
from duobayes.core.data.files.data_source import Source
from duobayes.core.data.files.read_table import read_table
from duobayes.core.data.ingestion import IngestedBatch, IngestOptions, ingest_table
from duobayes.core.data.private_records import PrivateOptions
from duobayes.core.files import replace_file
from duobayes.core.learn.privacy.budget import CODEBOOK_RHO, convert_epsilon_to_rho
from duobayes.core.names import find_name
from duobayes.core.site.address import check_address
from duobayes.core.site.audit import AuditLog
from duobayes.core.site.site_directory import (
    SiteDirectory,
    check_new_site_directory,
    create_site_directory,
)
from duobayes.party.config.config_writer import render_config
from duobayes.party.config.holder_config import CONFIG_FILE, Config
from duobayes.party.config.policy import Policy
from duobayes.party.store.holder_store import Store

INITIAL_BATCH_NAME = "initial"


@dataclass(frozen=True)
class InitReport:
    """`absent_columns` have settings but do not occur in the file."""

    new_directory: SiteDirectory
    ingested: IngestedBatch
    absent_columns: Sequence[str]


def init_holder(
    holder_directory: Path,
    name: str,
    source: Source,
    id_column: IdColumns,
    listen: str,
    offer: Sequence[str] | None,
    *,
    policy: Policy = Policy(),  # noqa: B008 (it is frozen)
    settings: Mapping[str, ColumnSettings] = {},
    requested_columns: Sequence[str] | None = None,
    declare_states: bool = False,
    exact_only: bool = False,
) -> InitReport:
    """Create `holder_directory` with keys, a configuration, and `source` as the first batch.

    The columns in `offer` are offered. If it is None, the `requested_columns` that `source` has are
    offered, or all columns but free text if that is None too. `exact_only` is for a simulated exact
    run: it selects no private codebook, and leaves out the columns that are unusable.
    """
    check_new_site_directory(holder_directory, name)
    check_address(listen, listening=True)
    table = read_table(
        source, list_candidate_headers(id_column, offer or requested_columns, settings)
    )
    new_columns = requested_columns if offer is None else ()
    can_select = not exact_only and convert_epsilon_to_rho(policy.epsilon_budget) >= CODEBOOK_RHO
    options = IngestOptions(
        id_column,
        settings,
        required_columns=offer or (),
        new_columns=new_columns,
        private=PrivateOptions(
            CODEBOOK_RHO if can_select else 0, {}, (), declare_states, exact_only
        ),
    )
    ingested = ingest_table(table, options)

    private, codebooks = ingested.private, ingested.codebooks
    assert private
    # Settings of absent columns are retained for a later batch that has those columns.
    present_settings = {c: encoding.settings for c, encoding in private.encodings.items()}
    present_settings |= {c: settings.get(c, ColumnSettings()) for c in ingested.omitted_columns}
    absent_settings = {
        c: column_settings
        for c, column_settings in settings.items()
        if not find_name(c, {*table.names, *present_settings})
    }
    offered = (*codebooks, *(absent_settings if offer is None else ()))
    config = Config(
        name,
        listen,
        ingested.id_column,
        offered,
        policy=policy,
        columns=present_settings | absent_settings,
    )
    text = render_config(config, codebooks, ingested.omitted_columns)

    row_count = ingested.batch.row_count
    with (
        create_site_directory(holder_directory, name, "holder") as new_directory,
        Store(holder_directory, create=True) as store,
    ):
        replace_file(new_directory.directory / CONFIG_FILE, text.encode())
        store.add_batch(INITIAL_BATCH_NAME, ingested)
        store.accounts.charge_codebooks(INITIAL_BATCH_NAME, private.spent_rho, policy)
        AuditLog(holder_directory).record_event(
            "add",
            batch=INITIAL_BATCH_NAME,
            rows=row_count,
            columns=[*codebooks],
            rho=private.spent_rho,
        )
    return InitReport(new_directory, ingested, list(absent_settings))
