"""The checked scan: files in order, once, with nothing lost in silence."""

from __future__ import annotations

from collections.abc import Iterator, Sequence
from typing import Any

from fastrec import _core
from fastrec._base.options import Options
from fastrec._engine.execution import Sequential, in_file_order
from fastrec._engine.watch import Watch
from fastrec._files.file import File
from fastrec._schema.columns import Batch, Schema


class Scan:
    """Gives batches as the core makes them, and raises if a file is rewritten meanwhile.

    Args:
        quiet: Leaves skipped records to the caller, who finds the damaged ones in `damage`.
        whole: Whether it reads all there is, so that it is an error if every record is skipped.
        limits: As for `in_file_order`.
    """

    def __init__(
        self,
        files: Sequence[File],
        schema: Schema,
        options: Options,
        reading: Sequential | None = None,
        lead: int = 0,
        *,
        quiet: bool = False,
        whole: bool = False,
        **limits: Any,
    ) -> None:
        self._watch, self._quiet, self._whole = Watch(files), quiet, whole
        self._execution = in_file_order(
            files, schema, options, reading, lead, changes=self._watch.changes, **limits
        )
        self.explainer = self._execution.explainer
        self.damage: list[_core.Damaged] = []

    @property
    def progress(self) -> _core.Progress:
        return self._execution.pipeline.progress()

    def __iter__(self) -> Iterator[Batch]:
        watch = self._watch
        for batch, events in self._execution:
            if events and self._quiet:
                watch.check_files(events.changed_files)
                self.damage += events.damage
            else:
                watch.report(events, self.explainer)
            yield batch
        watch.check_files()
        watch.check_kept(self.progress.records, self.progress.skipped_records, whole=self._whole)

    def stop(self) -> None:
        self._execution.stop()
