"""Tells from their names which split, such as train or test, files belong to."""

from __future__ import annotations

import functools
import re

from fastrec._base.text import quote
from fastrec._files.search import Search
from fastrec._files.shards import SHARD_NAME, shards_among
from fastrec._files.store import LOCAL, public_name

TFDS_INFO = "dataset_info.json"
ZEROS = str.maketrans("123456789", "0" * 9)
SPLIT = re.compile(
    r"(?:(?<![A-Za-z])|(?<=[a-z])(?=[A-Z]))"  # A word starts, perhaps in camelCase.
    r"(?P<word>(?i:train(?:ing|val)?|test(?:ing)?|(?:mini)?val|valid(?:ate|ation)?|dev"
    r"|eval(?:uation)?|h[eo]ld[-_]?out))"
    r"(?P<kind>(?i:[-_](?:(?:mis)?matched|(?:un)?seen|clean|other|easy|hard)))?"
    r"(?:(?i:set|data)?(?![A-Za-z])|(?<=[a-z])(?=[A-Z]))"
    r"|(?<![A-Za-z])(?P<youtube>train|validate|test)(?=[\w-]{2}\.tfrecord)"  # As in trainAb.
    r"|(?<![^/])(?:Split-|split=)(?P<folder>[A-Za-z][^/]*)(?=/)"  # As TFX and Spark name them.
)


def splits_of(paths: list[str], root: str, search: Search) -> dict[str, str]:
    """Each path's split, or "" if its name below the folder `root` tells none."""

    @functools.cache  # Shards differ in their numbers only, so few names are left without those.
    def words_in(name: str) -> str:
        words = {
            m["folder"] or m["youtube"] or m["word"] + (m["kind"] or "")
            for m in SPLIT.finditer(name)
        }
        return " ".join(sorted({word.lower() for word in words}))

    plain = search.store.plain_name
    splits = {path: words_in(plain(path[len(root) :]).translate(ZEROS)) for path in paths}
    is_tfds = functools.cache(lambda folder: search.has_seen(f"{folder}/", TFDS_INFO))
    # In a TFDS dataset, a split may have any name.
    return splits | {
        s.path: f"{s.folder}/{s.stem}" for s in shards_among(paths) if is_tfds(s.folder)
    }


def tfds_folder_of(path: str, search: Search) -> str | None:
    """The TFDS folder in which `path` is a shard, if any. Asks no server."""
    container = search.store.container
    folder, _, name = path.removesuffix(container).rpartition("/")
    described = SHARD_NAME.fullmatch(name) and (
        search.has_seen(f"{folder}/", TFDS_INFO)
        or (search.store is LOCAL and LOCAL.is_file(f"{folder}/{TFDS_INFO}"))
    )
    return folder + container if described else None


def tfds_pointer(folder: str) -> str:
    return (
        f"This is a TFDS dataset: fastrec.tfds.load({quote(public_name(folder))}, split) reads it "
        "with its own shapes, dtypes and decoded images."
    )
