"""The transport: protobuf, gRPC and mutual TLS. It exposes only plain types and our own errors."""
