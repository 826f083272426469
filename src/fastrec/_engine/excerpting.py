"""What a pass needs for a source whose rows are windows."""

from __future__ import annotations

from collections.abc import Sequence
from typing import Any, NamedTuple

from fastrec import _core
from fastrec._base.errors import SchemaError
from fastrec._engine.catalog import Catalog
from fastrec._engine.gather import error_in
from fastrec._messages.faults import Explainer
from fastrec._schema.columns import Schema
from fastrec._schema.excerpts import Cut


class Excerpting(NamedTuple):
    cuts: Sequence[Cut]
    indexes: Sequence[_core.ValueIndex]
    of_records: Schema  # The Reader's own.


class ExcerptExplainer(Explainer):
    """Explains a mismatch by the whole record and the specs that the user wrote, if it can."""

    def __init__(self, own: Catalog, first_file: int, of_records: Schema, *arguments: Any) -> None:
        super().__init__(*arguments)
        self._own, self._first_file, self._of_records = own, first_file, of_records

    def mismatch(self, facts: _core.Mismatch) -> SchemaError:
        number = int(self._own.firsts[facts.where.file - self._first_file]) + facts.where.record
        error = error_in(self._own, number, self._of_records)
        return error if isinstance(error, SchemaError) else super().mismatch(facts)
