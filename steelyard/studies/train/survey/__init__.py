"""The paid first steps that stand in for public rows. None of this needs torch."""
