"""`duobayes simulate` and another two-party K2, on the same files in the same run.

The peer is run as `COMMAND ALICE BOB --order a,b,c --max-parents N --id-column id`. Its last line
is JSON with `parents` and `bytes`. Give --peer once for each of its settings; the best counts.
"""

import argparse
import json
import shlex
import tempfile
from dataclasses import replace
from pathlib import Path

from measurement import HEADER, Workload, measure_command, measure_learning


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("sources", type=Path, nargs="+", help="BIF networks or CSV files")
    parser.add_argument("--peer", action="append", required=True, metavar="COMMAND")
    parser.add_argument("--rows", type=int, default=100_000)
    parser.add_argument("--max-parents", type=int, default=4)
    parser.add_argument("--seed", type=int, default=1)
    parser.add_argument("--plot", type=Path, metavar="FILE", help="draw the times and bytes")
    options = parser.parse_args()

    bars: dict[str, list[tuple[float, float]]] = {}
    for source in options.sources:
        with tempfile.TemporaryDirectory() as directory:
            workload = Workload.from_source(Path(directory), source, options.rows, options.seed)
            bars[workload.name] = compare_with_peers(
                workload, options.peer, options.max_parents, Path(directory)
            )
    if options.plot:
        plot_comparison(bars, options.plot)


def compare_with_peers(
    workload: Workload, peers: list[str], max_parents: int, directory: Path
) -> list[tuple[float, float]]:
    """Return (seconds, megabytes) for duobayes, then the minimum of each over `peers`."""
    search_options = workload.get_k2_options(max_parents)
    duobayes_measurement = measure_learning(
        directory / "out", *workload.simulate_arguments, *search_options, repeat_count=3
    )
    parents = json.loads((directory / "out" / "result.json").read_text())["parents"]
    print(f"\n{workload.name}\n{HEADER}\n{duobayes_measurement.format_row('duobayes')}", flush=True)
    peer_measurements = []
    for peer in map(shlex.split, peers):
        measurement = measure_command(
            [*peer, workload.alice, workload.bob, *search_options, "--id-column", "id"]
        )
        report = json.loads(measurement.output.splitlines()[-1])
        peer_measurements.append(replace(measurement, bytes=report["bytes"]))
        mismatch_count = sum(report["parents"][name] != parents[name] for name in parents)
        settings = " ".join(argument for argument in peer[1:] if not Path(argument).exists())
        print(
            peer_measurements[-1].format_row(
                f"peer {settings} ({mismatch_count} parent lists differ)"
            ),
            flush=True,
        )
    seconds, bytes_sent = (
        min(measurement.seconds for measurement in peer_measurements),
        min(measurement.bytes for measurement in peer_measurements),
    )
    print(
        f"{seconds / duobayes_measurement.seconds:.1f} times faster, with "
        f"1/{bytes_sent / duobayes_measurement.bytes:.1f} of the bytes"
    )
    return [
        (duobayes_measurement.seconds, duobayes_measurement.bytes / 1e6),
        (seconds, bytes_sent / 1e6),
    ]


def plot_comparison(bars: dict[str, list[tuple[float, float]]], path: Path) -> None:
    from matplotlib.figure import Figure

    figure = Figure(figsize=(9, 1.2 + 0.55 * len(bars)), layout="constrained")
    panels = figure.subplots(1, 2, sharey=True)
    for metric_index, (axes, unit) in enumerate(zip(panels, ("Seconds", "MB sent"), strict=True)):
        for tool_index, (label, colour) in enumerate(
            (("duobayes", "#1b6ca8"), ("peer", "#b0b0b0"))
        ):
            values = [pair[tool_index][metric_index] for pair in bars.values()]
            positions = [index + 0.4 * tool_index - 0.2 for index in range(len(bars))]
            bar_container = axes.barh(positions, values, 0.38, label=label, color=colour)
            axes.bar_label(bar_container, fmt="{:,.0f}" if metric_index else "{:.1f}", padding=3)
        axes.set(title=unit, xticks=[], yticks=range(len(bars)), yticklabels=list(bars))
        axes.margins(x=0.15)
        axes.spines[["top", "right", "bottom"]].set_visible(False)
    panels[0].invert_yaxis()
    figure.legend(*panels[0].get_legend_handles_labels(), frameon=False, loc="outside right upper")
    figure.savefig(path, dpi=110)


if __name__ == "__main__":
    main()
