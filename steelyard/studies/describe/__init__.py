"""The table of who is in a cohort."""
