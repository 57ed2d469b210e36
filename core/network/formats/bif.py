"""The Bayesian Interchange Format, as bnlearn, pgmpy, pyAgrum and JavaBayes write it."""

import math
import re
from collections.abc import Container, Iterator

import numpy as np

from duobayes.core.errors import InputError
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
    iter_parent_configurations,
    parse_numbers,
)
from duobayes.core.network.model import Network, ProbabilityTable, require_distinct

# Possessive repeats throughout: a malformed file must not cause backtracking.
_TEXT = rf"(?:{STRING_LITERAL}|[^{{}};])*+"
_COMMENT = re.compile(rf"({STRING_LITERAL})|//[^\n]*+|/\*.*?(?:\*/|\Z)", re.DOTALL)
_BLOCK = re.compile(rf"\s*+(network|variable|probability)\b({_TEXT})\{{")
_BLOCK_END = re.compile(r"\s*+\}")
_PROPERTY = re.compile(rf"\s*+property\b(?:{STRING_LITERAL}|[^;])*+;")
_STATEMENT = re.compile(rf"\s*+({_TEXT}(?:\{{{_TEXT}\}}\s*+)?+);")
_TYPE = re.compile(rf"type\s++discrete\s*+\[\s*+([0-9]{{1,9}})\s*+\]\s*+\{{({_TEXT})\}}")
_RENAME_PREFIX = "// renamed "


def to_bif(network: Network, note: str = "") -> str:
    """Serialise `network`. Names invalid in BIF are replaced; final comments give the originals."""
    renames = compute_safe_names(network)
    safe_network = apply_renames(network, renames)
    lines = ["network duobayes {", "}", *([f"// {note}"] if note else [])]
    for name in safe_network.parents:
        states = safe_network.states[name]
        type_line = f"  type discrete [ {len(states)} ] {{ {', '.join(states)} }};"
        lines += [f"variable {name} {{", type_line, "}"]
    for name, parents in safe_network.parents.items():
        parent_clause = f" | {', '.join(parents)}" if parents else ""
        lines.append(f"probability ( {name}{parent_clause} ) {{")
        rows = format_rows(safe_network.tables[name], ", ")
        for states, row in zip(iter_parent_configurations(safe_network, name), rows, strict=True):
            lines.append(f"  ({', '.join(states)}) {row};" if parents else f"  table {row};")
        lines.append("}")
    lines += [_RENAME_PREFIX + record for record in serialize_renames(network, renames)]
    return "\n".join([*lines, ""])


def parse_bif(text: str) -> Network:
    blocks = list(_iter_blocks(text))
    variables = [
        (_strip_quotes(heading), body) for kind, heading, body in blocks if kind == "variable"
    ]
    require_distinct((name for name, _ in variables), "the variables")
    states = {name: _parse_states(name, body) for name, body in variables}
    families = [
        (parse_family(heading, states), body)
        for kind, heading, body in blocks
        if kind == "probability"
    ]
    graph = build_declared_graph(states, [family for family, _ in families], len(text))
    state_indices = {name: {state: i for i, state in enumerate(states[name])} for name in states}
    tables = {
        name: _parse_table(graph, name, body, state_indices) for (name, _), body in families if body
    }
    network = Network(graph.parents, states, tables)
    return restore_original_names(
        network, re.findall(rf"^{_RENAME_PREFIX}(\[.*)", text, re.MULTILINE)
    )


def _iter_blocks(text: str) -> Iterator[tuple[str, str, list[str]]]:
    """Yield each block's keyword, heading and statements, without comments and properties."""
    text = _COMMENT.sub(lambda match: match[1] or " " + "\n" * match[0].count("\n"), text).rstrip()
    position = 0

    def consume_pattern(pattern: re.Pattern[str]) -> re.Match[str] | None:
        nonlocal position
        match = pattern.match(text, position)
        position = match.end() if match else position
        return match

    def make_syntax_error(expected: str) -> InputError:
        line_number = find_next_line_number(text, position)
        return InputError(
            f"it is not valid BIF, NET, XMLBIF or JSON: line {line_number} should have {expected}"
        )

    while position < len(text):
        if not (block := consume_pattern(_BLOCK)):
            raise make_syntax_error("a network, variable or probability block")
        statements = []
        while not consume_pattern(_BLOCK_END):
            if consume_pattern(_PROPERTY):
                continue
            if not (statement := consume_pattern(_STATEMENT)):
                raise make_syntax_error("a statement that ends in ';', or a closing '}'")
            statements.append(statement[1].strip())
        yield block[1], block[2].strip(), statements


def _strip_quotes(text: str) -> str:
    text = text.strip()
    return text[1:-1] if re.fullmatch(STRING_LITERAL, text) else text


def _split_names(text: str, is_single_name: bool) -> list[str]:
    """Split `text` at commas, so that names may hold spaces, or at spaces if it has no commas."""
    if is_single_name:
        return [_strip_quotes(text)]
    comma_separated = re.findall(rf"(?:{STRING_LITERAL}|[^,])++", text)
    words = (
        comma_separated
        if len(comma_separated) > 1
        else re.findall(rf'{STRING_LITERAL}|[^\s"]++', text)
    )
    return [_strip_quotes(word) for word in words if word.strip()]


def _parse_states(name: str, statements: list[str]) -> list[str]:
    type_match = _TYPE.fullmatch(statements[0]) if len(statements) == 1 else None
    if not type_match:
        raise InputError(f"{name!r} needs one line such as 'type discrete [ 2 ] {{ yes, no }};'")
    states = _split_names(type_match[2], is_single_name=int(type_match[1]) == 1)
    if len(states) != int(type_match[1]):
        raise InputError(
            f"{name!r} declares {type_match[1]} states and lists {len(states)}; "
            "if their names hold commas, save the network as XMLBIF"
        )
    return states


def parse_family(heading: str, variables: Container[str]) -> tuple[str, list[str]]:
    """Parse a `heading` such as `( child | parent, parent )`, or the older `( child parent )`."""
    if not (heading.startswith("(") and heading.endswith(")")):
        raise InputError(f"the heading {heading[:60]!r} should look like ( child | parent )")
    family = [
        name
        for part in heading[1:-1].split("|", 1)
        for name in _split_names(part, is_single_name=_strip_quotes(part) in variables)
    ]
    if not family or family[0] not in variables:
        raise InputError(f"the heading {heading[:60]!r} does not begin with a declared variable")
    return family[0], family[1:]


def _parse_table(
    graph: Network, name: str, statements: list[str], state_indices: dict[str, dict[str, int]]
) -> ProbabilityTable:
    shape, parents = graph.get_table_shape(name), graph.parents[name]
    table = np.zeros(shape)
    is_defined = np.zeros(shape[:-1], bool)
    default = None
    for statement in statements:
        if statement.startswith("default"):
            default = parse_numbers(statement.removeprefix("default"), shape[-1], name)
            continue
        row: tuple[int, ...] = ()
        if statement.startswith("table"):
            # Unlike the other formats, the variable's own state varies slowest in a flat BIF table.
            cells = parse_numbers(statement.removeprefix("table"), math.prod(shape), name)
            cells = cells.reshape(shape[-1], -1).T.reshape(shape)
        else:
            labels, _, values = statement.removeprefix("(").rpartition(")")
            states = _split_names(labels, is_single_name=len(parents) == 1)
            try:
                row = tuple(
                    state_indices[p][state] for p, state in zip(parents, states, strict=True)
                )
            except (KeyError, ValueError):
                raise InputError(
                    f"the row {statement[:60]!r} of {name!r} must name a state of each parent"
                ) from None
            cells = parse_numbers(values, shape[-1], name)
        if is_defined[row].any():
            raise InputError(f"the table of {name!r} gives a row twice")
        table[row], is_defined[row] = cells, True
    if default is not None:
        np.copyto(table, default, where=~is_defined[..., None])
    elif not is_defined.all():
        raise InputError(f"the table of {name!r} lacks rows; add them, or a 'default' row")
    return table
