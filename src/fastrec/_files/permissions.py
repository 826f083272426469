"""Keeps a new file as private as the files that it replaces or is copied from."""

from __future__ import annotations

import contextlib
import os
import stat
from collections.abc import Iterable


class Access:
    """What all of some files allow to users other than their owners.

    A path that cannot be looked at, such as a URL, allows them nothing.
    """

    def __init__(self, paths: Iterable[str]) -> None:
        self.bits = 0o777
        self._groups: set[int] = set()
        self._acls: set[bytes | None] = set()
        for path in paths:
            try:
                found = os.stat(path)
            except OSError:
                self.bits = 0o700
                continue
            self.bits &= found.st_mode | 0o700
            self._acls.add(_acl(path))
            self._groups.add(found.st_gid)

    def restrict(self, path: str) -> None:
        """Takes from a file each permission that goes beyond this. It never adds one."""
        bits, found = self.bits, os.stat(path)
        group, others = bits >> 3 & 7, bits & 7
        same_acl = self._acls <= {_acl(path)}
        if not same_acl and any(self._acls):
            bits = 0o700  # With an ACL, the mode does not tell who is shut out.
        elif group != others and not (same_acl and self._join_group(path, found.st_gid)):
            bits = 0o700 | (group & others) * 0o11  # The group's bits would apply to other users.
        if (mode := stat.S_IMODE(found.st_mode)) & ~bits:
            try:
                os.chmod(path, mode & bits)
            except OSError as error:
                raise OSError(
                    error.errno,
                    "this file system cannot keep the new file as private as what it replaces or "
                    f"is copied from ({error.strerror}). Write to a local disk instead",
                    path,
                ) from None

    def _join_group(self, path: str, present: int) -> bool:
        """Gives the file the group that those files share, if this user belongs to it."""
        if self._groups == {present}:
            return True
        if len(self._groups) == 1:
            with contextlib.suppress(OSError):
                os.chown(path, -1, *self._groups)
        return self._groups == {os.stat(path).st_gid}


def _acl(path: str) -> bytes | None:
    with contextlib.suppress(AttributeError, OSError):  # Only Linux has the call.
        return os.getxattr(path, "system.posix_acl_access")
    return None
