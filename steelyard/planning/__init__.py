"""Allocation, pacing, forecasts and advice, from public values alone."""
