"""Showing a few of many."""


def even_picks(count: int, most: int) -> list[int]:
    """At most `most` positions among `count`, at even steps, with the first and the last."""
    if count <= most:
        return list(range(count))
    return [round(step * (count - 1) / (most - 1)) for step in range(most)]
