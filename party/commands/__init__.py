"""What the commands of a holder do: init, add, erase, approve and status."""
