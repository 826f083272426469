"""Reads any of the three forms of features.json into a flat list of leaves.

No class that the file names is ever imported.
"""

from __future__ import annotations

import dataclasses
import enum
from collections.abc import Iterator

from fastrec._base.text import quote
from fastrec._tfds.document import Node

Shape = tuple[int | None, ...]  # None is unknown.

_OWN_MODULES = "tensorflow_datasets.core.features."
# For each field that holds a description in the current form: its message, which the transitional
# form names instead, and TFDS's classes that it describes.
_FIELDS = {
    "features_dict": ("FeaturesDict", ["FeaturesDict"]),
    "sequence": ("Sequence", ["Sequence", "Dataset"]),
    "tensor": ("TensorFeature", ["Tensor", "Scalar"]),
    "class_label": ("ClassLabel", ["ClassLabel"]),
    "text": ("TextFeature", ["Text"]),
    "image": ("ImageFeature", ["Image", "LabeledImage"]),
    "video": ("VideoFeature", ["Video"]),
    "audio": ("AudioFeature", ["Audio"]),
    "bounding_box": ("BoundingBoxFeature", ["BBoxFeature"]),
    "translation": ("TranslationFeature", ["Translation", "TranslationVariableLanguages"]),
}
_BY_MESSAGE = {message: field for field, (message, _) in _FIELDS.items()}
_BY_CLASS = {name: field for field, (_, names) in _FIELDS.items() for name in names}


class Storage(enum.Enum):
    LIST = enum.auto()
    BYTES = enum.auto()  # The array's memory.
    ZLIB = enum.auto()
    IMAGE = enum.auto()
    UNKNOWN = enum.auto()  # Only the records can tell.


@dataclasses.dataclass(frozen=True)
class Leaf:
    """A feature that holds no others."""

    node: Node  # Where it is described.
    names: tuple[str, ...] = ()
    levels: Shape = ()  # The lengths of the sequences that it is in, outermost first.
    storage: Storage = Storage.UNKNOWN
    dtype: str = ""
    shape: Shape = ()  # Of one step.
    optional: bool = False
    classes: int | None = None  # If it holds labels. 0 is an unknown number.
    undecoded: str = ""  # What it is, if its stored values may not be those that TFDS gives.

    @property
    def path(self) -> str:
        return "/".join(self.names)


def leaves_in(root: Node) -> list[Leaf]:
    leaves = list(_leaves(root, Leaf(root)))
    if not leaves or not leaves[0].names:
        raise root.error("describes no dict of features")
    return leaves


def _leaves(node: Node, above: Leaf) -> Iterator[Leaf]:
    """`above` has what the dicts and sequences around the node contribute."""
    class_name, field, content, legacy = _unwrapped(node)
    leaf = dataclasses.replace(above, node=node)
    if _own_name(class_name) not in _BY_CLASS:
        leaf = dataclasses.replace(leaf, undecoded=f"of the class {quote(class_name[-80:])}")
    if field == "features_dict":
        for name, child in (content if legacy else content["features"]).entries().items():
            yield from _leaves(child, dataclasses.replace(leaf, names=(*leaf.names, name)))
    elif field == "sequence":
        levels = (*leaf.levels, _size(content["length"]))
        yield from _leaves(content["feature"], dataclasses.replace(leaf, levels=levels))
    elif field == "translation":
        varies = content["variable_languages_per_example"].flag()
        varies = varies or _own_name(class_name) == "TranslationVariableLanguages"
        languages = [language.text() for language in content["languages"].items()]
        for name in ["language", "translation"] if varies else languages:
            levels = leaf.levels + (None,) * varies
            yield _stored(leaf, "string", names=(*leaf.names, name), levels=levels, optional=True)
    else:
        yield _described(leaf, field, content, _own_name(class_name))


def _unwrapped(node: Node) -> tuple[str, str | None, Node, bool]:
    """A node's class, which of _FIELDS describes it, the description, and if that is legacy."""
    if not node["type"].absent:
        class_name, content = node["type"].text(), node["content"]
        if isinstance(content.value, str) and node["proto_cls"].text():
            content = content.parsed(content.text())
        if message := node["proto_cls"].text():
            return class_name, _BY_MESSAGE.get(message.rpartition(".")[2]), content, False
        return class_name, _BY_CLASS.get(_own_name(class_name)), content, True
    class_name = node["python_class_name"].text()
    for field in _FIELDS:
        if not node[field].absent:
            return class_name, field, node[field], False
    if not class_name:
        raise node.error('is no feature: it has neither "pythonClassName" nor "type"')
    text, field_of_class = node["json_feature"]["json"], _BY_CLASS.get(_own_name(class_name))
    if field_of_class and text.absent:
        raise node[field_of_class].error("is missing")
    return class_name, field_of_class, text.parsed(text.text()) if field_of_class else text, True


def _own_name(class_name: str) -> str:
    """Empty for a class that is not TFDS's."""
    return class_name.rpartition(".")[2] if class_name.startswith(_OWN_MODULES) else ""


def _described(leaf: Leaf, field: str | None, content: Node, own_name: str) -> Leaf:
    match field:
        case "class_label":
            return _stored(leaf, "int64", classes=content["num_classes"].integer())
        case "text" if content["use_encoder"].flag():
            return _stored(leaf, "int64", shape=(None,))
        case "text":  # Whether it is optional is not saved.
            return _stored(leaf, "string", optional=True)
        case "bounding_box":
            return _stored(leaf, "float32", shape=(4,))
        case "audio" if content["lazy_decode"].flag():
            return _stored(leaf, "string")
        case "tensor" | "audio":
            return _stored(
                leaf,
                content["dtype"].text(),
                shape=_shape(content["shape"]),
                storage=_storage(content["encoding"]),
                optional=content["optional"].flag(),
            )
        case "image" | "video":
            shape, frames = _shape(content["shape"]), int(field == "video")
            return _stored(
                leaf,
                content["dtype"].text() or "uint8",
                shape=shape[frames:],
                levels=leaf.levels + shape[:frames],
                storage=Storage.IMAGE,
                classes=_classes_of_image(content) if own_name == "LabeledImage" else None,
            )
    return leaf


def _stored(leaf: Leaf, dtype: str, storage: Storage = Storage.LIST, **more: object) -> Leaf:
    return dataclasses.replace(leaf, dtype=dtype, storage=storage, **more)  # type: ignore[arg-type]


def _classes_of_image(content: Node) -> int:
    return content["label"]["num_classes"].integer() or content["num_classes"].integer()


def _storage(encoding: Node) -> Storage:
    known = {"": Storage.LIST, "none": Storage.LIST, "bytes": Storage.BYTES, "zlib": Storage.ZLIB}
    if (name := encoding.text().lower()) not in known:
        raise encoding.error(f'must be "none", "bytes" or "zlib", not {quote(name, 60)}')
    return known[name]


def _shape(node: Node) -> Shape:
    sizes = node if isinstance(node.value, list) else node["dimensions"]
    return tuple(map(_size, sizes.items()))


def _size(node: Node) -> int | None:
    return None if node.absent or (size := node.integer(-1)) == -1 else size
