"""Structure searches, each a generator of selection queries that does no I/O."""
