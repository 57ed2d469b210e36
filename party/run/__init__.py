"""The holder's side of one run, independent of gRPC. The entry point is in `stages`."""
