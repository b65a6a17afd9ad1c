"""How many rows fall in each bin of some columns."""
