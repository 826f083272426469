"""What keeps reading from losing records in silence: for passes, scans and gather alike."""

from __future__ import annotations

from collections.abc import Iterable, Sequence

from fastrec import _core
from fastrec._base.errors import Error, warn
from fastrec._files.file import File
from fastrec._messages.faults import Explainer

_MOST_WARNINGS = 10  # Of skipped records, from one Watch.
_FEW_RECORDS = 16


class Watch:
    """Warns of skipped records, and notices changed files."""

    def __init__(self, files: Sequence[File]) -> None:
        self._files = files
        self.changes = _core.ChangeLog()  # For the executions that are watched.
        self._warnings = 0
        self._broken: set[str | None] = set()  # The files whose lost rest has been warned of.
        self._first_skipped: Error | None = None

    def report(self, events: _core.Events | None, explainer: Explainer) -> None:
        """Call with each batch's events, before the batch is handed on."""
        if events is None:
            return
        if changed := events.changed_files:
            self.check_files(changed)
        self.report_skips(events.damage, events.mismatches, explainer)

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
        """Raises unless the files still hold what they held."""
        files = self._files
        for file in files if numbers is None else (files[number] for number in numbers):
            file.check_intact()

    def check_kept(self, records: int, skipped: int, *, whole: bool) -> None:
        """Raises if every record was skipped. Less than a `whole` epoch may well consist of a few
        faulty records, but not of many."""
        first = self._first_skipped
        if first and records == 0 and skipped >= (1 if whole else _FEW_RECORDS):
            message = f"every record of the epoch was skipped. The first: {first}"
            raise type(first)(message, **vars(first))
