"""Record numbers, which run through all files, so that any file that changes may shift them."""

from __future__ import annotations

import functools
from collections.abc import Iterable
from typing import Any

import numpy as np

from fastrec import _core
from fastrec._engine.catalog import Catalog
from fastrec._files.fileset import FILES_IN_A_GLANCE
from fastrec._order.selection import numbers_in
from fastrec._schema.dtypes import Array


class Numbering:
    """The numbers of one Catalog's records. Keeps some of the files open."""

    def __init__(self, files: Catalog) -> None:
        self.files = files

    @functools.cached_property
    def table(self) -> _core.FileTable:
        infos = [file.info(number) for number, file in enumerate(self.files.files)]
        return _core.FileTable(infos, self.files.indexes, may_map=False)

    def files_of(self, numbers: Array) -> Array:
        return np.asarray(self.files.firsts.searchsorted(numbers, "right") - 1)

    def numbers(self, indices: Any) -> Array:
        return numbers_in(indices, self.files.num_records)

    def look_up(self, indices: Any, at_least: int = 0) -> tuple[Numbering, Array]:
        """The `current` numbering, and the numbers in it."""
        indices = indices if hasattr(indices, "__len__") else list(indices)
        try:
            numbers = self.numbers(indices)
            most = max(at_least, FILES_IN_A_GLANCE * len(numbers))
            current = self.current(most, set(self.files_of(numbers).tolist()))
            if current is self:
                return self, numbers
        except IndexError:  # It may be among records that have been added.
            current = self.current(len(self.files.files))
        return current, current.numbers(indices)

    def current(self, most: int = FILES_IN_A_GLANCE, also: Iterable[int] = ()) -> Numbering:
        """This numbering, or a new one if a glance at these files shows a change."""
        files = self.files
        if not files.glance_shows_change(most, also):
            return self
        new = Numbering(files.refreshed())
        partial = most < len(files.files)
        if partial and files.indexed and not np.array_equal(new.files.firsts, files.firsts):
            raise OSError(
                "a file has changed, so the records have new numbers, and the last few that were "
                "read may have had their old ones. Let whatever writes the files finish, and open "
                "them again."
            )
        return new
