"""Trains with Keras in many ways, and records what the model saw. test_keras.py judges it.

keras_runs.py FOLDER             in one process, on the backend that KERAS_BACKEND names
keras_runs.py FOLDER RANK PORT   as one of two processes, on JAX
"""

import contextlib
import faulthandler
import gc
import json
import sys
import types
import warnings
from pathlib import Path

faulthandler.enable()
faulthandler.dump_traceback_later(280, exit=True)  # Says where it hangs, before pytest gives up.
FOLDER, *PAIR = Path(sys.argv[1]), *map(int, sys.argv[2:])
if PAIR:
    import jax

    jax.config.update("jax_cpu_collectives_implementation", "gloo")
    address = f"127.0.0.1:{PAIR[1]}"
    jax.distributed.initialize(
        address, 2, PAIR[0], cluster_detection_method="deactivate", coordinator_bind_address=address
    )

import keras  # noqa: E402
import numpy as np  # noqa: E402
from keras import ops  # noqa: E402

import fastrec  # noqa: E402

for each in gc.get_objects():  # So nothing can go by the names of Keras's private functions.
    is_private = type(each) is types.FunctionType and each.__name__.startswith("_")
    if is_private and str(each.__module__).startswith("keras."):
        each.__code__ = each.__code__.replace(co_name="renamed")
gc.freeze()  # Or each collection of garbage goes through all the imports.
keras.utils.set_random_seed(0)
RECORDS, LOG = 23, 40
IDS, TOKENS = {"id": fastrec.Fixed("int64")}, {"tokens": fastrec.VarLen("int64")}
OWN = FOLDER / (f"rank{PAIR[0]}" if PAIR else keras.backend.backend())
OWN.mkdir()


class Witness(keras.layers.Layer):
    """Writes the ids of each batch into its weights, so that they are saved and restored too."""

    def build(self, shape):
        self.logs = [self.add_weight((LOG, RECORDS), "zeros", trainable=False) for _ in range(2)]
        self.steps = [self.add_weight((), "zeros", "int32", trainable=False) for _ in range(2)]

    def call(self, ids, training=False):
        log, step = self.logs[bool(training)], self.steps[bool(training)]
        counts = ops.sum(ops.one_hot(ops.cast(ids[:, 0], "int32"), RECORDS), axis=0)
        log.assign_add(ops.one_hot(step.value, LOG)[:, None] * counts)
        step.assign_add(1)
        return ids * 0

    def compute_output_shape(self, shape):
        return shape

    def seen(self, training):
        log = ops.convert_to_numpy(self.logs[training])[: int(self.steps[training].numpy())]
        return [np.repeat(np.arange(RECORDS), row.astype(int)).tolist() for row in log]


def new_model(**options):
    model = keras.Sequential([keras.Input((1,)), Witness(), keras.layers.Dense(1)])
    model.compile("sgd", "mse", **options)
    return model


def pair(batch):
    return (batch["id"][:, None].astype("float32"),) * 2


def reader(file="data", schema=IDS, **options):
    return fastrec.Reader(FOLDER / file, schema, **{"batch_size": 5, "shuffle": True} | options)


def stream(step=0, **options):
    result = reader(**options).map(pair)
    if step:
        result.seek(step)
    return result


def uneven():
    rows = reader("long", TOKENS, batch_size=139, seed=1).pack(16, split=False)
    return rows.map(lambda batch: pair({"id": batch["tokens"][:, 0]}))


def mixed():
    return fastrec.mix([reader(seed=1), reader(seed=2)], [1, 1]).map(pair)


class Killed(Exception):
    pass


class Kill(keras.callbacks.Callback):
    """After this many calls of the model, keeps its weights and a stream's state, and raises."""

    def __init__(self, after, stream=None):
        super().__init__()
        self.left, self.stream = after, stream

    def on_train_batch_end(self, batch, logs=None):
        self.left -= 1
        if self.left == 0:
            self.weights = self.model.get_weights()
            self.state = json.dumps(self.stream and self.stream.state_dict())
            raise Killed


class Run:
    """One scenario's record. A model is compiled once, and wiped where a job would start anew."""

    def __init__(self, model):
        self.model, self.epochs = model, []
        self.wipe()

    def wipe(self):
        for variable in [*self.model.layers[0].variables, self.model.optimizer.iterations]:
            variable.assign(np.zeros(variable.shape, variable.dtype))
        self.model._initial_epoch = None  # BackupAndRestore leaves it on the model.

    def fit(self, data, *callbacks, epochs=3, **options):
        """With fastrec.keras.fit for a stream, and with model.fit for a dataset."""

        def note(epoch, logs):
            self.model.get_weights()  # JAX keeps them elsewhere until then.
            self.epochs.append([epoch, int(self.model.layers[0].steps[1].numpy())])

        callbacks = [keras.callbacks.LambdaCallback(on_epoch_end=note), *callbacks]
        options = {"epochs": epochs, "callbacks": callbacks, "verbose": 0} | options
        with contextlib.suppress(Killed):
            if isinstance(data, fastrec.Stream):
                fastrec.keras.fit(self.model, data, **options)
            else:
                self.model.fit(data, shuffle=False, **options)

    def with_backup(self, make, name, save_freq="epoch", **options):
        for killers in [Kill(13)], []:
            self.wipe()
            backup = keras.callbacks.BackupAndRestore(str(OWN / name), save_freq)
            self.fit(make(), backup, *killers, **options)

    def with_state(self, make, after, **options):
        kill = Kill(after, make())
        self.fit(kill.stream, kill, **options)
        self.wipe()
        self.model.set_weights(kill.weights)
        resumed = make()
        resumed.load_state_dict(json.loads(kill.state))
        self.fit(resumed, **options)


RESULTS = {}


@contextlib.contextmanager
def scenario(name, model):
    run, error = Run(model), None
    with warnings.catch_warnings(record=True) as caught:
        warnings.simplefilter("always")
        try:
            yield run
        except Exception as raised:
            error = str(raised)
    said = [w for w in caught if issubclass(w.category, UserWarning | fastrec.DataWarning)]
    usable = PAIR or not error  # On JAX, an error inside a step leaves the model without weights.
    RESULTS[name] = {
        "trained": model.layers[0].seen(True) if usable else None,
        "validated": model.layers[0].seen(False) if usable else None,
        "epochs": run.epochs,
        "warnings": [" ".join(str(warning.message).split()) for warning in said],
        "error": error and " ".join(error.split()),
    }


def with_fit(model):
    with scenario("whole", model) as run:
        run.fit(stream(), validation_data=stream(seed=7), verbose=1)
    with scenario("endless", model) as run:
        run.fit(stream(epochs=None))
    for after in 7, 9, 10:
        with scenario(f"state after {after}", model) as run:
            run.with_state(stream, after)
    with scenario("backup", model) as run:
        run.with_backup(stream, "backup")
    with scenario("backup by steps", model) as run:
        run.with_backup(stream, "steps", save_freq=2)
    with scenario("seek", model) as run:
        run.fit(stream(7))
    with scenario("other batch size", model) as run:
        resumed = stream(batch_size=4)
        resumed.load_state_dict(stream(6).state_dict())
        run.fit(resumed)
    with scenario("again", model) as run:
        again = stream()
        for epochs in 1, 3, 3:
            run.fit(again, epochs=epochs)
    with scenario("uneven", model) as run:
        run.with_state(uneven, 3, epochs=4, verbose=1)
    with scenario("mix", model) as run:
        run.with_state(mixed, 6, steps_per_epoch=4, validation_data=mixed(), validation_steps=2)
    with scenario("short epochs", model) as run:
        run.with_backup(stream, "short", steps_per_epoch=3, epochs=5)
    with scenario("evaluate", model):
        model.evaluate((batch for batch in stream(seed=7)), verbose=0)
    with scenario("two steps at once", new_model(steps_per_execution=2)) as run:
        run.with_state(stream, 4)


def with_mistakes(model):
    with scenario("parent moved", model) as run:
        parent = reader()
        child = parent.map(pair)
        parent.seek(7)
        run.fit(child, epochs=2)
    with scenario("ragged", new_model()) as run:
        run.fit(reader(schema=TOKENS).map(lambda batch: (batch["tokens"],) * 2))
    with scenario("large integers", new_model()) as run:
        run.fit(reader().map(lambda batch: (batch["id"][:, None], batch["id"][:, None] + 2**32)))
    with scenario("mix without steps", model) as run:
        run.fit(mixed())
    with scenario("shuffle", model) as run:
        run.fit(stream(), shuffle=True)
    with scenario("grown", model) as run:
        file, data = OWN / "growing", (FOLDER / "data").read_bytes()
        file.write_bytes(data)
        grow = keras.callbacks.LambdaCallback(on_epoch_end=lambda *_: file.write_bytes(data * 2))
        run.fit(stream(file=file), grow)
    with scenario("workers", model):
        extended = types.SimpleNamespace(worker_devices=["CPU:0"])
        strategy = types.SimpleNamespace(num_replicas_in_sync=2, extended=extended)
        fastrec.keras.fit(types.SimpleNamespace(distribute_strategy=strategy), stream(shard=(0, 2)))


def with_tf_data(model):
    dataset = fastrec.tf.dataset
    with scenario("tf.data", new_model()) as run:  # Keras peeks at a batch for a new model.
        run.fit(dataset(stream()).shuffle(9))  # Its first batch takes a whole pass.
    with scenario("tf.data validation", model) as run:
        run.fit(dataset(stream()), validation_data=dataset(stream(seed=7)))
    with scenario("tf.data backup", model) as run:
        run.with_backup(lambda: dataset(stream()), "tf.data")
    with scenario("tf.data initial_epoch", model) as run:
        run.fit(dataset(stream(10)), initial_epoch=2)
    with scenario("tf.data seek", new_model()) as run:
        run.fit(dataset(stream(7)), initial_epoch=1)
    with scenario("tf.data endless initial_epoch", new_model()) as run:
        run.fit(dataset(stream(epochs=None)), initial_epoch=1, steps_per_epoch=5)
    for step in 5, 7:
        with scenario(f"tf.data endless from {step}", new_model()) as run:
            run.fit(dataset(stream(step, epochs=None)), initial_epoch=1, steps_per_epoch=5)
    with scenario("tf.data uneven", new_model()) as run:
        run.fit(dataset(uneven()))


def with_torch_loaders(model):
    from torch.utils.data import DataLoader

    def plain(stream):
        return DataLoader(fastrec.torch.Dataset(stream), batch_size=None)

    with scenario("loader", new_model()) as run:
        run.fit(fastrec.torch.DataLoader(stream()))
    with scenario("loader seek", new_model()) as run:
        run.fit(fastrec.torch.DataLoader(stream(7)), initial_epoch=1)
    with scenario("loader backup", model) as run:
        run.with_backup(lambda: fastrec.torch.DataLoader(stream()), "loader")
    with scenario("plain loader initial_epoch", new_model()) as run:
        run.fit(plain(stream()), initial_epoch=2)


def on_two_processes(rank):
    def unsharded(**options):
        return stream(batch_size=3, **options)

    distribution = keras.distribution.DataParallel(auto_shard_dataset=False)
    keras.distribution.set_distribution(distribution)
    model = new_model()
    with scenario("whole", model) as run:
        run.fit(unsharded(), validation_data=unsharded(seed=7))
    with scenario("state", model) as run:
        run.with_state(unsharded, 6)
    with scenario("backup", model) as run:
        run.with_backup(unsharded, "backup", epochs=4)
    with scenario("own shard", model) as run:
        run.fit(unsharded(shard=(rank, 2)))
    with scenario("wrong shard", model) as run:
        run.fit(unsharded(shard=(0, 3)))
    with scenario("tf.data", model) as run:
        run.fit(fastrec.tf.dataset(unsharded()))
    with scenario("loader", model) as run:
        run.fit(fastrec.torch.DataLoader(unsharded()))

    def columns(**options):  # Keras shards only batches of a known size.
        batches = fastrec.tf.dataset(reader(batch_size=6, drop_remainder=True, **options))
        return batches.map(lambda batch: (batch["id"][:, None] / 1,) * 2)

    distribution.auto_shard_dataset = True
    with scenario("auto", model) as run:
        run.fit(unsharded())
    with scenario("tf.data auto", new_model()) as run:
        run.fit(columns(shard=(rank, 2)))
    with scenario("tf.data auto no shard", model) as run:
        run.fit(columns(), epochs=1)


if PAIR:
    on_two_processes(PAIR[0])
else:
    shared = new_model()
    with_fit(shared)
    with_mistakes(shared)
    with_tf_data(shared)
    with_torch_loaders(shared)
(OWN / "results.json").write_text(json.dumps(RESULTS))
