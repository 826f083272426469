"""Says why a record does not fit a schema: what was expected, what was found, and the cure."""

from __future__ import annotations

import math
import struct

from fastrec import _core
from fastrec._base.text import count, decode_key, listing, quote
from fastrec._messages import contents, images, lengths, structure
from fastrec._messages.contents import Feature
from fastrec._messages.spelling import nearest_keys
from fastrec._schema.columns import Column, Schema
from fastrec._schema.dtypes import TYPE_NAMES, Kind, name_of
from fastrec._schema.images import Image
from fastrec._schema.specs import (
    EncodedSpec,
    Fixed,
    Raw,
    Repeated,
    Sequence,
    Spec,
    VarLen,
    format_shape,
)

_DTYPES_BY_SIZE = {
    1: "uint8 or int8",
    2: "float16, int16 or uint16",
    4: "float32 or int32",
    8: "float64 or int64",
}


def diagnose(facts: _core.Mismatch, schema: Schema) -> tuple[str | None, str]:
    """The feature at fault, if one is, and the explanation."""
    features = contents.parse(facts.payload)
    column = schema.columns[facts.column].member(facts.member) if facts.column >= 0 else None
    absent = facts.cause in (_core.MismatchCause.MISSING, _core.MismatchCause.UNKNOWN_KEY)
    if facts.cause == _core.MismatchCause.MALFORMED or (features is None and absent):
        return column.feature if column else None, (
            f"The record is not a tf.train.Example. {contents.what_else(facts.payload)}"
            f"{contents.NOT_EXAMPLES_ADVICE}\n"
            'If it is among Examples, leave its file out, or pass on_mismatch="skip".'
        )
    if column and (text := lengths.explain(facts, schema)):
        return column.feature, text
    if column is None:
        feature, text = _unknown_key(features or [], schema)
    else:
        feature, text = column.feature, _Case(facts, column, features or [], schema).explain()
    if schema.inferred:
        text += (
            "\nThe schema was inferred from other records. Start from the one that "
            "fastrec.infer_schema or `fastrec inspect` prints, and pass it to the Reader."
        )
    return feature, text


def _unknown_key(features: list[Feature], schema: Schema) -> tuple[str | None, str]:
    known = {column.feature for column in schema.columns}
    for feature in features:
        if feature.key not in known:
            step = VarLen(feature.kind.dtype_name)
            spec = Sequence(step) if feature.is_list else step
            return feature.key, f"The schema lacks this feature. Use {spec!r} for it."
    return None, "The record has a feature that the schema lacks."


def _mixed_kinds(wanted: Kind) -> str:
    return (
        "the kinds are mixed, and no spec reads them all. Leave the feature out of the schema, or "
        f'pass on_mismatch="skip" to keep just the records with {wanted.list_name}. To keep every '
        "value, pass each of fastrec.Records to fastrec.decode, with the spec for its own kind."
    )


class _Case:
    """One column's mismatch. Each cause has a method of its name, but for those of images."""

    def __init__(
        self, facts: _core.Mismatch, column: Column, features: list[Feature], schema: Schema
    ) -> None:
        self.found, self.shape, self.cause = facts.found, facts.shape, facts.cause
        self.facts, self.timestep = facts, facts.timestep
        self.column, self.features, self.inferred = column, features, schema.inferred
        self.spec = column.spec
        same_key = [feature for feature in features if feature.key == column.feature]
        same_key.sort(key=lambda feature: feature.is_list != column.reads_feature_list)
        self.feature = same_key[0] if same_key else None

    def explain(self) -> str:
        text = images.explain(self.facts, self.value(), quote(self.column.name))
        text = text or structure.explain(self.facts, self.column, self.features, self.value())
        return text or getattr(self, self.cause.name.lower())()

    def use(self, spec: Spec) -> str:
        if self.column.repeated:
            return repr(
                Repeated(spec)
                if isinstance(spec, EncodedSpec)
                else VarLen("bytes")
                if spec == Fixed("bytes")
                else spec
            )
        wrap = self.column.sequence and not isinstance(spec, Sequence)
        return repr(Sequence(spec) if wrap else spec)

    def value(self) -> bytes:
        """The bytes value at fault, if the record is at hand."""
        steps = self.feature.timesteps if self.feature else []
        step, item = (0, self.timestep) if self.column.repeated else (self.timestep, 0)
        kind, values = steps[max(step, 0)] if len(steps) > max(step, 0) else (None, [])
        return bytes(values[item]) if kind == Kind.BYTES and 0 <= item < len(values) else b""

    def missing(self) -> str:
        cure = "give the spec a default="
        if self.column.required and self.timestep < 0:
            cure = "pass allow_missing=True"
        elif isinstance(self.spec, Image) and not self.column.sequence:
            cure = f'use {Repeated(self.spec, pad=0, max_length=1)!r}, or pass on_mismatch="skip"'
        elif isinstance(self.spec, Image) or any(isinstance(s, bytes) for s in self.column.shape):
            cure = 'pass on_mismatch="skip"'
        elif isinstance(self.spec, Fixed):
            cure = f"use {self.use(VarLen(self.spec.dtype))} or {cure}"
        if self.feature or not self.features:
            return f"{self.spec!r} needs a value, but it is missing. If it may be, {cure}."
        return (
            "The feature is missing from the record. "
            f"{nearest_keys(self.column.feature, (f.key for f in self.features))}\n"
            f"If only some records have it, {cure}."
        )

    def wrong_section(self) -> str:
        cure = f" Use {self.feature.spec()!r}." if self.feature else ""
        if isinstance(self.spec, Image) or self.column.repeated:
            other = Repeated if self.column.reads_feature_list else Sequence
            cure = f" Use {other(self.spec)!r}."
        if self.column.reads_feature_list:
            return f"Sequence reads a feature list, but this is a plain feature.{cure}"
        return f"{self.spec!r} reads a feature, but this is a SequenceExample's feature list.{cure}"

    def wrong_kind(self) -> str:
        wanted, found = self.column.kind, Kind(self.found)
        text = f"{self.spec!r} reads {wanted.list_name}, found {found.list_name}."
        if self.column.kind_seen:
            return f"{text}\nOther records hold {wanted.list_name}, so {_mixed_kinds(wanted)}"
        if self.feature and any(k == wanted and len(v) for k, v in self.feature.timesteps):
            return (
                f"{text}\nOther steps hold {wanted.list_name}, so the kinds are mixed, and no spec "
                'reads them all. Leave the feature out of the schema, or pass on_mismatch="skip".'
            )
        if isinstance(self.spec, VarLen):
            text += f" Use {self.use(VarLen(found.dtype_name, self.spec.shape))}."
        elif self.feature:
            text += f" Use {self.use(self.feature.spec())}."
        if cure := self._other_encoding():
            text += f"\n{cure}"
        elif found == Kind.BYTES:
            text += "\nIf the value is an array's memory, use Raw(dtype, shape)."
        if self.inferred:  # Then no record that was seen has a value.
            return text
        return f"{text}\nBut if other records do hold {wanted.list_name}, {_mixed_kinds(wanted)}"

    def wrong_count(self) -> str:
        dtype, needed = self.spec.dtype, math.prod(self.spec.shape)
        if isinstance(self.spec, VarLen) or (self.column.or_feature and self.timestep < 0):
            return (
                f"{self.spec!r} needs a multiple of {needed:,} values, found {self.found:,}. "
                f"Check the shape, or use {self.use(VarLen(dtype))}."
            )
        text = f"{self.spec!r} needs {count(needed, 'value')}, found {self.found:,}.\n"
        if self.inferred:
            return text + f"Use {self.use(VarLen(dtype))}."
        shape = [] if self.found == 1 else [self.found]
        if self.column.tf_spec is not None:
            return text + f"Use shape {shape}, or tf.io.VarLenFeature if the number varies."
        return text + (
            f"Use shape {shape}, as in {self.use(Fixed(dtype, shape))}, or "
            f"{self.use(VarLen(dtype))} if the number varies."
        )

    def not_one_value(self) -> str:
        text = f"{self.spec!r} needs one bytes value, found {self.found:,}."
        if self.column.sequence:
            return f"{text} Use {self.use(VarLen('bytes'))}, and decode them yourself."
        return f'{text} Use {Repeated(self.spec)!r}, or VarLen("bytes") for the values as stored.'

    def wrong_size(self) -> str:
        elements = math.prod(size for size in self.shape if size >= 0)
        needed = elements * self.column.dtype.itemsize
        named = any(isinstance(size, bytes) for size in self.column.shape)
        text = (
            f"{self.spec!r}{f', here {format_shape(self.shape)},' if named else ''} needs "
            f"{'a multiple of ' if -1 in self.shape else ''}{needed:,} bytes, found {self.found:,}."
        )
        if cure := self._other_encoding():
            return f"{text}\n{cure}"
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
        return (
            f"{text}\nThat is {count(values, 'value')} of {name_of(self.column.dtype)}. Check the "
            "shape, or start it with -1 if the length varies."
        )

    def _other_encoding(self) -> str | None:
        if tensor := contents.tensor_spec(self.value()):
            return f"The value is a TensorProto (tf.io.serialize_tensor). Use {self.use(tensor)}."
        encoding, as_bytes = contents.encoding_of(self.value()), self.use(Fixed("bytes"))
        if encoding in contents.COMPRESSIONS:
            return (
                f"The value is compressed with {encoding}. Read it with {as_bytes}, and pass each "
                f"value to {encoding}.decompress."
            )
        if encoding in ("JPEG", "PNG"):
            return (
                f"The value is an encoded {encoding} file. Decode it with fastrec.Image, or read "
                f"it with {as_bytes}."
            )
        return encoding and (
            f"The value is an encoded {encoding} file. Read it with {as_bytes}, and decode it "
            "afterwards."
        )

    def header_as_raw(self) -> str:
        cure = self._other_encoding() or "It is a TensorProto or a whole file, not an array."
        return f"{self.spec!r} would read a header as values.\n{cure}"

    def out_of_range(self) -> str:
        value, wider = self.found, "int64"
        if self.column.kind == Kind.FLOAT:
            value, wider = struct.unpack("<f", struct.pack("<I", self.found))[0], "float32"
        dtype = name_of(self.column.dtype)
        return (
            f'The value {value} is out of range for {dtype}. Use a wider dtype, such as "{wider}".'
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
        name = decode_key(key) if isinstance(key, bytes) else str(key)
        text = f"{self.spec!r} needs one integer, 0 or more, in {quote(name)}, which"
        named = [feature for feature in self.features if feature.key == name]
        if not named:
            return f"{text} is missing. {nearest_keys(name, (f.key for f in self.features))}"
        if named[0].is_list:
            return f"{text} is a feature list. {self._flat_cure()}"
        [(kind, values)] = named[0].timesteps
        if kind != Kind.INT64 or not len(values):
            found = kind.list_name if len(values) else "no value"
            return f"{text} holds {found}. {self._flat_cure()}"
        if len(values) == 1:
            return f"{text} holds {values[0]}. {self._flat_cure()}"
        return (
            f"{text} holds {len(values):,} integers: {listing(map(str, values))}.\n"
            "A name stands for one dimension. If the shape never varies, write it out. "
            f"{self._flat_cure()}"
        )

    def _flat_cure(self) -> str:
        if self.column.encoding == _core.Encoding.TENSOR:
            return "A TensorProto has its own shape, so the first dimension may be -1."
        flat = self.use(Raw(self.spec.dtype, (-1,)))
        return f"{flat} reads any number of values, for you to reshape."

    def shapes_differ(self) -> str:
        rank = len(self.shape) // 2
        size = "a size or " if isinstance(self.spec, Image) else ""
        return (
            f"Its shape is {format_shape(self.shape[:rank])}, but an earlier one in the batch is "
            f"{format_shape(self.shape[rank:])}. Give the spec {size}a pad= value"
            + ("." if self.column.sequence else ", or use batch_size=1.")
        )

    def not_a_tensor(self) -> str:
        cure = "If it is an array's memory, use Raw(dtype, shape)."
        if contents.encoding_of(self.value()):
            cure = self._other_encoding() or cure
        return f"{self.spec!r} needs a TensorProto, but the value is not a valid one.\n{cure}"

    def tensor_type(self) -> str:
        found = TYPE_NAMES.get(self.found, f"TensorFlow's dtype number {self.found}")
        tensor = contents.tensor_spec(self.value())
        cure = f" Use {self.use(tensor)}." if tensor else ""
        return f"{self.spec!r} needs {name_of(self.column.dtype)}, found {found}.{cure}"

    def tensor_shape(self) -> str:
        tensor = contents.tensor_spec(self.value())
        cure = f" Use {self.use(tensor)}, with -1 first if the length varies." if tensor else ""
        return f"{self.spec!r} does not fit a tensor of shape {format_shape(self.shape)}.{cure}"

    def tensor_too_large(self) -> str:
        return (
            f"The tensor claims the shape {format_shape(self.shape)}, which is over the size "
            "limit. If it is real, raise max_record_bytes."
        )
