import gc
import os
import signal
import subprocess
import sys
import textwrap
import threading
import time

import pytest
from support import IDS, example, flat, ints, numbered, run_python, strings, write

from fastrec import Fixed, Reader, VarLen

linux_only = pytest.mark.skipif(sys.platform != "linux", reason="reads /proc")
ORDERS = [("none", False), ("none", True), ("none", "blocks"), ("gzip", False), ("gzip", "blocks")]


@pytest.fixture(scope="module")
def files(tmp_path_factory):
    folder = tmp_path_factory.mktemp("data")
    records = [example(id=ints(n), x=strings(bytes(3000))) for n in range(3000)]
    return {kind: [write(folder / kind, records, kind)] * 12 for kind in ("none", "gzip")}


@linux_only
@pytest.mark.parametrize(("compression", "shuffle"), ORDERS)
def test_abandoned_passes_leak_no_thread_descriptor_or_memory(files, compression, shuffle):
    code = """
        import gc, os, sys, warnings, fastrec
        warnings.simplefilter("ignore")
        gc.disable()
        def used():
            pages = int(open("/proc/self/statm").read().split()[1])
            return len(os.listdir("/proc/self/task")), len(os.listdir("/proc/self/fd")), pages * 4096
        reader = fastrec.Reader([sys.argv[1]] * 4, {"x": fastrec.Raw("uint8", 3000)}, threads=3,
                                shuffle=eval(sys.argv[2]), shuffle_buffer_bytes=4 << 20, epochs=None)
        def abandon(passes):
            for _ in range(passes):
                reader.seek(0), next(iter(reader))
            __import__("time").sleep(0.2)
            return used()
        before, after = abandon(10), abandon(100)
        assert before[:2] == after[:2] and after[2] - before[2] < 80e6, (before, after)
        print("level")
    """
    assert (
        run_python(code, files[compression][0], repr(shuffle), MALLOC_ARENA_MAX="2").stdout
        == "level\n"
    )


@pytest.mark.parametrize(("compression", "shuffle"), ORDERS)
def test_exit_and_fork_in_mid_pass(files, compression, shuffle):
    code = """
        import os, sys, threading, fastrec
        reader = fastrec.Reader([sys.argv[1]] * 4, {"id": fastrec.Fixed("int64")}, threads=3,
                                shuffle=eval(sys.argv[2]), shuffle_buffer_bytes=1 << 20)
        batches = iter(reader)
        first = next(batches)
        for _ in range(5):
            if os.fork() == 0:
                try:
                    next(batches)
                except RuntimeError as error:
                    assert "forked" in str(error)
                    del first, batches
                    sys.exit(sum(len(batch["id"]) for batch in reader) != 12000)
                os._exit(2)
            assert os.wait()[1] == 0
        print(len(first["id"]) + sum(len(batch["id"]) for batch in batches))

        def read_for_ever():
            while True:
                for _ in reader:
                    pass
        threading.excepthook = lambda _: None
        threading.Thread(target=read_for_ever, daemon=True).start()
        unfinished = iter(reader)
        next(unfinished)
    """
    assert run_python(code, files[compression][0], repr(shuffle), timeout=60).stdout == "12000\n"


@pytest.mark.parametrize("compression", ["none", "gzip"])
def test_ctrl_c_interrupts_a_batch_that_takes_for_ever(files, compression):
    code = """
        import signal, sys, fastrec
        signal.signal(signal.SIGINT, signal.default_int_handler)
        reader = fastrec.Reader([sys.argv[1]] * 30_000, {"id": fastrec.Fixed("int64")}, batch_size=90_000_000, threads=2)
        batches = iter(reader)
        print("reading", flush=True)
        next(batches)
    """
    command = [sys.executable, "-c", textwrap.dedent(code), files[compression][0]]
    with subprocess.Popen(command, stdout=subprocess.PIPE, stderr=subprocess.PIPE) as child:
        try:
            assert child.stdout.readline() == b"reading\n"
            time.sleep(0.3)
            child.send_signal(signal.SIGINT)
            assert b"KeyboardInterrupt" in child.communicate(timeout=8)[1]
        finally:
            child.kill()


@pytest.mark.parametrize("shuffle", [False, True, "blocks"])
@pytest.mark.parametrize("mishap", ["shrinks", "vanishes"])
def test_a_file_that_changes_in_mid_pass_is_an_error(path, shuffle, mishap):
    write(path, numbered(0, 30_000))
    batches = iter(Reader(path, IDS, batch_size=1, shuffle=shuffle, shuffle_buffer_bytes=10_000))
    next(batches)
    os.truncate(path, 5000) if mishap == "shrinks" else path.unlink()
    with pytest.raises(
        OSError, match="changed while" if mishap == "shrinks" else "No such file"
    ) as caught:
        flat(batches)
    assert caught.value.filename == str(path)


def test_other_bus_errors_still_reach_their_handler(path):
    code = """
        import mmap, os, sys, fastrec
        list(fastrec.Reader(sys.argv[1], shuffle=True))
        with open(sys.argv[1], "r+b") as file:
            mapping = mmap.mmap(file.fileno(), 0)
            file.truncate(0)
        mapping[0]
    """
    done = run_python(code, write(path, numbered(0, 9)), check=False, PYTHONFAULTHANDLER="1")
    assert done.returncode == -signal.SIGBUS and "Bus error" in done.stderr


@pytest.mark.parametrize(
    ("spec", "batch_size"),
    [
        (Fixed("int64"), 2**50),
        (Fixed("int64", 2**30), 2**40),
        (VarLen("int64", pad=0, max_length=2**60), 8),
    ],
)
def test_a_batch_too_large_for_memory(path, spec, batch_size):
    with pytest.raises(MemoryError, match="batch_size"):
        list(Reader(write(path, numbered(0, 9)), {"id": spec}, batch_size=batch_size))


@linux_only
@pytest.mark.parametrize("threads", [2, 64])
def test_prefetch_is_bounded_however_many_threads(files, threads):
    code = """
        import sys, time, fastrec
        reader = fastrec.Reader([sys.argv[1]] * 100, {"x": fastrec.Raw("uint8", 3000)}, batch_size=256, threads=int(sys.argv[2]))
        for step, batch in enumerate(reader):
            time.sleep(0.3 if step % 500 == 0 else 0)
        print(next(line for line in open("/proc/self/status") if "VmHWM" in line).split()[1])
    """
    assert int(run_python(code, files["none"][0], threads).stdout) * 1024 < 200e6


def test_importing_loads_nothing_heavy_and_names_a_missing_extra():
    code = """
        import sys, numpy
        before = set(sys.modules)
        import fastrec
        heavy = {"tensorflow", "torch", "jax", "ray", "fsspec", "click", "isal", "google", "asyncio"}
        heavy |= {"fractions", "shutil", "tempfile", "urllib.parse"}
        assert not heavy & set(sys.modules) - before
        for name, package in [("tf", "tensorflow"), ("torch", "torch"), ("jax", "jax"), ("keras", "keras"), ("ray", "pyarrow")]:
            sys.modules[package] = None
            try:
                getattr(fastrec, name)
            except ImportError as error:
                print(f'pip install ".[{name}]"' in str(error))
    """
    assert run_python(code).stdout.split() == ["True"] * 5


def test_a_file_replaced_by_a_longer_one_is_an_error_but_one_that_grows_is_not(path):
    def records(first, count):
        return [example(id=ints(n)) for n in range(first, first + count)]

    batches = iter(Reader(write(path, records(0, 10)), IDS, epochs=None))
    with open(path, "ab") as file:
        file.write(b"more")
    assert len(flat(next(batches) for _ in range(3))) == 30
    write(path.with_name("new"), records(50, 50)).replace(path)
    with pytest.raises(OSError, match="changed while"):
        next(batches)


@linux_only
def test_one_pass_leaves_its_buffers_to_the_next_and_no_more(files):
    code = """
        import resource, sys, time, fastrec
        def private():
            return next(int(l.split()[1]) * 1024 for l in open("/proc/self/status") if "RssAnon" in l)
        def faults_of(reader):
            before = resource.getrusage(resource.RUSAGE_SELF).ru_minflt
            list(reader)  # Holds all 36 MB.
            return resource.getrusage(resource.RUSAGE_SELF).ru_minflt - before
        readers = [fastrec.Reader([sys.argv[1]] * 4, {"x": fastrec.Raw("uint8", 3000)}, batch_size=100)
                   for _ in range(8)]
        before = private()
        first, *later = map(faults_of, readers)
        assert max(later) < first / 3 and private() - before < 60e6, (first, later, private() - before)
        readers[-1].close()
        assert private() - before < 20e6
    """
    run_python(code, files["none"][0], MALLOC_MMAP_THRESHOLD_="65536", PYTHONWARNINGS="ignore")


@linux_only
def test_a_batch_larger_than_the_spare_buffers_limit_is_not_kept(path):
    code = """
        import sys, fastrec
        def private():
            return next(int(l.split()[1]) * 1024 for l in open("/proc/self/status") if "RssAnon" in l)
        padded = fastrec.VarLen("int64", key="tokens", pad=1, max_length=2_000_000)
        reader, before = fastrec.Reader(sys.argv[1], {"x": padded}), private()
        [batch] = reader
        assert private() - before > 150e6
        del batch
        assert private() - before < 20e6
    """
    run_python(code, write(path, numbered(0, 10)))


def test_looking_for_keras_survives_a_collection_of_thread_locals():
    code = """
        import faulthandler, gc, sys, threading
        from fastrec._callers.keras import arguments_of_call
        sys.modules["keras"] = None
        faulthandler.dump_traceback_later(20, exit=True)
        for threshold in range(1, 30):  # For one of them, a collection starts at the worst moment.
            gc.collect()
            gc.set_threshold(1000)
            garbage = [threading.local()]
            garbage.append(garbage)
            del garbage
            gc.set_threshold(threshold)
            assert not arguments_of_call(bool) and gc.isenabled()
    """
    run_python(code)


RETURNS_WHEN_LET = """
    import faulthandler, gc, sys, threading
    from fastrec._callers.keras import arguments_of_call
    sys.modules["keras"], __name__ = None, "keras.trainer"
    faulthandler.dump_traceback_later(60, exit=True)

    def below(depth, call):  # So deep that Python unmaps the frames' memory as they return.
        return below(depth - 1, call) if depth else call()

    def let_return():  # As freeing a tensor may, since that releases the GIL.
        go.set()
        thread.join()

    def start(call):
        global go, thread
        go, thread = threading.Event(), threading.Thread(target=below, args=[900, call])
        thread.start()
"""


def test_looking_for_keras_survives_a_collection_that_lets_a_thread_return():
    code = """
    for threshold in range(100, 800, 50):
        waiting = threading.Event()
        start(lambda: (waiting.set(), go.wait()))
        waiting.wait()
        gc.collect()
        gc.set_threshold(threshold)
        gc.callbacks[:] = [lambda *_: threading.current_thread() is thread or let_return()]
        assert not arguments_of_call(bool) and gc.isenabled()
        gc.callbacks.clear()
        let_return()
    """
    run_python(RETURNS_WHEN_LET + code)


def test_looking_for_keras_twice_survives_a_fit_that_returns_meanwhile():
    code = """
    class Logs:
        def __del__(self):
            let_return()

    def fit(x="data"):
        logs, later = Logs(), 1
        turns.wait(), turns.wait()
        logs, later = None, 2
        turns.wait(), go.wait()

    turns = threading.Barrier(2)
    start(fit)
    turns.wait()
    assert arguments_of_call(bool)["later"] == 1
    turns.wait(), turns.wait()
    assert arguments_of_call(bool)["later"] == 2
    assert not thread.is_alive()
    """
    run_python(RETURNS_WHEN_LET + code)


def test_exit_is_quiet_while_a_daemon_thread_loops_over_a_map(path):
    code = """
        import atexit, sys, threading, time
        atexit.register(time.sleep, 0.2)  # Other libraries take time at exit.
        import fastrec
        batches = iter(fastrec.Reader(sys.argv[1], epochs=None).map(dict).map(dict))
        next(batches)
        threading.Thread(target=all, args=[batches], daemon=True).start()
    """
    assert run_python(code, write(path, numbered(0, 100))).stderr == ""


def test_ctrl_c_before_a_thread_has_started(path, monkeypatch):
    stream = Reader(write(path, numbered(0, 100), "gzip"), IDS).select([1, 2])
    ignored = []
    with monkeypatch.context() as patch:
        patch.setattr(sys, "unraisablehook", ignored.append)
        patch.setattr(
            threading.Thread, "start", lambda _: signal.default_int_handler(signal.SIGINT, None)
        )
        with pytest.raises(KeyboardInterrupt):
            list(stream)
        gc.collect()
    assert ignored == [] and flat(stream) == [1, 2]
