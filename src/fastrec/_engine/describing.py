"""One checked scan of a file, which gives all that a manifest tells of it."""

from __future__ import annotations

import dataclasses
import io
from collections.abc import Iterable, Mapping, Sequence

import numpy as np

from fastrec._base.errors import DamageError, SchemaError
from fastrec._base.options import Options
from fastrec._base.text import quote
from fastrec._engine.catalog import Catalog
from fastrec._engine.checksums import CHECKSUM
from fastrec._engine.execution import for_scan
from fastrec._engine.indexes import index_of_sizes, indexes_of
from fastrec._engine.inference import infer
from fastrec._engine.scan import Scan
from fastrec._files import index_cache, manifest
from fastrec._files.file import File
from fastrec._files.manifest import CHECKSUMS, SIZES, Described
from fastrec._messages.spelling import nearest_keys
from fastrec._schema.columns import OFFSETS, Schema
from fastrec._schema.specs import Length, Raw, Spec, VarLen
from fastrec._schema.specs import Sequence as Steps


def counting_specs(files: Catalog, keys: Iterable[str]) -> dict[str, Spec]:
    """What measures these features, by the names of the numbers. A manifest keeps those it has."""
    entries = filter(None, (file.entry for file in files.files))
    names = {name for entry in entries for name, *_ in entry.numbers}
    if not (keys := {*keys, *(name.partition(" of ")[2] for name in names)} - {""}):
        return {}
    features = {each.key: each for each in infer(files).features.values()}
    specs: dict[str, Spec] = {}
    for key in sorted(keys):
        if not (feature := features.get(key)) or feature.kind == "none":
            raise SchemaError(
                f"the feature {quote(key)} has no value in the records that were looked at, so "
                f"there are no lengths to store. {nearest_keys(key, set(features) - {key})}",
                feature=key,
            )
        if feature.is_feature_list:
            specs[f"steps of {key}"] = Steps(VarLen(feature.kind), key=key)
        elif feature.kind == "bytes" and feature.lengths == (1, 1):
            specs[f"bytes of {key}"] = Raw("uint8", (-1,), key=key)
        else:
            specs[f"values of {key}"] = VarLen(feature.kind, key=key)
    return specs


def describe(file: File, options: Options, specs: Mapping[str, Spec]) -> Described | None:
    """None for a file that no manifest can list: one with damage, or a record of 4 GiB."""
    file.check_format()
    outputs: dict[str, Spec] = {f"spec {at}": spec for at, spec in enumerate(specs.values())}
    outputs |= {f"length {at}": Length(f"spec {at}") for at in range(len(specs))}
    schema = Schema.of(outputs, largest_cell=options.max_record_bytes) if specs else Schema(())
    schema = dataclasses.replace(schema, columns=(*schema.columns, *OFFSETS.columns, CHECKSUM))
    names = {SIZES: "offset", CHECKSUMS: CHECKSUM.name}
    names |= {name: f"length {at}" for at, name in enumerate(specs)}
    strict = options.replace(check_crc=True, on_damage="raise", on_mismatch="raise")
    batches = Scan([file], schema, for_scan(schema, strict, 1 << 14, 1 << 20), batch_bytes=8 << 20)
    parts = {name: [np.empty(0, np.uint64 if name == SIZES else np.uint32)] for name in names}
    try:
        for batch in batches:
            for name, output in names.items():
                parts[name].append(batch[output].astype(parts[name][0].dtype))
    except DamageError:
        return None
    numbers = {name: np.concatenate(each) for name, each in parts.items()}
    size = batches.progress.bytes
    numbers[SIZES] = sizes = np.diff(numbers[SIZES], append=np.uint64(size))
    if sizes.max(initial=0) >= 2**32:
        return None
    return Described(
        file, len(sizes), size, {n: manifest.packed(each) for n, each in numbers.items()}
    )


def index_beside(
    file: File, options: Options, specs: Mapping[str, Spec], *, force: bool
) -> tuple[int, str, Described | None]:
    """Stores a file's index beside it. Returns its records, that path, and what to list of it."""
    described = None if force else _as_listed(file, options, [SIZES, CHECKSUMS, *specs])
    file = file._replace(entry=None)
    if described := described or describe(file, options, specs):
        index = index_of_sizes(manifest.unpacked(described.numbers[SIZES], described.records), file)
    else:
        [index] = indexes_of([file], options, force=force, on_done=lambda file: None)
    return (
        index.records,
        index_cache.save_beside(io.BytesIO(index.stored()), file, options),
        described,
    )


def _as_listed(file: File, options: Options, kinds: Sequence[str]) -> Described | None:
    if not file.entry or not all(manifest.has_numbers(file, kind) for kind in kinds):
        return None
    found = {kind: manifest.numbers_of([file], kind, options) for kind in kinds}
    if not all(found.values()):
        return None
    numbers = {kind: manifest.packed(each[file.location]) for kind, each in found.items()}
    return Described(file, file.entry.records, file.entry.size, numbers)
