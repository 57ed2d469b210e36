"""Decomposable scores, as floating-point functions of counts and as fixed-point lookup tables."""
