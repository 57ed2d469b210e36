"""OT-based gates on secret shares, and the circuits that are built from them."""
