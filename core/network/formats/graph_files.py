"""Writing a network's structure alone: for Graphviz and for spreadsheets."""

import csv
import io
import re
from collections.abc import Collection, Mapping

from duobayes.core.network.model import Arc, Network
from duobayes.core.text import escape_control_characters


def to_dot(
    network: Network, colours: Mapping[str, str], dashed_arcs: Collection[Arc], caption: str = ""
) -> str:
    """Serialise `network` as DOT, with the fill colour of each variable in `colours`.

    A node's identifier is its name, for tools that ignore labels.
    """
    lines = ["digraph network {", '  node [shape=box, style="rounded,filled", fillcolor=white];']
    if caption:
        lines.append(f"  label={_quote_dot_string(caption)};")
    for name in network.parents:
        # Graphviz expands entities such as &lt; even in a plain label.
        label = _quote_dot_string(escape_control_characters(name).replace("&", "&amp;"))
        fill = f", fillcolor={_quote_dot_string(colours[name])}" if name in colours else ""
        lines.append(f"  {_quote_dot_id(name)} [label={label}{fill}];")
    for parent, child in network.arcs:
        style = " [style=dashed]" if (parent, child) in dashed_arcs else ""
        lines.append(f"  {_quote_dot_id(parent)} -> {_quote_dot_id(child)}{style};")
    return "\n".join([*lines, "}", ""])


def _quote_dot_string(text: str) -> str:
    return '"' + text.replace("\\", "\\\\").replace('"', '\\"') + '"'


def _quote_dot_id(name: str) -> str:
    """Quote `name`. Backslashes are doubled first, so an escaped control character is distinct."""
    return '"' + escape_control_characters(name.replace("\\", "\\\\")).replace('"', '\\"') + '"'


def to_arcs_csv(network: Network) -> str:
    """Serialise the arcs as the columns `from` and `to`, like bnlearn's `arcs`."""
    text = io.StringIO()
    writer = csv.writer(text, lineterminator="\n")
    writer.writerow(["from", "to"])
    writer.writerows(
        [_escape_formula(parent), _escape_formula(child)] for parent, child in network.arcs
    )
    return text.getvalue()


def _escape_formula(name: str) -> str:
    """Insert an apostrophe so that a spreadsheet does not evaluate `name` as a formula.

    Where `;` is the list separator, a spreadsheet begins a cell after each one, quoted or not.
    """
    return re.sub(r"""(?:^|(?<=;))(?=[\s"]*[=+\-@'])""", "'", escape_control_characters(name))
