"""A dataset appears whole or not at all: it is built in a hidden folder beside its place, then renamed."""

import contextlib
import errno
import glob
import secrets
import shutil
from collections.abc import Iterator
from pathlib import Path

from tfrecords_builder.errors import InputError


def _refuse_existing(output: Path) -> None:
    if output.exists() and (not output.is_dir() or any(output.iterdir())):
        raise InputError(f"{output} already exists, and is never overwritten. Delete it, or choose another --output.")


def require_room(folder: Path, size: int) -> None:
    if size > (free := shutil.disk_usage(folder).free) > 0:
        raise OSError(errno.ENOSPC, f"it needs at least {size / 1e9:.2f} GB, and {free / 1e9:.2f} GB are free")


@contextlib.contextmanager
def staged(output: Path) -> Iterator[tuple[Path, Path]]:
    """Gives the folder that becomes `output` on success, and a scratch folder."""
    _refuse_existing(output)
    prefix = f".{output.name}.unfinished-"
    scratch = output.parent / f"{prefix}{secrets.token_hex(4)}"
    try:
        leftovers = list(output.parent.glob(glob.escape(prefix) + "[0-9a-f]" * 8))
        (folder := scratch / "dataset").mkdir(parents=True)
        for leftover in leftovers:
            # Of a killed build. Moved first, so that a build still running there cannot finish with files missing.
            with contextlib.suppress(OSError):
                shutil.rmtree(leftover.rename(scratch / "leftover"))
        yield folder, scratch
        _refuse_existing(output)
        if output.exists():
            output.rmdir()
        folder.rename(output)
    except OSError as error:
        if error.errno in (errno.ENOSPC, errno.EDQUOT, errno.EFBIG):
            remedy = "Free some space, or try --compress or a smaller --image_size."
            raise InputError(f"There is no room for {output}: {error.strerror}. {remedy}") from None
        raise InputError(f"Cannot build {output}: {error}. Check the path and its permissions.") from None
    finally:
        shutil.rmtree(scratch, ignore_errors=True)
