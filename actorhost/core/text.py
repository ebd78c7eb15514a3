"""Users' text, on its way to a terminal."""


def printable(text: str) -> str:
    """On one line, and unable to move the cursor, set the title or reorder a line."""
    if text.isprintable():
        return text
    return "".join(character if character.isprintable() else ascii(character)[1:-1] for character in text)
