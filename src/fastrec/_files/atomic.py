"""Files that appear whole or not at all."""

from __future__ import annotations

import contextlib
import errno
import fcntl
import functools
import os
from collections.abc import Callable, Iterable, Iterator, Sequence
from typing import BinaryIO

from fastrec._files.permissions import Access

_BUFFER_BYTES = 128 << 10
# A folder that may not be read, or a filesystem that does not sync folders.
_CANNOT_SYNC = {errno.EACCES, errno.EPERM, errno.EBADF, errno.EINVAL, errno.ENOSYS, errno.ENOTSUP}


def draft_name(path: str, ending: str = "tmp") -> str:
    """A new hidden name beside `path`."""
    folder, name = os.path.split(path)
    return os.path.join(folder, f".{name[:40]}.{os.urandom(6).hex()}.{ending}")


def _create(draft: str, path: str, mode: int) -> int:
    """A descriptor of a new draft. An error names `path`, which the user knows."""
    try:
        return os.open(draft, os.O_WRONLY | os.O_CREAT | os.O_EXCL, mode)
    except FileNotFoundError as error:
        raise OSError(error.errno, "Its folder does not exist. Create that first", path) from None
    except OSError as error:
        raise OSError(error.errno, error.strerror, path) from None


def sync(path: str) -> None:
    descriptor = os.open(path, os.O_RDONLY)
    try:
        os.fsync(descriptor)
    finally:
        os.close(descriptor)


def sync_folder(path: str) -> None:
    """Syncs the folder that holds `path`, or a power cut could undo a rename."""
    try:
        sync(os.path.dirname(path) or ".")
    except OSError as error:
        if error.errno not in _CANNOT_SYNC:
            raise OSError(
                error.errno,
                "it is written, but a crash could still lose it: its folder could not be synced "
                f"({error.strerror}). Check the disk",
                path,
            ) from None


def check_renaming(path: str) -> None:
    """Raises unless a file can be renamed beside `path`. Some mounted buckets cannot do that."""
    before, after = draft_name(path), draft_name(path)
    try:
        os.close(_create(before, path, 0o666))
        try:
            os.rename(before, after)
        except OSError as error:
            raise OSError(
                error.errno,
                f"this file system cannot rename files ({error.strerror}), so none can appear "
                "whole. Write to a local disk, and then copy the result here",
                path,
            ) from None
    finally:
        _despite_ctrl_c(remove_files, before, after)


def access_of(replaced: Iterable[str], sources: Iterable[str] = ()) -> Access:
    """The most that a new file may allow. Of the `replaced` paths, those that exist count."""
    return Access([*filter(os.path.exists, replaced), *sources])


def replace_together(
    old: Sequence[str], drafts: Sequence[str], paths: Sequence[str], sources: Iterable[str] = ()
) -> None:
    """Removes the `old` files and renames the drafts to `paths`, in one folder, or does neither.

    The old files leave first, and the first path comes last, since name@N goes by that one. So
    even a kill never mixes two sets. The new files are as private as the old ones and as `sources`.
    """
    access = access_of(old, sources)
    for draft in drafts:
        access.restrict(draft)
    attic = draft_name(paths[0], "old")  # After a kill, it holds the only copy.
    moves = [(path, os.path.join(attic, os.path.basename(path))) for path in old]
    moves += reversed(list(zip(drafts, paths, strict=True)))
    begun = []
    try:
        os.mkdir(attic)
        for move in moves:
            begun.append(move)
            os.replace(*move)
    except BaseException:
        for source, target in reversed(begun):
            if not os.path.lexists(source) and os.path.lexists(target):
                os.replace(target, source)
        with contextlib.suppress(FileNotFoundError):
            os.rmdir(attic)  # Not reached while it holds an old file.
        raise
    try:
        sync_folder(paths[0])
    finally:
        remove_folder(attic)


def remove_folder(path: str) -> None:
    """With all that is in it, as far as that can be done."""
    import shutil  # It is slow to load, and reading never needs it.

    _despite_ctrl_c(functools.partial(shutil.rmtree, ignore_errors=True), path)


def try_lock(file: BinaryIO) -> bool:
    """The lock ends with its process."""
    try:
        fcntl.flock(file, fcntl.LOCK_EX | fcntl.LOCK_NB)
    except BlockingIOError:
        return False
    return True


def remove_files(*paths: str) -> None:
    for path in paths:
        with contextlib.suppress(OSError):
            os.unlink(path)


def _despite_ctrl_c(remove: Callable[..., None], *paths: str) -> None:
    """Finishes a removal that is interrupted, so that no hidden file is left behind."""
    try:
        remove(*paths)
    except BaseException:
        remove(*paths)
        raise


@contextlib.contextmanager
def unsynced_file(path: str, mode: int = 0o600) -> Iterator[BinaryIO]:
    """For what can be made again. It appears once it is whole, and until then `name` is its draft.

    By default it is for its owner alone, as it may tell of other files' content.
    """
    draft = draft_name(path)
    try:
        with open(draft, "wb", opener=lambda *_: _create(draft, path, mode)) as file:
            yield file
        os.replace(draft, path)
    except BaseException:
        _despite_ctrl_c(remove_files, draft)
        raise


class AtomicFile:
    """Written under a hidden name beside `path`, and renamed by `commit`. Not thread-safe.

    From its first byte on, it is as private as the file that it replaces.
    """

    def __init__(self, path: str) -> None:
        self.path = path
        self.owner: int | None = None  # The process that has won `claim`, if this copy knows it.
        self._written = 0
        self._draft = draft_name(path)
        self._pending = bytearray()  # Python's own buffer would be flushed by a forked child too.
        descriptor = _create(self._draft, path, 0o666 & access_of([path]).bits)
        self._file = open(descriptor, "wb", buffering=0)  # noqa: SIM115
        self.restrict()

    def restrict(self, sources: Iterable[str] = ()) -> None:
        """Makes the draft as private as the file that it replaces, and as `sources`."""
        try:
            access_of([self.path], sources).restrict(self._draft)
        except BaseException:
            self.discard()
            raise

    def claim(self) -> bool:
        """Whether this process is the first to ask, of all that share the file through a fork."""
        # They share one file offset, which the kernel moves atomically and `pwrite` leaves alone.
        if self.owner is None and self._file.seek(1, os.SEEK_CUR) == 1:
            self.owner = os.getpid()
        return self.owner == os.getpid()

    def write(self, data: bytes) -> None:
        self._pending += data
        if len(self._pending) >= _BUFFER_BYTES:
            self._flush()

    def _flush(self) -> None:
        while self._pending:
            count = os.pwrite(self._file.fileno(), self._pending, self._written)
            self._written += count
            del self._pending[:count]

    def commit(self) -> None:
        try:
            self._flush()
            os.fsync(self._file.fileno())
            self._file.close()
            self.restrict()  # Again, since hours may have passed.
            os.replace(self._draft, self.path)
        except BaseException:
            self.discard()
            raise
        sync_folder(self.path)

    def leave(self) -> None:
        """Lets go of the draft, which another process goes on with."""
        with contextlib.suppress(OSError):
            self._file.close()

    def discard(self) -> None:
        self.leave()
        _despite_ctrl_c(remove_files, self._draft)
