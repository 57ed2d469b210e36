"""The layout constraint that import-linter cannot express."""

import graphlib

import grimp

from support import ROOT

PACKAGES = ("api", "cli", "coordinator", "core", "party", "proto")
MODULES = [path for package in PACKAGES for path in (ROOT / package).rglob("*.py")]


def test_import_graph_is_acyclic():
    graph = grimp.build_graph("duobayes", cache_dir=None)
    imports = {module: graph.find_modules_directly_imported_by(module) for module in graph.modules}
    assert len(list(graphlib.TopologicalSorter(imports).static_order())) == len(MODULES)
