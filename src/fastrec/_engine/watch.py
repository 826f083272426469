"""What keeps reading from losing records in silence: for passes, Ray, Records and gather alike."""

from __future__ import annotations

from collections.abc import Iterable, Sequence

from fastrec import _core
from fastrec._base.errors import Error, warn
from fastrec._base.text import printable, quote
from fastrec._engine.catalog import Catalog
from fastrec._engine.inference import sample_keys
from fastrec._messages.faults import Explainer
from fastrec._messages.spelling import nearest_keys
from fastrec._schema.columns import Schema

_MOST_WARNINGS = 10  # Of skipped records, from one Watch.
_WATCHED_RECORDS = 1000  # A key that none of this many first records has is probably misspelt.
_MOST_HINTS = 10  # Absent keys for which to look for another spelling, which is slow.
_FEW_RECORDS = 16
_INSPECT = "`fastrec inspect` lists the keys."


def keys_to_watch(schema: Schema) -> set[str]:
    return set() if schema.inferred else {key for c in schema.columns for key in c.keys}


class Watch:
    """Warns of skipped records and of keys that no record has, and notices changed files.

    `unwarned_keys` is shared with later Watches: a key leaves it with its one warning.
    """

    def __init__(
        self, files: Catalog, schema: Schema, unwarned_keys: set[str] | None = None
    ) -> None:
        self._files = files
        self._schema = schema
        self._unwarned_keys = set() if unwarned_keys is None else unwarned_keys
        self.changes = _core.ChangeLog()  # For the executions that are watched.
        self._suspects: set[str] = set()
        self._warnings = 0
        self._broken: set[str | None] = set()  # The files whose lost rest has been warned of.
        self._first_skipped: Error | None = None

    @property
    def watched_records(self) -> int:
        """In how many first records the core is to look out for each key."""
        return _WATCHED_RECORDS if self._unwarned_keys else 0

    def report(self, events: _core.Events | None, explainer: Explainer) -> None:
        """Call with each batch's events, before the batch is handed on."""
        if events is None:
            return
        if changed := events.changed_files:
            self.check_files(changed)
        self.report_skips(events.damage, events.mismatches, explainer)
        if events.unseen_columns:
            unseen = [self._schema.columns[number] for number in events.unseen_columns]
            # The core does not say which key of a stack it has missed.
            seen = set(sample_keys(self._files)) if any(c.stacked for c in unseen) else set()
            self._report_absent(
                [k for c in unseen for k in c.keys if not (c.stacked and k in seen)]
            )

    def check_keys(self) -> None:
        """For where the core cannot look out for them: goes by a sample of the first records."""
        if self._unwarned_keys:
            self._unwarned_keys.difference_update(sample_keys(self._files))
            self._report_absent(sorted(self._unwarned_keys), "the first records")

    def _report_absent(
        self, keys: list[str], where: str = f"the first {_WATCHED_RECORDS:,} records"
    ) -> None:
        absent = [key for key in dict.fromkeys(keys) if key in self._unwarned_keys]
        present = sample_keys(self._files) if absent else []
        for number, key in enumerate(absent):
            self._unwarned_keys.discard(key)
            hint = nearest_keys(key, present) if number < _MOST_HINTS else _INSPECT
            warn(
                f"the feature {quote(key)} is in none of {where}, so it reads as its default or as "
                f"empty. {hint}"
            )

    def report_skips(
        self,
        damage: Sequence[_core.Damaged],
        mismatches: Sequence[_core.Mismatch],
        explainer: Explainer,
    ) -> None:
        for damaged in damage:
            if damaged.cause == _core.DamageCause.BROKEN_STREAM:
                self._report_broken(explainer.damage(damaged))
            elif self._warnings <= _MOST_WARNINGS:
                self._report_skip(explainer.damage(damaged))
        for mismatch in mismatches[: _MOST_WARNINGS + 1 - self._warnings]:
            self._report_skip(explainer.mismatch(mismatch))

    def _report_skip(self, error: Error) -> None:
        self._first_skipped = self._first_skipped or error
        self._warnings += 1
        if self._warnings > _MOST_WARNINGS:
            warn("more records are being skipped. reader.stats.skipped_records counts them.")
        else:
            warn(f"skipped {error}")

    def _report_broken(self, error: Error) -> None:
        """No limit holds this back: it counts as one skipped record, but may lose any number."""
        self._first_skipped = self._first_skipped or error
        if error.path not in self._broken:
            self._broken.add(error.path)
            warn(f"skipped {error}")

    def check_files(self, numbers: Iterable[int] | None = None) -> None:
        """Raises if a file no longer holds what it held, and warns if it may not."""
        files = self._files.files
        for file in files if numbers is None else (files[number] for number in numbers):
            if not file.check_intact() and file.location not in self._suspects:
                self._suspects.add(file.location)
                if len(self._suspects) <= _MOST_WARNINGS:
                    warn(
                        f"{printable(file.name)} was written to or replaced during this pass. Its "
                        "ends are as they were, but records between them may have changed. If so, "
                        "let whatever writes it finish, and start again."
                    )

    def check_kept(self, records: int, skipped: int, *, whole: bool) -> None:
        """Raises if every record was skipped. Less than a `whole` epoch may well consist of a few
        faulty records, but not of many."""
        first = self._first_skipped
        if first and records == 0 and skipped >= (1 if whole else _FEW_RECORDS):
            message = f"every record of the epoch was skipped. The first: {first}"
            raise type(first)(message, **vars(first))
