"""Kinds of study, one to a folder. Only the neural one, `train`, imports torch."""
