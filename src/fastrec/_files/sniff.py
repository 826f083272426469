"""Tells what a file is from its first bytes."""

from __future__ import annotations

import codecs
import re
import zlib
from typing import NamedTuple

from fastrec import _core
from fastrec._base.text import quote

BEST_DEFLATE_RATIO = 1032

HEAD_BYTES = 4096
WINDOW_BITS = {"gzip": 31, "zlib": 15}

_UNPACK = "Unpack it, and read the files inside."
_MARKUP = "HTML or XML, perhaps the error page of a failed download. Download it again."
_DECOMPRESS = "fastrec reads gzip and zlib: decompress it first."
_OTHER_READER = "It needs a reader for that format."

# Offset, magic bytes, what that is, and what to do.
_MAGIC = (
    (0, b"version https://git-lfs", "a Git LFS pointer", "Fetch the data with `git lfs pull`."),
    (0, b"PK\x03\x04", "a zip archive", _UNPACK),
    (0, b"PK\x05\x06", "a zip archive", _UNPACK),
    (257, b"ustar", "a tar archive", _UNPACK),
    (0, b"PAR1", "a Parquet file", "`fastrec copy FILE OUTPUT` converts it."),
    (0, bytes.fromhex("83af70d10d884a3f"), "an ArrayRecord or Riegeli file", _OTHER_READER),
    (0, b"\x93NUMPY", "a numpy .npy file", _OTHER_READER),
    (0, b"\x89HDF", "an HDF5 file", _OTHER_READER),
    (0, b"Obj\x01", "an Avro file", _OTHER_READER),
    (0, b"\x89PNG", "a PNG image", _OTHER_READER),
    (0, b"\xff\xd8\xff", "a JPEG image", _OTHER_READER),
    (0, b"\x28\xb5\x2f\xfd", "compressed with zstd", _DECOMPRESS),
    (0, b"\xff\x06\x00\x00sNaPpY", "compressed with Snappy", _DECOMPRESS),
    (0, b"\x82SNAPPY\x00", "compressed with Snappy", _DECOMPRESS),
    (0, b"\xfd7zXZ\x00", "compressed with xz", _DECOMPRESS),
    (4, b"1AY&SY", "compressed with bzip2", _DECOMPRESS),
    (0, b"\x04\x22\x4d\x18", "compressed with LZ4", _DECOMPRESS),
    (0, b"\x1f\x8b\x08", "compressed with gzip once more", "Decompress it once."),
)

# A map and its first entry, each with a tag and a size. Then the tag and the size of a key, after
# which the value's tag, 12, must follow.
_EXAMPLE_START = re.compile(rb"[\n\x12](?:[\x80-\xff]{0,4}[\0-\x7f]\n){2}([\x01-\x7f])")


class Format(NamedTuple):
    compression: str = "none"
    objection: str | None = None  # Why it cannot be read, as the rest of "<the file> ...".
    first_length: int = 0  # Of the first record, where that can be told.


def sniff(head: bytes, asked: str | None) -> Format:
    """`asked` is the compression option. A file that nothing explains is a damaged plain one."""
    if not head:
        return Format()
    compression, head = _unwrap(head)
    if (length := _core.repair_length(head)) is None:
        length = _blank_length(head)
    if length is None and (foreign := _foreign(head)):
        wrapped = "" if compression == "none" else f"inside its {compression} compression "
        return Format(objection=f"is not a TFRecord file: {wrapped}it is {foreign}")
    if asked not in ("auto", compression):
        if length is None and compression == "none":
            return Format(asked or "none")  # Its start is damaged, whatever it is.
        found = "not compressed" if compression == "none" else f"compressed with {compression}"
        return Format(objection=f'is {found}, but compression="{asked}". Leave that option out.')
    return Format(compression, None, length or 0)


def another_name(objection: str, name: str) -> str:
    """A sentence to follow the objection, if the data may be readable under another name."""
    if objection.endswith(_MARKUP) and name.startswith(("http://", "https://")):
        return f' If it is a folder, its URL needs a "/" at the end: {quote(name + "/")}.'
    # A tar archive is read through its compression, and a zip archive is not.
    for kind, words in (("zip", "file: it is a zip archive"), ("tar", "it is a tar archive")):
        if words in objection and "::" not in name:
            return (
                f" Or read them in place: {quote(f'{kind}://**::{name}')} is all of them, and "
                'a narrower glob can stand for "**".'
            )
    return ""


def has_blank_checksums(head: bytes) -> bool:
    """Whether the first record has zeros for checksums, as a few writers leave them.

    `head` is HEAD_BYTES as stored, from the start of a file or of a plain file's record.
    """
    return bool(head) and _blank_length(_unwrap(head)[1]) is not None


def _unwrap(head: bytes) -> tuple[str, bytes]:
    """The compression, and the first bytes inside it."""
    # The header comes first: a valid length may begin with any magic bytes.
    # A blank one proves less, since a gzip stream may begin just like it.
    compression = "none" if _core.repair_length(head) is not None else _compression_of(head)
    return compression, head if compression == "none" else _inflate(head, compression) or b""


def _blank_length(head: bytes) -> int | None:
    """The length of a first record whose checksums are zeros, as far as `head` shows them."""
    length = int.from_bytes(head[:8], "little")
    payload, second_checksum = head[12 : 12 + length], head[12 + length : 16 + length]
    # A hole that begins in a header has zeros for the payload too, and sound records after it.
    blank = not any(head[8:12] + second_checksum) and any(payload[:4])
    return length if blank and length < 2**32 and not _has_header(head) else None


def _has_header(head: bytes) -> bool:
    return _core.find_header(head) < len(head)


def _compression_of(head: bytes) -> str:
    if head.startswith(b"\x1f\x8b\x08"):
        return "gzip"
    if head[0] & 0x8F != 0x08 or int.from_bytes(head[:2], "big") % 31:
        return "none"
    # Two bytes prove little, so try them. The usual ones get the benefit of the doubt.
    inflated = _inflate(head, "zlib")
    usual = head[0] == 0x78 and any(head[4:8])
    return "zlib" if (inflated or usual) and not _is_text(head) else "none"


def _inflate(head: bytes, compression: str) -> bytes | None:
    try:
        return zlib.decompressobj(WINDOW_BITS[compression]).decompress(head, 512)
    except zlib.error:
        return None


def _foreign(head: bytes) -> str | None:
    for offset, magic, what, advice in _MAGIC:
        if head.startswith(magic, offset):
            return f"{what}. {advice}"
    if unframed := _unframed_examples(head):
        return unframed
    if not _is_text(head):
        return None
    if head.removeprefix(codecs.BOM_UTF8).lstrip().startswith(b"<"):
        return _MARKUP
    return "text. Check the path, or narrow the glob."


def _unframed_examples(head: bytes) -> str | None:
    if _has_header(head):
        return None  # A TFRecord file that has lost its first bytes.
    if _starts_like_example(head):
        return (
            "a serialized Example, or several, with no length or checksums around it. If it is "
            "one, fastrec.decode([data], schema) reads it. Several run into each other: write them "
            "again, each with fastrec.Writer's write."
        )
    if not any(head[4:8]) and _starts_like_example(head[8:]):
        return (
            "serialized Examples that each follow a length of 8 bytes, with no checksums. Cut them "
            "apart by those lengths, and pass them to fastrec.decode or to fastrec.Writer's write."
        )
    return None


def _starts_like_example(head: bytes) -> bool:
    start = _EXAMPLE_START.match(head)
    return bool(start and head.startswith(b"\x12", start.end() + start[1][0]))


def _is_text(head: bytes) -> bool:
    encoding = "utf-16" if head[:2] in (codecs.BOM_UTF16_LE, codecs.BOM_UTF16_BE) else "utf-8"
    text = head.decode(encoding, "replace")
    # A few bytes could be the start of a length. Other encodings have some bytes that UTF-8 lacks.
    plausible = len(head) >= 4 and text.count("\ufffd") <= len(text) // 8
    return plausible and all(c >= " " or c in "\t\n\r\f" for c in text)
