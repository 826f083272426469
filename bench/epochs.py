"""Whole epochs, each with a new iterator, against the best endless tf.data pipeline."""

import functools
import itertools
from collections.abc import Callable, Iterator
from typing import Any

import numpy as np
from common import best_tf_data, drain, generated, header, in_turns, row, seconds_of, timer, times

import fastrec
from fastrec._bench.contenders import Job, ceiling_contenders
from fastrec._bench.run import load_tensorflow
from fastrec._bench.workloads import STANDARD

tf = load_tensorflow()


def rate(epoch: Callable[[], object], records: int, reader: fastrec.Reader) -> Callable[[], float]:
    """Of later epochs in a loop, for about a third of a second."""

    def measure() -> float:
        with reader:  # Or it would read its next epoch during the next contender's turn.
            epoch(), epoch()
            count = int(0.3 / seconds_of(epoch)) + 1
            return count * records / seconds_of(lambda: [epoch() for _ in range(count)])

    return measure


def epoch_of(dataset: Any) -> Callable[[], object]:
    @tf.function
    def count_rows(batches: Iterator[Any]) -> Any:
        rows = 0
        for batch in batches:
            rows += tf.shape(next(iter(batch.values())))[0]
        return rows

    return lambda: count_rows(iter(dataset))


def measures(job: Job) -> list[Callable[[], float]]:
    plain = job.reader(epochs=1)
    shuffled = job.reader(epochs=1, shuffle=job.compression == "none" or "blocks")
    records, steps, batch = plain.num_records, plain.steps_per_epoch, next(iter(plain))
    untuned = tf.data.Options()  # That is the quickest, and what fastrec's dataset does too.
    untuned.autotune.enabled = False
    generated_by = functools.partial(
        tf.data.Dataset.from_generator, output_signature=fastrec.tf.signature(plain)
    )
    datasets = [
        fastrec.tf.dataset(plain),
        tf.data.Dataset.from_tensors(batch).repeat(steps).with_options(untuned),
        generated_by(plain),
        generated_by(lambda: itertools.repeat(batch, steps)),
    ]
    return [
        rate(lambda: drain(plain), records, plain),
        lambda: records / seconds_of(lambda: drain(job.reader(epochs=1))),
        rate(lambda: drain(shuffled), records, shuffled),
        max(
            (timer(each, 0.1) for each in ceiling_contenders(job, records)), key=lambda each: each()
        ),
        *(rate(epoch_of(dataset), records, plain) for dataset in datasets),
    ]


header(
    *("Workload", "tf.data, records/s", "Into numpy", "First epoch", "Shuffled", "Ceiling"),
    *("Into TensorFlow", "Its floor", "`from_generator`", "Its floor"),
)
table = []
for name in STANDARD:
    with generated(name) as job:
        peer, *rates = in_turns(best_tf_data(job), *measures(job))
    table.append(np.array(rates) / peer)
    row(name, f"{peer:,.0f}", *map(times, table[-1]))
row("Geometric mean", "", *map(times, np.exp(np.log(table).mean(axis=0))))
