"""Text from another member, made safe for a terminal or a log."""


def printable(text: str, most: int | None = 1000) -> str:
    return "".join(c if c.isprintable() else " " for c in text[:most])
