"""The sampling merge, in plaintext and on secret shares."""
