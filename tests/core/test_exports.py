"""What `import fastrec` offers, and that docs/reference.md names all of it."""

import inspect
import re

import pytest
from support import ROOT

import fastrec

PACKAGE = ROOT / "src/fastrec"


def results_of(thing):
    """The annotations of what a function returns, or of a class's public members."""
    if isinstance(thing, property):
        thing = thing.fget
    if inspect.isfunction(thing):
        yield thing.__annotations__.get("return", "")
    elif inspect.isclass(thing):
        annotations = inspect.get_annotations(thing)
        yield from (str(kind) for name, kind in annotations.items() if name[0] != "_")
        yield from map(str, vars(thing).get("__orig_bases__", ()))
        for name, member in vars(thing).items():
            if name[0] != "_" or name in ("__iter__", "__call__"):
                yield from results_of(member)


def test_every_class_that_reaches_a_user_is_exported():
    sources = "".join(path.read_text() for path in PACKAGE.rglob("*.py"))
    classes = set(re.findall(r"^class (\w+)", sources, re.MULTILINE))
    results = [result for name in fastrec.__all__ for result in results_of(getattr(fastrec, name))]
    reached = classes.intersection(re.findall(r"\w+", " ".join(results)))
    assert {"Stats", "Batches", "Spec"} <= reached <= set(fastrec.__all__)


@pytest.mark.parametrize("module", ["", "tf", "keras", "torch", "jax", "ray", "tfds.py"])
def test_the_reference_has_every_public_name(module):
    path = PACKAGE / module
    source = (path / "__init__.py" if path.is_dir() else path).read_text()  # No framework needed.
    names = re.findall(r'"(\w+)"', re.search(r"__all__ = \[(.*?)\]", source, re.DOTALL)[1])
    listed = re.findall(r"`(?:fastrec\.)?(\w+)", (ROOT / "docs/reference.md").read_text())
    assert names and set(names) <= set(listed)


def test_the_package_has_the_version_of_the_project():
    assert f'\nversion = "{fastrec.__version__}"\n' in (ROOT / "pyproject.toml").read_text()
