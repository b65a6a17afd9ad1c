"""How good a model is: exactly on rows at hand, and privately on the silos' held-out rows."""
