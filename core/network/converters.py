"""Converts a network to networkx, pgmpy or pyAgrum, preserving variable and state names."""

import importlib
import json
from collections.abc import Mapping
from typing import Any

from duobayes.core.errors import DuobayesError
from duobayes.core.network.model import Network


class MissingExtraError(DuobayesError, ImportError):
    """An optional dependency is not installed."""


def to_networkx(network: Network, owners: Mapping[str, str]) -> Any:
    graph = _import_optional("networkx").DiGraph()
    graph.add_nodes_from(network.parents)
    graph.add_edges_from(network.arcs)
    for name, owner in owners.items():
        graph.nodes[name]["owner"] = owner
    for name, states in network.states.items():
        # GraphML cannot hold a list.
        graph.nodes[name]["states"] = json.dumps(list(states), ensure_ascii=False)
    return graph


def to_pgmpy(network: Network) -> Any:
    model = _import_optional("pgmpy.models").DiscreteBayesianNetwork()
    model.add_nodes_from(network.parents)
    model.add_edges_from(network.arcs)
    for name, table in network.tables.items():
        parents = list(network.parents[name])
        cpd = _import_optional("pgmpy.factors.discrete").TabularCPD(
            name,
            table.shape[-1],
            table.reshape(-1, table.shape[-1]).T.copy(),
            evidence=parents,
            evidence_card=table.shape[:-1],
            state_names={member: list(network.states[member]) for member in (name, *parents)},
        )
        model.add_cpds(cpd)
    return model


def to_pyagrum(network: Network) -> Any:
    pyagrum = _import_optional("pyagrum")
    if not network.tables:
        return _to_pyagrum_dag(pyagrum, network)
    model = pyagrum.BayesNet("duobayes")
    for name in network.parents:
        model.add(pyagrum.LabelizedVariable(name, name, list(network.states[name])))
    for parent, child in network.arcs:
        model.addArc(parent, child)
    for name, table in network.tables.items():
        # In pyAgrum's flat order the variable changes fastest, then its first parent, and so on.
        axes = (*reversed(range(table.ndim - 1)), table.ndim - 1)
        model.cpt(name).fillWith(table.transpose(axes).ravel().tolist())
    return model


def _to_pyagrum_dag(pyagrum: Any, network: Network) -> Any:
    """Build a `DAG`: a `BayesNet` needs states and tables, and dummy ones would answer queries."""
    dag = pyagrum.DAG()
    nodes = {name: dag.addNode() for name in network.parents}
    for name, node in nodes.items():
        dag.setName(node, name)
    for parent, child in network.arcs:
        dag.addArc(nodes[parent], nodes[child])
    return dag


def _import_optional(module: str) -> Any:
    extra = module.partition(".")[0]
    try:
        return importlib.import_module(module)
    except ImportError as error:
        raise MissingExtraError(
            f"this needs {extra} ({error}); install it with: pip install 'duobayes[{extra}]'"
        ) from error
