"""Per-example gradients, under `record` and `person`."""
