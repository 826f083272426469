"""One of test_jax_processes.py's two processes: FOLDER PORT RANK. Records what each set-up does.

Each has two devices, so a mesh can lie across the processes in either direction.
"""

import functools
import itertools
import json
import sys
import warnings
from pathlib import Path

import jax
import numpy as np
from jax._src.lib import _jax
from jax.experimental import multihost_utils
from jax.sharding import Mesh, NamedSharding, SingleDeviceSharding
from jax.sharding import PartitionSpec as P

import fastrec

folder, address, rank = Path(sys.argv[1]), f"127.0.0.1:{sys.argv[2]}", int(sys.argv[3])
IDS = {"id": fastrec.Fixed("int64")}
MINE = (rank, 2)
results = {}

# Gloo would listen on the address of the host's name, and JAX has no option for that.
_jax.make_gloo_tcp_collectives = functools.partial(
    _jax.make_gloo_tcp_collectives, hostname="127.0.0.1"
)
jax.config.update("jax_cpu_collectives_implementation", "gloo")
jax.config.update("jax_num_cpu_devices", 2)
fastrec.jax.prefetch(fastrec.Reader(folder / "48", IDS))  # This must not start JAX.
jax.distributed.initialize(
    address, 2, rank, cluster_detection_method="deactivate", coordinator_bind_address=address
)
devices = np.array(jax.devices())


def sharding(grid, *spec):
    return NamedSharding(Mesh(grid, ("data", "model")[: grid.ndim]), P(*spec))


BY_ROW, REPLICATED = sharding(devices, "data"), sharding(devices)
MODEL_ACROSS = sharding(devices.reshape(2, 2).T, "data")


def reader(name="48", schema=IDS, **options):
    defaults = {"batch_size": 4, "drop_remainder": True}
    return fastrec.Reader(folder / name, schema, **defaults | options)


def whole(array):
    return array


def seen(batches, name="id"):
    """What a jitted step sees of each batch."""
    steps = []
    for batch in batches:
        step = jax.jit(whole, out_shardings=NamedSharding(batch[name].sharding.mesh, P()))
        steps.append(np.asarray(step(batch[name])).tolist())
    return steps


def shapes(batches, name="id"):
    """For batches on which a step would hang."""
    return [batch[name].shape for batch in batches]


def record(name, function):
    with warnings.catch_warnings(record=True) as caught:
        warnings.simplefilter("always")
        try:
            result = {"value": function()}
        except ValueError as error:
            result = {"error": str(error)}
    ours = [warning for warning in caught if warning.category is fastrec.DataWarning]
    results[name] = result | {"warnings": [str(warning.message) for warning in ours]}


def case(name, stream, target=BY_ROW, look=seen, output="id"):
    record(name, lambda: look(fastrec.jax.prefetch(stream, target), output))


def train(stop=None):
    """Two epochs. At step `stop`, new readers go on from process 0's state."""

    def start():
        stream = reader(shuffle=True)
        return stream, fastrec.jax.prefetch(stream, BY_ROW)

    stream, batches = start()
    steps = seen(itertools.islice(itertools.chain(batches, batches), stop))
    if stop:
        saved = json.dumps(stream.state_dict()).encode().ljust(1000)
        saved = multihost_utils.broadcast_one_to_all(np.frombuffer(saved, np.uint8))
        stream, batches = start()
        stream.load_state_dict(json.loads(saved.astype(np.uint8).tobytes()))
        while len(steps) < 12:
            steps += seen(batches)
    return steps


def filled(batch):
    return {"id": np.pad(batch["id"], (0, 4 - len(batch["id"])), constant_values=-1)}


def tokens(**options):
    return {"tokens": fastrec.VarLen("int64", pad=-1, **options)}


for stop in (None, 2, 6, 9):
    record(f"train {stop}", lambda stop=stop: train(stop))

case("by process", reader(shard=MINE))
case("everything", reader(shard=(0, 1)))
case("replicated", reader("45", drop_remainder=False), REPLICATED)
case("sharded, replicated", reader(shard=MINE), REPLICATED)
case("reversed mesh", reader(), sharding(devices[::-1], "data"))
case("half of the data", reader(shard=(rank, 4)))
case("three ranks", reader(shard=(rank, 3)))
case("overlapping", reader(), sharding(devices[[0, 1, 2]], "data"))

case("model across, by process", reader(shard=MINE), MODEL_ACROSS)
for name, grid in [("across", devices.reshape(2, 2).T), ("within", devices.reshape(2, 2))]:
    target, schema = sharding(grid, "data", "model"), tokens(max_length=6)
    case(f"model {name}", reader(schema=schema), target, output="tokens")
    stream = reader(schema=schema, shard=fastrec.jax.shard_for(target))
    case(f"model {name}, by shard_for", stream, target, output="tokens")

case("local device", reader(), jax.local_devices()[0], shapes)
case("default device", reader(), None, shapes)
case("local, sharded", reader(shard=MINE), None, shapes)
case("local, everything", reader(shard=(0, 1)), None, shapes)
case("local sharding", reader(), SingleDeviceSharding(jax.local_devices()[0]), shapes)

case("pad", reader(schema=tokens()), look=shapes, output="tokens")
case("map differs", reader(schema=tokens()).map(whole), output="tokens")
case("map changes", reader("44", drop_remainder=False).map(whole))
case("short", reader("44", drop_remainder=False))
case("short, uneven", reader("45", drop_remainder=False), sharding(devices[::2], "data"), shapes)
case("short, indivisible", reader("46", drop_remainder=False), look=shapes)
case("short, filled", reader("45", drop_remainder=False).map(filled))
case("skipped", reader("faulty", on_mismatch="skip"), look=shapes)
case("skipped, filled", reader("faulty", on_mismatch="skip").map(filled))
case(
    "strings",
    reader("words", {"words": fastrec.VarLen("bytes")}),
    look=lambda batches, _: [b["words"].lengths().tolist() for b in batches],
)


def with_own_seed():
    """Process 0 begins first, so process 1 is the one to notice."""
    stream = reader(schema={"other": fastrec.Fixed("int64", key="id")}, shuffle=True, seed=rank)
    batches = fastrec.jax.prefetch(stream, BY_ROW)
    if rank == 0:
        shapes(batches, "other")
    multihost_utils.sync_global_devices("seeds")
    return shapes(batches, "other") if rank == 1 else None


record("seeds", with_own_seed)
multihost_utils.sync_global_devices("end")
(folder / f"{rank}.json").write_text(json.dumps(results))
jax.distributed.shutdown()
