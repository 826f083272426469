"""A row for each of a Reader's records, or for each of a selection of them."""

from __future__ import annotations

import dataclasses
import functools
from collections.abc import Callable, Collection, Mapping
from typing import Any, NamedTuple

from fastrec import _core
from fastrec._base.options import EVERYTHING
from fastrec._base.text import printable
from fastrec._engine.catalog import Catalog
from fastrec._engine.keys import check_keys, optional_keys
from fastrec._files.file import File
from fastrec._order.order import Name
from fastrec._order.selection import Selection
from fastrec._rows.laid_out import LaidOut
from fastrec._schema.columns import Schema


class Adopted(NamedTuple):
    """The order of a saved state, which differs from what the Reader would choose itself."""

    order: Name
    end_epoch: int | None  # Of the pass that goes on from the state. None if that is endless.


@dataclasses.dataclass(frozen=True, eq=False)
class RecordRows(LaidOut):
    files: Catalog
    specs: Mapping[str, Any]  # As given or inferred.
    schema: Schema
    unchecked_keys: set[str]  # Optional ones. Shared with copies, and emptied by the first look.
    selection: Selection | None = None
    sharers: int = 1  # Of the shuffle buffer, in a mix.
    # Whether `files` has the versions that were selected from. False in a pickle of release 0.2.
    pinned: bool = True
    fetches_remote: bool = False  # Whether remote records are worth a request each.
    adopted: Adopted | None = None

    even_epochs = True
    row_length = 0

    @property
    def kind(self) -> str | None:
        return None if self.selection is None else "selection"

    @property
    def records(self) -> list[RecordRows]:
        return [self]

    def with_records(self, change: Callable[[RecordRows], RecordRows]) -> RecordRows:
        return change(self)

    @property
    def decoded(self) -> Schema:
        return self.schema

    def size(self, epoch: int, ranks: int) -> int:
        return self.num_records

    def _layout(self, order: _core.EpochOrder) -> _core.Layout:
        return _core.Layout(order)

    @property
    def order_name(self) -> Name:
        return self.adopted.order if self.adopted and self.options.shuffle else self._own_order

    @functools.cached_property
    def _own_order(self) -> Name:
        files, shuffle = self.files.files, self.options.shuffle
        if not shuffle:
            return "plain"
        by_number = not any(f.compressed or (f.remote and not self.fetches_remote) for f in files)
        return "full" if shuffle is True and by_number else "lanes"

    def adopting(self, saved: Mapping[str, Any], end_epoch: int | None) -> RecordRows:
        """In the order of a state, if these rows can go on in it. Otherwise in their own.

        Lanes can read any files. Release 0.2 had "blocks" where they are in use now.
        """
        order, own = saved.get("order"), self._own_order
        had_blocks = own == "lanes" or (own == "full" and self.files.any_piped)
        adopts = (order == "blocks" and had_blocks) or (order == "lanes" and own == "full")
        if (order, own, self.options.shuffle) == ("full", "lanes", True):
            # The state was saved while these files had a manifest.
            adopts = self.files.has_large_records()
        adopted = Adopted(saved["order"], end_epoch) if adopts else None
        sharers = saved.get("sharers")
        sharers = sharers if type(sharers) is int and sharers > 0 else self.sharers
        if (adopted, sharers) == (self.adopted, self.sharers):
            return self
        return dataclasses.replace(self, adopted=adopted, sharers=sharers)

    def selected(self, selection: Selection) -> RecordRows:
        return dataclasses.replace(self, selection=selection)

    def in_order(self, **changes: Any) -> RecordRows:
        """As a scan reads them, with these `changes` to the options too."""
        plain = {"shuffle": False, "shard": EVERYTHING, "epochs": 1, "drop_remainder": False}
        files = self.files.with_options(self.options.replace(**plain | changes))
        return dataclasses.replace(self, files=files)

    def as_released(self) -> RecordRows:
        """As the same calls made them in release 0.2."""
        if self.selection is None or self.selection.in_file_order:
            return self
        return self.selected(self.selection.as_released())

    def unpadded(self, outputs: Collection[str]) -> RecordRows:
        """With these outputs left ragged."""
        columns = tuple(
            column.unpadded() if column.output.name in outputs else column
            for column in self.schema.columns
        )
        return dataclasses.replace(self, schema=dataclasses.replace(self.schema, columns=columns))

    def refreshed(self) -> RecordRows:
        """These if the files have not changed, else those of the files as they are now."""
        files = self.files.refreshed()
        check_keys(files, self.schema, self.unchecked_keys)
        self.unchecked_keys.clear()
        if files is self.files and self.pinned:
            return self
        same = _same_version if self.pinned else _same_ends
        for old, new in zip(self.files.files, files.files, strict=True):
            if self.selection is not None and not same(old, new):
                raise ValueError(
                    f"the files have changed since select or split was called, "
                    f"{printable(new.name)} for one, so its record numbers may stand for other "
                    "records now. Put the files back, or call it again."
                )
        return dataclasses.replace(self, files=files, pinned=True)

    def as_plain(self) -> dict[str, Any]:
        plain = {
            **self.files.as_plain(),
            "schema": self.specs,
            "inferred": self.schema.inferred,
            "unwarned_keys": sorted(self.unchecked_keys),
        }
        selection = self.selection
        return {
            "stream": "selection",
            "records": plain,
            "selection": None if selection is None else (selection.total, selection.recipe),
            "arguments": {},
            "pinned": self.pinned,
            "sharers": self.sharers,
            "fetches_remote": self.fetches_remote,
            "adopted": self.adopted and tuple(self.adopted),
        }

    @classmethod
    def from_plain(cls, outer: dict[str, Any]) -> RecordRows:
        plain = outer.get("records", outer)  # Version 2 has nothing around it.
        files, specs = Catalog.from_plain(plain), plain["schema"]
        limit = files.options.max_record_bytes
        schema = Schema.of(specs, inferred=plain["inferred"], largest_cell=limit)
        keys = optional_keys(schema) & set(plain["unwarned_keys"])
        selection = Selection(*outer["selection"]) if outer.get("selection") else None
        pinned = outer.get("pinned", selection is None)
        sharers, fetches_remote = outer.get("sharers", 1), outer.get("fetches_remote", False)
        adopted = Adopted(*outer["adopted"]) if outer.get("adopted") else None
        return cls(files, specs, schema, keys, selection, sharers, pinned, fetches_remote, adopted)


def _same_ends(old: File, new: File) -> bool:
    return (old.size, old.sample) == (new.size, new.sample)


def _same_version(old: File, new: File) -> bool:
    """A local file's inode is left out: it may differ from one machine or mount to the next."""
    same = old.stat == new.stat if old.remote else old.stat.modified_ns == new.stat.modified_ns
    return same and _same_ends(old, new)
