"""The daemon, which provides each run with its channels to the driver and the peer."""
