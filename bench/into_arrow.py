"""Reading into Arrow, in records a second: against numpy, tfx-bsl's decoder and tf.data."""

import contextlib
import itertools
import pickle
import subprocess
import tempfile
from collections.abc import Callable, Iterator

import pyarrow as pa
from common import generated, header, in_turns, row, seconds_of, timer
from peer_setup import HERE, python_for

import fastrec
from fastrec._bench.contenders import Job, numpy_contender
from fastrec._bench.run import load_tensorflow


def into_arrow(reader: fastrec.Reader) -> Callable[[], float]:
    """Through the C interface, as a consumer would, with the start of each scan."""

    def scan() -> None:
        rows = sum(batch.num_rows for batch in pa.RecordBatchReader.from_stream(reader))
        assert rows == reader.num_records

    return lambda: reader.num_records / seconds_of(scan)


@contextlib.contextmanager
def tfx_bsl(job: Job) -> Iterator[Callable[[], float]]:
    """The decoder alone, in the better of two batch sizes, in a process of its own."""
    with tempfile.NamedTemporaryFile() as file:
        pickle.dump(list(itertools.islice(fastrec.Records(job.paths), 1 << 15)), file)
        file.flush()
        command = [python_for("tfx-bsl"), HERE / "tfx_worker.py", file.name]
        pipes = {"stdin": subprocess.PIPE, "stdout": subprocess.PIPE}
        with subprocess.Popen(command, text=True, **pipes) as worker:

            def measure(size: int) -> float:
                print(size, file=worker.stdin, flush=True)
                return float(worker.stdout.readline())

            yield lambda: max(map(measure, (1024, 8192)))


def main() -> None:
    load_tensorflow()
    from fastrec._bench import datasets

    header(
        "Workload", "Into Arrow", "To numpy's rate", "With no schema", "To tfx-bsl", "To tf.data"
    )
    for name in ("tabular", "strings"):
        with generated(name) as job, tfx_bsl(job) as theirs:
            pipelines = [timer(c) for c in datasets.contenders(job) if c.group == "tf.data"]
            arrow, inferred, numpy, tfx, tf_data = in_turns(
                into_arrow(job.reader()),
                into_arrow(fastrec.Reader(job.paths)),
                timer(numpy_contender(job)),
                theirs,
                max(pipelines, key=lambda measure: measure()),
            )
            ratios = arrow / numpy, inferred / numpy, arrow / tfx, arrow / tf_data
            row(name, f"{arrow:,.0f}", *(f"{ratio:.2f}x" for ratio in ratios))


if __name__ == "__main__":
    main()
