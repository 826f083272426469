"""What peers need before they can read: an environment, and indexes."""

import functools
import pathlib
import struct
import subprocess
import sys

HERE = pathlib.Path(__file__).resolve().parent
PACKAGES = {
    "dali": ["nvidia-dali-cuda130", "numpy"],
    "tfrecord": ["tfrecord==1.14.6", "torch==2.13.0"],
    "tfx-bsl": ["--no-deps", "tfx-bsl==1.21.0", "pyarrow", "numpy"],  # All that its decoder needs.
}


@functools.cache
def python_for(peer: str) -> pathlib.Path:
    folder = HERE.parent / "build" / f"peer-{peer}"
    if not (folder / "ready").exists():
        subprocess.run([sys.executable, "-m", "venv", folder], check=True)
        subprocess.run([folder / "bin/pip", "install", "--quiet", *PACKAGES[peer]], check=True)
        (folder / "ready").touch()
    return folder / "bin/python"


def write_text_index(path: str) -> None:
    """The "offset size" lines that both peers need."""
    with open(path, "rb") as data, open(path + ".idx", "w") as index:
        while length := data.read(8):
            size = struct.unpack("<Q", length)[0] + 16
            print(data.tell() - 8, size, file=index)
            data.seek(size - 8, 1)
