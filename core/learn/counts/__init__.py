"""Count tables, or shares of them, from the rows of blocks."""
