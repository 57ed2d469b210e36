"""A holder's `config.toml`: its settings, its policy and the edits that commands make."""
