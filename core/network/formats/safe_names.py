"""Renaming variables and states so that other tools' readers accept them."""

import itertools
import json
import re
import unicodedata
from collections.abc import Callable, Iterable, Mapping
from typing import NamedTuple

import numpy as np

from duobayes.core.errors import InputError
from duobayes.core.network.model import Network, ProbabilityTable, require_distinct

_KEYWORDS = re.compile(
    "network|variable|probability|property|type|discrete|default|table"  # BIF
    "|net|node|potential|states|data|continuous|decision|utility|class|experience"  # NET
)
# pgmpy finds these keywords inside longer names too.
_EMBEDDED_KEYWORD = re.compile(r"(?:table|default)(?=[0-9eE])|node$")
_SYMBOL_NAMES = {"<=": "le", "≤": "le", ">=": "ge", "≥": "ge", "<": "lt", ">": "gt", "+": "plus"}


class RenamedVariable(NamedTuple):
    """The names of a variable and its states in a file."""

    name: str
    states: list[str]


class NamingRules(NamedTuple):
    """A format's rules for names. Its readers confuse variables with equal `collision_key`."""

    sanitize_name: Callable[[str], str]
    collision_key: Callable[[str], str]
    needs_two_states: bool


def _sanitize_identifier(name: str) -> str:
    if not re.fullmatch(r"[A-Za-z_][A-Za-z0-9_]*", name):
        for symbol, word in _SYMBOL_NAMES.items():
            name = name.replace(symbol, f" {word} ")
        name = re.sub(r"(?<!\w)-(?=\d)", " minus ", name)
        letters = (c for c in unicodedata.normalize("NFKD", name) if not unicodedata.combining(c))
        name = "_".join(re.findall(r"[A-Za-z0-9]+", "".join(letters)))
        name = name if name[:1].isalpha() else f"x{name}"
    return f"{name}_" if _KEYWORDS.fullmatch(name) else _EMBEDDED_KEYWORD.sub(r"\g<0>_", name)


def _sanitize_xml_text(name: str) -> str:
    """XML cannot hold most control characters, and pyAgrum's reader condenses white space."""
    return re.sub(r"[\x00-\x20\ufffe\uffff]+", " ", name).strip() or "x"


IDENTIFIER_RULES = NamingRules(_sanitize_identifier, str.lower, needs_two_states=True)
XML_RULES = NamingRules(_sanitize_xml_text, str, needs_two_states=False)


def compute_safe_names(
    network: Network, rules: NamingRules = IDENTIFIER_RULES
) -> dict[str, RenamedVariable]:
    """Return the new names of each variable whose name or states are invalid under `rules`.

    pyAgrum and bnlearn cannot read a variable with one state from BIF or NET, so there it gets a
    second, which has probability 0.
    """
    names = _make_unique_names(network.parents, rules.sanitize_name, rules.collision_key)
    renames = {}
    for name, safe_name in zip(network.parents, names, strict=True):
        states = list(network.states.get(name, ()))
        padding = [f"not_{states[0]}"] if rules.needs_two_states and len(states) == 1 else []
        renamed = RenamedVariable(
            safe_name, _make_unique_names(states + padding, rules.sanitize_name, str)
        )
        if renamed != (name, states):
            renames[name] = renamed
    return renames


def apply_renames(network: Network, renames: Mapping[str, RenamedVariable]) -> Network:
    if not renames:
        return network
    new_names = {name: renames[name].name if name in renames else name for name in network.parents}
    graph = Network(
        {
            new_names[name]: [new_names[p] for p in parents]
            for name, parents in network.parents.items()
        },
        {new_names[n]: renames[n].states if n in renames else s for n, s in network.states.items()},
    )
    tables = {
        new_names[n]: _resize_table(table, graph.get_table_shape(new_names[n]))
        for n, table in network.tables.items()
    }
    return Network(graph.parents, graph.states, tables)


def serialize_renames(network: Network, renames: Mapping[str, RenamedVariable]) -> list[str]:
    """Return a JSON line for each of `renames`. A state whose original is null is padding."""
    records = []
    for name, renamed in renames.items():
        pairs = itertools.zip_longest(renamed.states, network.states[name])
        originals = {new: old for new, old in pairs if new != old}
        records.append(json.dumps([renamed.name, name, originals]))
    return records


def restore_original_names(network: Network, records: Iterable[str | bytes]) -> Network:
    originals = {}
    for record in records:
        try:
            safe_name, name, labels = json.loads(record)
            states = [dict(labels).get(state, state) for state in network.states[safe_name]]
            states = states[:1] if states[1:] == [None] else states
            "".join([name, *states]).encode()  # Fails on anything but text.
        except (ValueError, TypeError, KeyError, RecursionError):
            raise InputError(
                f"the comment on the renamed {record[:60]!r} does not fit the network; remove it"
            ) from None
        originals[safe_name] = RenamedVariable(name, states)
    names = (originals[name].name if name in originals else name for name in network.parents)
    require_distinct(names, "the variables' original names")
    return apply_renames(network, originals)


def _resize_table(table: ProbabilityTable, shape: tuple[int, ...]) -> ProbabilityTable:
    """Add or remove the second state of one-state variables."""
    if table.shape == shape:
        return table
    indices = [
        np.arange(new_size) % old_size
        for new_size, old_size in zip(shape, table.shape, strict=True)
    ]
    resized = table[np.ix_(*indices)]
    resized[..., table.shape[-1] :] = 0
    return resized


def _make_unique_names(
    names: Iterable[str], sanitize_name: Callable[[str], str], collision_key: Callable[[str], str]
) -> list[str]:
    """Sanitise `names`, adding numeric suffixes on collision. Valid names take precedence."""
    unique_names = {name: sanitize_name(name) for name in names}
    used_keys = set()
    for name in sorted(unique_names, key=lambda name: unique_names[name] != name):
        stem, suffix = unique_names[name], 1
        while collision_key(unique_names[name]) in used_keys:
            suffix += 1
            unique_names[name] = f"{stem}_{suffix}"
        used_keys.add(collision_key(unique_names[name]))
    return list(unique_names.values())
