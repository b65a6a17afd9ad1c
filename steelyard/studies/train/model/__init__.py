"""Building, saving and applying a model."""
