"""Synthetic records sampled from a network, as a CSV file."""

from pathlib import Path

from duobayes.core.data.files.write_csv import write_csv
from duobayes.core.data.text_table import TextColumn
from duobayes.core.network.model import Network
from duobayes.core.network.sampling import sample_records


def write_sample_file(
    network: Network, row_count: int, seed: int | None, output_path: Path
) -> None:
    columns = sample_records(network, row_count, seed)
    write_csv(
        output_path, {c: TextColumn.from_codes(network.states[c], columns[c]) for c in columns}
    )
