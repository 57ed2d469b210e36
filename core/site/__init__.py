"""What holder and driver directories have in common: keys, the trust list and the audit log."""
