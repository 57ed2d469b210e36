"""Encodes one column of text as state indices, according to its settings."""
