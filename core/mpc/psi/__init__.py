"""Private set intersection (PSI) and set equality on the two parties' IDs."""
