"""Measures all that docs/benchmarks.md reports, and rewrites its tables and the README's chart.

    python bench/report.py [SCRIPT ...]

Each block of the page between `<!-- name -->` and `<!-- end -->` is the output of bench/name.py.
"""

import re
import subprocess
import sys
from pathlib import Path

from chart import chart

HERE = Path(__file__).parent
PAGE = HERE.parent / "docs/benchmarks.md"

for name in sys.argv[1:] or re.findall(r"<!-- (?!end)(\w+) -->", PAGE.read_text()):
    print(name, flush=True)
    tables = subprocess.check_output([sys.executable, HERE / f"{name}.py"], text=True)
    before, start, rest = PAGE.read_text().partition(f"<!-- {name} -->\n")
    PAGE.write_text(f"{before}{start}{tables}\n{rest[rest.index('<!-- end -->') :]}")
PAGE.with_name("ratios.svg").write_text(chart(PAGE.read_text()))
