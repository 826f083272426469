"""What other tools leave beside records: sidecars, temporary folders, downloads and copies."""

from __future__ import annotations

import os
import re
from collections import defaultdict
from collections.abc import Iterable, Iterator

from fastrec._base.errors import warn
from fastrec._base.text import count, listing, quote
from fastrec._files.file import File
from fastrec._files.sniff import HEAD_BYTES, sniff
from fastrec._files.store import LOCAL, Store, public_name

_SIDECAR_ENDINGS = "json|idx|tfindex|index|spec|crc|md5|sha256|txt|md|ya?ml|pbtxt"

# Files and folders that are left out by their name alone.
NEVER_DATA = re.compile(
    r"\..*|_SUCCESS|_temporary|_(common_)?metadata|_(committed|started)_.*|LICENSE|README"
    rf"|.*\.({_SIDECAR_ENDINGS})|.*_\$folder\$"
    r"|beam-temp-.*-[0-9a-f]{32}|tftransform_tmp|_spark_metadata|__pycache__|lost\+found|@eaDir"
)
# Files that are left out unless they start with a record.
SELDOM_DATA = re.compile(
    r"(readme|licen[cs]e|notice)(\.\w+)?|(md5|sha\d+)sums|thumbs\.db|desktop\.ini"
    r"|checkpoint|asset_map|(saved_model|fingerprint|keras_metadata)\.pb"
    rf"|.*\.({_SIDECAR_ENDINGS}|aria2|meta|ckpt|keras|data-\d+-of-\d+|(?<=:Zone\.)Identifier)",
    re.IGNORECASE,
)
_MODEL_FOLDERS = ("assets/", "assets.extra/", "variables/")

# The marks that gsutil, browsers, WinSCP, Hadoop, TensorFlow and TFDS put on what they are writing.
_UNFINISHED = re.compile(
    r"\.(gstmp|crdownload|filepart|_COPYING_|tempstate\d+|incomplete(_?[0-9A-Z]{6})?)(/|$)"
    r"|/incomplete\.[0-9A-Z]{6}_[^/]*/"
)
# Other tools' marks, which a finished file might have as well.
_PERHAPS_UNFINISHED = re.compile(r"\.(te?mp|part|(?:[0-9a-f]{8}\.)?partial|download)$")
# What people, file managers, wget, the AWS CLI and gzip add to the name of a copy.
_COPY_ENDING = re.compile(r"bak|backup|old|orig|\d|[0-9a-fA-F]{8}|gz|gzip|zlib")
_COPY_MARK = re.compile(r" ?\((\d+|copy)\)|( -)? [Cc]opy( \d+)?\b|_copy\b|Copy of |~$")
_VERSION = re.compile(r"/\d+\.\d+\.\d+/")


def model_folders(names: list[str]) -> tuple[str, ...]:
    """Which names of one folder belong to a SavedModel, whose assets can be TFRecord files."""
    return _MODEL_FOLDERS if "saved_model.pb" in names or "saved_model.pbtxt" in names else ()


def may_hold_records(path: str, store: Store) -> bool:
    stat = store.stat(path)
    head = store.read(path, 0, min(stat.size, HEAD_BYTES), stat)
    return not head or sniff(head, "auto").first_length > 0


def without_unfinished(paths: list[str], asked: str) -> list[str]:
    """Leaves out, with a warning, what is still being written, unless `asked` spells that out."""
    left_out, doubtful = set(), []
    if not _UNFINISHED.search(asked):
        left_out = set(filter(_UNFINISHED.search, paths))
    if not _PERHAPS_UNFINISHED.search(asked):
        present = set(paths)
        for path in filter(_PERHAPS_UNFINISHED.search, paths):
            if _PERHAPS_UNFINISHED.sub("", path) in present:
                left_out.add(path)
            elif path not in left_out:
                doubtful.append(path)
    if left_out:
        warn(
            f"leaving out {count(len(left_out), 'unfinished file')}: {_some(sorted(left_out))}. "
            "Let whatever writes there finish, or delete what it left."
        )
    if doubtful:
        warn(
            f"reading {count(len(doubtful), 'file')} that may be unfinished: {_some(doubtful)}. "
            "Narrow the glob, or list the files that you mean."
        )
    return [path for path in paths if path not in left_out]


def copies_among(paths: list[str], store: Store) -> dict[str, str]:
    """Each path that looks like a second copy of another, with that other."""
    copies = dict(_named_as_copies(paths, store))
    first_version: dict[str, str] = {}
    for path in filter(_VERSION.search, paths):
        if (first := first_version.setdefault(_VERSION.sub("/*/", path), path)) != path:
            copies[path] = first
    if store is LOCAL:
        copies.update(_linked(paths))
    return copies


def namesakes_among(paths: Iterable[str], store: Store) -> list[list[str]]:
    """The locations that share a name, group by group, those in the highest folder first."""
    by_name = defaultdict(list)
    for path in paths:
        by_name[path.rpartition("/")[2]].append(path)
    return [
        [path + store.container for path in sorted(group, key=lambda path: path.count("/"))]
        for group in by_name.values()
        if len(group) > 1
    ]


def equal_namesakes(namesakes: list[list[str]], files: Iterable[File]) -> dict[str, str]:
    """Each one with the size and the ends of another, with that other. This reads nothing."""
    by_location = {file.location: file for file in files} if namesakes else {}
    copies = {}
    for group in namesakes:
        first_with: dict[tuple[int, int], str] = {}
        for path in group:
            file = by_location[path]
            if file.format.first_length or file.size > HEAD_BYTES:  # Empty parts are all equal.
                first = first_with.setdefault((file.size, file.sample), path)
                if first != path:
                    copies[path] = first
    return copies


def warn_of_copies(copies: dict[str, str]) -> None:
    if copies:
        copy = min(copies)
        more = f", and the same goes for {len(copies) - 1:,} more" if len(copies) > 1 else ""
        warn(
            f"records may be read twice: {_some([copy])} looks like a copy of, or a link to, "
            f"{_some([copies[copy]])}{more}. Narrow the glob, or list the files that you mean."
        )


def _named_as_copies(paths: list[str], store: Store) -> Iterator[tuple[str, str]]:
    by_plain_name = {store.plain_name(path): path for path in paths}
    for plain, path in by_plain_name.items():
        stem, _, ending = plain.rpartition(".")
        if stem in by_plain_name and _COPY_ENDING.fullmatch(ending):
            yield path, by_plain_name[stem]
        elif "(" in plain or "opy" in plain or "~" in plain:  # Far quicker than the search.
            for mark in _COPY_MARK.finditer(plain, plain.rfind("/") + 1):
                if original := by_plain_name.get(plain[: mark.start()] + plain[mark.end() :]):
                    yield path, original


def _linked(paths: list[str]) -> Iterator[tuple[str, str]]:
    """Such files are read all the same: caches link files that happen to be equal to one blob."""
    first_path: dict[tuple[int, ...], str] = {}
    for path in paths:
        try:
            stat = os.stat(path)
        except OSError:
            continue  # Opening it will say so.
        file = (stat.st_dev, stat.st_ino, stat.st_size, stat.st_mtime_ns)
        if stat.st_size and (first := first_path.setdefault(file, path)) != path:
            yield path, first


def _some(paths: list[str]) -> str:
    return listing((quote(public_name(path), 300) for path in paths), limit=3)
