"""The errors that users are meant to see."""

import tokenize
import zipfile
import zlib

# What reading damaged JSON or a damaged NumPy archive can raise.
DAMAGE = (
    OSError,
    ValueError,
    LookupError,
    TypeError,
    EOFError,
    RuntimeError,
    SyntaxError,
    tokenize.TokenError,
    zipfile.BadZipFile,
    zlib.error,
)


class InputError(ValueError):
    """Something the user can fix. The message names the file or flag, the cause and the remedy."""


class OtherKey(InputError):
    """Two sets of DICOM pseudonyms cannot be compared."""
