"""A finished model's private scores, overall and by pool."""
