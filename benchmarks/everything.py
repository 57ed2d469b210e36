"""Every command and API call on small, large, wide and many-state inputs, as one table."""

import argparse
import functools
import sys
import tempfile
from collections.abc import Callable, Iterator
from dataclasses import replace
from pathlib import Path

from deployment import start_deployment
from measurement import (
    HEADER,
    Measurement,
    Workload,
    measure_command,
    measure_duobayes,
    measure_learning,
    write_binary_table,
)

TableRows = Iterator[tuple[str, Measurement]]

EXACT, NOISY = ("--structure", "exact"), ("--structure", "noisy", "--parameters", "none")

_PYAGRUM_K2_SCRIPT = """
import sys, pyagrum
learner = pyagrum.BNLearner(sys.argv[1], [], False)
order = [learner.idFromName(name) for name in sys.argv[2].split(",")]
learner.useK2(order).useScoreK2().useNoPrior().setMaxIndegree(4).learnDAG()
"""
_API_CALL_SCRIPT = """
import sys, time, duobayes
call, library, order, out, *data = sys.argv[1:]
if library != "files":
    data = list(map(__import__(library).read_csv, data))
start_time, keywords = time.perf_counter(), {"id": "id"} if len(data) == 2 else {}
call = getattr(duobayes, call)
call(*data, order=order.split(","), max_parents=4, **keywords).save(out, force=True)
print(time.perf_counter() - start_time)
"""


class Benchmarks:
    def __init__(self, network_directory: Path, data_directory: Path, directory: Path) -> None:
        self.network_directory, self.data_directory, self.directory, self.output_directory = (
            network_directory,
            data_directory,
            directory,
            directory / "out",
        )
        self.get_workload = functools.cache(self._prepare_workload)

    def _prepare_workload(
        self, name: str, row_count: int = 0, seed: int = 1, first_id: int = 1
    ) -> Workload:
        source = (
            self.network_directory / f"{name}.bif"
            if row_count
            else next(self.data_directory.glob(f"{name}.*"))
        )
        return Workload.from_source(self.directory, source, row_count, seed, first_id)

    def make_temporary_directory(self) -> Path:
        return Path(tempfile.mkdtemp(dir=self.directory))

    def measure_simulation(self, workload: Workload, *settings: object) -> Measurement:
        """Measure `simulate`. The predicted cost comes from a dry run on the same files."""
        with start_deployment(self.make_temporary_directory(), workload) as sites:
            predicted_cost = sites.predict_cost("learn", *settings)
        return replace(
            measure_learning(self.output_directory, *workload.simulate_arguments, *settings),
            predicted_cost=predicted_cost,
        )

    def benchmark_startup(self) -> TableRows:
        yield "`--help`", measure_duobayes("--help")
        yield "`demo`", measure_learning(self.output_directory, "demo", repeat_count=3)

    def benchmark_k2(self) -> TableRows:
        sizes = [("asia", 1000), ("alarm", 10**4), ("alarm", 10**5), ("hepar2", 10**5)]
        for workload_key in (*sizes, ("mushroom",), ("alarm", 10**6), ("asia", 10**7)):
            workload = self.get_workload(*workload_key)
            yield (
                f"K2, {workload.name}",
                self.measure_simulation(workload, *workload.get_k2_options(), *EXACT),
            )
        adult = self.get_workload("adult")
        yield (
            "K2, adult, 2 parents",
            self.measure_simulation(adult, *adult.get_k2_options(2), *EXACT),
        )

    def benchmark_unordered_search(self) -> TableRows:
        sizes = [("alarm", 10**4), ("alarm", 10**5), ("hepar2", 10**4), ("child", 10**4)]
        for workload_key in (*sizes, ("adult",), ("mushroom",)):
            workload = self.get_workload(*workload_key)
            yield f"No order, {workload.name}", self.measure_simulation(workload, *EXACT)
        child = self.get_workload("child", 10**4)
        yield f"`--bootstrap 50`, {child.name}", self.measure_simulation(child, "--bootstrap", 50)

    def benchmark_variants(self) -> TableRows:
        asia, alarm = self.get_workload("asia", 1000), self.get_workload("alarm", 10**5)
        paillier = [*asia.get_k2_options(), *EXACT, "--scalar-product", "paillier"]
        yield f"K2, Paillier, {asia.name}", self.measure_simulation(asia, *paillier)
        yield (
            f"Noisy K2, {alarm.name}",
            self.measure_simulation(alarm, *alarm.get_k2_options(), *NOISY),
        )
        for row_count in (10**5, 10**6):
            workload = self.get_workload("alarm", row_count).reduce_overlap(0.6)
            yield (
                f"K2, {workload.name}",
                self.measure_simulation(workload, *workload.get_k2_options(), *EXACT),
            )
        for name in ("alarm", "hepar2"):
            workload = self.get_workload(name, 10**5).reduce_overlap(0.6)
            yield f"Noisy, no order, {workload.name}", self.measure_simulation(workload, *NOISY)

    def benchmark_wide_tables(self) -> TableRows:
        for column_count, is_ordered in ((100, False), (300, False), (300, True), (1000, True)):
            workload = Workload.from_source(
                self.directory, write_binary_table(self.directory, column_count, 2000), 0
            )
            measurement = self.measure_simulation(
                workload, *workload.get_k2_options() * is_ordered, *EXACT
            )
            yield f"{'K2' if is_ordered else 'No order'}, {workload.name}", measurement

    def benchmark_daemons(self) -> TableRows:
        alarm = self.get_workload("alarm", 10**5)
        for search, workload, settings in (
            ("K2", alarm, [*alarm.get_k2_options(), *EXACT]),
            ("no order", alarm, EXACT),
            ("noisy, no order", alarm.reduce_overlap(0.6), NOISY),
        ):
            for use_slow_link, label_suffix in ((False, ""), (True, ", slow link")):
                with start_deployment(
                    self.make_temporary_directory(), workload, use_slow_link
                ) as sites:
                    yield (
                        f"`learn`, {search}, {workload.name}{label_suffix}",
                        sites.run_study("learn", *settings),
                    )
        alarm, second_batch = (
            self.get_workload("alarm", 10**6),
            self.get_workload("alarm", 10**5, 2, 10**6 + 1),
        )
        with start_deployment(self.make_temporary_directory(), alarm) as sites:
            yield f"`init`, half of {alarm.name}", sites.init_measurement
            yield (
                f"`learn`, K2, {alarm.name}",
                sites.run_study("learn", *alarm.get_k2_options(), *EXACT),
            )
            yield "`add`, 100,000 rows more", sites.add_batch(second_batch)
            yield "`refine` with those", sites.run_study("refine")

    def benchmark_merges(self) -> TableRows:
        """The paper's third case: each batch lacks one of Alice's columns and one of Bob's."""
        for row_count in (10**4, 10**5):
            old = self._drop_holder_columns(self.get_workload("boblo", row_count), -2)
            new = self._drop_holder_columns(
                self.get_workload("boblo", row_count, 2, row_count + 1), -3
            )
            for merge in ("statistics", "sample"):
                with start_deployment(self.make_temporary_directory(), old) as sites:
                    sites.run_study("learn", "--max-parents", 0, *EXACT)
                    sites.add_batch(new)
                    measurement = sites.run_study(
                        "refine", "--merge", merge, "--score", "k2", *old.get_k2_options(3)
                    )
                    yield f"`refine --merge {merge}`, {old.name} + {row_count:,}", measurement

    def benchmark_plaintext(self) -> TableRows:
        for workload_key in (("alarm", 10**5), ("alarm", 10**6), ("hepar2", 10**5), ("mushroom",)):
            workload = self.get_workload(*workload_key)
            yield (
                f"`local`, {workload.name}",
                measure_learning(
                    self.output_directory, "local", workload.joined, *workload.get_k2_options()
                ),
            )
            if workload_key[0] == "alarm":
                pyagrum = [
                    sys.executable,
                    "-c",
                    _PYAGRUM_K2_SCRIPT,
                    workload.joined,
                    workload.order,
                ]
                yield f"pyAgrum's K2, {workload.name}", measure_command(pyagrum)
        for workload_key in (("hepar2", 10**5), ("adult",)):
            workload = self.get_workload(*workload_key)
            yield (
                f"`local`, no order, {workload.name}",
                measure_learning(self.output_directory, "local", workload.joined),
            )

    def benchmark_python_api(self) -> TableRows:
        """Time only the API call, excluding the construction of the data frames."""
        alarm = self.get_workload("alarm", 10**5)
        for call, files in (("simulate", [alarm.alice, alarm.bob]), ("local", [alarm.joined])):
            for source in ("files", "pandas", "polars"):
                arguments = call, source, alarm.order, self.output_directory, *files
                measurement = measure_command([sys.executable, "-c", _API_CALL_SCRIPT, *arguments])
                measurement = replace(measurement, seconds=float(measurement.output)).load_traffic(
                    self.output_directory
                )
                yield f"`duobayes.{call}` from {source}, {alarm.name}", measurement

    def benchmark_file_commands(self) -> TableRows:
        alarm, network = self.get_workload("alarm", 10**6), self.network_directory / "alarm.bif"
        first, second = self.directory / "first.csv", self.directory / "second.csv"
        yield (
            f"`sample`, {alarm.name}",
            measure_duobayes("sample", network, "--rows", 10**6, "--out", first),
        )
        yield f"`score`, {alarm.name}", measure_duobayes("score", first, network)
        reduced_path = self._drop_column(first, -1)
        yield (
            f"`merge`, {alarm.name} + 1,000,000",
            measure_duobayes("merge", alarm.joined, reduced_path, "--out", second, "--force"),
        )
        yield (
            f"`split`, {alarm.name}",
            measure_duobayes("split", alarm.joined, "--alice", first, "--bob", second, "--force"),
        )

    def _drop_holder_columns(self, workload: Workload, column_index: int) -> Workload:
        alice, bob = (
            self._drop_column(path, column_index) for path in (workload.alice, workload.bob)
        )
        return replace(workload, alice=alice, bob=bob)

    def _drop_column(self, path: Path, column_index: int) -> Path:
        reduced_path = path.with_suffix(".fewer.csv")
        with path.open() as lines, reduced_path.open("w") as file:
            for cells in (line.rstrip("\n").split(",") for line in lines):
                del cells[column_index]
                print(",".join(cells), file=file)
        return reduced_path


GROUPS: dict[str, Callable[[Benchmarks], TableRows]] = {
    "start_up": Benchmarks.benchmark_startup,
    "k2": Benchmarks.benchmark_k2,
    "no_order": Benchmarks.benchmark_unordered_search,
    "variants": Benchmarks.benchmark_variants,
    "wide": Benchmarks.benchmark_wide_tables,
    "daemons": Benchmarks.benchmark_daemons,
    "merges": Benchmarks.benchmark_merges,
    "clear": Benchmarks.benchmark_plaintext,
    "python": Benchmarks.benchmark_python_api,
    "files": Benchmarks.benchmark_file_commands,
}


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument(
        "networks", type=Path, help="a directory with asia, child, boblo, alarm and hepar2.bif"
    )
    parser.add_argument("data", type=Path, help="a directory with adult and mushroom CSV files")
    parser.add_argument("--only", nargs="+", choices=GROUPS, default=GROUPS)
    options = parser.parse_args()
    print(HEADER)
    with tempfile.TemporaryDirectory() as directory:
        benchmarks = Benchmarks(options.networks, options.data, Path(directory))
        for group in options.only:
            for name, measurement in GROUPS[group](benchmarks):
                print(measurement.format_row(name), flush=True)


if __name__ == "__main__":
    main()
