"""A member's keys, certificates and folder."""
