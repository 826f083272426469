"""All that decides the order of an epoch, as one value.

Saved states and released seeds depend on every constant and rule here. Changing one means a new
VERSION, with the old order kept for the old states.
"""

from __future__ import annotations

import dataclasses
from collections.abc import Sequence
from typing import Any, Literal, NamedTuple, Protocol, TypeAlias

from fastrec._base.digests import digest, key
from fastrec._base.options import Options

VERSION = 2  # shuffle="blocks" gives the order "lanes". The order "blocks" is release 0.2's.
LANES = 16  # Files or blocks that release 0.2's block shuffle reads side by side.
LARGEST_TURN_BYTES = 256 << 10  # What it reads of one lane before the next has its turn.
LARGEST_BLOCK_BYTES = 8 << 20
MANY_FILES = 128  # So many mix well enough whole, which spares lanes their indexes.

Name: TypeAlias = Literal["plain", "full", "lanes", "blocks"]


class Position(NamedTuple):
    epoch: int = 0
    records: int = 0  # Of that epoch, which all ranks together have had.


class StoredFile(Protocol):
    """What the order depends on, of a file."""

    @property
    def size(self) -> int: ...
    @property
    def compressed(self) -> bool: ...
    @property
    def remote(self) -> bool: ...
    @property
    def listed_records(self) -> int | None: ...


@dataclasses.dataclass(frozen=True)
class Order:
    """Readers of the same data whose Orders are equal have had the same records at any position.

    The fields are keys of the saved state. Each is None where it has no bearing.
    """

    order: Name
    seed: int | None = None

    # Interleaved ranks share each step of one order. Otherwise each has a range of it to itself.
    sharing: Literal["interleaved", "ranges"] = "interleaved"
    world_size: int | None = None
    batch_size: int | None = None
    drop_remainder: bool | None = None

    shuffle_buffer_bytes: int | None = None
    # Of the files that blocks would cut, those that are read whole: "none", "all" or a digest.
    whole_files: str | None = None

    @classmethod
    def of(cls, name: Name, files: Sequence[StoredFile], options: Options, ranks: int) -> Order:
        alone = ranks == 1
        if name == "plain" and (alone or not any(f.remote or f.compressed for f in files)):
            return cls(name)
        if name == "full":
            return cls(name, options.seed)
        if name == "lanes":
            whole = "all" if all(whole_in_lanes(files)) else None
            buffer_bytes = options.shuffle_buffer_bytes
            return cls(name, options.seed, shuffle_buffer_bytes=buffer_bytes, whole_files=whole)
        ranges = cls(
            "plain",
            sharing="ranges",
            world_size=ranks,
            batch_size=None if alone else options.batch_size,
            drop_remainder=None if alone else options.drop_remainder,
        )
        if name == "plain":
            return ranges
        blocks = Blocks(options.shuffle_buffer_bytes, len(files))
        return dataclasses.replace(
            ranges,
            order="blocks",
            seed=options.seed,
            shuffle_buffer_bytes=blocks.buffer_bytes,
            whole_files=blocks.whole_files(files),
        )

    @property
    def shuffled(self) -> bool:
        return self.order != "plain"

    def as_dict(self) -> dict[str, Any]:
        return {name: value for name, value in vars(self).items() if value is not None}

    def permutation_key(self, epoch: int) -> int | None:
        """Of the full shuffle."""
        return key(str(self.seed), epoch) if self.order == "full" else None

    def blocks_key(self, epoch: int) -> int:
        """Of the order in which files and blocks are taken."""
        return key(str(self.seed), epoch, "pieces")

    def piles_key(self, epoch: int, rank: int) -> int:
        """Of the mixing in a rank's buffer."""
        return key(str(self.seed), epoch, "piles", rank)


def whole_in_lanes(files: Sequence[StoredFile]) -> list[bool]:
    """Whether each is a single block. A TFDS dataset lists its counts, but has no indexes."""
    many = len(files) >= MANY_FILES
    return [many or file.compressed or file.listed_records is not None for file in files]


def crops_key(seed: int, epoch: int) -> int:
    """Of the windows and flips of images, whatever the order."""
    return key(str(seed), epoch, "images")


class Blocks(NamedTuple):
    """How release 0.2's block shuffle cuts up its files."""

    buffer_bytes: int
    file_count: int

    @property
    def block_bytes(self) -> int:
        return max(1, min(self.buffer_bytes // 128, LARGEST_BLOCK_BYTES))

    @property
    def turn_bytes(self) -> int:
        return max(64, min(self.buffer_bytes // (4 * LANES), LARGEST_TURN_BYTES))

    def is_whole(self, file: StoredFile) -> bool:
        """Indexing a remote file means downloading it, and many files mix well enough whole."""
        return file.compressed or (file.remote and self.file_count >= LANES)

    def whole_files(self, files: Sequence[StoredFile]) -> str | None:
        """None if the order is the same wherever these files are stored."""
        whole = [self.is_whole(file) for file in files if self._storage_matters(file)]
        if len(set(whole)) > 1:
            return digest(*whole).hex()
        return ("all" if whole[0] else "none") if whole else None

    def _storage_matters(self, file: StoredFile) -> bool:
        # A file that makes a single block reads alike either way. But if it ends exactly with a
        # turn (or is empty), reading it whole takes one more turn to find that end.
        alike = file.size <= self.block_bytes and file.size % self.turn_bytes != 0
        return self.file_count >= LANES and not file.compressed and not alike
