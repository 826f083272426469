"""Works out a schema from the records themselves."""

from __future__ import annotations

import contextlib
from collections.abc import Collection, Iterator, Mapping
from typing import Any, NamedTuple

from fastrec import _core
from fastrec._base.errors import Error, SchemaError, warn
from fastrec._base.options import Options
from fastrec._base.text import decode_key, printable
from fastrec._engine.catalog import Catalog
from fastrec._engine.execution import Sequential, Span, whole_spans
from fastrec._engine.image_survey import ImageSummary, ImageSurvey
from fastrec._engine.scan import Scan
from fastrec._files.expand import Files
from fastrec._messages import contents
from fastrec._messages.notes import note_on
from fastrec._schema.columns import PAYLOADS
from fastrec._schema.dtypes import Kind
from fastrec._schema.inferred import FeatureSummary, InferredSchema
from fastrec._schema.specs import Sequence, Spec

BUDGET_BYTES = 16 << 20
_SAMPLE_PLACES = 32
_SEARCH_BYTES = 256 << 10


def infer_schema(
    files: Files,
    *,
    compression: str | None = "auto",
    storage_options: Mapping[str, Any] | None = None,
) -> InferredSchema:
    """Reads up to 16 MiB of records whole, and samples across more."""
    options = Options(compression=compression, storage_options=storage_options)
    return infer(Catalog.open(files, options), warn_of_damage=True)


def infer(files: Catalog, *, warn_of_damage: bool = False) -> InferredSchema:
    return _infer(files, warn_of_damage, with_images=False)[0]


def infer_with_images(files: Catalog) -> tuple[InferredSchema, dict[str, ImageSummary]]:
    """Also sums up the images in the same records, by the names of their outputs."""
    return _infer(files, warn_of_damage=True, with_images=True)


def _infer(
    files: Catalog, warn_of_damage: bool, with_images: bool
) -> tuple[InferredSchema, dict[str, ImageSummary]]:
    files.check_formats()
    sample = _Sample(files, with_images)
    small = sum(file.stat.size for file in files.files) <= BUDGET_BYTES
    if files.has_input:  # It cannot be tried whole and then sampled, as it would be among others.
        small = len(files.files) == 1
    complete = small and sample.read(whole_spans(files.files), BUDGET_BYTES)
    if not complete:
        places = _places(files)
        # What was read of a single compressed file is all that a sample could read.
        if len(places) > 1 or not small:
            sample = _Sample(files, with_images)
            for span in places:
                sample.read([span], BUDGET_BYTES // len(places))
    schema = sample.schema(complete)
    if warn_of_damage and sample.damage:
        warn(
            f"{printable(str(sample.damage.path))} seems damaged, and what could not be read is "
            "left out here. `fastrec verify` finds all damage."
        )
    if warn_of_damage and (others := sample.records - sample.examples):
        warn(
            f"not all records are tf.train.Examples: {others:,} of the {sample.records:,} that "
            "were looked at are left out here. A Reader says where the first one is."
        )
    return schema, sample.images(schema)


def infer_from_all(files: Catalog) -> InferredSchema:
    sample = _Sample(files)
    sample.read(whole_spans(files.files), _core.UNBOUNDED)
    return sample.schema(complete=True)


class KeysMet(NamedTuple):
    keys: set[str]
    records: int  # That were looked at.


def sample_keys(files: Catalog, until: Collection[str] = ()) -> set[str]:
    """The keys of the first records, as far as they can be read, or `until` these are found."""
    return _keys_in(files, [whole_spans(files.files)], until, 1 << 20).keys


def find_keys(files: Catalog, wanted: Collection[str], budget: int) -> KeysMet:
    """The keys met in search of the `wanted`: in all records, or in about `budget` bytes."""
    fits = sum(file.size for file in files.files) <= budget
    places = [whole_spans(files.files)] if fits else [[span] for span in _places(files)]
    return _keys_in(files, places, wanted, budget)


def _keys_in(
    files: Catalog, places: list[list[Span]], wanted: Collection[str], budget: int
) -> KeysMet:
    sample = _Sample(files)
    with contextlib.suppress(Error):  # The pass will come to it.
        for spans in places:
            sample.read(spans, budget // len(places), wanted)
            if sample.keys().issuperset(wanted):
                break
    return KeysMet(sample.keys(), sample.records)


def _places(files: Catalog) -> list[Span]:
    """Where to sample: files spread over the list, and places spread over each of them."""
    filled = [number for number, file in enumerate(files.files) if file.stat.size]
    total = min(len(filled), _SAMPLE_PLACES)
    chosen = [filled[n * (len(filled) - 1) // max(total - 1, 1)] for n in range(total)]
    return [span for n in chosen for span in _places_in(files, n, _SAMPLE_PLACES // total)]


def _places_in(files: Catalog, number: int, most: int) -> Iterator[Span]:
    file = files.files[number]
    size, starts = file.stat.size, {0}
    if not file.compressed and size > BUDGET_BYTES // _SAMPLE_PLACES:
        last = size - BUDGET_BYTES // _SAMPLE_PLACES  # So that a sample ends with the file.
        for n in range(1, most):
            at = last * n // (most - 1)
            window = file.read(at, at + _SEARCH_BYTES, files.options)
            if (header := _core.find_header(window)) < len(window):
                starts.add(at + header)
    for begin, end in zip(sorted(starts), [*sorted(starts)[1:], _core.UNBOUNDED], strict=True):
        yield Span(number, begin=begin, end=end)


class _Sample:
    def __init__(self, files: Catalog, with_images: bool = False) -> None:
        self.files = files
        self.survey = _core.Survey()
        self.image_survey = ImageSurvey() if with_images else None
        self.records = self.examples = 0
        self.first: tuple[str, bytes] | None = None  # A file's name, and its first record.
        self.damage: Error | None = None

    def keys(self) -> set[str]:
        return {decode_key(tally["key"]) for tally in self.survey.tallies()}

    def read(self, spans: list[Span], budget: int, until: Collection[str] = ()) -> bool:
        """Returns whether the spans ended within the budget, and before all keys in `until` were
        met. Damage is left for a pass to tell."""
        files, options = self.files.files, self.files.options
        options = options.replace(
            batch_size=256,
            on_damage="skip" if options.check_crc else "raise",
            threads=1,
        )
        # Nothing is read far ahead where the first record may be all that is needed.
        ahead = 256 << 10 if until else 16 << 20
        reading = Sequential(spans, read_ahead_bytes=4 * ahead, peeks=budget <= 1 << 20)
        batches = Scan(
            files,
            PAYLOADS,
            options,
            reading,
            quiet=True,
            batch_bytes=64 << 10,
            prefetch_bytes=ahead,
        )
        try:
            for batch in batches:
                if batches.damage:
                    self.damage = self.damage or batches.explainer.damage(batches.damage[0])
                self._add(batch["payload"], spans)
                progress = batches.progress
                if progress.bytes + progress.skipped_bytes > budget:
                    return False
                if until and self.keys().issuperset(until):
                    return False
        except Error as error:
            self.damage = self.damage or error
        finally:
            batches.stop()
        return True

    def _add(self, records: Any, spans: list[Span]) -> None:
        self.records += len(records)
        self.examples += self.survey.add(records)
        if self.image_survey:
            self.image_survey.add(records)
        if self.first is None and len(records):
            files = [self.files.files[span.file] for span in spans]
            self.first = next(file.name for file in files if file.stat.size), records[0]

    def schema(self, complete: bool) -> InferredSchema:
        tallies = self.survey.tallies()
        if self.first is None and self.damage:
            raise self.damage
        if self.first and not tallies:
            path, record = self.first
            raise SchemaError(
                f"the records of {printable(path)} are not tf.train.Examples, or have no features. "
                f"{contents.what_else(record)}{contents.NOT_EXAMPLES_ADVICE}",
                path=path,
                record=0,
                offset=0,
            )
        schema = InferredSchema()
        schema.records, schema.complete, schema.features = self.records, complete, {}
        keys = {decode_key(tally["key"]) for tally in tallies}
        for tally in tallies:  # Features come before feature lists.
            name = key = decode_key(tally["key"])
            while name in schema or (name != key and name in keys):
                name += "_list"  # One key may be both a feature and a feature list.
            schema[name], schema.features[name] = self._describe(tally, key, name)
        return schema

    def images(self, schema: InferredSchema) -> dict[str, ImageSummary]:
        if self.image_survey is None:
            return {}
        return {
            name: summary
            for name, tally in zip(schema, self.survey.tallies(), strict=True)
            if (summary := self.image_survey.summary(tally, self.examples))
        }

    def _describe(self, tally: dict[str, Any], key: str, name: str) -> tuple[Spec, FeatureSummary]:
        lists = tally["lists"]
        kind = Kind(lists.index(max(lists)) if any(lists) else tally["declared"])
        low, high = tally["counts"] or (0, 0)
        everywhere = tally["is_list"] or tally["records"] == self.examples
        spec: Spec = contents.list_spec(kind, low if low == high and everywhere else None)
        if tally["is_list"]:
            spec = Sequence(spec, key=None if name == key else key)
        return spec, FeatureSummary(
            key=key,
            kind=kind.dtype_name if kind else "none",
            is_feature_list=tally["is_list"],
            present=tally["records"],
            lengths=tally["counts"],
            steps=tally["timesteps"] if tally["is_list"] else None,
            values={Kind.INT64: tally["integers"], Kind.FLOAT: tally["floats"]}.get(kind),
            sizes=tally["sizes"],
            note=note_on(tally, kind),
            nans=tally["nans"],
            infinities=tally["infinities"],
        )
