"""Reads files and data frames as tables of text. The entry point is `read_table`."""
