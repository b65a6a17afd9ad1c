"""Kaplan-Meier curves from counts of events and censorings by interval."""
