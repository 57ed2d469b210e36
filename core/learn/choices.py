"""The enumerated settings of a plan. `--help` reads them, so this module has no heavy imports."""

from typing import Literal, get_args

ScoreName = Literal["k2", "stirling", "bdeu", "bic", "brier"]
StructureKind = Literal["noisy", "exact"]
Matching = Literal["hidden", "open"]
Missing = Literal["skip", "state"]
Merge = Literal["statistics", "sample"]
ScalarProduct = Literal["lattice", "paillier"]
Parameters = Literal["none", "noisy", "exact"]

SCORES = get_args(ScoreName)
STRUCTURES = get_args(StructureKind)
MATCHINGS = get_args(Matching)
MISSING_VALUES = get_args(Missing)
MERGES = get_args(Merge)
SCALAR_PRODUCTS = get_args(ScalarProduct)
PARAMETERS = get_args(Parameters)
