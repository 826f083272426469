"""Puts the core's faults into words."""

from __future__ import annotations

import bisect
import os
from collections.abc import Sequence
from typing import Any

from fastrec import _core
from fastrec._base.errors import DamageError, SchemaError
from fastrec._base.options import Options
from fastrec._base.text import count, location, printable, quote
from fastrec._files.file import File
from fastrec._files.pipe_writer import PipeFaults
from fastrec._files.sniff import HEAD_BYTES, has_blank_checksums
from fastrec._files.store import changed_error
from fastrec._messages.advice import SKIP_ADVICE
from fastrec._messages.diagnosis import diagnose
from fastrec._messages.memory import output_too_large
from fastrec._messages.tfds import specs_to_pass
from fastrec._messages.trial import sample_file, sample_list
from fastrec._schema.columns import Schema

SKIP_IN_PYTHON = 'in Python on_damage="skip"'  # A command with a flag for it names that instead.
_CURE = (
    "Copy the file again if you can. Otherwise `fastrec repair` saves its good records, and "
    f"{SKIP_IN_PYTHON} reads past the damage."
)
_BLANK = (
    "the record's checksums are blank: its writer left them out. Read the file with "
    'check_crc=False, and without on_damage="skip". For a copy with checksums, write each of '
    "fastrec.Records(path, check_crc=False) with a fastrec.Writer."
)


def not_as_listed(file: File, found: int | None) -> DamageError:
    """For a TFDS dataset or a manifest. `found` is None if it is too small for its records."""
    listed = file.known_records or 0
    held = "more" if found and found > listed else f"{found or 0:,}"
    if found is None:
        held = f"only {count(file.size, 'byte')}"
    if file.listed_records is None:
        return DamageError(
            f"{printable(file.name)}: its folder's manifest lists it with "
            f"{count(listed, 'record')}, but it holds {held}.\nMake the manifest anew, with "
            "`fastrec index --beside --force`.",
            path=file.name,
        )
    return DamageError(
        f"{printable(file.name)}: dataset_info.json lists this shard with "
        f"{count(listed, 'record')}, but it holds {held}. It was cut or added to, or is from "
        "another build of the dataset.\nCopy the folder again. To read the shards as they are, "
        "pass them to fastrec.Reader, with the schema of fastrec.tfds.info(folder).",
        path=file.name,
    )


class Explainer:
    """Knows what the numbers in a fault stand for. With no files, `records` are in memory."""

    def __init__(
        self,
        files: Sequence[File],
        schema: Schema,
        options: Options,
        pipes: PipeFaults | None = None,
        records: Sequence[bytes] = (),
    ) -> None:
        self._files = files
        self._schema = schema
        self._options = options
        self._pipes = pipes
        self._records = records

    def error(self, facts: object) -> Exception:
        if isinstance(facts, _core.Damaged):
            return self._change(facts.where.file) or self.damage(facts, _CURE)
        if isinstance(facts, _core.Mismatch):
            return self.mismatch(facts)
        if isinstance(facts, _core.NotAsListed):
            file = self._files[facts.file]
            return self._change(facts.file) or not_as_listed(file, facts.found)
        if isinstance(facts, _core.OutputTooLarge):
            return output_too_large(facts, self._schema)
        if isinstance(facts, _core.FileError):
            path = self._files[facts.file].name
            return (
                OSError(facts.code, os.strerror(facts.code), path)
                if facts.code
                else changed_error(path)
            )
        if isinstance(facts, _core.PipeError) and self._pipes:
            return self._pipes.errors[facts.file]
        return DamageError(
            "the files no longer hold as many records as their indexes say. If nothing is writing "
            "to them, run `fastrec index --force --skip-damage` on them."
        )

    def damage(self, facts: _core.Damaged, cure: str = "") -> DamageError:
        where, path = facts.where, self._files[facts.where.file].name
        if facts.cause in (_core.DamageCause.TOO_LARGE, _core.DamageCause.WRONG_INDEX):
            cure = ""
        text = _BLANK if self._is_blank(facts) else f"{self._cause(facts)}\n{cure}"
        message = f"{location(path, where.record, where.offset)}: {text}"
        return DamageError(message.strip(), path=path, record=where.record, offset=where.offset)

    def mismatch(self, facts: _core.Mismatch) -> SchemaError:
        where = facts.where
        path, offset = (self._files[where.file].name, where.offset) if self._files else (None, None)
        feature, text = diagnose(facts, self._schema, lambda: self._sample(where))
        if self._options.on_mismatch == "skip":
            text = text.removesuffix(SKIP_ADVICE).rstrip()
        if self._files and self._files[where.file].listed_records is not None:
            text += specs_to_pass(facts, self._schema)
        subject = "" if feature is None else f"feature {quote(feature, 200)} in "
        step = f", step {facts.timestep:,}" if facts.timestep >= 0 else ""
        message = f"{subject}{location(path, where.record, offset)}{step}:\n{text}"
        return SchemaError(message, path=path, record=where.record, offset=offset, feature=feature)

    def _sample(self, where: _core.Location) -> list[bytes]:
        if not self._files:
            return sample_list(self._records)
        return sample_file(self._files[where.file], where.offset, self._options)

    def _is_blank(self, facts: _core.Damaged) -> bool:
        if facts.cause != _core.DamageCause.LENGTH_CHECKSUM or facts.where.offset:
            return False
        return has_blank_checksums(self._files[facts.where.file].read(0, HEAD_BYTES, self._options))

    def _change(self, file: int) -> OSError | None:
        """A file that is cut or rewritten while we read looks damaged, but the data is not."""
        try:
            self._files[file].check_intact()
        except OSError as error:
            return error
        return None

    def _cause(self, facts: _core.Damaged) -> str:
        cause, lost = _core.DamageCause, facts.skipped_bytes
        match facts.cause:
            case cause.LENGTH_CHECKSUM if facts.where.offset == 0:
                return (
                    "bad checksum in the first header. Either the file is damaged there, or it is "
                    "not a TFRecord file."
                )
            case cause.LENGTH_CHECKSUM:
                return "bad checksum in the record's header, so its length cannot be trusted."
            case cause.PAYLOAD_CHECKSUM:
                return f"bad checksum in the record's {count(facts.length, 'byte')} of data."
            case cause.CUT_HEADER:
                return f"the file is cut short {count(lost, 'byte')} into the record's header."
            case cause.CUT_PAYLOAD:
                return (
                    f"the file is cut short inside the record, which needs {facts.length + 16:,} "
                    f"bytes and has {lost:,}. Was it still being written or copied?"
                )
            case cause.ZERO_FILLED:
                return "the file is zero-filled here, as after a crash or an unfinished download."
            case cause.TOO_LARGE:
                return (
                    f"the record's length, {facts.length:,} bytes, is over the size limit of "
                    f"{self._options.max_record_bytes:,}. If it is real, raise max_record_bytes."
                )
            case cause.TORN:
                return (
                    f"the record needs {facts.length + 16:,} bytes, but other records start after "
                    f"{lost:,}. Was a file that was cut short appended to, or joined with another?"
                )
            case cause.COPIED:
                return (
                    "the record repeats an earlier one, in a compressed stream that is damaged. "
                    "Such a stream can make copies, so it is taken for one."
                )
            case cause.BROKEN_STREAM:
                breaks = self._pipes.breaks if self._pipes else {}
                how = breaks.get(facts.where.file, "is cut short or damaged")
                compression = self._files[facts.where.file].format.compression
                return f"the compressed {compression} stream {how}. The rest of the file is lost."
        return (
            "the record is not where the file's index says. If nothing is writing to the file, "
            "run `fastrec index --force --skip-damage` on it."
        )


class JointExplainer(Explainer):
    """For a mix: passes each fault to its source's Explainer, going by the file."""

    def __init__(self, explainers: Sequence[Explainer], first_files: Sequence[int]) -> None:
        self._explainers, self._first_files = explainers, first_files

    def error(self, facts: object) -> Exception:
        located = isinstance(facts, _core.Damaged | _core.Mismatch)
        return (self._of(facts) if located else self._explainers[0]).error(facts)

    def damage(self, facts: _core.Damaged, cure: str = "") -> DamageError:
        return self._of(facts).damage(facts, cure)

    def mismatch(self, facts: _core.Mismatch) -> SchemaError:
        return self._of(facts).mismatch(facts)

    def _of(self, facts: Any) -> Explainer:
        return self._explainers[bisect.bisect_right(self._first_files, facts.where.file) - 1]
