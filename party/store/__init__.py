"""A holder's persistent state. `holder_store.Store` is the interface to the other modules."""
