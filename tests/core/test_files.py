import bz2
import gzip
import io
import lzma
import os
import tarfile
import zipfile

import pytest
from support import IDS, flat, frame, numbered, run_python, write

from fastrec import FormatError, Reader


def shards(folder, name, count, first=0):
    return [
        write(folder / name.format(f"{n:05}-of-{count:05}"), numbered(first + n, 1))
        for n in range(count)
    ]


def test_spellings(tmp_path, monkeypatch):
    paths = shards(tmp_path, "data-{}.tfrecord", 3)
    monkeypatch.chdir(tmp_path)
    for files in [
        paths,
        tmp_path,
        ".",
        "data-*",
        "**/*.tfrecord",
        "data@3.tfrecord",
        "data@*.tfrecord",
        os.fsencode(tmp_path),
        f"file://{tmp_path}",
        iter(paths),
        set(paths),
    ]:
        assert flat(Reader(files, IDS)) == [0, 1, 2]
    assert flat(Reader([paths[2], "data-*", paths[2]], IDS)) == [2, 0, 1, 2, 2]


def test_a_relative_path_survives_a_change_of_folder(tmp_path, monkeypatch):
    monkeypatch.chdir(write(tmp_path / "a", numbered(0, 1)).parent)
    reader = Reader("a", IDS)
    monkeypatch.chdir("/")
    assert flat(reader) == [0]


@pytest.mark.parametrize("name", ["with space", "x[1]", "café ☕", "a*b", "what?", "me@3"])
def test_an_existing_name_is_never_a_pattern(tmp_path, name):
    write(tmp_path / "x1/x1", numbered(9, 1))
    path = write(tmp_path / name / name, numbered(0, 2))
    for files in (path, path.parent, f"{path.parent}/*"):
        assert flat(Reader(files, IDS)) == [0, 1]


def test_spark_and_tfds_folders(tmp_path):
    write(tmp_path / "day=1/part-r-00000", numbered(0, 1))
    write(tmp_path / "day=2/part-r-00000.gz", numbered(1, 1), "gzip")
    for name in [
        "_SUCCESS",
        ".part-r-00000.crc",
        "dataset_info.json",
        "label.labels.txt",
        "a.idx",
        "a.tfindex",
        "LICENSE",
        "_temporary/0/part",
    ]:
        (tmp_path / name).parent.mkdir(parents=True, exist_ok=True)
        (tmp_path / name).write_text("not records")
    assert flat(Reader(tmp_path, IDS)) == flat(Reader(tmp_path / "*", IDS)) == [0, 1]
    assert flat(Reader(tmp_path / "**/part*", IDS)) == [0, 1]


@pytest.mark.parametrize(
    ("first", "second", "globs"),
    [
        ("mnist-train.tfrecord-{}", "mnist-test.tfrecord-{}", ["mnist-test.*", "mnist-train.*"]),
        ("Split-train/data-{}", "Split-eval/data-{}", ["Split-eval/*", "Split-train/*"]),
        (
            "imdb-train.tfrecord-{}",
            "imdb-unsupervised.tfrecord-{}",
            ["imdb-unsupervised.tfrecord-*"],
        ),
    ],
)
def test_a_folder_of_several_splits_is_refused_with_globs_that_work(tmp_path, first, second, globs):
    shards(tmp_path, first, 2)
    shards(tmp_path, second, 2)
    (tmp_path / "dataset_info.json").write_text("{}")
    with pytest.raises(ValueError, match="more than one split") as caught:
        Reader(tmp_path, IDS)
    for glob in globs:
        assert f'"{tmp_path}/{glob}"' in str(caught.value)
        assert flat(Reader(tmp_path / glob, IDS)) == [0, 1]


def test_a_missing_shard(tmp_path):
    shards(tmp_path, "data-{}", 4)[2].unlink()
    with pytest.raises(ValueError, match="missing: data-00002-of-00004"):
        Reader(tmp_path, IDS)
    with pytest.raises(FileNotFoundError, match="00002-of-00004"):
        Reader(tmp_path / "data@4", IDS)
    assert flat(Reader(tmp_path / "data-00001-of-00004", IDS)) == [1]


@pytest.mark.parametrize("name", ["nothing", "nothing-*", "", "x@2"])
def test_matching_nothing(tmp_path, name):
    with pytest.raises(FileNotFoundError):
        Reader(tmp_path / name, IDS)


def test_a_pipe_is_not_taken_for_an_empty_file(path):
    os.mkfifo(path)
    with pytest.raises(OSError, match="not a regular file"):
        Reader(path, IDS)


def test_thousands_of_shards_under_a_descriptor_limit(tmp_path):
    for n in range(3000):
        write(tmp_path / "plain" / f"{n:04}", numbered(n, 1))
        write(tmp_path / "gzip" / f"{n:04}", numbered(n, 1), "gzip")
    code = """
        import resource, sys, fastrec
        resource.setrlimit(resource.RLIMIT_NOFILE, (256, 256))
        for kind, shuffle in [("plain", False), ("plain", True), ("plain", "blocks"), ("gzip", "blocks")]:
            reader = fastrec.Reader(f"{sys.argv[1]}/{kind}", shuffle=shuffle)
            print(sum(batch["id"].sum() for batch in reader))
        print(fastrec.Reader(f"{sys.argv[1]}/plain").gather(range(3000))["id"].sum())
    """
    assert run_python(code, tmp_path).stdout.split() == [str(sum(range(3000)))] * 5


def test_compression_is_told_by_content_file_by_file(tmp_path):
    write(tmp_path / "a.gz", numbered(0, 1))
    write(tmp_path / "b.tfrecord", numbered(1, 1), "gzip")
    write(tmp_path / "c.gz", numbered(2, 1), "zlib")
    (tmp_path / "d.gz").touch()
    write(tmp_path / "e", [], "gzip")
    assert flat(Reader(tmp_path, IDS)) == [0, 1, 2]
    assert flat(Reader(tmp_path / "b.tfrecord", IDS, compression="GZip")) == [1]
    with pytest.raises(FormatError, match='is not compressed, but compression="gzip"'):
        list(Reader(tmp_path / "a.gz", IDS, compression="gzip"))


def archive(kind):
    out = io.BytesIO()
    if kind == "zip":
        with zipfile.ZipFile(out, "w") as file:
            file.writestr("a", frame(b"x"))
    else:
        with tarfile.open(fileobj=out, mode="w") as file:
            file.addfile(tarfile.TarInfo("a"))
    return out.getvalue()


FOREIGN = {
    "Git LFS pointer": b"version https://git-lfs.github.com/spec/v1\noid sha256:00\nsize 1\n",
    "HTML or XML": b"\xef\xbb\xbf\n<!DOCTYPE html><html>404</html>",
    "it is text": "id,name\r\n1,Zoë\r\n".encode("utf-16"),
    "zip archive": archive("zip"),
    "tar archive": archive("tar"),
    "inside its gzip compression it is a tar": gzip.compress(archive("tar")),
    "inside its gzip compression it is text": gzip.compress(b"a,b\n1,2\n"),
    "Parquet": b"PAR1\x15\x04\x15\x10\x15\x14L\x15\x02",
    "zstd": b"\x28\xb5\x2f\xfd\x04\x58\x99\x00\x00\x03\x00\x00",
    "Snappy": b"\xff\x06\x00\x00sNaPpY\x00\x10\x00\x00",
    "xz": lzma.compress(frame(b"x")),
    "bzip2": bz2.compress(frame(b"x")),
}


@pytest.mark.parametrize("words", FOREIGN)
@pytest.mark.parametrize(
    "options", [{}, {"on_damage": "skip"}, {"shuffle": True}, {"check_crc": False}]
)
def test_a_file_that_is_something_else_is_named(path, words, options):
    path.write_bytes(FOREIGN[words])
    with pytest.raises(FormatError, match=words) as caught:
        list(Reader(path, IDS, **options))
    assert caught.value.path == str(path)


def test_batches_before_a_foreign_file_come_first(tmp_path):
    write(tmp_path / "a", numbered(0, 2))
    (tmp_path / "b").write_text("some notes")
    batches = iter(Reader(tmp_path, IDS, batch_size=2))
    assert next(batches)["id"].tolist() == [0, 1]
    with pytest.raises(FormatError):
        next(batches)
