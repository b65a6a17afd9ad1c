"""Who shares a pair mask with whom.

The Harary graph of even degree k is a ring in which each member is joined to the k / 2 nearest
on either side. It stays connected without any k - 1 members (Harary 1962).
"""

import math


def degree(members: int, colluders: int) -> int:
    """More than `colluders`, or else that of the complete graph. A lone member's is zero."""
    wanted = 2 * math.ceil(max(colluders + 1, 2 * math.log2(members)) / 2)
    return min(wanted, members - 1)


def neighbours(place: int, members: int, colluders: int) -> list[int]:
    """The places in the roster that `place` is joined to. Each of them is joined to it in turn."""
    reach = (degree(members, colluders) + 1) // 2
    return sorted({(place + step) % members for step in range(-reach, reach + 1)} - {place})
