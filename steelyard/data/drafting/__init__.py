"""Drafting a commented federation file for data that the user has."""
