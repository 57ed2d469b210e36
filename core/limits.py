"""Upper bounds on input sizes and settings. Larger values are rejected immediately."""

MAX_STATES = 64
MAX_COLUMNS = 1000
MAX_ROWS = 1 << 24
MAX_CELLS = 1 << 17
MAX_REPLICATES = 1000
MAX_PRIOR = 1e6
