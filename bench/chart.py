"""The README's chart, from the tables of docs/benchmarks.md."""

LABELS = {
    "tiny": "3 integers",
    "tabular": "40 scalars",
    "clicks": "hashed click logs",
    "tokens": "2,048 tokens",
    "floats": "1,330 floats",
    "image": "raw 32 x 32 image",
    "sequence": "padded sequence",
    "arrays": "600 KB array",
    "gzip": "40 scalars, gzip",
    "png": "PNG, 32 x 32",
    "jpeg": "JPEG, 500 x 375",
}
COLOURS = {"Into numpy": "#2f7ed8", "Into TensorFlow": "#f28e2b"}  # By the tables' columns.
GREY = "#808080"  # Readable on light and dark pages.
LEFT, TOP, WIDTH, BAR, ROW = 130, 34, 450, 12, 30


def ratios_in(page: str) -> dict[str, list[float]]:
    """Each from the first table that has its workload and both columns."""
    found: dict[str, list[float]] = {}
    for table in page.split("\n\n"):
        head, *rows = (
            [c.strip() for c in line.split("|")[1:-1]] for line in f"{table}\n".splitlines()
        )
        for cells in rows if set(COLOURS) <= set(head) else ():
            if cells and cells[0] in LABELS:
                found.setdefault(
                    cells[0], [float(cells[head.index(c)].strip("x")) for c in COLOURS]
                )
    return found


def _text(x: float, y: float, words: str, more: str = "") -> str:
    return f'<text x="{x:.0f}" y="{y:.0f}"{more}>{words}</text>'


def chart(page: str) -> str:
    ratios = sorted(ratios_in(page).items(), key=lambda pair: -pair[1][0])
    scale, bottom = WIDTH / ratios[0][1][0], TOP + ROW * len(ratios)
    parts = [
        _text(0, 16, "Speed against the best tuned tf.data pipeline, on 2 cores with checksums on")
    ]
    for at, (name, pair) in enumerate(ratios):
        top = TOP + ROW * at
        parts.append(_text(LEFT - 8, top + 16, LABELS[name], ' text-anchor="end"'))
        for y, ratio, colour in zip((top, top + BAR), pair, COLOURS.values(), strict=True):
            size = f'width="{ratio * scale:.0f}" height="{BAR - 1}"'
            parts.append(f'<rect x="{LEFT}" y="{y}" {size} fill="{colour}"/>')
            parts.append(
                _text(LEFT + ratio * scale + 4, y + 10, f"{ratio:.1f}x", ' font-size="11"')
            )
    for at, (label, colour) in enumerate(COLOURS.items()):
        parts.append(_text(500, bottom - 30 + 18 * at, label, f' fill="{colour}"'))
    style = f'font-family="sans-serif" font-size="13" fill="{GREY}"'
    head = f'<svg xmlns="http://www.w3.org/2000/svg" width="630" height="{bottom}" {style}>'
    return "\n".join([head, *parts, "</svg>\n"])
