"""Making text from a node or a user safe to show."""


def plain(text: str) -> str:
    """Return text as one line, with control characters escaped so that a terminal can't act on them."""
    if text.isprintable():
        return text
    return "".join(c if c.isprintable() else ascii(c)[1:-1] for c in " ".join(text.split()))
