"""Reads tabular files and data frames, and encodes their columns as state indices."""
