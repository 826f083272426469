"""Files that tell of other files' content, and so must be no more readable than those."""

from __future__ import annotations

import contextlib
import os
from collections.abc import Iterator
from typing import BinaryIO

from fastrec._files.atomic import draft_name
from fastrec._files.permissions import Access


@contextlib.contextmanager
def private_file(path: str, readers_of: str | None = None) -> Iterator[BinaryIO]:
    """A file that appears once it is whole. It is not synced, as it can be made again.

    It is for its owner alone, or also for those who may read `readers_of`, in the same folder.
    """
    draft = draft_name(path)
    try:
        descriptor = os.open(draft, os.O_WRONLY | os.O_CREAT | os.O_EXCL, 0o600)
    except OSError as error:
        raise OSError(error.errno, error.strerror, path) from None
    try:
        with open(descriptor, "wb") as file:
            if readers_of is not None:
                with contextlib.suppress(OSError):  # Then it stays private.
                    os.fchmod(descriptor, 0o644 & Access([readers_of]).bits)
                Access([readers_of]).restrict(draft)
            yield file
        os.replace(draft, path)
    except BaseException:
        with contextlib.suppress(OSError):
            os.unlink(draft)
        raise


def private_folder(path: str) -> str:
    """Makes a folder for this user alone: `path`, or one beside it if that is someone else's."""
    os.makedirs(path, 0o700, exist_ok=True)
    found = os.stat(path)
    if found.st_uid != os.geteuid():
        path = f"{path}-{os.geteuid()}"
        os.makedirs(path, 0o700, exist_ok=True)
    elif found.st_mode & 0o077:
        with contextlib.suppress(OSError):  # Some filesystems have no modes.
            os.chmod(path, 0o700)
    return path
