"""Oblivious transfer (OT): elliptic-curve base OTs, extended by SoftSpokenOT and Ferret."""
