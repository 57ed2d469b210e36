"""XMLBIF 0.3, the format that carries variables' and states' own names."""

import math
from html import escape

from duobayes.core.errors import InputError
from duobayes.core.network.formats.safe_names import XML_RULES, apply_renames, compute_safe_names
from duobayes.core.network.formats.table_text import (
    build_declared_graph,
    format_rows,
    parse_numbers,
)
from duobayes.core.network.model import Network, require_distinct


def to_xmlbif(network: Network, note: str = "") -> str:
    network = apply_renames(network, compute_safe_names(network, XML_RULES))
    lines = ['<?xml version="1.0" encoding="UTF-8"?>', '<BIF VERSION="0.3">', "<NETWORK>"]
    lines += [_format_element("NAME", "duobayes"), *([f"<!-- {note} -->"] if note else [])]
    for name in network.parents:
        lines += ['<VARIABLE TYPE="nature">', _format_element("NAME", name)]
        lines += [_format_element("OUTCOME", state) for state in network.states[name]]
        lines.append("</VARIABLE>")
    for name, parents in network.parents.items():
        lines += ["<DEFINITION>", _format_element("FOR", name)]
        lines += [_format_element("GIVEN", parent) for parent in parents]
        lines += ["  <TABLE>", *(f"    {row}" for row in format_rows(network.tables[name], " "))]
        lines += ["  </TABLE>", "</DEFINITION>"]
    return "\n".join([*lines, "</NETWORK>", "</BIF>", ""])


def _format_element(tag: str, text: str) -> str:
    return f"  <{tag}>{escape(text, quote=False)}</{tag}>"


def parse_xmlbif(text: str) -> Network:
    from xml.etree import ElementTree

    def get_child_texts(element: ElementTree.Element, tag: str) -> list[str]:
        return [(child.text or "").strip() for child in element.findall(tag)]

    def get_single_text(element: ElementTree.Element, tag: str) -> str:
        if len(child_texts := get_child_texts(element, tag)) != 1:
            raise InputError(f"each {element.tag} must have one {tag}")
        return child_texts[0]

    # The prolog is skipped: a DTD's entities and default attributes can expand without bound.
    prolog, root_tag, remainder = text.partition("<BIF")
    if not root_tag:
        raise InputError("it has no BIF element; give a BIF, NET or XMLBIF file or a result.json")
    try:
        root = ElementTree.fromstring("\n" * prolog.count("\n") + root_tag + remainder)
    except (ElementTree.ParseError, ValueError) as error:
        raise InputError(f"it is not valid XML: {error}") from None
    variables = root.findall("NETWORK/VARIABLE")
    definitions = root.findall("NETWORK/DEFINITION")
    require_distinct((get_single_text(variable, "NAME") for variable in variables), "the variables")
    states = {
        get_single_text(variable, "NAME"): get_child_texts(variable, "OUTCOME")
        for variable in variables
    }
    families = [
        (get_single_text(definition, "FOR"), get_child_texts(definition, "GIVEN"))
        for definition in definitions
    ]
    graph = build_declared_graph(states, families, len(text))
    if not states:
        return graph
    tables = {}
    for definition in definitions:
        name = get_single_text(definition, "FOR")
        shape = graph.get_table_shape(name)
        cells = parse_numbers(get_single_text(definition, "TABLE"), math.prod(shape), name)
        tables[name] = cells.reshape(shape)
    return Network(graph.parents, states, tables)
