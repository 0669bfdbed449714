"""The errors that users are meant to see."""


class InputError(ValueError):
    """Something the user can fix. The message names the file or flag, the cause and the remedy."""


class OtherKey(InputError):
    """Two sets of DICOM pseudonyms cannot be compared."""
