"""Show users' text safely."""


def escape_control_characters(text: str) -> str:
    """One printable line, so that a file name cannot send control sequences to the terminal."""
    return "".join(character if character.isprintable() else ascii(character)[1:-1] for character in text)
