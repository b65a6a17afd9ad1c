"""Local training, under `unit: silo`."""
