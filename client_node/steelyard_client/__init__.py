"""The silo process."""
