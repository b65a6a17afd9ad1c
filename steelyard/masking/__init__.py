"""Keys, the neighbour graph, integer encoding and masks. No gRPC, no torch."""
