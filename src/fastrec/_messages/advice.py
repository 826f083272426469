"""Chooses the spec to offer in place of one that does not fit."""

from __future__ import annotations

import contextlib
from typing import cast

from fastrec._base.text import shorten
from fastrec._messages.contents import Feature
from fastrec._messages.trial import Trial
from fastrec._schema.columns import Column
from fastrec._schema.composites import Stack
from fastrec._schema.ids import lists_in
from fastrec._schema.specs import Fixed, Repeated, Sequence, Spec, StepsSpec, VarLen, changed

SKIP_ADVICE = 'To leave such records out, pass on_mismatch="skip".'


class Adviser:
    """Every spec that a message offers for a column comes from here, and has passed the trial."""

    def __init__(self, column: Column, key: str, feature: Feature | None, trial: Trial) -> None:
        """`key` is the one at fault, which in a Stack need not be the column's first."""
        self._column, self._key, self._feature, self._trial = column, key, feature, trial

    def first(self, *cells: Spec | None) -> str | None:
        """The source of the first that works as the column's cell, within its Sequence, if any."""
        return self.first_whole(*(self._whole(cell) for cell in cells if cell))

    def first_whole(self, *specs: Spec) -> str | None:
        """The source of the first that works in place of the output's whole spec."""
        name = self._column.output.name
        for spec in specs:
            keyed = spec.key or (isinstance(spec, StepsSpec) and spec.step.key)
            if name != self._key and not keyed and not isinstance(spec, Stack):
                spec = changed(spec, key=self._key)
            if self._trial.reads(name, spec):
                return shorten(repr(self._with_ids(name, spec)), 400)
        return None

    def _with_ids(self, name: str, spec: Spec) -> Spec:
        """Within the column's Hash or Lookup, if that takes it."""
        if not (ids := self._column.ids):
            return spec
        with contextlib.suppress(TypeError):
            same_values = lists_in(ids, spec).dtype == self._column.spec.dtype
            if same_values and self._trial.reads(name, around := changed(ids, spec=spec)):
                return cast(Spec, around)
        return spec

    def use(self, *cells: Spec | None) -> str:
        """A sentence with the first that works, or else with what else can be done."""
        return f"Use {spec}." if (spec := self.first(*cells)) else self.last_resort()

    def as_stored(self) -> str | None:
        """A spec that gives the feature's lists as they are."""
        if self._feature is None:
            return None
        anything = VarLen(self._feature.kind.dtype_name)
        if self._column.stacked and (stack := self.first(self._feature.spec(), anything)):
            return stack
        loose = Sequence(anything) if self._feature.is_list else anything
        return self.first_whole(self._feature.spec(), loose)

    def last_resort(self) -> str:
        stored = self.as_stored()
        return f"Use {stored} for the values as stored." if stored else SKIP_ADVICE

    def _whole(self, cell: Spec) -> Spec:
        if self._column.repeated:
            if isinstance(cell, Fixed | VarLen):
                return VarLen("bytes") if cell == Fixed("bytes") else cell
            return Repeated(cell)
        if self._column.stacked and isinstance(cell, Fixed | VarLen):
            return Stack(cell, self._column.stacked)
        in_list = self._feature.is_list if self._feature else not self._column.or_feature
        return Sequence(cell) if self._column.sequence and in_list else cell
