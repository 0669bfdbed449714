"""The one error that users are meant to see."""


class InputError(ValueError):
    """Something the user can fix. The message names the file or flag, the cause and the remedy."""
