import re

import pytest
from support import ROOT, example, ints, strings, write

PAGES = [ROOT / "README.md", *sorted((ROOT / "docs").glob("*.md"))]


def code_of(page):
    return re.findall(r"```python\n(.*?)```", page.read_text(), re.DOTALL)


@pytest.mark.parametrize(
    "page", [page for page in PAGES if code_of(page)], ids=lambda page: page.name
)
def test_the_examples_run(page, tmp_path, monkeypatch):
    records = [
        example(image=strings(bytes(3072)), label=ints(n % 10), tokens=ints(*[n] * (n % 4)))
        for n in range(1000)
    ]
    write(tmp_path / "data/train-00000-of-00002", records[:500])
    write(tmp_path / "data/train-00001-of-00002", records[500:])
    monkeypatch.chdir(tmp_path)
    names = {}
    for code in code_of(page):
        exec(compile(code, str(page), "exec"), names)
    assert "reader" in names


@pytest.mark.parametrize("page", PAGES, ids=lambda page: page.name)
def test_the_links_lead_somewhere(page):
    for name, anchor in re.findall(r"\]\(([^)#]*)#?([^)]*)\)", page.read_text()):
        target = page.parent / name if name else page
        assert target.exists(), name
        if anchor:
            headings = re.findall(r"^#+ (.*)", target.read_text(), re.MULTILINE)
            assert anchor in [heading.lower().replace(" ", "-") for heading in headings]
