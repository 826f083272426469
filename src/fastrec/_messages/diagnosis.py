"""Says why a record does not fit a schema: what was expected, what was found, and the cure."""

from __future__ import annotations

import math
import re
import struct
from typing import Any

import numpy as np

from fastrec import _core
from fastrec._base.text import count, decode_key, listing, quote, shorten
from fastrec._messages import contents, images, lengths, structure
from fastrec._messages.advice import SKIP_ADVICE, Adviser
from fastrec._messages.contents import Feature
from fastrec._messages.spelling import nearest_keys
from fastrec._messages.trial import Others, Trial
from fastrec._schema.column import Element
from fastrec._schema.columns import Column, Schema
from fastrec._schema.dtypes import BYTES, TYPE_NAMES, Kind, name_of
from fastrec._schema.images import Image
from fastrec._schema.specs import (
    Fixed,
    Raw,
    Repeated,
    Sequence,
    Spec,
    Tensor,
    VarLen,
    changed,
    format_shape,
)

_SHAPE_KEY = re.compile("shape|dim|size", re.IGNORECASE)
_MOST_SHAPES = 8  # Lists that are tried as a shape.
_LONGEST_SHAPE = 8
_DTYPES_BY_SIZE = {
    1: "uint8 or int8",
    2: "float16, int16 or uint16",
    4: "float32 or int32",
    8: "float64 or int64",
}


def diagnose(facts: _core.Mismatch, schema: Schema, others: Others) -> tuple[str | None, str]:
    """The feature at fault, if one is, and the explanation. Advice must suit `others` too."""
    features = contents.parse(facts.payload)
    column = schema.columns[facts.column].member(facts.member) if facts.column >= 0 else None
    if column and column.encoding == _core.Encoding.PARTITION:
        return column.feature, (
            f"The file's path has no value for {quote(column.feature)}. Give the Partition a "
            'default=, or pass on_mismatch="skip".'
        )
    absent = facts.cause in (_core.MismatchCause.MISSING, _core.MismatchCause.UNKNOWN_KEY)
    if facts.cause == _core.MismatchCause.MALFORMED or (features is None and absent):
        return column.feature if column else None, (
            f"The record is not a tf.train.Example. {contents.what_else(facts.payload)}"
            f"{contents.NOT_EXAMPLES_ADVICE}\n"
            'If it is among Examples, leave its file out, or pass on_mismatch="skip".'
        )
    if column and (text := lengths.explain(facts, schema)):
        return column.feature, text
    trial = Trial(facts, schema, others)
    if column is None:
        feature, text = _unknown_key(features or [], schema, trial)
    else:
        feature = column.feature
        text = _Case(facts, column, features or [], schema, trial).explain()
    if schema.inferred:
        text += (
            "\nThe schema was inferred from other records. Start from the one that "
            "fastrec.infer_schema or `fastrec inspect` prints, and pass it to the Reader."
        )
    return feature, text


def _unknown_key(features: list[Feature], schema: Schema, trial: Trial) -> tuple[str | None, str]:
    known = {column.feature for column in schema.columns}
    for feature in features:
        if feature.key not in known:
            step = VarLen(feature.kind.dtype_name)
            spec = Sequence(step) if feature.is_list else step
            cure = f" Use {spec!r} for it." if trial.reads(feature.key, spec) else ""
            return feature.key, f"The schema lacks this feature.{cure}"
    return None, "The record has a feature that the schema lacks."


def _elements(key: str, size: int) -> tuple[tuple[str, int], ...]:
    return tuple((key, at) for at in range(min(size, _LONGEST_SHAPE)))


def _mixed_kinds(wanted: Kind) -> str:
    return (
        "the kinds are mixed, and no spec reads them all. Leave the feature out of the schema, or "
        f'pass on_mismatch="skip" to keep just the records with {wanted.list_name}. To keep every '
        "value, pass each of fastrec.Records to fastrec.decode, with the spec for its own kind."
    )


class _Case:
    """One column's mismatch. Causes that images.py and structure.py leave have a method here."""

    def __init__(
        self,
        facts: _core.Mismatch,
        column: Column,
        features: list[Feature],
        schema: Schema,
        trial: Trial,
    ) -> None:
        self.found, self.shape, self.timestep = facts.found, facts.shape, facts.timestep
        self.facts, self.trial = facts, trial
        self.column, self.features, self.inferred = column, features, schema.inferred
        self.spec = column.spec
        same_key = [feature for feature in features if feature.key == column.feature]
        same_key.sort(key=lambda feature: feature.is_list != column.reads_feature_list)
        self.feature = same_key[0] if same_key else None
        self.given = shorten(repr(self.spec))
        self.adviser = Adviser(schema.columns[facts.column], column.feature, self.feature, trial)

    def explain(self) -> str:
        text = images.explain(self.facts, self.value(), self.column, self.adviser)
        text = text or structure.explain(self.facts, self.column, self.features, self.value())
        return text or getattr(self, self.facts.cause.name.lower())()

    def value(self) -> bytes:
        """The bytes value at fault, if the record is at hand."""
        steps = self.feature.timesteps if self.feature else []
        step, item = (0, self.timestep) if self.column.repeated else (self.timestep, 0)
        kind, values = steps[max(step, 0)] if len(steps) > max(step, 0) else (None, [])
        return bytes(values[item]) if kind == Kind.BYTES and 0 <= item < len(values) else b""

    def _list(self, kind: type[Fixed | VarLen], shape: Any = ()) -> Spec:
        """With the dtype of the spec at fault."""
        return kind(self.spec.dtype, shape, reinterpret=self.column.reinterpret)

    def missing(self) -> str:
        cure, skip = "give the spec a default=", 'pass on_mismatch="skip"'
        other = None
        if self.column.required and self.timestep < 0:
            cure = "pass allow_missing=True"
        elif isinstance(self.spec, Image):
            cure = f"{images.default_cure(self.spec)}, or {skip}"
            if not self.column.sequence:
                other = self.adviser.first_whole(Repeated(self.spec, pad=0, max_length=1))
        elif not all(isinstance(size, int) for size in self.column.shape):
            cure = skip
        elif isinstance(self.spec, Fixed):
            other = self.adviser.first(self._list(VarLen))
        if other:
            cure = f"use {other}{',' if skip in cure else ''} or {cure}"
        if self.feature or not self.features:
            return f"{self.given} needs a value, but it is missing. If it may be, {cure}."
        return (
            "The feature is missing from the record. "
            f"{nearest_keys(self.column.feature, (f.key for f in self.features))}\n"
            f"If only some records have it, {cure}."
        )

    def wrong_section(self) -> str:
        spec = None
        if isinstance(self.spec, Image) or self.column.repeated:
            other = Repeated if self.column.reads_feature_list else Sequence
            spec = self.adviser.first_whole(other(self.spec), other(self.spec, pad=0))
        spec = spec or self.adviser.as_stored()
        cure = f"Use {spec}." if spec else SKIP_ADVICE
        if self.column.reads_feature_list:
            return f"Sequence reads a feature list, but this is a plain feature. {cure}"
        return f"{self.given} reads a feature, but this is a SequenceExample's feature list. {cure}"

    def wrong_kind(self) -> str:
        wanted, found = self.column.kind, Kind(self.found)
        text = f"{self.given} reads {wanted.list_name}, found {found.list_name}."
        if self.column.kind_seen or self.trial.others_hold(self.column):
            return f"{text}\nOther records hold {wanted.list_name}, so {_mixed_kinds(wanted)}"
        if self.feature and any(k == wanted and len(v) for k, v in self.feature.timesteps):
            return (
                f"{text}\nOther steps hold {wanted.list_name}, so the kinds are mixed, and no spec "
                'reads them all. Leave the feature out of the schema, or pass on_mismatch="skip".'
            )
        alike = VarLen(found.dtype_name, self.spec.shape) if isinstance(self.spec, VarLen) else None
        if spec := self.adviser.first(alike) or self.adviser.as_stored():
            text += f" Use {spec}."
        if cure := self._other_encoding():
            text += f"\n{cure}"
        elif found == Kind.BYTES:
            text += "\nIf the value is an array's memory, use Raw(dtype, shape)."
        if self.inferred:  # Then no record that was seen has a value.
            return text
        return f"{text}\nBut if other records do hold {wanted.list_name}, {_mixed_kinds(wanted)}"

    def wrong_count(self) -> str:
        needed = math.prod(self.spec.shape)
        varying = self.adviser.first(self._list(VarLen), VarLen(self.column.kind.dtype_name))
        if isinstance(self.spec, VarLen) or (self.column.or_feature and self.timestep < 0):
            text = f"{self.given} needs a multiple of {needed:,} values, found {self.found:,}. "
            return text + (f"Check the shape, or use {varying}." if varying else SKIP_ADVICE)
        text = f"{self.given} needs {count(needed, 'value')}, found {self.found:,}.\n"
        if not varying:
            return text + SKIP_ADVICE
        if self.inferred:
            return text + f"Use {varying}."
        shape = [] if self.found == 1 else [self.found]
        fixed = self.adviser.first(
            self._list(Fixed, shape), Fixed(self.column.kind.dtype_name, shape)
        )
        if self.column.tf_spec is not None:
            varying = "tf.io.VarLenFeature"
        if not fixed:
            return text + f"Not all records have that many. Use {varying}."
        example = "" if self.column.tf_spec is not None else f", as in {fixed}"
        return text + f"Use shape {shape}{example}, or {varying} if the number varies."

    def not_one_value(self) -> str:
        text = f"{self.given} needs one bytes value, found {self.found:,}."
        stored = self.adviser.first(VarLen("bytes"))
        if not stored:
            return f"{text} {SKIP_ADVICE}"
        if not self.column.sequence:
            padded = Repeated(self.spec, pad=b"" if self.spec.dtype == BYTES else 0)
            if repeated := self.adviser.first_whole(Repeated(self.spec), padded):
                return f"{text} Use {repeated}, or {stored} for the values as stored."
        return f"{text} Use {stored}, and decode them yourself."

    def wrong_size(self) -> str:
        elements = math.prod(size for size in self.shape if size >= 0)
        needed = elements * self.column.dtype.itemsize
        named = not all(isinstance(size, int) for size in self.column.shape)
        text = (
            f"{self.given}{f', here {format_shape(self.shape)},' if named else ''} needs "
            f"{'a multiple of ' if -1 in self.shape else ''}{needed:,} bytes, found {self.found:,}"
            f"{' once inflated' if self.column.compressed else ''}."
        )
        if not self.column.compressed and (cure := self._other_encoding()):
            return f"{text}\n{cure}"
        if listed := self.adviser.first(*self._shaped_by_lists()):
            return f"{text}\nThe record has a list that fits as its shape. Use {listed}."
        whole = -1 not in self.shape and elements and self.found % elements == 0
        if whole and (dtypes := _DTYPES_BY_SIZE.get(self.found // elements)):
            ratio = (
                f"{self.found // needed} times"
                if self.found > needed
                else f"1/{needed // self.found}"
            )
            return f"{text}\nThat is {ratio} as many: was it written as {dtypes}?"
        values, rest = divmod(self.found, self.column.dtype.itemsize)
        if rest:
            return f"{text}\nThat is no whole number of {name_of(self.column.dtype)} values."
        flat = self.adviser.first(self._raw((-1, *self.shape[1:])), self._raw((-1,)))
        return (
            f"{text}\nThat is {count(values, 'value')} of {name_of(self.column.dtype)}. Check the "
            f"shape{f', or use {flat} if the length varies' if flat else ''}."
        )

    def _raw(self, shape: Any, compressed: bool = False) -> Raw | None:
        """The Raw at fault with another shape, if that makes a spec."""
        if not isinstance(self.spec, Raw):
            return None
        compression = "zlib" if compressed or self.column.compressed else None
        try:
            return Raw(self.spec.dtype, shape, compression=compression)
        except (ValueError, ImportError):
            return None

    def _shaped_by_lists(self) -> list[Raw | None]:
        """Specs that take their dimensions from a list of integers that is named like a shape."""
        lists = [
            (feature.key, len(feature.timesteps[0][1]))
            for feature in self.features
            if feature.kind == Kind.INT64 and not feature.is_list and _SHAPE_KEY.search(feature.key)
        ]
        return [self._raw(_elements(key, size)) for key, size in lists[:_MOST_SHAPES] if size > 1]

    def _other_encoding(self) -> str | None:
        if contents.tensor_specs(self.value()):
            return f"The value is a TensorProto (tf.io.serialize_tensor). {self._tensor()}"
        if not (encoding := contents.encoding_of(self.value())):
            return None
        stored = self.adviser.first(Fixed("bytes"), VarLen("bytes"))
        if encoding in contents.COMPRESSIONS:
            text = f"The value is compressed with {encoding}."
            shapes = [self.spec.shape, (-1,)] if encoding == "zlib" else []
            if raw := self.adviser.first(*(self._raw(shape, True) for shape in shapes)):
                return f"{text} Use {raw}."
            then = f"pass each value to {encoding}.decompress"
        else:
            text, then = f"The value is an encoded {encoding} file.", "decode it afterwards"
            if encoding in ("JPEG", "PNG") and _core.HAS_IMAGES:
                image = self.adviser.first(Image(), Image(pad=0))
                if image and stored:
                    return f"{text} Decode it with fastrec.{image}, or read it with {stored}."
        return f"{text} Read it with {stored}, and {then}." if stored else f"{text} {SKIP_ADVICE}"

    def _tensor(self) -> str:
        return self.adviser.use(*contents.tensor_specs(self.value()))

    def header_as_raw(self) -> str:
        cure = self._other_encoding() or "It is a TensorProto or a whole file, not an array."
        return f"{self.given} would read a header as values.\n{cure}"

    def out_of_range(self) -> str:
        value: float = self.found
        if self.column.kind == Kind.FLOAT:
            value = struct.unpack("<f", struct.pack("<I", self.found))[0]
        text = f"The value {value} is out of range for {name_of(self.column.dtype)}."
        widest = np.dtype(self.column.kind.dtype_name)
        other = self.adviser.first(changed(self.spec, dtype=widest), VarLen(widest))
        if not other:
            return f"{text} {SKIP_ADVICE}"
        signed = value < 0 and self.column.dtype.kind == "u"
        text += f" Use a {'signed' if signed else 'wider'} dtype, as in {other}."
        if self.column.dtype == np.uint64:
            bits = changed(self.spec, reinterpret=True), VarLen("uint64", reinterpret=True)
            if spec := self.adviser.first(*bits):
                text += (
                    f"\nIf it stands for {self.found % 2**64}, as in a hash or an id, use {spec}."
                )
        return text

    def unknown_value(self) -> str:
        return (
            f"{quote(decode_key(self.facts.detail), 80)} is not in the vocabulary. Add it, or "
            'give the Lookup oov_buckets= or default=, or pass on_mismatch="skip".'
        )

    def too_long(self) -> str:
        of_timesteps = self.column.sequence and self.timestep < 0
        limit = (self.column.timesteps if of_timesteps else self.column.cell).max_length
        return (
            f"Its length is {self.found:,}, over max_length={limit}. Raise max_length, or pass "
            "truncate=True."
        )

    def bad_dimension(self) -> str:
        key = self.column.shape[self.found]
        name = decode_key(key.key if isinstance(key, Element) else key)  # type: ignore[arg-type]
        where = f"at place {key.position} of" if isinstance(key, Element) else "in"
        text = f"{self.given} needs one integer, 0 or more, {where} {quote(name)}, which"
        named = [feature for feature in self.features if feature.key == name]
        if not named:
            return f"{text} is missing. {nearest_keys(name, (f.key for f in self.features))}"
        if named[0].is_list:
            return f"{text} is a feature list. {self._flat_cure()}"
        [(kind, values)] = named[0].timesteps
        if kind != Kind.INT64 or not len(values):
            found = kind.list_name if len(values) else "no value"
            return f"{text} holds {found}. {self._flat_cure()}"
        if len(values) == 1 or isinstance(key, Element):
            return f"{text} holds {listing(map(str, values))}. {self._flat_cure()}"
        return (
            f"{text} holds {len(values):,} integers: {listing(map(str, values))}.\n"
            f"A name stands for one dimension. {self._list_cure(name, len(values))}"
        )

    def _flat_cure(self) -> str:
        if isinstance(self.spec, Tensor):
            return f"A TensorProto has its own shape. {self._tensor()}"
        if flat := self.adviser.first(self._raw((-1,))):
            return f"{flat} reads any number of values, for you to reshape."
        return self.adviser.last_resort()

    def _list_cure(self, key: str, size: int) -> str:
        """For a dimension that names a list, which may be the whole shape or a part of it."""
        shape, axis = self.spec.shape, self.found
        shapes = [(*shape[:axis], *_elements(key, size), *shape[axis + 1 :]), _elements(key, size)]
        specs = [changed(self.spec, shape=each) for each in shapes if size <= _LONGEST_SHAPE]
        if spec := self.adviser.first(*specs, *(changed(each, pad=0) for each in specs)):
            return f"Use {spec}."
        return f"If the shape never varies, write it out. {self._flat_cure()}"

    def shapes_differ(self) -> str:
        rank = len(self.shape) // 2
        return (
            f"Its shape is {format_shape(self.shape[:rank])}, but an earlier one in the batch is "
            f"{format_shape(self.shape[rank:])}. Give the spec a pad= value"
            + ("." if self.column.sequence else ", or use batch_size=1.")
        )

    def not_a_tensor(self) -> str:
        cure = "If it is an array's memory, use Raw(dtype, shape)."
        if contents.encoding_of(self.value()):
            cure = self._other_encoding() or cure
        return f"{self.given} needs a TensorProto, but the value is not a valid one.\n{cure}"

    def tensor_type(self) -> str:
        found = TYPE_NAMES.get(self.found, f"TensorFlow's dtype number {self.found}")
        return f"{self.given} needs {name_of(self.column.dtype)}, found {found}. {self._tensor()}"

    def tensor_shape(self) -> str:
        cure = self._tensor()
        return f"{self.given} does not fit a tensor of shape {format_shape(self.shape)}. {cure}"

    def tensor_too_large(self) -> str:
        return (
            f"The tensor claims the shape {format_shape(self.shape)}, which is over the size "
            "limit. If it is real, raise max_record_bytes."
        )
