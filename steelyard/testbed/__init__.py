"""A whole federation in the hands of one person: provisioned and run on one machine."""
