"""Stores what a function makes of a Reader's records. docs/dev/formats.md describes the folder."""

from __future__ import annotations

import contextlib
import hashlib
import itertools
import os
import sys
import time
from collections.abc import Callable, Mapping
from typing import Any, NamedTuple

from fastrec import _core
from fastrec._base.errors import NoRecordsError
from fastrec._base.options import Options
from fastrec._base.progress import progress
from fastrec._base.text import count, listing, printable, quote
from fastrec._derive import results
from fastrec._derive.functions import inputs_of, unchanged
from fastrec._derive.parts import Parts
from fastrec._derive.remote_parts import RemoteParts
from fastrec._derive.scanning import Scanner
from fastrec._engine.checksums import checksums_of
from fastrec._files.permissions import Access
from fastrec._files.store import is_url, public_name
from fastrec._rows.records import RecordRows
from fastrec._schema.by_file import with_values
from fastrec._schema.columns import PAYLOADS, Batch, Schema
from fastrec._schema.returned import Form, form_of
from fastrec._stream.map import check_function
from fastrec._write.encode import encode_batch

_VERSION = 1
_PART_BYTES, _PARTS_OF_SMALL_DATA = 64 << 20, 16  # Of the records that are read.
_WAIT_SECONDS = 0.05


class _Recipe(NamedTuple):
    scanner: Scanner
    encode: Callable[[Batch], bytes]  # To framed records.
    specs: Mapping[str, Any]  # That read those.
    facts: object  # All that they depend on, besides the records.


def build_cache(
    rows: RecordRows,
    folder: str,
    function: Callable[[Batch], Any] | None,
    pads: Mapping[str, Any],
    reading: Options,
) -> tuple[list[str], Mapping[str, Any]]:
    """The cache's files, and the specs that read them. `reading` has the options for those."""
    if not isinstance(pads, Mapping) or (function is None and pads):
        raise TypeError(
            'pad= is a dict for a function\'s outputs, such as {"tokens": 0}. With no function, '
            "give the Reader's own specs a pad."
        )
    recipe = _copying(rows) if function is None else _computing(rows, function, pads)
    scanner, options = recipe.scanner, rows.options
    # The records themselves count, and not their files. So moving or touching those costs nothing.
    checksums = checksums_of(rows.files, None)
    checksums = checksums if rows.selection is None else checksums[rows.selection.record_numbers]
    key = hashlib.sha256(checksums.data)
    fitting = int(_PART_BYTES / max(scanner.record_bytes, 1)) // scanner.batch_size
    steps = max(min(fitting, scanner.steps // _PARTS_OF_SMALL_DATA), 1)
    skips = options.on_damage, options.on_mismatch, options.max_record_bytes
    key.update(repr((_VERSION, scanner.batch_size, steps, skips, recipe.facts)).encode())
    name, number = f"fastrec-cache-{key.hexdigest()[:24]}", max(-(-scanner.steps // steps), 1)
    parts: Parts | RemoteParts
    if is_url(folder):
        parts = RemoteParts(f"{folder.removesuffix('/')}/{name}", number, reading)
    else:
        own = os.path.join(os.path.abspath(os.path.expanduser(folder)), name)
        parts = Parts(own, number, Access(file.location for file in rows.files.files))
    if missing := parts.missing():
        done = parts.count - len(missing)
        print(
            f"fastrec: caching {count(rows.num_records, 'record')} in "
            + printable(public_name(parts.folder))
            + (f", where {done:,} of {parts.count:,} parts are done" if done else ""),
            file=sys.stderr,
        )
        _build(parts, steps, recipe, options.thread_count())
    if isinstance(parts, RemoteParts):
        parts.list_in_manifest()
    return parts.paths(), recipe.specs


def _build(parts: Parts | RemoteParts, steps: int, recipe: _Recipe, threads: int) -> None:
    """Writes parts of so many steps until none is missing, or waits for those who do."""
    with progress("Caching") as report:

        def missing() -> list[int]:
            report(1 - len(left := parts.missing()) / parts.count)
            return left

        while left := missing():
            if (first := parts.choose(left)) is None:
                time.sleep(_WAIT_SECONDS)
                continue
            with contextlib.ExitStack() as opened:
                batches = None
                for number in range(first, parts.count):
                    with parts.writing(number) as file:
                        if file is None:
                            break
                        if batches is None:
                            batches = recipe.scanner.batches(first * steps, recipe.encode, threads)
                            opened.callback(batches.close)
                        file.writelines(itertools.islice(batches, steps))
                    missing()


def _copying(rows: RecordRows) -> _Recipe:
    if lost := rows.schema.from_folders:
        raise ValueError(
            f"a copy of the records would lose {quote(lost[0].name)}, which is in their folders' "
            "names. Store the outputs instead: cache(folder, lambda batch: batch)."
        )

    def framed(batch: Batch) -> bytes:
        return b"".join(map(_core.frame, batch["payload"]))

    return _Recipe(Scanner(rows, PAYLOADS), framed, rows.specs, None)


def _computing(
    rows: RecordRows, function: Callable[[Batch], Any], pads: Mapping[str, Any]
) -> _Recipe:
    check_function(function, takes_rng=False, user="cache")
    if random := rows.schema.random_outputs:
        raise ValueError(
            f"{quote(random[0])} has a random crop or flip, which a cache would keep for all "
            "epochs. Cache it without those, or call cache(folder) with no function."
        )
    scanner, before = Scanner(rows, rows.schema), inputs_of(function)
    forms, first = _forms_of(scanner, function)
    if unknown := set(pads) - set(forms):
        raise ValueError(
            f"pad= names {listing(map(quote, unknown))}, but the function returns "
            f"{listing(map(quote, forms))}"
        )
    stored = Schema.of({path: results.spec_for(form, path) for path, form in forms.items()})

    def encoded(result: Any) -> bytes:
        outputs = results.outputs_of(result)
        if not len(next(iter(outputs.values()))):
            return b""
        return encode_batch(results.conformed(outputs, forms), stored)

    def encode(batch: Batch) -> bytes:
        return encoded(function(batch))

    at_first = hashlib.sha256(encoded(first)).digest()
    sample, again = (_sample(scanner, encode, rows.files.any_piped) for _ in range(2))
    if sample != again or sample[0] != at_first:
        raise ValueError(
            "this function gives other results when it gets the same batch again, so a cache could "
            "not tell whether it is up to date. Do what is random in a random_map after the cache. "
            "What depends on other batches, such as duplicates, needs a scan and a select."
        )
    inputs = unchanged(before, inputs_of(function))
    facts = (
        repr(rows.schema.columns),
        _partitions(rows),
        inputs,
        list(map(str, forms.items())),
        sample,
    )
    return _Recipe(scanner, encode, _specs(first, forms, pads), facts)


def _partitions(rows: RecordRows) -> object:
    """What decides each record's values, which its checksum does not cover."""
    paths, selection = [file.name for file in rows.files.files], rows.selection
    if not (values := [with_values(c, paths, 0).by_file for c in rows.schema.from_folders]):
        return None
    record_numbers = b"" if selection is None else selection.record_numbers.tobytes()
    return values, rows.files.counts, hashlib.sha256(record_numbers).digest()


def _forms_of(scanner: Scanner, function: Callable[[Batch], Any]) -> tuple[dict[str, Form], Any]:
    """From as many batches as it takes for each output to have a value. Also the first result."""
    forms: dict[str, Form] = {}
    guessed: dict[str, Form] = {}
    first = None
    for batch in scanner.batches():
        outputs = results.outputs_of(result := function(batch))
        first = first or result
        filled = {path: leaf for path, leaf in outputs.items() if results.has_values(leaf)}
        forms = {path: form_of(leaf) for path, leaf in filled.items()} | forms
        guessed |= {path: form_of(leaf) for path, leaf in outputs.items() if len(leaf)}
        if len(forms) >= len(outputs):
            break
    if not guessed:
        raise NoRecordsError("cache's function has returned no row for any batch")
    return guessed | forms, first


def _sample(scanner: Scanner, encode: Callable[[Batch], bytes], first_only: bool) -> list[bytes]:
    """Digests of the results for some batches. Far into a compressed file, that would be slow."""
    steps = sorted({0} if first_only else {0, scanner.steps // 2, scanner.steps - 1})
    return [hashlib.sha256(encode(next(scanner.batches(step)))).digest() for step in steps]


def _specs(
    result: Mapping[str, Any],
    forms: Mapping[str, Form],
    pads: Mapping[str, Any],
    above: str = "",
) -> dict[str, Any]:
    """Nested as the result is."""
    return {
        name: _specs(child, forms, pads, f"{path}/")
        if isinstance(child, Mapping)
        else results.spec_for(forms[path], path, pads.get(path))
        for name, child in result.items()
        for path in [f"{above}{name}"]
    }
