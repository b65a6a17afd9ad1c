"""A whole federation in one process, seeded. One person holds all the data, so nothing is private.

It runs the services' own contributions, units, coordinators, pacing, allocation and accounting.
Masks and integer encoding are left out, as they do not change a sum's distribution.
"""
