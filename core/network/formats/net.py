"""Hugin's NET format, as bnlearn, pgmpy and pyAgrum write it too."""

import math
import re
from collections.abc import Iterator

from duobayes.core.errors import InputError
from duobayes.core.network.formats.bif import parse_family
from duobayes.core.network.formats.safe_names import (
    apply_renames,
    compute_safe_names,
    restore_original_names,
    serialize_renames,
)
from duobayes.core.network.formats.table_text import (
    STRING_LITERAL,
    build_declared_graph,
    find_next_line_number,
    format_rows,
    parse_numbers,
)
from duobayes.core.network.model import Network, require_distinct

NET_START = re.compile(r"(?:\s|%[^\n]*+)*+(?:net|node)\b")

# Possessive repeats throughout: a malformed file must not cause backtracking.
_COMMENT = re.compile(rf"({STRING_LITERAL})|%[^\n]*+")
_BLOCK = re.compile(
    rf'\s*+(\w++)((?:{STRING_LITERAL}|[^{{}}"])*+)\{{((?:{STRING_LITERAL}|[^{{}}"])*+)\}}'
)
_STATEMENT = re.compile(rf"(?:{STRING_LITERAL}|[^;])++")
_RENAME_PREFIX = "% renamed "


def to_net(network: Network, note: str = "") -> str:
    """Serialise `network` with BIF's names. Originals are in hex, since pgmpy parses comments."""
    renames = compute_safe_names(network)
    comments = [
        _RENAME_PREFIX + record.encode().hex() for record in serialize_renames(network, renames)
    ]
    network = apply_renames(network, renames)
    lines = ["% written by duobayes", *([f"% {note}"] if note else []), *comments, "net", "{", "}"]
    for name in network.parents:
        states = " ".join(f'"{state}"' for state in network.states[name])
        lines += [f"node {name}", "{", f"  states = ( {states} );", "}"]
    for name, parents in network.parents.items():
        parent_clause = f" | {' '.join(parents)}" if parents else ""
        table = network.tables[name]
        groups = [f"({row})" for row in format_rows(table, " ")]
        for size in reversed(table.shape[:-1]):
            groups = [f"({''.join(groups[i : i + size])})" for i in range(0, len(groups), size)]
        lines += [f"potential ( {name}{parent_clause} )", "{", f"  data = {groups[0]};", "}"]
    return "\n".join([*lines, ""])


def parse_net(text: str) -> Network:
    blocks = list(_iter_blocks(text))
    nodes = [
        (heading, fields.get("states", "")) for kind, heading, fields in blocks if kind == "node"
    ]
    require_distinct((name for name, _ in nodes), "the variables")
    states = {
        name: [word.strip('"') for word in re.findall(rf'{STRING_LITERAL}|[^\s()"]++', state_list)]
        for name, state_list in nodes
    }
    families = [
        (parse_family(heading, states), fields)
        for kind, heading, fields in blocks
        if kind == "potential"
    ]
    graph = build_declared_graph(states, [family for family, _ in families], len(text))
    tables = {}
    for (name, _), fields in families:
        shape, numbers = graph.get_table_shape(name), re.sub("[()]", " ", fields.get("data", ""))
        tables[name] = parse_numbers(numbers, math.prod(shape), name).reshape(shape)
    records = re.findall(rf"^{_RENAME_PREFIX}((?:[0-9a-f]{{2}})++)", text, re.MULTILINE)
    return restore_original_names(
        Network(graph.parents, states, tables), map(bytes.fromhex, records)
    )


def _iter_blocks(text: str) -> Iterator[tuple[str, str, dict[str, str]]]:
    """Yield each block's keyword, heading and fields."""
    text, position = _COMMENT.sub(r"\1", text).rstrip(), 0
    while position < len(text):
        if not (block := _BLOCK.match(text, position)):
            line_number = find_next_line_number(text, position)
            raise InputError(
                f"it is not valid NET: line {line_number} should begin a node or potential"
            )
        kind, heading, position = block[1], block[2].strip(), block.end()
        if kind == "discrete":
            kind, heading = "node", heading.removeprefix("node").strip()
        if kind not in ("net", "node", "potential"):
            raise InputError(
                f"it has {kind + ' ' + heading[:60]!r}; only discrete nodes can be read"
            )
        fields = (statement.partition("=") for statement in _STATEMENT.findall(block[3]))
        yield kind, heading, {name.strip(): value for name, _, value in fields}
