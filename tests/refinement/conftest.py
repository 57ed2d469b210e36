import pytest

from duobayes.cli.main import build_parser
from duobayes.party.run import batch_provider
from support.refinement import BatchWriter, open_sites, sample_table


@pytest.fixture
def write_batch(tmp_path):
    return BatchWriter(tmp_path)


@pytest.fixture
def old_batch(write_batch):
    return write_batch(sample_table(600, seed=1))


@pytest.fixture
def new_batch(write_batch):
    return write_batch(sample_table(400, seed=2))


@pytest.fixture
def sites(tmp_path, old_batch):
    with open_sites(tmp_path, old_batch) as running_sites:
        yield running_sites


@pytest.fixture
def run_command(capsys):
    """Run a command in this process, and return what it printed."""

    def run_command(*arguments):
        options = build_parser().parse_args([str(argument) for argument in arguments])
        capsys.readouterr()
        options.run(options)
        return capsys.readouterr().out

    return run_command


@pytest.fixture
def multiplied_row_counts(monkeypatch):
    """The row counts of the batches over which the daemons have computed any scalar product."""
    row_counts = set()

    class RecordingProducts(batch_provider.RlweProducts):
        def __init__(self, session, records, *rest):
            super().__init__(session, records, *rest)
            self.batch_row_count = records.row_count

        def start_products(self, pairs):
            row_counts.add(self.batch_row_count)
            return super().start_products(pairs)

    monkeypatch.setattr(batch_provider, "RlweProducts", RecordingProducts)
    return row_counts
