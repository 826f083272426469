"""What other tools leave beside records: sidecars, temporary folders, downloads and copies."""

from __future__ import annotations

import errno
import itertools
import os
import re
from collections import defaultdict
from collections.abc import Iterator, Mapping

from fastrec._base.options import Options
from fastrec._files.file import REMOTE_REQUESTS, File, map_in_threads
from fastrec._files.shards import SHARD_NAME, grouped
from fastrec._files.sniff import HEAD_BYTES, sniff
from fastrec._files.store import LOCAL, Store

# Files and folders that are left out by their name alone.
NEVER_DATA = re.compile(
    r"\..*|_SUCCESS|_(common_)?metadata|_(committed|started)_.*|.*_\$folder\$"
    r"|beam-temp-.*-[0-9a-f]{32}|tftransform_tmp|_spark_metadata|__pycache__|lost\+found|@eaDir"
    r"|fastrec-cache-[0-9a-f]{24}"
)
# Files that are left out unless they start with a record, and folders of such files.
_METADATA = r"LICENSE|README|[^/]*\.(json|idx|tfindex|index|spec|crc|md5|sha256|txt|md|ya?ml|pbtxt)"
_IN_METADATA = re.compile(rf"(^|/)({_METADATA})(/|$)")
SIDECAR = re.compile(
    rf"{_METADATA}|(readme|licen[cs]e|notice)(\.\w+)?|(md5|sha\d+)sums|thumbs\.db|desktop\.ini"
    r"|checkpoint|asset_map|(saved_model|fingerprint|keras_metadata)\.pb"
    r"|.*\.(aria2|meta|ckpt|keras|data-\d+-of-\d+|(?<=:Zone\.)Identifier)",
    re.IGNORECASE,
)
# The marks that gsutil, browsers, rclone, Hadoop, TensorFlow and TFDS put on what they are writing.
UNFINISHED = re.compile(
    r"(_?\.gstmp|\.(crdownload|filepart|_COPYING_|tempstate\d+|incomplete(_?[0-9A-Z]{6})?"
    r"|te?mp|part|([0-9a-f]{8}\.)?partial|download))(?=/|$)"
    r"|(?<![^/])(incomplete\.[0-9A-Z]{6}_[^/]*|_temporary)/"
)
# What people, file managers, wget and the AWS CLI add to the name of a copy.
_COPY_MARK = re.compile(
    r" ?\((\d+|copy)\)|( -)? [Cc]opy( \d+)?\b|Copy of |~$|\.(\d|[0-9a-fA-F]{8})$"
    r"|[-_.](copy|bak|backup|old|orig|repaired)\b"
)
_FORMAT_ENDINGS = re.compile(r"(\.(tfrecords?|tfrec|records?|gz|gzip|zlib|zz))+$")
# All that the files of one job differ in: their numbers, and the values of partition columns.
_SERIAL = re.compile(r"\d+(?=[^/]*$)|=[^/]*/")

_MOST_REMOTE_SIDECARS_READ = 16
_COMPARED_BYTES = 256 << 10


def by_products(names: set[str]) -> set[str]:
    """Those of a folder's names that may hold records, but by their neighbours are no data."""
    found = {name for name in names if name.endswith(".spec") and name[:-5] in names}  # TF-Agents.
    if "saved_model.pb" in names or "saved_model.pbtxt" in names:
        found |= {"assets/", "assets.extra/", "variables/"}
    if "_SUCCESS" in names:  # Else Hadoop or Spark is not done with it.
        found.add("_temporary/")
    return found


class Sidecars:
    """Tells metadata from records that are named like it, by the first bytes."""

    def __init__(self, store: Store) -> None:
        self._store = store
        self._verdicts: dict[str, bool] = {}
        self._remote_kinds: set[str] = set()  # The names, without numbers, that proved metadata.

    def is_one(self, root: str, path: str) -> bool:
        name = self._store.plain_name(path[len(root) :])
        is_metadata = _IN_METADATA.search(name)
        if not is_metadata and not SIDECAR.fullmatch(name.rpartition("/")[2]):
            return False
        if path not in self._verdicts:
            kind = re.sub(r"\d+", "0", name)
            # Each shard may have its sidecar, and a request for each would be too many.
            if kind in self._remote_kinds or (
                is_metadata and len(self._remote_kinds) >= _MOST_REMOTE_SIDECARS_READ
            ):
                return True
            head = self._head(path + self._store.container)
            self._verdicts[path] = (
                not sniff(head, "auto").first_length if head else bool(is_metadata)
            )
            if self._verdicts[path] and self._store is not LOCAL:
                self._remote_kinds.add(kind)
        return self._verdicts[path]

    def _head(self, location: str) -> bytes:
        """Empty for a file that is gone, closed to us, or not a regular one."""
        try:
            stat = self._store.stat(location)
            return self._store.read(location, 0, min(stat.size, HEAD_BYTES), stat)
        except OSError as error:
            if error.errno not in (errno.ENOENT, errno.EACCES, errno.EINVAL):
                raise
            return b""


def without_format(name: str) -> str:
    return _FORMAT_ENDINGS.sub("", name)


def named_as_copies(paths: list[str], store: Store) -> Iterator[tuple[str, str]]:
    """Each path that is another's with a copy's mark or in another format, with that other."""
    originals: dict[tuple[str, str], str] = {}
    for path in sorted(paths, key=len):
        folder, _, name = store.plain_name(path).rpartition("/")
        unmarked = [name[: m.start()] + name[m.end() :] for m in _COPY_MARK.finditer(name)]
        keys = [(folder, without_format(each)) for each in (name, *unmarked)]
        if found := [originals[key] for key in keys if key in originals]:
            yield path, found[0]
        originals.setdefault(keys[0], path)


def equal_files(
    files: Mapping[str, File], splits: Mapping[str, str], options: Options
) -> Iterator[tuple[str, str]]:
    """Each path with the content of another in its split, with that other.

    Reads only files that agree in their size and both ends, which are known already.
    """
    # Empty parts are all equal.
    filled = (p for p, file in files.items() if file.format.first_length or file.size > HEAD_BYTES)
    alike = grouped(filled, lambda path: (files[path].size, files[path].sample))
    suspects = [path for paths in alike if len(paths) > 1 for path in paths]
    # The original is no link, and rather a shard than not.
    suspects.sort(
        key=lambda p: (os.path.islink(p), not SHARD_NAME.fullmatch(p), p.count("/"), len(p))
    )

    def middle(path: str) -> bytes:
        begin = max(0, files[path].size - _COMPARED_BYTES) // 2
        return files[path].read(begin, begin + _COMPARED_BYTES, options)

    def is_copy(pair: tuple[str, str]) -> bool:
        return middle(pair[0]) == middle(pair[1])

    pairs = []
    originals: dict[tuple[int, int | None], dict[tuple[str, str], str]] = defaultdict(dict)
    for path in suspects:
        series, split = _SERIAL.sub("0", path), splits[path].rpartition("/")[2]
        earlier = originals[files[path].size, files[path].sample]
        # Two splits may be equal, as may the parts of one job, unless one links to the other.
        for (its_series, its_split), original in earlier.items():
            one_split = split in its_split or its_split in split
            if one_split and (series != its_series or _links_to(path, original)):
                pairs.append((path, original))
                break
        else:
            earlier.setdefault((series, split), path)
    yield from itertools.compress(pairs, map_in_threads(is_copy, pairs, REMOTE_REQUESTS))


def _links_to(link: str, path: str) -> bool:
    return os.path.islink(link) and not os.path.islink(path) and os.path.samefile(link, path)
