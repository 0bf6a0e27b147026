"""The one exception that rtsep raises for bad input."""


class RtsepError(ValueError):
    """Something the user can put right. The message is one line: the cause, then the remedy."""
