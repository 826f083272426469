"""What TensorFlow 1.15's batch_sequences_with_states gives for five sequences."""

from fastrec import Fixed, Sequence
from support import example, feature_lists, ints, strings, write

SCHEMA = {"key": Fixed("bytes"), "x": Sequence(Fixed("int64"))}
LENGTHS = {"a": 3, "b": 8, "c": 9, "d": 17, "e": 1}

# For each row of each step: the key, the window, the windows, the length, the state, the first value.
_ROWS = [
    [("a", 0, 1, 3, 0, 1), ("b", 0, 2, 4, 0, 101)],
    [("b", 1, 2, 4, 410, 105), ("c", 0, 3, 4, 0, 201)],
    [("c", 1, 3, 4, 810, 205), ("d", 0, 5, 4, 0, 301)],
    [("c", 2, 3, 1, 1636, 209), ("d", 1, 5, 4, 1210, 305)],
    [("d", 2, 5, 4, 2436, 309), ("e", 0, 1, 1, 0, 401)],
    [("d", 3, 5, 4, 3678, 313)],
    [("d", 4, 5, 1, 4936, 317)],
]


def _key(name, window, windows):
    return (f"STOP:{name}" if window == windows else f"{window:05}_of_{windows:05}:{name}").encode()


def _row(name, window, windows, length, state, first):
    return {
        "key": _key(name, window, windows),
        "next_key": _key(name, window + 1, windows),
        "sequence": window,
        "sequence_count": windows,
        "length": length,
        "total_length": LENGTHS[name],
        "insertion_index": "abcde".index(name) - 2**63,
        "state": state,
        "data": [first + n if n < length else 0 for n in range(4)],
    }


GOLDEN = [
    {name: [_row(*row)[name] for row in rows] for name in _row(*rows[0])}
    | {"batch_size": len(rows)}
    for rows in _ROWS
]


def write_golden(path):
    return write(
        path,
        [
            example(key=strings(name.encode()))
            + feature_lists(x=[ints(100 * i + n + 1) for n in range(length)])
            for i, (name, length) in enumerate(LENGTHS.items())
        ],
    )
