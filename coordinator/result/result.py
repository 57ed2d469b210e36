"""The public `Result` class."""

from pathlib import Path
from typing import Any, Self

from duobayes.coordinator.result_data import ResultData
from duobayes.core.network import converters
from duobayes.core.text import format_count
from duobayes.core.validation import check_flags, make_invalid_value_error, to_path


class Result(ResultData):
    """A learned network, which can be saved, drawn and handed to other libraries."""

    # Heavy modules are imported inside the methods, to keep start-up fast.

    def to_json(self) -> str:
        from duobayes.coordinator.result.serialisation import to_json

        return to_json(self)

    @classmethod
    def from_json(cls, text: str) -> Self:
        from duobayes.coordinator.result.serialisation import from_json

        if not isinstance(text, str | bytes):
            raise make_invalid_value_error("text", text, "the content of a result.json")
        return from_json(text, cls)

    @classmethod
    def load(cls, path: str | Path) -> Self:
        """Read the result.json at `path`, or in the directory `path`."""
        from duobayes.core.network.formats.read_network import parse_file, resolve_network_path

        return parse_file(resolve_network_path(to_path("path", path)), cls.from_json)

    def save(self, directory: str | Path, force: bool = False) -> list[Path]:
        """Write result.json, the report and the exports to `directory`, and return their paths.

        An existing result there is replaced only with `force`.
        """
        from duobayes.coordinator.result.output import write_output

        check_flags(force=force)
        return write_output(self, to_path("directory", directory), force)

    def to_networkx(self) -> Any:
        """A `networkx.DiGraph`. Nodes have an `owner`, and `states` as JSON, where known."""
        return converters.to_networkx(self.network, self.owners)

    def to_pgmpy(self) -> Any:
        """A `pgmpy.models.DiscreteBayesianNetwork`, with CPDs if parameters were released."""
        return converters.to_pgmpy(self.network)

    def to_pyagrum(self) -> Any:
        """A `pyagrum.BayesNet` if parameters were released, and otherwise a `pyagrum.DAG`."""
        return converters.to_pyagrum(self.network)

    def _repr_svg_(self) -> str:
        from duobayes.coordinator.report.drawing import draw_network
        from duobayes.coordinator.report.rendering import render_svg

        return render_svg(self, draw_network(self))

    def _repr_html_(self) -> str:
        from duobayes.coordinator.report.rendering import render_notebook_figure

        return render_notebook_figure(self)

    def __repr__(self) -> str:
        parts = [format_count(len(self.parents), "variable"), format_count(len(self.arcs), "arc")]
        parts += [format_count(run.rows, "row") for run in self.runs[-1:]]
        if self.privacy.structure == "noisy":
            parts.append("noisy structure")
        parts.append(f"{self.settings.parameters if self.counts else 'no'} parameters")
        return f"<Result: {', '.join(parts)}>"
