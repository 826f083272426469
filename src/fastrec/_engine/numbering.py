"""Record numbers, which run through all files, so that any file that changes may shift them."""

from __future__ import annotations

import functools
from collections.abc import Iterable
from typing import Any

import numpy as np

from fastrec import _core
from fastrec._base.errors import warn
from fastrec._engine.catalog import Catalog
from fastrec._schema.dtypes import Array
from fastrec._schema.ragged import splits_of

_FILES_CHECKED = 16  # For each record that is asked for.


class Numbering:
    """The numbers of one Catalog's records. Keeps some of the files open."""

    def __init__(self, files: Catalog) -> None:
        self.files = files
        self._next_to_check = 0

    @functools.cached_property
    def table(self) -> _core.FileTable:
        return self.files.table(may_map=False)

    @functools.cached_property
    def firsts(self) -> Array:
        """Each file's first record number, and then the total."""
        return splits_of([index.records for index in self.files.indexes]).astype(np.uint64)

    def files_of(self, numbers: Array) -> Array:
        return np.asarray(self.firsts.searchsorted(numbers, "right") - 1)

    def numbers(self, indices: Any) -> Array:
        """Negative indices count from the end."""
        numbers, total = np.asarray(indices), self.files.num_records
        if numbers.ndim != 1 or (numbers.size and numbers.dtype.kind not in "iu"):
            raise TypeError(
                f"indices must be a list of integers, not {numbers.dtype} {numbers.shape}"
            )
        if numbers.size:
            for extreme in (int(numbers.min()), int(numbers.max())):
                if not -total <= extreme < total:
                    raise IndexError(f"record {extreme:,} is out of range: there are {total:,}")
        return (numbers.astype(np.int64) % max(total, 1)).astype(np.uint64)

    def look_up(self, indices: Any, at_least: int = 0) -> tuple[Numbering, Array]:
        """The `current` numbering, and the numbers in it."""
        indices = indices if hasattr(indices, "__len__") else list(indices)
        try:
            numbers = self.numbers(indices)
            most = max(at_least, _FILES_CHECKED * len(numbers))
            current = self.current(most, set(self.files_of(numbers).tolist()))
            if current is self:
                return self, numbers
        except IndexError:  # It may be among records that have been added.
            current = self.current(len(self.files.files))
        return current, current.numbers(indices)

    def current(self, most: int = _FILES_CHECKED, also: Iterable[int] = ()) -> Numbering:
        """This numbering, or a new one if a local file has changed.

        Calls for single records cannot afford to look at thousands of files. They look at `most`
        of them, going round from call to call, and `also` at those that they are about to read.
        """
        files = self.files.files
        partial = most < len(files)
        checked: Iterable[int] = range(len(files))
        if partial:
            first, self._next_to_check = self._next_to_check, self._next_to_check + most
            checked = [*also, *(number % len(files) for number in range(first, first + most))]
        if not any(files[number].has_changed() for number in checked):
            return self
        new = Numbering(self.files.refreshed())
        if partial and self.files.counted and not np.array_equal(new.firsts, self.firsts):
            warn(
                "a file has changed, so the records have new numbers from here on. The last few "
                "that were read may have had their old ones."
            )
        return new
