"""Text formatting of command output."""
