"""Episodes whose every value tells where it is from, and windows by plain indexing."""

import numpy as np

from fastrec import Fixed, Raw, Reader, Repeated, VarLen
from support import example, floats, ints, strings, write

LENGTHS = [5, 0, 1, 90, 12, 3, 40]
SCHEMA = {
    "id": Fixed("int64"),
    "steps": {
        "action": VarLen("float32", (7,)),
        "count": VarLen("int64"),
        "text": VarLen("bytes"),
        "seen": {"grid": Repeated(Raw("uint16", (20, 9)))},
    },
}


def episode(number, length):
    steps = 1000 * number + np.arange(length)
    return {
        "id": ints(number),
        "steps/action": floats(*(steps[:, None] + np.arange(7) / 8).ravel()),
        "steps/count": ints(*(steps**3 * (-1) ** steps)),
        "steps/text": strings(*(b"step %d" % n * (n % 4) for n in steps)),
        "steps/seen/grid": strings(*(np.full((20, 9), n, "u2").tobytes() for n in steps)),
    }


def episodes(folder, compression="none", lengths=LENGTHS, **options):
    """A Reader of two files."""
    records = [example(episode(*each)) for each in enumerate(lengths)]
    paths = [
        write(folder / "a", records[:3], compression),
        write(folder / "b", records[3:], compression),
    ]
    return Reader(paths, SCHEMA, **options)


def places(batches):
    """Each row's episode and timestep."""
    pairs = (zip(b["id"].tolist(), b["window"]["timestep"].tolist(), strict=True) for b in batches)
    return [place for batch in pairs for place in batch]


def flat_dict(tree, above=""):
    flat = {}
    for name, child in tree.items():
        flat |= (
            flat_dict(child, f"{above}{name}/")
            if isinstance(child, dict)
            else {above + name: child}
        )
    return flat


def plain(value):
    return value.tolist() if hasattr(value, "tolist") else value


def assert_as_indexed(reader, batches, offsets, steps, edge="repeat", key="id"):
    """Each row against its whole record. `steps` has the paths of the outputs with timesteps."""
    wholes = (flat_dict(reader.gather([n])) for n in range(reader.num_records))
    records = {whole[key][0]: {k: plain(v[0]) for k, v in whole.items()} for whole in wholes}
    rows = 0
    for batch in batches:
        window, outputs = (
            batch["window"],
            flat_dict({k: v for k, v in batch.items() if k != "window"}),
        )
        for row, (t, length) in enumerate(zip(window["timestep"], window["length"], strict=True)):
            record, rows = records[outputs[key][row]], rows + 1
            assert outputs.keys() == record.keys()
            for name, expected in record.items():
                if f"{name}/".startswith(tuple(f"{path}/" for path in steps)):
                    paths = [path for path in offsets if f"{name}/".startswith(f"{path}/")]
                    at = t + np.array(offsets[max(paths, key=len)] if paths else 0)
                    at = at % length if edge == "wrap" else at.clip(0, length - 1)
                    assert len(expected) == length
                    expected = [expected[n] for n in at] if paths else expected[at]
                assert plain(outputs[name][row]) == expected, (name, t)
            for path, own in offsets.items():
                assert window["valid"][path][row].tolist() == [0 <= t + n < length for n in own]
    assert rows
